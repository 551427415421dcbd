use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::environment::no_episode;
use crate::environments::{Action, Environment, State};

/// Cuts each episode short after a number of steps. The cut is a truncation, not a true end.
#[derive(Clone, Debug)]
pub struct TimeLimit<E> {
    inner: E,
    limit: u64,
    /// `None` while no episode is under way.
    steps: Option<u64>,
}

impl<E: Environment> TimeLimit<E> {
    /// Episodes of at most `max_episode_steps` steps.
    pub fn new(inner: E, max_episode_steps: u64) -> Self {
        Self { inner, limit: max_episode_steps, steps: None }
    }
}

impl<E: Environment> Environment for TimeLimit<E> {
    forward!(observation_space, action_space, render, set_parameter, goal_rewards, saved_state_with_own);

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.steps = Some(0);
        self.inner.reset(seed)
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let steps = self.steps.ok_or_else(no_episode)? + 1;
        let mut state = self.inner.step(action)?;
        state.done |= steps >= self.limit;
        self.steps = (!state.done).then_some(steps);
        Ok(state)
    }
}

impl<E: Environment> Checkpoint for TimeLimit<E> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("steps", &mut self.steps)?;
        self.inner.saved_state().map_or(Ok(()), |inner| archive.child("inner", inner))
    }
}
