/// Numbers the distinct keys that it is shown, in order of first appearance. All keys have one length.
#[derive(Default)]
pub(super) struct Interner {
    /// Open addressing. A slot holds a key's number plus one, or zero.
    slots: Vec<u32>,
    shift: u32,
    pub count: u32,
    pub compares: bool,
}

impl Interner {
    /// Forgets every key, and makes room for `capacity` of them. Unless it `compares` them, each key is taken for new.
    pub fn clear(&mut self, capacity: usize, compares: bool) {
        let slots = (2 * capacity).next_power_of_two();
        self.slots.clear();
        self.slots.reserve(slots);
        self.slots.resize(if compares { slots } else { 0 }, 0);
        (self.shift, self.count, self.compares) = (64 - slots.trailing_zeros(), 0, compares);
    }

    /// `keys` holds the distinct keys so far, followed by a candidate of `len` words. Returns the candidate's
    /// number, and takes it off again unless it is new.
    #[inline(always)]
    pub fn intern_last(&mut self, keys: &mut Vec<u32>, len: usize) -> u32 {
        if !self.compares {
            self.count += 1;
            return self.count - 1;
        }
        let start = keys.len() - len;
        let (known, candidate) = keys.split_at(start);
        let mut slot = (hash(candidate) >> self.shift) as usize;
        loop {
            let Some(number) = self.slots[slot].checked_sub(1) else {
                self.count += 1;
                self.slots[slot] = self.count;
                return self.count - 1;
            };
            let differences =
                known[number as usize * len..][..len].iter().zip(candidate).fold(0, |bits, (a, b)| bits | a ^ b);
            if differences == 0 {
                keys.truncate(start);
                return number;
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }
}

/// The high bits are the good ones.
#[inline(always)]
fn hash(key: &[u32]) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (pairs, rest) = key.as_chunks::<2>();
    let pairs = pairs.iter().map(|&[low, high]| u64::from(low) | u64::from(high) << 32);
    pairs.chain(rest.iter().map(|&word| word.into())).fold(0, mix)
}
