use super::moments::Moments;
use super::{Preprocessing, ReturnScale};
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
    /// The normaliser under `unit_free`.
    pub return_scale: Option<ReturnScale>,
    /// The normaliser without it.
    moments: Option<Moments>,
    /// The discounted sum of each environment's rewards so far.
    returns: Vec<f64>,
}

impl Rewards {
    pub fn new(settings: &Preprocessing, discount_factor: f64) -> Result<Self> {
        ensure_within("reward_scale", settings.reward_scale, 1e-9..=1e9)?;
        ensure_within("reward_clip", settings.reward_clip, 1e-9..=f64::INFINITY)?;
        ensure_within("return_scale", settings.return_scale, 1e-6..=1e9)?;
        ensure_within("max_scaled_reward", settings.max_scaled_reward, 1e-6..=f64::INFINITY)?;
        let Preprocessing { normalize_rewards, unit_free, .. } = *settings;
        let return_scale = (normalize_rewards && unit_free)
            .then(|| ReturnScale::new(settings.return_scale, settings.max_scaled_reward));
        let moments = (normalize_rewards && !unit_free).then(|| Moments::new(1));
        Ok(Self { settings: settings.clone(), discount_factor, return_scale, moments, returns: Vec::new() })
    }

    /// What a reward is multiplied by, at present, before it is clipped.
    #[inline]
    pub fn scale(&self) -> f64 {
        let deviation = || self.moments.as_ref().and_then(|moments| moments.deviations().next()).unwrap_or(1.0);
        self.return_scale.map_or_else(|| self.settings.reward_scale / deviation(), |scale| scale.factor())
    }

    /// The environment's goal rewards, in the units in which replay keeps any other. Hindsight relabels stored observations, so it
    /// needs preprocessing that leaves the goals unchanged.
    pub fn of_goals(&self, environment: &EnvironmentFactory) -> Result<GoalRewards> {
        let in_rust = "`Environment::goal_rewards` or, in a Python task, `compute_reward`";
        ensure!(
            environment.task().has_goals,
            "{} has no goals; that takes the parts `achieved_goal` and `desired_goal`, and {}",
            environment.name(),
            by_interface("`compute_reward`", in_rust, "`compute_reward`")
        );
        let Preprocessing { normalize_observations, normalize_rewards, unit_free, reward_scale, reward_clip, .. } =
            self.settings;
        let changes_goals = self.settings.frame_difference || self.settings.time_feature;
        ensure!(!changes_goals, "hindsight needs `frame_difference` and `time_feature` to be off");
        ensure!(
            unit_free || !(normalize_observations || normalize_rewards),
            "hindsight needs `unit_free`, if anything is normalised"
        );
        let rewards = GoalRewards::new(environment);
        Ok(if normalize_rewards { rewards } else { rewards.scaled(reward_scale, reward_clip) })
    }

    pub fn average_statistics(&mut self, ranks: Ranks) {
        self.return_scale.iter_mut().for_each(|scale| scale.pool(ranks));
        self.moments.iter_mut().for_each(|moments| moments.average(ranks));
    }

    /// Adds the reward of the state that an environment has just reached to the normaliser's statistics.
    #[inline]
    pub fn count(&mut self, environment: usize, next: &State) {
        if next.idle || !self.settings.normalize_rewards {
            return;
        }
        self.returns.resize(self.returns.len().max(environment + 1), 0.0);
        let (sum, reward) = (&mut self.returns[environment], f64::from(next.reward));
        if let Some(scale) = &mut self.return_scale {
            // Values go on past a time limit, so the sum does too, if it has a limit of its own.
            let ends = next.mask == 0.0 || next.done && self.discount_factor == 1.0;
            *sum = scale.add(self.discount_factor * *sum, reward) * f64::from(!ends);
        } else if let Some(moments) = &mut self.moments {
            *sum = self.discount_factor * *sum + self.settings.reward_scale * reward;
            moments.add([*sum]);
            *sum = if next.done { 0.0 } else { *sum };
        }
    }

    /// Changes the reward and the mask of `next`, and leaves the statistics alone. Gives the reward as replay keeps it.
    #[inline]
    pub fn apply(&self, next: &mut State) -> f32 {
        let (scale, limit, raw) = (self.scale(), self.settings.reward_clip, f64::from(next.reward));
        next.reward = (scale * raw).clamp(-limit, limit) as f32;
        if self.settings.episodic_lives && next.info.flag("life_lost") {
            next.mask = 0.0;
        }
        if self.return_scale.is_some() { raw.clamp(-limit / scale, limit / scale) as f32 } else { next.reward }
    }
}

impl Checkpoint for Rewards {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("returns", &mut self.returns)?;
        self.return_scale.checkpoint(archive)?;
        archive.child("moments", &mut self.moments)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    /// A normaliser after twelve rewards of 1 in each of two environments, whose episodes end in this way after four.
    fn after_episodes(unit_free: bool, discount_factor: f64, end: fn([f32; 1], f32) -> State) -> Rewards {
        let settings = Preprocessing { normalize_rewards: true, unit_free, ..Preprocessing::default() };
        let mut rewards = Rewards::new(&settings, discount_factor).unwrap();
        for step in 1..=12 {
            let make = if step % 4 == 0 { end } else { State::running };
            (0..2).for_each(|environment| rewards.count(environment, &make([0.0], 1.0)));
        }
        rewards
    }

    #[test]
    fn the_largest_return_goes_on_past_a_time_limit_if_it_is_discounted() {
        let largest = |discount_factor, end| 10.0 / after_episodes(true, discount_factor, end).scale();
        assert_relative_eq!(largest(0.5, State::terminal), 1.875);
        assert_relative_eq!(largest(0.5, State::truncated), 2.0 - 0.5_f64.powi(11));
        assert_relative_eq!(largest(1.0, State::truncated), 4.0);
    }

    #[test]
    fn the_moments_count_each_step_once_and_clear_at_a_truncation() {
        let moments = after_episodes(false, 1.0, State::truncated).moments.unwrap();
        assert_relative_eq!(moments.count, 24.0 + Moments::PRIOR_COUNT, epsilon = 1e-9);
        // The running returns are 1, 2, 3, 4, over and over.
        assert_relative_eq!(moments.deviations().next().unwrap(), 1.25_f64.sqrt(), epsilon = 1e-4);
    }

    #[test]
    fn a_reward_is_scaled_then_clipped_and_a_lost_life_masks() {
        let settings =
            Preprocessing { reward_scale: 0.5, reward_clip: 1.0, episodic_lives: true, ..Preprocessing::default() };
        let rewards = Rewards::new(&settings, 0.99).unwrap();
        let (mut small, mut large) = (State::running([0.0], 1.0), State::running([0.0], -7.0));
        large.info.set_flag("life_lost", true);
        rewards.apply(&mut small);
        rewards.apply(&mut large);
        assert_eq!((small.reward, small.mask), (0.5, 1.0));
        assert_eq!((large.reward, large.mask, large.done), (-1.0, 0.0, false));
    }
}
