use super::{Wrapped, Wrapper};
use crate::Result;
use crate::environments::{Action, Environment, Space, is_unbounded};
use crate::error::ensure;

/// Moves each value of a continuous action to within its bounds.
pub type ClipActions<E> = Wrapped<E, Clip>;

impl<E: Environment> ClipActions<E> {
    /// Fails if the actions are discrete.
    pub fn new(inner: E) -> Result<Self> {
        let space = inner.action_space();
        ensure!(space.axes() > 0, "`clip_actions` needs continuous actions, not {space}");
        Ok(Self { inner, wrapper: Clip(space) })
    }
}

/// It holds the inner environment's action space.
#[derive(Clone, Debug)]
pub struct Clip(Space);

impl Wrapper for Clip {
    fn act(&mut self, action: &Action) -> Result<Option<Action>> {
        map_values(action, &self.0, |value, low, high| value.max(low).min(high)).map(Some)
    }
}

/// Gives bounds to continuous actions that lack them, as SAC, TD3 and DDPG need. A bound that is there stays.
pub type BoundActions<E> = Wrapped<E, Bound>;

impl<E: Environment> BoundActions<E> {
    /// Fails if the actions are discrete, or if that leaves an axis no room.
    pub fn new(inner: E, low: f32, high: f32) -> Result<Self> {
        let own = inner.action_space();
        ensure!(own.axes() > 0, "`action_bounds` needs continuous actions, not {own}");
        let is_range = low < high && (high - low).is_finite();
        ensure!(is_range, "`action_bounds` is [{low}, {high}]; give the lower first, and both finite");
        let or = |own: f32, given| if is_unbounded(own) { given } else { own };
        let space = own.with_axis_bounds(own.axis_bounds().map(|own| (or(own.0, low), or(own.1, high))));
        space.validate_for_actions().map_err(|error| error.context("with `action_bounds`"))?;
        Ok(Self { inner, wrapper: Bound(space) })
    }
}

#[derive(Clone, Debug)]
pub struct Bound(Space);

impl Wrapper for Bound {
    fn action_space(&self) -> Option<Space> {
        Some(self.0.clone())
    }
}

/// Takes actions from −1 to 1 on every axis, and stretches them over the environment's own bounds.
pub type RescaleActions<E> = Wrapped<E, Rescale>;

impl<E: Environment> RescaleActions<E> {
    /// Fails if the actions are discrete, or lack a bound.
    pub fn new(inner: E) -> Result<Self> {
        let space = inner.action_space();
        ensure!(space.axes() > 0, "`rescale_actions` needs continuous actions, not {space}");
        let bounded = space.axis_bounds().all(|(low, high)| !is_unbounded(low) && !is_unbounded(high));
        ensure!(bounded, "`rescale_actions` needs actions with finite bounds");
        Ok(Self { inner, wrapper: Rescale(space) })
    }
}

/// It holds the inner environment's action space.
#[derive(Clone, Debug)]
pub struct Rescale(Space);

impl Wrapper for Rescale {
    fn action_space(&self) -> Option<Space> {
        Some(match self.0.parts() {
            [] => Space::floats(self.0.shape(), -1.0, 1.0),
            _ => self.0.with_axis_bounds(std::iter::repeat((-1.0, 1.0))),
        })
    }

    fn act(&mut self, action: &Action) -> Result<Option<Action>> {
        // In this form −1 and 1 give the bounds exactly.
        let stretch = |value: f32, low, high| (1.0 - value) / 2.0 * low + (1.0 + value) / 2.0 * high;
        map_values(action, &self.0, stretch).map(Some)
    }
}

/// `change` takes each value with its lower and upper bound.
fn map_values(action: &Action, space: &Space, change: impl Fn(f32, f32, f32) -> f32) -> Result<Action> {
    space.check_action(action)?;
    let values = action.axes().iter().zip(space.axis_bounds());
    Ok(space.action(action.choices().iter().copied(), values.map(|(&value, (low, high))| change(value, low, high))))
}
