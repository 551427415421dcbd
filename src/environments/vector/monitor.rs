use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Episode;
use crate::environments::{Action, EnvironmentFactory, ObservationView, Space, State};
use crate::error::{ensure, panic_message};
use crate::{Error, ErrorKind, Result};

/// Keeps one copy's score, checks its actions and its states, and says where a failure happened.
pub(super) struct EpisodeMonitor {
    observation_space: Space,
    pub action_space: Space,
    pub label: String,
    seed: u64,
    pub episode: Episode,
}

impl EpisodeMonitor {
    pub fn new(factory: &EnvironmentFactory, index: usize) -> Self {
        Self {
            observation_space: factory.observation_space().clone(),
            action_space: factory.action_space().clone(),
            label: format!("environment {index} of {}", factory.name()),
            seed: 0,
            episode: Episode::default(),
        }
    }

    pub fn begin(&mut self, seed: u64) {
        (self.seed, self.episode) = (seed, Episode::default());
    }

    /// Counts a step.
    #[inline]
    pub fn allow(&mut self, action: &Action) -> Result<()> {
        self.episode.length += 1;
        self.action_space.check_action(action).map_err(|error| self.locate(error))
    }

    /// Takes the state that the step came to.
    #[inline]
    pub fn score(&mut self, state: &State) -> Result<()> {
        self.check(state, false).map(|()| self.episode.total_reward += f64::from(state.reward))
    }

    #[inline]
    pub fn check(&self, state: &State, after_reset: bool) -> Result<()> {
        self.check_form(state, after_reset).map_err(|error| self.locate(Error::environment(error)))?;
        check_finite(state, &self.observation_space).map_err(|error| self.locate(error))
    }

    fn check_form(&self, state: &State, after_reset: bool) -> Result<()> {
        self.observation_space.check_observation(&state.observation)?;
        if after_reset {
            ensure!(state.first && !state.done, "`reset` must return a `State::first`");
        } else {
            ensure!(!state.first, "`step` must not return a `State::first`; end the episode and wait for `reset`");
        }
        self.action_space.check_legal_actions(state)
    }

    pub fn locate(&self, error: Error) -> Error {
        error.context(format!("{} (seed {}, step {})", self.label, self.seed, self.episode.length))
    }
}

fn check_finite(state: &State, space: &Space) -> Result<()> {
    if !state.reward.is_finite() {
        return Err(Error::new(ErrorKind::NonFinite, format!("the reward is {}", state.reward)));
    }
    if !state.mask.is_finite() {
        return Err(Error::new(ErrorKind::NonFinite, format!("the mask is {}", state.mask)));
    }
    ObservationView::from(&state.observation).check_finite(space)
}

/// An environment that panicked is never stepped again, so the state that it was left in does not matter.
pub(crate) fn without_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|payload| Err(Error::environment(format!("it panicked: {}", panic_message(&*payload)))))
}
