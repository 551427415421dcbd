//! Seeded random streams that can be saved.
//!
//! Each use of randomness in a run has a stream of its own, named and derived from the run's seed, so that a new
//! draw in one place shifts no other.

mod seed_sequence;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rand_pcg::Pcg64;

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};

/// A stream of random numbers. Its uniform numbers are those of NumPy's `default_rng` with the same seed.
///
/// ```
/// use autodidact::random::Random;
///
/// assert_eq!(Random::new(42).uniform(0.0, 1.0), 0.7739560485559633);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Random(Pcg64);

impl Random {
    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        let (state, sequence) = seed_sequence::pcg64_state(seed);
        Self(Pcg64::new(state, sequence))
    }

    /// The stream that a run with this seed uses for one purpose, such as `"exploration"`.
    pub fn named(seed: u64, purpose: &str) -> Self {
        Self::new(derive_seed(seed, purpose, 0))
    }

    /// A number from `low` up to, but not including, `high`.
    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.random::<f64>()
    }

    /// A draw from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        self.0.sample(rand_distr::StandardNormal)
    }

    /// A whole number below `count`, or 0 if `count` is 0.
    pub fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count.max(1) as u64) as usize
    }

    /// True with the given probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random::<f64>() < probability
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.0);
    }

    /// A seed for another generator.
    pub fn next_seed(&mut self) -> u64 {
        self.0.next_u64()
    }
}

impl Checkpoint for Random {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("state", &mut self.0)
    }
}

/// The seed of the `index`th thing of a `purpose`. It is hashed, so neighbouring seeds share no streams.
pub fn derive_seed(seed: u64, purpose: &str, index: u64) -> u64 {
    let words = purpose.bytes().map(u64::from).chain([index]);
    words.fold(mix(seed), |hash, word| mix(hash ^ word))
}

/// One round of SplitMix64 (Steele et al. 2014), a bijection in which every bit affects every other.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::checkpoint::Snapshot;

    #[test]
    fn neighbouring_seeds_share_no_streams() {
        let seeds: HashSet<u64> =
            (0..2).flat_map(|seed| (0..8).map(move |index| derive_seed(seed, "environment", index))).collect();
        assert_eq!(seeds.len(), 16);
        assert_ne!(Random::named(0, "replay"), Random::named(0, "exploration"));
    }

    #[test]
    fn a_restored_stream_goes_on_where_it_was() {
        let mut stream = Random::new(1);
        stream.normal();
        let mut restored = Random::new(2);
        Snapshot::of(&mut stream).unwrap().restore(&mut restored).unwrap();
        assert_eq!(restored.next_seed(), stream.next_seed());
    }
}
