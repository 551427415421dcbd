use super::{Wrapped, Wrapper};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Environment, Observation, Space, State};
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
pub type MapObservations<E, F> = Wrapped<E, Map<F>>;

impl<E: Environment, F: FnMut(Observation, &mut Random) -> Result<Observation>> MapObservations<E, F> {
    /// The observation space stays as it is, unless [`with_space`](Self::with_space) changes it.
    pub fn new(inner: E, function: F) -> Self {
        Self { wrapper: Map { space: inner.observation_space(), function, random: Random::new(0) }, inner }
    }

    /// Declares the space of what the function returns.
    #[must_use]
    pub fn with_space(mut self, space: Space) -> Self {
        self.wrapper.space = space;
        self
    }
}

#[derive(Clone, derive_more::Debug)]
pub struct Map<F> {
    #[debug(skip)]
    function: F,
    space: Space,
    random: Random,
}

impl<F: FnMut(Observation, &mut Random) -> Result<Observation>> Wrapper for Map<F> {
    fn observation_space(&self) -> Option<Space> {
        Some(self.space.clone())
    }

    fn begin(&mut self, seed: u64) {
        self.random = Random::named(seed, "observations");
    }

    fn observe(&mut self, state: State) -> Result<State> {
        let observation = (self.function)(state.observation, &mut self.random)?;
        self.space.check_observation(&observation).map_err(|error| error.context("`MapObservations::with_space`"))?;
        Ok(State { observation, ..state })
    }

    fn keeps_goals(&self) -> bool {
        false
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Some(self)
    }
}

impl<F> Checkpoint for Map<F> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("random", &mut self.random)
    }
}
