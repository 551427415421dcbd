//! The hash by which NumPy's `SeedSequence` turns a seed into a generator's state (O'Neill's `seed_seq_fe`).
//! With it, a seed starts an episode here exactly as it does in Gymnasium.

const POOL_WORDS: usize = 4;

/// A multiplicative hash whose multiplier moves on with every word.
struct RollingHash {
    multiplier: u32,
    growth: u32,
}

impl RollingHash {
    fn next(&mut self, word: u32) -> u32 {
        let masked = word ^ self.multiplier;
        self.multiplier = self.multiplier.wrapping_mul(self.growth);
        fold(masked.wrapping_mul(self.multiplier))
    }
}

fn fold(word: u32) -> u32 {
    word ^ (word >> 16)
}

/// The initial state and the sequence number of PCG64.
pub(super) fn pcg64_state(seed: u64) -> (u128, u128) {
    let mut absorb = RollingHash { multiplier: 0x43b0_d7e5, growth: 0x931e_8875 };
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(|word| absorb.next(word));
    for source in 0..POOL_WORDS {
        for target in (0..POOL_WORDS).filter(|&target| target != source) {
            let incoming = absorb.next(pool[source]).wrapping_mul(0x4973_f715);
            pool[target] = fold(pool[target].wrapping_mul(0xca01_f9dd).wrapping_sub(incoming));
        }
    }
    let mut squeeze = RollingHash { multiplier: 0x8b51_f9dd, growth: 0x58f3_8ded };
    let mut draw = || {
        // Words pair up low half first, and the pairs high half first.
        let [a, b, c, d] = pool.map(|word| u128::from(squeeze.next(word)));
        b << 96 | a << 64 | d << 32 | c
    };
    (draw(), draw())
}
