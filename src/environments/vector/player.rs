use super::Episode;
use super::monitor::{EpisodeMonitor, without_panic};
use crate::Result;
use crate::checkpoint::Checkpoint;
use crate::environments::{Action, Environment, EnvironmentFactory, Image, State};

/// Plays one copy of an environment, under an episode monitor.
pub(crate) struct Player<E> {
    environment: E,
    pub(super) monitor: EpisodeMonitor,
}

impl<E: Environment> Player<E> {
    /// `make` gives a copy of the factory's environment.
    pub fn new(factory: &EnvironmentFactory, index: usize, make: impl FnOnce() -> Result<E>) -> Result<Self> {
        let monitor = EpisodeMonitor::new(factory, index);
        Ok(Self { environment: without_panic(make).map_err(|error| error.context(&monitor.label))?, monitor })
    }

    pub fn reset(&mut self, seed: u64) -> Result<State> {
        self.monitor.begin(seed);
        let state = without_panic(|| self.environment.reset(seed)).map_err(|error| self.monitor.locate(error))?;
        self.monitor.check(&state, true).map(|()| state)
    }

    pub fn step(&mut self, action: &Action) -> Result<State> {
        self.monitor.allow(action)?;
        let state = without_panic(|| self.environment.step(action)).map_err(|error| self.monitor.locate(error))?;
        self.monitor.score(&state).map(|()| state)
    }

    pub fn render(&mut self) -> Result<Image> {
        without_panic(|| self.environment.render()).map_err(|error| self.monitor.locate(error))
    }

    pub(super) fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        without_panic(|| self.environment.set_parameter(name, value)).map_err(|error| self.monitor.locate(error))
    }

    /// The episode so far.
    pub fn episode(&self) -> Episode {
        self.monitor.episode
    }

    /// `None` if the environment does not save its own state.
    pub(super) fn with_own_state<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Checkpoint) -> Result<T>,
    ) -> Result<Option<T>> {
        without_panic(|| self.environment.saved_state().map(work).transpose())
            .map_err(|error| self.monitor.locate(error))
    }
}
