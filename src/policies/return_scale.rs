//! `normalize_rewards` under `unit_free`.

use crate::checkpoint::{Archive, Checkpoint};
use crate::{Ranks, Result};

/// A reward is counted as at most this many times the largest return before it.
const MOST_GROWTH: f64 = 3.0;

/// Scales rewards so that the largest discounted return so far has a chosen size, unless the largest reward would then pass a limit.
///
/// The largest reward so far is counted as the next largest, so one outlier leaves the scale as it was. A large reward that
/// comes again is soon counted in full.
/// The agent still learns from an outlier, by a clipped gradient. An off-policy agent does so for as long as the outlier is in replay,
/// which costs some of its score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReturnScale {
    pub size: f64,
    reward_limit: f64,
    largest_return: f64,
    largest_reward: f64,
    largest_counted_reward: f64,
}

impl ReturnScale {
    pub fn new(size: f64, reward_limit: f64) -> Self {
        Self { size, reward_limit, largest_return: 0.0, largest_reward: 0.0, largest_counted_reward: 0.0 }
    }

    /// Counts a reward that follows the discounted return `before`, and gives the return with it.
    #[inline]
    pub fn add(&mut self, before: f64, reward: f64) -> f64 {
        let most = if self.largest_return > 0.0 { MOST_GROWTH * self.largest_return } else { f64::INFINITY };
        let counted = reward.abs().min(self.largest_reward).min(most);
        let sum = before + counted.copysign(reward);
        self.largest_counted_reward = self.largest_counted_reward.max(counted);
        self.largest_reward = self.largest_reward.max(reward.abs());
        self.largest_return = self.largest_return.max(sum.abs());
        sum
    }

    /// The raw reward that is scaled to 1. It is 0 before any reward.
    pub fn unit(&self) -> f64 {
        if self.largest_reward > 0.0 { self.factor().recip() } else { 0.0 }
    }

    /// What rewards are multiplied by.
    #[inline]
    pub fn factor(&self) -> f64 {
        self.factor_for(&[])
    }

    /// What these rewards are multiplied by. Hindsight may pay before any step has, and its rewards then give the scale.
    #[inline]
    pub fn factor_for(&self, rewards: &[f32]) -> f64 {
        if self.largest_return > 0.0 {
            return (self.size / self.largest_return).min(self.reward_limit / self.largest_counted_reward);
        }
        // Until a return has been counted, the only reward stands for one.
        let of_rewards = || rewards.iter().fold(0.0, |most: f64, &own| most.max(own.abs().into()));
        let largest = if self.largest_reward > 0.0 { self.largest_reward } else { of_rewards() };
        if largest > 0.0 { self.size.min(self.reward_limit) / largest } else { 1.0 }
    }

    pub fn pool(&mut self, ranks: Ranks) {
        let mut largest = [self.largest_return, self.largest_reward, self.largest_counted_reward];
        ranks.maximum(&mut largest);
        [self.largest_return, self.largest_reward, self.largest_counted_reward] = largest;
    }
}

impl Checkpoint for ReturnScale {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.learned("largest_return", &[1], std::slice::from_mut(&mut self.largest_return))?;
        archive.learned("largest_counted_reward", &[1], std::slice::from_mut(&mut self.largest_counted_reward))?;
        archive.learned("largest_reward", &[1], std::slice::from_mut(&mut self.largest_reward))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The factor that makes the largest return 1, after rewards that are each discounted by a half.
    fn factor(rewards: &[f64]) -> f64 {
        let mut scale = ReturnScale::new(1.0, f64::INFINITY);
        rewards.iter().fold(0.0, |sum, &reward| scale.add(sum / 2.0, reward));
        scale.factor()
    }

    #[test]
    fn one_outlier_leaves_the_scale_and_a_large_reward_that_recurs_sets_it() {
        let ones = [-1.0; 60];
        assert_eq!(factor(&ones), 0.5);
        assert_eq!(factor(&[&ones[..], &[-1e6], &ones].concat()), 0.5);
        assert_eq!(factor(&[&[1e6], &ones[..]].concat()), 0.5);
        let rare = [&[1024.0], &[0.0; 60][..]].concat();
        assert_eq!(factor(&[&ones[..], &rare.repeat(8)].concat()), 1.0 / 1024.0);
    }

    #[test]
    fn a_limit_on_rewards_binds_where_they_are_sparse_and_ignores_an_outlier() {
        let factor = |rewards: &[f64]| {
            let mut scale = ReturnScale::new(8.0, 1.0);
            rewards.iter().fold(0.0, |sum, &reward| scale.add(sum, reward));
            scale.factor()
        };
        assert_eq!([factor(&[4.0]), factor(&[4.0, 4.0, 1e6]), factor(&[4.0; 33])], [0.25, 0.25, 0.0625]);
    }

    #[test]
    fn the_first_reward_gives_the_scale_however_late_it_is() {
        assert_eq!(factor(&[0.0; 99]), 1.0);
        assert_eq!(factor(&[&[0.0; 99][..], &[0.25, 0.0]].concat()), 4.0);
        assert_eq!(ReturnScale::new(1.0, f64::INFINITY).factor_for(&[0.0, -0.25]), 4.0);
    }
}
