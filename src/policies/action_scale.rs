use super::action_operation::ActionOperation;
use super::{Decision, RunningNormalizer};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Space, State};
use crate::error::ensure;
use crate::host::by_interface;
use crate::{Error, Result};

/// A squashed action never quite reaches its bound, so one this far out counts as saturated.
const SATURATED: f32 = 0.99;
/// The most combinations of choices that an agent takes as one choice. It must try each of them, in every state.
const MOST_COMBINATIONS: usize = 1024;

/// Turns an agent's actions into an environment's. Agents act from −1 to 1 on every continuous axis, though one without
/// two finite bounds keeps its units, unless a dataset has given it others. An agent that makes one choice a step is given each combination of several as one.
#[derive(Clone, Debug)]
pub(crate) struct ActionScale {
    pub environment_space: Space,
    pub agent_space: Space,
    axes: Vec<AxisScale>,
    pub(super) combinations: Option<Combinations>,
    pub(super) is_unscaled: bool,
    /// Whether the axes that lack a bound have taken their units from a dataset.
    is_fitted: bool,
}

/// The map from an agent's units to an environment's on one continuous axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxisScale {
    /// The centre and the half-width of the bounds. `None` keeps the agent's units.
    pub affine: Option<(f32, f32)>,
    pub low: f32,
    pub high: f32,
}

impl AxisScale {
    fn new((low, high): (f32, f32)) -> Self {
        let half_width = (high - low) / 2.0;
        let affine = (half_width.is_finite() && half_width > 0.0).then_some((low + half_width, half_width));
        Self { affine, low, high }
    }

    #[inline]
    pub fn to_environment(self, value: f32) -> f32 {
        self.affine.map_or(value, |(centre, half_width)| centre + half_width * value).clamp(self.low, self.high)
    }

    fn to_agent(self, value: f32) -> f32 {
        self.affine.map_or(value, |(centre, half_width)| (value - centre) / half_width)
    }

    fn agent_bounds(self) -> (f32, f32) {
        if self.is_unbounded() { (self.to_agent(self.low), self.to_agent(self.high)) } else { (-1.0, 1.0) }
    }

    fn is_unbounded(self) -> bool {
        !(self.high - self.low).is_finite() || self.low == f32::MIN || self.high == f32::MAX
    }
}

/// Numbers the combinations of several discrete choices. The last choice changes fastest.
#[derive(Clone, Debug)]
pub(super) struct Combinations {
    /// The number of options in each choice.
    pub sizes: Vec<usize>,
    pub count: usize,
}

impl Combinations {
    /// The option that a combination takes in each choice.
    pub fn split(&self, combination: usize) -> impl Iterator<Item = usize> {
        self.sizes.iter().scan(self.count, move |stride, size| {
            *stride /= size;
            Some(combination / *stride % size)
        })
    }

    /// The indices of a combination's options in the environment's action mask.
    pub fn flags(&self, combination: usize) -> impl Iterator<Item = usize> {
        let starts = self.sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
        starts.zip(self.split(combination)).map(|(start, option)| start + option)
    }

    pub fn allows(&self, combination: usize, legal: &[bool]) -> bool {
        self.flags(combination).all(|flag| legal.get(flag) == Some(&true))
    }
}

impl ActionScale {
    pub fn new(space: &Space) -> Self {
        let axes = Vec::from_iter(space.axis_bounds().map(AxisScale::new));
        let bounds = axes.iter().map(|axis| axis.agent_bounds());
        let agent_space = match space.is_continuous() {
            false => space.with_axis_bounds(bounds),
            true if axes.iter().any(|axis| axis.is_unbounded()) => Space::vector(axes.len()).with_axis_bounds(bounds),
            true => Space::floats(&[axes.len()], -1.0, 1.0),
        };
        Self {
            environment_space: space.clone(),
            agent_space,
            axes,
            combinations: None,
            is_unscaled: false,
            is_fitted: false,
        }
    }

    /// For a network whose outputs are in the environment's units. They are only clipped to the bounds.
    pub fn unscaled(space: &Space) -> Self {
        let mut scale = Self::new(space);
        scale.axes.iter_mut().for_each(|axis| axis.affine = None);
        Self { agent_space: scale.agent_space.with_axis_bounds(space.axis_bounds()), is_unscaled: true, ..scale }
    }

    /// For an agent that takes no compound actions. An error completes "the agent …".
    pub fn joining(space: &Space) -> Result<Self> {
        if !space.is_compound() {
            return Ok(Self::new(space));
        }
        let (count, axes) = (space.choice_sizes().fold(1, usize::saturating_mul), space.axes());
        ensure!(axes == 0, "cannot take choices and continuous values together, and this task's actions are {space}");
        ensure!(
            count <= MOST_COMBINATIONS,
            "takes each combination of choices as one action, up to {MOST_COMBINATIONS} of them, and this task's {space} has {count}"
        );
        let combinations = Some(Combinations { sizes: space.choice_sizes().collect(), count });
        Ok(Self { agent_space: Space::discrete(count), combinations, ..Self::new(space) })
    }

    /// Whether some axis lacks a bound, and has not taken its units from a dataset.
    pub fn has_unfitted_axes(&self) -> bool {
        !self.is_fitted && self.axes.iter().any(|axis| axis.is_unbounded())
    }

    /// Gives each axis that lacks a bound the units in which these statistics of actions have a deviation of 1. The agent's value
    /// in `starts`, or else 0, becomes their mean.
    pub fn fit_open_axes(&mut self, actions: &RunningNormalizer, starts: &[f32]) {
        let units = actions.centres.iter().zip(&actions.factors).enumerate().map(|(axis, (centre, &factor))| {
            let deviation = if factor > 0.0 { factor.recip() } else { 1.0 };
            [centre - deviation * starts.get(axis).unwrap_or(&0.0), deviation]
        });
        self.set_open_units(&Vec::from_iter(units));
    }

    /// `units` has a centre and a half-width for every axis.
    fn set_open_units(&mut self, units: &[[f32; 2]]) {
        for (axis, &units) in self.axes.iter_mut().zip(units).filter(|(axis, _)| axis.is_unbounded()) {
            axis.affine = Some(units.into());
        }
        let bounds = self.axes.iter().map(|axis| axis.agent_bounds());
        (self.agent_space, self.is_fitted) = (self.agent_space.with_axis_bounds(bounds), true);
    }

    /// Refuses an axis that an agent which acts from −1 to 1 would not cover.
    pub fn ensure_bounded(&self, agent: &str) -> Result<()> {
        let Some(axis) = self.axes.iter().position(|axis| axis.is_unbounded()) else { return Ok(()) };
        let AxisScale { low, high, .. } = self.axes[axis];
        let option = by_interface(
            "`--env-options action_bounds=[LOW,HIGH]`",
            "`BoundActions`, or the option `action_bounds=[LOW,HIGH]`",
            "`env_options={\"action_bounds\": [LOW, HIGH]}`",
        );
        let cause = format!("`{agent}` needs actions with bounds, and axis {axis} runs from {low} to {high}");
        Err(Error::invalid(format!("{cause}; give them with {option}, or use `ppo`, which needs none")))
    }

    /// The operations from an agent's outputs and the environment's action mask to the environment's best action.
    pub(super) fn lower(&self, decision: Decision) -> Vec<ActionOperation> {
        let mut operations = Vec::from_iter(decision.lower(&self.agent_space));
        if let Some(combinations) = &self.combinations {
            // The last operation so far is the one choice among the combinations.
            operations.insert(operations.len() - 1, ActionOperation::MaskCombinations(combinations.clone()));
            operations.push(ActionOperation::Split(combinations.clone()));
        }
        if !self.axes.is_empty() {
            operations.push(ActionOperation::Scale(self.axes.clone()));
        }
        operations
    }

    /// The state with its action mask as the agent reads it.
    #[inline]
    pub fn masked(&self, mut state: State) -> State {
        if let (Some(combinations), Some(legal)) = (&self.combinations, &mut state.legal_actions) {
            *legal = (0..combinations.count).map(|combination| combinations.allows(combination, legal)).collect();
        }
        state
    }

    /// The environment's action, clipped to its bounds.
    pub fn to_environment(&self, action: &Action) -> Action {
        match (&self.combinations, action) {
            (Some(combinations), &Action::Discrete(combination)) => {
                Action::compound(combinations.split(combination), [])
            }
            _ => self.map_axes(action, AxisScale::to_environment),
        }
    }

    pub fn to_agent(&self, action: &Action) -> Action {
        let Some(Combinations { sizes, .. }) = &self.combinations else {
            return self.map_axes(action, AxisScale::to_agent);
        };
        sizes.iter().zip(action.choices()).fold(0, |combination, (size, option)| combination * size + option).into()
    }

    /// Whether `to_environment` turns `chosen` into `taken`. It allocates nothing, and is false where choices are combined.
    pub fn gives(&self, chosen: &Action, taken: &Action) -> bool {
        let axes = chosen.axes().iter().zip(&self.axes).map(|(&value, axis)| axis.to_environment(value));
        self.combinations.is_none()
            && chosen.choices().iter().eq(taken.choices())
            && axes.eq(taken.axes().iter().copied())
    }

    /// The share of the bounded axes of an agent's actions that are at a bound or past it. NaN if there are none.
    pub fn saturation(&self, actions: &[Action]) -> f32 {
        let (mut saturated, mut bounded) = (0_u32, 0_u32);
        for action in actions {
            for (value, axis) in action.axes().iter().zip(&self.axes) {
                let has_bounds = axis.affine.is_some() && !(self.is_fitted && axis.is_unbounded());
                bounded += u32::from(has_bounds);
                saturated += u32::from(has_bounds && value.abs() >= SATURATED);
            }
        }
        saturated as f32 / bounded as f32
    }

    fn map_axes(&self, action: &Action, convert: impl Fn(AxisScale, f32) -> f32) -> Action {
        let mut mapped = action.clone();
        mapped.numbers_mut().1.iter_mut().zip(&self.axes).for_each(|(value, &axis)| *value = convert(axis, *value));
        mapped
    }
}

impl Checkpoint for ActionScale {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let is_stored = if archive.is_loading() { archive.holds("units") } else { self.is_fitted };
        if is_stored {
            let mut units =
                Vec::from_iter(self.axes.iter().map(|axis| <[f32; 2]>::from(axis.affine.unwrap_or((0.0, 1.0)))));
            archive.learned("units", &[units.len(), 2], units.as_flattened_mut())?;
            self.set_open_units(&units);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_axis_is_scaled_to_its_own_bounds() {
        let scale = ActionScale::new(&Space::bounded([0.0, -100.0, -2.0, f32::MIN], [4.0, 100.0, 2.0, f32::MAX]));
        let action = scale.to_environment(&vec![0.5, -0.1, 3.0, 3.0].into());
        assert_eq!(action, vec![3.0, -10.0, 2.0, 3.0].into());
        assert_eq!(scale.to_agent(&action), vec![0.5, -0.1, 1.0, 3.0].into());
    }

    #[test]
    fn a_joint_action_stands_for_its_choices_and_is_legal_if_they_all_are() {
        let scale = ActionScale::joining(&Space::multi_discrete(&[2, 3])).unwrap();
        assert_eq!(scale.to_environment(&5.into()), Action::compound([1, 2], []));
        assert!((0..6).all(|joint| scale.to_agent(&scale.to_environment(&joint.into())) == joint.into()));
        let state = scale.masked(State::first([0.0]).with_legal_actions([false, true, true, false, true]));
        assert_eq!(state.legal_actions.unwrap(), [false, false, false, true, false, true]);
        assert!(ActionScale::joining(&Space::multi_binary(11)).unwrap_err().to_string().contains("up to 1024"));
    }

    #[test]
    fn only_a_bounded_axis_can_saturate() {
        let scale = ActionScale::new(&Space::bounded([0.0, -2.0, f32::MIN], [4.0, 2.0, f32::MAX]));
        assert_eq!(scale.saturation(&[[-0.995, 0.9, 7.0].into(), [1.0, 3.0, 7.0].into()]), 0.75);
        assert!(ActionScale::new(&Space::discrete(2)).saturation(&[1.into()]).is_nan());
    }
}
