use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Environment, Observation, Space, State};
use crate::random::Random;

/// Passes every observation through a function. The function also gets a random stream that follows from the
/// episode's seed, so that noise leaves episodes repeatable.
///
/// ```
/// use autodidact::environments::{self, Space, wrappers::MapObservations};
///
/// let without_speeds = environments::named("CartPole-v1")?.wrap(|env| {
///     let positions = MapObservations::new(env, |observation, _| {
///         let values = observation.to_vec();
///         Ok([values[0], values[2]].into())
///     });
///     Ok(positions.with_space(Space::vector(2)))
/// })?;
/// assert_eq!(without_speeds.make()?.reset(0)?.observation.shape(), [2]);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone)]
pub struct MapObservations<E, F> {
    inner: E,
    function: F,
    space: Space,
    random: Random,
}

impl<E: Environment, F: FnMut(Observation, &mut Random) -> Result<Observation>> MapObservations<E, F> {
    /// The observation space stays as it is, unless [`with_space`](Self::with_space) changes it.
    pub fn new(inner: E, function: F) -> Self {
        Self { space: inner.observation_space(), inner, function, random: Random::new(0) }
    }

    /// Declares the space of what the function returns.
    #[must_use]
    pub fn with_space(self, space: Space) -> Self {
        Self { space, ..self }
    }

    fn map(&mut self, state: State) -> Result<State> {
        let observation = (self.function)(state.observation, &mut self.random)?;
        self.space.check_observation(&observation).map_err(|error| error.context("`MapObservations::with_space`"))?;
        Ok(State { observation, ..state })
    }
}

impl<E: Environment, F: FnMut(Observation, &mut Random) -> Result<Observation>> Environment for MapObservations<E, F> {
    forward!(action_space, render, set_parameter, saved_state_with_own);

    fn observation_space(&self) -> Space {
        self.space.clone()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::named(seed, "observations");
        self.inner.reset(seed).and_then(|state| self.map(state))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.inner.step(action).and_then(|state| self.map(state))
    }
}

impl<E: Environment, F> Checkpoint for MapObservations<E, F> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("random", &mut self.random)?;
        self.inner.saved_state().map_or(Ok(()), |inner| archive.child("inner", inner))
    }
}

impl<E, F> std::fmt::Debug for MapObservations<E, F> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("MapObservations").finish_non_exhaustive()
    }
}
