use super::{Wrapped, Wrapper};
use crate::environments::{Action, Environment, Info, Space, State};
use crate::{Result, ensure_within};

/// Holds each action for several steps, or until the episode ends or the action stops being legal.
///
/// The state is the last one, with the sum of the rewards and with every flag of `info` that any of them set.
pub type ActionRepeat<E> = Wrapped<E, Repeat>;

impl<E: Environment> ActionRepeat<E> {
    /// Each action is held for `steps` steps, from 1 to 10,000.
    pub fn new(inner: E, steps: u64) -> Result<Self> {
        ensure_within("action_repeat", steps, 1..=10_000)?;
        Ok(Self { wrapper: Repeat { space: inner.action_space(), steps, taken: 0, earlier: None }, inner })
    }
}

#[derive(Clone, Debug)]
pub struct Repeat {
    space: Space,
    steps: u64,
    /// The steps that the present action has had.
    taken: u64,
    /// The reward and the `info` of those steps together.
    earlier: Option<(f32, Info)>,
}

impl Wrapper for Repeat {
    fn act(&mut self, _: &Action) -> Result<Option<Action>> {
        (self.taken, self.earlier) = (0, None);
        Ok(None)
    }

    fn finish_step(&mut self, action: &Action, mut state: State) -> Result<Option<State>> {
        if let Some((reward, info)) = self.earlier.take() {
            state.reward += reward;
            state.info.absorb(info);
        }
        self.taken += 1;
        if self.taken == self.steps || state.done || !self.space.allows(&state, action) {
            return Ok(Some(state));
        }
        self.earlier = Some((state.reward, state.info));
        Ok(None)
    }

    fn repeats(&self) -> bool {
        self.steps > 1
    }

    fn keeps_goals(&self) -> bool {
        false
    }
}
