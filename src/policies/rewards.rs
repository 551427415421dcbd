use super::{Preprocessing, RunningNormalizer};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{EnvironmentFactory, GoalRewards, State};
use crate::error::{ensure, ensure_within};
use crate::host::by_interface;
use crate::{Ranks, Result};

/// The reward half of [`Preprocessing`].
#[derive(Clone, Debug)]
pub(crate) struct Rewards {
    settings: Preprocessing,
    pub(crate) discount_factor: f64,
    normalizer: Option<RunningNormalizer>,
    /// The discounted sum of each environment's rewards so far.
    returns: Vec<f64>,
}

impl Rewards {
    pub fn new(settings: &Preprocessing, discount_factor: f64) -> Result<Self> {
        ensure_within("reward_scale", settings.reward_scale, 1e-9..=1e9)?;
        ensure_within("reward_clip", settings.reward_clip, 1e-9..=f64::INFINITY)?;
        let normalizer = settings.normalize_rewards.then(|| RunningNormalizer::new(1));
        Ok(Self { settings: settings.clone(), discount_factor, normalizer, returns: Vec::new() })
    }

    /// What a reward is multiplied by, at present, before it is clipped.
    pub fn scale(&self) -> f64 {
        self.settings.reward_scale / self.normalizer.as_ref().and_then(|own| own.deviations().next()).unwrap_or(1.0)
    }

    /// The environment's goal rewards, scaled and clipped like any other. Hindsight relabels stored observations, so it
    /// needs preprocessing that leaves the goals unchanged.
    pub fn of_goals(&self, environment: &EnvironmentFactory) -> Result<GoalRewards> {
        let in_rust = "`Environment::goal_rewards` or, in a Python task, `compute_reward`";
        ensure!(
            environment.task().has_goals,
            "{} has no goals; that takes the parts `achieved_goal` and `desired_goal`, and {}",
            environment.name(),
            by_interface("`compute_reward`", in_rust, "`compute_reward`")
        );
        let Preprocessing { normalize_observations, normalize_rewards, frame_difference, time_feature, .. } =
            self.settings;
        ensure!(
            !(normalize_observations || normalize_rewards || frame_difference || time_feature),
            "hindsight needs `normalize_observations`, `normalize_rewards`, `frame_difference` and `time_feature` to be off"
        );
        Ok(GoalRewards::new(environment).scaled(self.settings.reward_scale, self.settings.reward_clip))
    }

    pub fn average_statistics(&mut self, ranks: Ranks) {
        self.normalizer.iter_mut().for_each(|normalizer| normalizer.average(ranks));
    }

    /// Changes the reward and the mask of the state that an environment has just reached.
    pub fn process(&mut self, environment: usize, next: &mut State) {
        self.count(environment, next);
        self.apply(next);
    }

    /// Adds the reward of `next` to the normaliser's statistics, and leaves the state alone.
    #[inline]
    pub fn count(&mut self, environment: usize, next: &State) {
        if let Some(normalizer) = self.normalizer.as_mut().filter(|_| !next.idle) {
            self.returns.resize(self.returns.len().max(environment + 1), 0.0);
            let sum =
                self.discount_factor * self.returns[environment] + self.settings.reward_scale * f64::from(next.reward);
            normalizer.add([sum]);
            self.returns[environment] = if next.done { 0.0 } else { sum };
        }
    }

    /// Changes the reward and the mask of `next`, and leaves the statistics alone.
    #[inline]
    pub fn apply(&self, next: &mut State) {
        let limit = self.settings.reward_clip;
        next.reward = (self.scale() * f64::from(next.reward)).clamp(-limit, limit) as f32;
        if self.settings.episodic_lives && next.info.flag("life_lost") {
            next.mask = 0.0;
        }
    }
}

impl Checkpoint for Rewards {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("returns", &mut self.returns)?;
        archive.child("moments", &mut self.normalizer)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn the_normaliser_counts_each_step_once_and_clears_at_a_truncation() {
        let mut rewards =
            Rewards::new(&Preprocessing { normalize_rewards: true, ..Preprocessing::default() }, 1.0).unwrap();
        for step in 1..=12 {
            for environment in 0..2 {
                let make = if step % 4 == 0 { State::truncated } else { State::running };
                rewards.process(environment, &mut make([0.0], 1.0));
            }
        }
        let normalizer = rewards.normalizer.unwrap();
        assert_relative_eq!(normalizer.count, 24.0 + RunningNormalizer::PRIOR_COUNT, epsilon = 1e-9);
        // The running returns are 1, 2, 3, 4, over and over.
        assert_relative_eq!(normalizer.deviations().next().unwrap(), 1.25_f64.sqrt(), epsilon = 1e-4);
    }

    #[test]
    fn a_reward_is_scaled_then_clipped_and_a_lost_life_masks() {
        let settings =
            Preprocessing { reward_scale: 0.5, reward_clip: 1.0, episodic_lives: true, ..Preprocessing::default() };
        let mut rewards = Rewards::new(&settings, 0.99).unwrap();
        let (mut small, mut large) = (State::running([0.0], 1.0), State::running([0.0], -7.0));
        large.info.set_flag("life_lost", true);
        rewards.process(0, &mut small);
        rewards.process(0, &mut large);
        assert_eq!((small.reward, small.mask), (0.5, 1.0));
        assert_eq!((large.reward, large.mask, large.done), (-1.0, 0.0, false));
    }
}
