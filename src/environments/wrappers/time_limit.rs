use super::{Wrapped, Wrapper};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::environment::no_episode;
use crate::environments::{Action, Environment, State};

/// Cuts each episode short after a number of steps. The cut is a truncation, not a true end.
pub type TimeLimit<E> = Wrapped<E, Limit>;

impl<E: Environment> TimeLimit<E> {
    /// Episodes of at most `max_episode_steps` steps.
    pub fn new(inner: E, max_episode_steps: u64) -> Self {
        Self { inner, wrapper: Limit { limit: max_episode_steps, steps: None } }
    }
}

#[derive(Clone, Debug)]
pub struct Limit {
    limit: u64,
    /// `None` while no episode is under way.
    steps: Option<u64>,
}

impl Wrapper for Limit {
    fn begin(&mut self, _: u64) {
        self.steps = Some(0);
    }

    #[inline]
    fn act(&mut self, _: &Action) -> Result<Option<Action>> {
        self.steps.map(|_| None).ok_or_else(no_episode)
    }

    #[inline]
    fn finish_step(&mut self, _: &Action, mut state: State) -> Result<Option<State>> {
        let steps = self.steps.unwrap_or(0) + 1;
        state.done |= steps >= self.limit;
        self.steps = (!state.done).then_some(steps);
        Ok(Some(state))
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Some(self)
    }
}

impl Checkpoint for Limit {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("steps", &mut self.steps)
    }
}
