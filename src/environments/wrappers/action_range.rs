use crate::Result;
use crate::environments::{Action, Environment, Space, State};
use crate::error::ensure;

/// Moves each value of a continuous action to within its bounds.
#[derive(Clone, Debug)]
pub struct ClipActions<E> {
    inner: E,
    space: Space,
}

impl<E: Environment> ClipActions<E> {
    /// Fails if the actions are discrete.
    pub fn new(inner: E) -> Result<Self> {
        let space = inner.action_space();
        ensure!(space.choices().is_none(), "`clip_actions` needs continuous actions, not {space}");
        Ok(Self { inner, space })
    }
}

impl<E: Environment> Environment for ClipActions<E> {
    forward!(observation_space, action_space, reset, render, saved_state);

    fn step(&mut self, action: &Action) -> Result<State> {
        self.inner.step(&map_values(action, &self.space, |value, low, high| value.max(low).min(high))?)
    }
}

/// Takes actions from −1 to 1 on every axis, and stretches them over the environment's own bounds.
#[derive(Clone, Debug)]
pub struct RescaleActions<E> {
    inner: E,
    space: Space,
}

impl<E: Environment> RescaleActions<E> {
    /// Fails if the actions are discrete, or lack a bound.
    pub fn new(inner: E) -> Result<Self> {
        let space = inner.action_space();
        ensure!(space.choices().is_none(), "`rescale_actions` needs continuous actions, not {space}");
        let bounded = space.bounds().all(|(low, high)| low.is_finite() && high.is_finite());
        ensure!(bounded, "`rescale_actions` needs actions with finite bounds");
        Ok(Self { inner, space })
    }
}

impl<E: Environment> Environment for RescaleActions<E> {
    forward!(observation_space, reset, render, saved_state);

    fn action_space(&self) -> Space {
        Space::floats(self.space.shape(), -1.0, 1.0)
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        // In this form −1 and 1 give the bounds exactly.
        let stretch = |value: f32, low, high| (1.0 - value) / 2.0 * low + (1.0 + value) / 2.0 * high;
        self.inner.step(&map_values(action, &self.space, stretch)?)
    }
}

/// `change` takes each value with its lower and upper bound.
fn map_values(action: &Action, space: &Space, change: impl Fn(f32, f32, f32) -> f32) -> Result<Action> {
    space.check_action(action)?;
    let values = action.continuous()?.iter().zip(space.bounds());
    Ok(Action::Continuous(values.map(|(&value, (low, high))| change(value, low, high)).collect()))
}
