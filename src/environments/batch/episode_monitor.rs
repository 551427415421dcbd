//! The monitor of an environment for one player.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{EnvironmentMonitor, Monitored};
use crate::environments::{Action, EnvironmentFactory, ObservationView, State, Task};
use crate::error::ensure;
use crate::random::derive_seed;
use crate::{Error, ErrorKind, Result};

/// The numbers in the longest log of actions, which then takes 16 MiB.
const MOST_LOGGED: usize = 1 << 22;

/// The result of a whole episode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// The sum of its raw rewards.
    pub total_reward: f64,
    /// Its number of steps.
    pub length: u64,
}

pub(crate) struct EpisodeMonitor {
    task: Arc<Task>,
    label: String,
    seed: u64,
    /// Whether the next state must be a first one. Under next-step autoreset an action comes before it, which is no part of the episode.
    awaits_first: bool,
    is_over: bool,
    pub episode: Episode,
}

impl Monitored<EpisodeMonitor> {
    /// Parallel environments of a task, which errors give these `numbers`.
    pub fn environments(factory: &EnvironmentFactory, numbers: std::ops::Range<usize>, threads: usize) -> Result<Self> {
        let (task, batch) = (Arc::new(factory.task().clone()), factory.make_batch(numbers.len(), threads));
        Self::new(factory.name(), numbers, batch, |label| EpisodeMonitor {
            task: Arc::clone(&task),
            label,
            seed: 0,
            awaits_first: false,
            is_over: true,
            episode: Episode::default(),
        })
    }
}

impl EpisodeMonitor {
    /// The entries that a log has for each step.
    pub fn entries_per_step(&self) -> usize {
        self.task.action_space.choice_sizes().count() + self.task.action_space.axes()
    }

    fn check_form(&self, state: &State) -> Result<()> {
        self.task.observation_space.check_observation(&state.observation)?;
        if self.awaits_first {
            ensure!(state.first && !state.done, "`reset` must return a `State::first`");
        } else {
            ensure!(!state.first, "`step` must not return a `State::first`; end the episode and wait for `reset`");
        }
        self.task.action_space.check_legal_actions(state)
    }

    fn check_finite(&self, state: &State) -> Result<()> {
        for (name, value) in [("reward", state.reward), ("mask", state.mask)] {
            if !value.is_finite() {
                return Err(Error::new(ErrorKind::NonFinite, format!("the {name} is {value}")));
            }
        }
        ObservationView::from(&state.observation).check_finite(&self.task.observation_space)
    }
}

impl EnvironmentMonitor for EpisodeMonitor {
    type Input = Action;
    type Output = State;
    /// An action is logged as each of its discrete choices, and then the bits of each continuous value.
    type Entry = u32;

    fn begin(&mut self, seed: u64) {
        (self.seed, self.episode, self.awaits_first) = (seed, Episode::default(), true);
    }

    #[inline]
    fn check_input(&mut self, action: &Action) -> Result<()> {
        self.episode.length += u64::from(!self.awaits_first);
        self.task.action_space.check_action(action).map_err(|error| self.locate(error))
    }

    #[inline]
    fn check_output(&mut self, state: &mut State) -> Result<()> {
        self.check_form(state).map_err(|error| self.locate(Error::environment(error)))?;
        self.check_finite(state).map_err(|error| self.locate(error))?;
        if !self.awaits_first {
            self.episode.total_reward += f64::from(state.reward);
        }
        (self.awaits_first, self.is_over) = (false, state.done);
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.is_over
    }

    fn locate(&self, error: Error) -> Error {
        error.context(format!("{} (seed {}, step {})", self.label, self.seed, self.episode.length))
    }

    fn episode_seed(seed: u64, index: u64, episode: u64) -> u64 {
        match (index, episode) {
            (0, 0) => seed,
            _ => derive_seed(derive_seed(seed, "copy", index), "episode", episode),
        }
    }

    #[inline]
    fn write(&self, action: &Action, log: &mut Vec<u32>) {
        if log.len() < MOST_LOGGED && !self.awaits_first {
            log.extend(action.choices().iter().map(|&choice| choice as u32));
            log.extend(action.axes().iter().map(|value| value.to_bits()));
        }
    }

    fn read(&mut self, log: &mut &[u32]) -> Option<Action> {
        let (space, entries) = (&self.task.action_space, log.split_off(..self.entries_per_step())?);
        let (choices, axes) = entries.split_at(entries.len() - space.axes());
        Some(space.action(choices.iter().map(|&choice| choice as usize), axes.iter().copied().map(f32::from_bits)))
    }
}
