//! The hash by which NumPy's `SeedSequence` turns a seed into a generator's state (O'Neill's `seed_seq_fe`).
//! With it, a seed starts an episode here exactly as it does in Gymnasium.

const POOL_WORDS: usize = 4;

/// A multiplicative hash whose multiplier moves on with every word.
fn rolling_hash(mut multiplier: u32, growth: u32) -> impl FnMut(u32) -> u32 {
    move |word| {
        let masked = word ^ multiplier;
        multiplier = multiplier.wrapping_mul(growth);
        fold(masked.wrapping_mul(multiplier))
    }
}

fn fold(word: u32) -> u32 {
    word ^ (word >> 16)
}

/// The initial state and the sequence number of PCG64.
pub(super) fn pcg64_state(seed: u64) -> (u128, u128) {
    let mut absorb = rolling_hash(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(&mut absorb);
    for source in 0..POOL_WORDS {
        for target in (0..POOL_WORDS).filter(|&target| target != source) {
            let incoming = absorb(pool[source]).wrapping_mul(0x4973_f715);
            pool[target] = fold(pool[target].wrapping_mul(0xca01_f9dd).wrapping_sub(incoming));
        }
    }
    let mut squeeze = rolling_hash(0x8b51_f9dd, 0x58f3_8ded);
    let mut draw = || {
        // Words pair up low half first, and the pairs high half first.
        let [a, b, c, d] = pool.map(|word| u128::from(squeeze(word)));
        b << 96 | a << 64 | d << 32 | c
    };
    (draw(), draw())
}
