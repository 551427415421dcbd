//! The slow running variance that advantages are scaled by.

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};

/// Scaling each rollout by its own deviation would shrink just those that hold a rare loss, and so hide that loss.
#[derive(Clone, Debug)]
pub(super) struct AdvantageScale {
    momentum: f64,
    rollouts: f64,
    variance: f64,
    largest: f64,
}

impl AdvantageScale {
    pub fn new(momentum: f64) -> Self {
        Self { momentum, rollouts: 0.0, variance: 0.0, largest: 0.0 }
    }

    /// Counts the mean and the variance of a rollout's advantages, and standardises them.
    pub fn standardize(&mut self, advantages: &mut [f32], [mean, variance]: [f32; 2], is_rewarded: bool) {
        // Before any reward, advantages are the critic's noise alone, and a policy that followed them would stop exploring.
        if !is_rewarded && self.largest == 0.0 {
            return advantages.fill(0.0);
        }
        let own = f64::from(variance);
        // So that an outlier does not stop learning, the largest variance counts as the next largest, and none more than doubles the mean.
        if self.largest > 0.0 && own.is_finite() {
            self.rollouts += 1.0;
            let weight = self.rollouts.recip().max(1.0 - self.momentum);
            let most = if self.variance > 0.0 { self.largest.min(self.variance / weight) } else { self.largest };
            self.variance += weight * (own.min(most) - self.variance);
        }
        self.largest = self.largest.max(own);
        let deviation = if self.variance > 0.0 { self.variance } else { own }.sqrt();
        let factor = if deviation > 0.0 { deviation.recip() } else { 0.0 };
        advantages.iter_mut().for_each(|advantage| *advantage = (f64::from(*advantage - mean) * factor) as f32);
    }
}

impl Checkpoint for AdvantageScale {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let mut state = [self.rollouts, self.variance, self.largest];
        archive.array("state", &mut state)?;
        [self.rollouts, self.variance, self.largest] = state;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an advantage of 1 becomes in each of some rollouts with these variances.
    fn scaled(variances: &[f32]) -> Vec<f32> {
        let mut scale = AdvantageScale::new(0.75);
        let next = |&variance: &f32| {
            let mut advantages = [1.0];
            scale.standardize(&mut advantages, [0.0, variance], true);
            advantages[0]
        };
        variances.iter().map(next).collect()
    }

    #[test]
    fn advantages_count_from_the_first_reward_on() {
        let mut scale = AdvantageScale::new(0.75);
        let next = |is_rewarded| {
            let mut advantages = [1.0];
            scale.standardize(&mut advantages, [0.0, 4.0], is_rewarded);
            advantages[0]
        };
        assert_eq!([false, true, false].map(next), [0.0, 0.5, 0.5]);
    }

    #[test]
    fn neither_an_outlier_nor_a_calm_rollout_changes_the_scale_much() {
        assert_eq!(scaled(&[0.0, 4.0, 4.0, 4.0, 4.0, 1e12, 0.0]), [0.0, 0.5, 0.5, 0.5, 0.5, 0.5, 3_f32.sqrt().recip()]);
        assert_eq!(scaled(&[1e12, 4.0, 4.0])[1..], [0.5, 0.5]);
    }
}
