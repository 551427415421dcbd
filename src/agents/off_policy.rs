use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Serialize};

use super::{Architecture, CommonHyperparameters, HiddenStyle, Recurrent, Setup};
use crate::approximation::Role;
use crate::error::ensure;
use crate::memory::ReplayBuffer;
use crate::schedule::Schedule;
use crate::{Result, ensure_within};

/// The hyperparameters of every algorithm that learns from a replay buffer.
///
/// Periods count environment steps, so `n_envs` does not change the ratio of updates to data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct OffPolicyHyperparameters {
    /// The hyperparameters of every algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub common: CommonHyperparameters,
    /// The transitions that are kept.
    pub replay_buffer_size: usize,
    /// The steps of random play before learning starts.
    pub replay_start_size: usize,
    /// The transitions in one update.
    pub minibatch_size: usize,
    /// The steps from one round of updates to the next.
    pub update_frequency: u64,
    /// The updates in a round.
    pub gradient_steps: u64,
    /// The rewards that are summed before the target network's value stands in for the rest.
    pub return_steps: usize,
    /// Hindsight experience replay (HER), for a task with goals: the transitions that are drawn with a goal that was
    /// reached later, for each that is drawn as it happened. 0 turns it off.
    #[serde(default)]
    pub hindsight_goals: usize,
    /// SimBa: make each hidden layer a residual block, and standardise vector observations within the networks.
    #[serde(default)]
    pub simba: bool,
    /// The recurrent layer that each network has before its hidden layers. With one, updates are on sequences from replay.
    #[serde(default)]
    pub recurrent: Recurrent,
    /// The width of the recurrent layer.
    #[serde(default = "Recurrent::default_width")]
    pub recurrent_width: usize,
    /// The transitions in each of those sequences. An update has enough sequences for `minibatch_size`, and at least eight.
    #[serde(default = "sequence_length")]
    pub sequence_length: usize,
    /// The most steps before a sequence that are read only to bring its stored hidden state up to date.
    #[serde(default = "burn_in_steps")]
    pub burn_in_steps: usize,
}

/// The steps of a sequence are much alike, so fewer sequences than this would make a noisy update.
const FEWEST_SEQUENCES: usize = 8;

fn sequence_length() -> usize {
    16
}

fn burn_in_steps() -> usize {
    8
}

impl OffPolicyHyperparameters {
    /// The layers of a network in this role.
    pub fn architecture<'a>(&'a self, setup: &'a Setup, role: Role) -> Architecture<'a> {
        let style = if self.simba { HiddenStyle::Residual } else { HiddenStyle::Plain };
        Architecture::new(self, setup, role).with_style(style).with_recurrent(self.recurrent, self.recurrent_width)
    }

    /// Checks these hyperparameters, and makes their empty buffer. It refuses recurrent layers, which need
    /// [`OffPolicyCore::recurrent`](super::OffPolicyCore::recurrent).
    pub fn replay_buffer(&self, setup: &Setup) -> Result<ReplayBuffer> {
        ensure!(self.recurrent == Recurrent::None, "this agent learns from single steps, so it cannot be `recurrent`");
        self.ensure_memoryless(setup).and_then(|()| self.empty_buffer(setup))
    }

    /// The sequences in one update, if the networks are recurrent.
    pub(super) fn sequences(&self, setup: &Setup) -> Result<Option<usize>> {
        ensure_within("recurrent_width", self.recurrent_width, 1..=4096)?;
        ensure_within("sequence_length", self.sequence_length, 1..=10_000)?;
        ensure_within("burn_in_steps", self.burn_in_steps, 0..=10_000)?;
        let is_recurrent = self.recurrent != Recurrent::None || self.has_recurrent_layers(setup)?;
        Ok(is_recurrent.then(|| self.minibatch_size.div_ceil(self.sequence_length).max(FEWEST_SEQUENCES)))
    }

    pub(super) fn empty_buffer(&self, setup: &Setup) -> Result<ReplayBuffer> {
        let (observations, actions) = (&setup.observation_space, &setup.action_space);
        let buffer =
            ReplayBuffer::new(observations, actions, self.replay_buffer_size, setup.frame_stack, self.discount_factor)?;
        let (start, size) = (self.replay_start_size, self.replay_buffer_size);
        ensure!(
            start <= size,
            "`replay_start_size` is {start}; it must be from 0 to `replay_buffer_size`, which is {size}"
        );
        ensure_within("minibatch_size", self.minibatch_size, 1..=65_536)?;
        ensure_within("update_frequency", self.update_frequency, 1..=1_000_000_000)?;
        ensure_within("gradient_steps", self.gradient_steps, 1..=1_000_000)?;
        ensure_within("return_steps", self.return_steps, 1..=10_000)?;
        ensure_within("hindsight_goals", self.hindsight_goals, 0..=1000)?;
        let buffer = buffer.with_return_steps(self.return_steps).with_normalization(setup.normalization.clone());
        if self.hindsight_goals == 0 {
            return Ok(buffer);
        }
        let rewards = setup.goal_rewards.clone().map_err(|error| error.context("`hindsight_goals`"))?;
        buffer.with_hindsight(self.hindsight_goals, rewards)
    }

    /// The most steps that the agent can take with no update.
    pub fn steps_before_learning(&self) -> u64 {
        let (period, n_envs) = (self.update_frequency.max(1), self.n_envs.max(1) as u64);
        let first_round = (self.replay_start_size as u64 / period + 1) * period;
        (first_round - 1) / n_envs * n_envs
    }

    /// The updates that fall due as the count of steps goes from `before` to `after`.
    pub fn updates_due(&self, before: u64, after: u64) -> u64 {
        let rounds = |steps: u64| steps.max(self.replay_start_size as u64) / self.update_frequency;
        (rounds(after) - rounds(before)) * self.gradient_steps
    }
}

/// The hyperparameters of prioritised experience replay (PER; Schaul et al. 2016), for
/// [`OffPolicyCore::with_priorities`](super::OffPolicyCore::with_priorities). An algorithm holds them under `#[serde(flatten)]`. They are
/// off by default.
///
/// A transition's error is its absolute temporal-difference error, averaged over twin critics. In TQC, and in a DQN that learns a
/// distribution, it is the loss instead. Importance weights scale the critics' loss, and in IQL also the value's and the policy's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PriorityHyperparameters {
    /// Replay transitions in proportion to their errors.
    pub prioritized: bool,
    /// The power of the error that a priority is.
    pub priority_exponent: f64,
    /// How far importance weights make up for the priorities, from 0 to 1.
    pub importance_exponent: Schedule,
}

impl PriorityHyperparameters {
    /// Takes the fields in their order.
    pub fn new(prioritized: bool, priority_exponent: f64, importance_exponent: Schedule) -> Self {
        Self { prioritized, priority_exponent, importance_exponent }
    }
}

impl Default for PriorityHyperparameters {
    fn default() -> Self {
        Self::new(false, 0.5, Schedule::constant(0.5))
    }
}
