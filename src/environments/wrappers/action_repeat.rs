use crate::environments::{Action, Environment, Space, State};
use crate::{Result, ensure_within};

/// Holds each action for several steps, or until the episode ends or the action stops being legal.
///
/// The state is the last one, with the sum of the rewards and with every flag of `info` that any of them set.
#[derive(Clone, Debug)]
pub struct ActionRepeat<E> {
    inner: E,
    space: Space,
    steps: u64,
}

impl<E: Environment> ActionRepeat<E> {
    /// Each action is held for `steps` steps, from 1 to 10,000.
    pub fn new(inner: E, steps: u64) -> Result<Self> {
        ensure_within("action_repeat", steps, 1..=10_000)?;
        Ok(Self { space: inner.action_space(), inner, steps })
    }
}

impl<E: Environment> Environment for ActionRepeat<E> {
    forward!(observation_space, action_space, reset, render, set_parameter, saved_state);

    fn step(&mut self, action: &Action) -> Result<State> {
        let mut state = self.inner.step(action)?;
        for _ in 1..self.steps {
            if state.done || !self.space.allows(&state, action) {
                break;
            }
            let earlier = std::mem::replace(&mut state, self.inner.step(action)?);
            state.reward += earlier.reward;
            state.info.keep_flags_of(earlier.info);
        }
        Ok(state)
    }
}
