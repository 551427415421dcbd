use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::approximation::{CustomTrunk, Device, Role};
use crate::environments::{GoalRewards, Space, Transition, Transitions};
use crate::error::ensure;
use crate::memory::SharedNormalization;
use crate::policies::{Facts, Frames, Limit};
use crate::random::{Random, derive_seed};
use crate::schedule::Schedule;
use crate::{Error, Ranks, Result};

/// What an agent is made for: the task as it will see it, and the run that it is part of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The observations, after preprocessing.
    pub observation_space: Space,
    /// The actions. Continuous ones run from −1 to 1, but for an axis that lacks a bound, which keeps its units.
    pub action_space: Space,
    /// The frames in each observation.
    pub frame_stack: usize,
    /// Where networks run.
    pub device: Device,
    /// The most threads that a network may use.
    pub threads: usize,
    /// The run's seed.
    pub seed: u64,
    /// The steps that schedules span.
    pub schedule_steps: u64,
    /// The processes that learn as one.
    pub ranks: Ranks,
    /// Of the custom trunks for one role, the last is used.
    pub(crate) trunks: Vec<(Role, CustomTrunk)>,
    /// The rewards of goals, for hindsight, or the reason why this task or its preprocessing allows none.
    pub goal_rewards: Result<GoalRewards>,
    /// It is `None` unless something is normalised under `unit_free`.
    pub(crate) normalization: Option<SharedNormalization>,
    /// Whether the run starts from trained weights. They are loaded after the agent is made, so its `Body` sets this.
    pub(crate) is_pretrained: Arc<AtomicBool>,
    pub(crate) facts: Facts,
    /// The preprocessing as it is at first, for the positions that a search meets.
    pub(crate) frames: Arc<Frames>,
    /// The size that the largest return is scaled to.
    pub(crate) return_scale: f64,
}

impl Setup {
    /// The run's stream of random numbers for one purpose. Each rank has its own.
    pub fn random(&self, purpose: &str) -> Random {
        Random::new(derive_seed(self.seed, purpose, self.ranks.rank() as u64))
    }

    /// The steps that the whole run has taken while this rank took those of `transitions`. A row of a
    /// [`Trainer`](crate::Trainer) that has no creature takes none.
    pub fn steps_in(&self, transitions: &Transitions) -> u64 {
        Transition::count(transitions) * self.ranks.count() as u64
    }

    /// A schedule's value for an update after `steps` steps, on the last `gathered` steps of each rank. Where the schedule has
    /// just come to 0, it is the value from when those began, so that the run's last steps are learned from too.
    pub fn scheduled(&self, schedule: &Schedule, steps: u64, gathered: usize) -> f64 {
        let at = |steps| schedule.at(steps, self.schedule_steps);
        let value = at(steps);
        if value == 0.0 { at(steps.saturating_sub((gathered * self.ranks.count()) as u64)) } else { value }
    }

    /// The numbers of `info` that must stay under a limit.
    pub fn limits(&self) -> &[Limit] {
        &self.facts.limits
    }

    /// The parts of the observation that only a critic may read. An [`Architecture`](super::Architecture) sees to that.
    pub fn privileged_parts(&self) -> &[String] {
        &self.facts.privileged
    }

    /// Whether the action picks a member of a set, so that outputs must come from
    /// [`Architecture::action_outputs`](super::Architecture::action_outputs).
    pub fn has_picks(&self) -> bool {
        !self.facts.picks.is_empty()
    }

    /// The number of actions, for an algorithm that needs them to be discrete.
    pub fn discrete_actions(&self) -> Result<usize> {
        let space = &self.action_space;
        space.choices().ok_or_else(|| Error::invalid(format!("this agent needs discrete actions, not {space}")))
    }

    /// The number of axes, for an algorithm that needs actions to be continuous.
    pub fn continuous_actions(&self) -> Result<usize> {
        let space = &self.action_space;
        ensure!(space.is_continuous(), "this agent needs continuous actions, not {space}");
        Ok(space.size())
    }
}
