use crate::environments::{Action, Space, State};
use crate::error::ensure;
use crate::host::by_interface;
use crate::{Error, Result};

/// A squashed action never quite reaches its bound, so one this far out counts as there.
const SATURATED: f32 = 0.99;
/// The most combinations of choices that an agent takes as one choice. It must try each of them, in every state.
const MOST_JOINT_ACTIONS: usize = 1024;

/// Turns an agent's actions into an environment's. Agents act from −1 to 1 on every continuous axis, though one without
/// two finite bounds keeps its units. An agent that makes one choice a step is given each combination of several as one.
#[derive(Clone, Debug)]
pub(crate) struct ActionScale {
    space: Space,
    agent_space: Space,
    bounds: Vec<(f32, f32)>,
    /// The options of each choice, if they are joined. The last changes fastest.
    joined: Option<Vec<usize>>,
    is_unscaled: bool,
}

impl ActionScale {
    pub fn new(space: &Space) -> Self {
        let bounds = Vec::from_iter(space.axis_bounds());
        let seen = bounds.iter().map(|&bounds| if is_open(bounds) { bounds } else { (-1.0, 1.0) });
        let agent_space = match space.is_continuous() {
            false => space.with_axis_bounds(seen),
            true if bounds.iter().copied().any(is_open) => Space::vector(bounds.len()).with_axis_bounds(seen),
            true => Space::floats(&[bounds.len()], -1.0, 1.0),
        };
        Self { space: space.clone(), agent_space, bounds, joined: None, is_unscaled: false }
    }

    /// For a network whose outputs are in the environment's units. They are only clipped to the bounds.
    pub fn unscaled(space: &Space) -> Self {
        let scaled = Self::new(space);
        let agent_space = scaled.agent_space.with_axis_bounds(space.axis_bounds());
        Self { agent_space, is_unscaled: true, ..scaled }
    }

    pub fn is_unscaled(&self) -> bool {
        self.is_unscaled
    }

    /// For an agent that takes no compound actions. An error completes "the agent …".
    pub fn joining(space: &Space) -> Result<Self> {
        if !space.is_compound() {
            return Ok(Self::new(space));
        }
        let count = space.choice_sizes().fold(1, usize::saturating_mul);
        ensure!(
            space.axes() == 0,
            "cannot take choices and continuous values together, and this task's actions are {space}"
        );
        ensure!(
            count <= MOST_JOINT_ACTIONS,
            "takes each combination of choices as one action, up to {MOST_JOINT_ACTIONS} of them, and this task's {space} has {count}"
        );
        Ok(Self {
            agent_space: Space::discrete(count),
            joined: Some(space.choice_sizes().collect()),
            ..Self::new(space)
        })
    }

    pub fn joins(&self) -> bool {
        self.joined.is_some()
    }

    /// What the environment takes.
    pub fn environment_space(&self) -> &Space {
        &self.space
    }

    /// What the agent gives.
    pub fn agent_space(&self) -> &Space {
        &self.agent_space
    }

    /// Refuses an axis that an agent which acts from −1 to 1 would not cover.
    pub fn ensure_bounded(&self, agent: &str) -> Result<()> {
        let Some((axis, (low, high))) = self.bounds.iter().enumerate().find(|&(_, &bounds)| is_open(bounds)) else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "`{agent}` needs actions with bounds, and axis {axis} runs from {low} to {high}; give them with {}, or use \
             `ppo`, which needs none",
            by_interface(
                "`--env-options action_bounds=[LOW,HIGH]`",
                "`BoundActions`, or the option `action_bounds=[LOW,HIGH]`",
                "`env_options={\"action_bounds\": [LOW, HIGH]}`"
            )
        )))
    }

    /// The choices that a joint action stands for.
    pub fn split(&self, joint: usize) -> impl Iterator<Item = usize> {
        let sizes = self.joined.iter().flatten();
        sizes.scan(self.agent_space.size(), move |stride, size| {
            *stride /= size;
            Some(joint / *stride % size)
        })
    }

    /// Whether the environment's mask allows each choice of a joint action.
    pub fn allows(&self, joint: usize, legal: &[bool]) -> bool {
        self.space
            .flag_ranges()
            .zip(self.split(joint))
            .all(|(flags, choice)| legal.get(flags.start + choice) == Some(&true))
    }

    /// The state with its mask as the agent reads it.
    #[inline]
    pub fn masked(&self, mut state: State) -> State {
        if let Some(legal) = state.legal_actions.as_mut().filter(|_| self.joins()) {
            *legal = (0..self.agent_space.size()).map(|joint| self.allows(joint, legal)).collect();
        }
        state
    }

    /// The result is within the bounds.
    pub fn to_environment(&self, action: &Action) -> Action {
        match action {
            Action::Discrete(joint) if self.joins() => Action::compound(self.split(*joint), []),
            _ => self.map(action, |value, low, high| self.stretch(value, low, high)),
        }
    }

    /// Whether `to_environment` turns the one into the other.
    pub fn gives(&self, chosen: &Action, taken: &Action) -> bool {
        !self.joins()
            && chosen.choices().iter().eq(taken.choices())
            && self.stretched(chosen.axes()).eq(taken.axes().iter().copied())
    }

    /// Each axis as `to_environment` gives it.
    pub fn stretched(&self, values: &[f32]) -> impl Iterator<Item = f32> {
        values.iter().zip(&self.bounds).map(|(&value, &(low, high))| self.stretch(value, low, high))
    }

    /// What is added to each axis, and what it is multiplied by before that.
    pub fn centres_and_reaches(&self) -> impl Iterator<Item = (f32, f32)> {
        self.bounds.iter().map(|&(low, high)| self.centre_and_reach(low, high).unwrap_or((0.0, 1.0)))
    }

    /// The share of the bounded axes of an agent's actions that are at a bound or past it. NaN if there are none.
    pub fn saturation(&self, actions: &[Action]) -> f32 {
        let (mut saturated, mut bounded) = (0_u32, 0_u32);
        for action in actions {
            for (value, &(low, high)) in action.axes().iter().zip(&self.bounds) {
                let is_bounded = self.centre_and_reach(low, high).is_some();
                bounded += u32::from(is_bounded);
                saturated += u32::from(is_bounded && value.abs() >= SATURATED);
            }
        }
        saturated as f32 / bounded as f32
    }

    pub fn to_agent(&self, action: &Action) -> Action {
        if let Some(sizes) = &self.joined {
            return sizes.iter().zip(action.choices()).fold(0, |joint, (size, choice)| joint * size + choice).into();
        }
        self.map(action, |value, low, high| {
            self.centre_and_reach(low, high).map_or(value, |(centre, reach)| (value - centre) / reach)
        })
    }

    fn map(&self, action: &Action, convert: impl Fn(f32, f32, f32) -> f32) -> Action {
        let mut mapped = action.clone();
        let axes = mapped.numbers_mut().1.iter_mut().zip(&self.bounds);
        axes.for_each(|(value, &(low, high))| *value = convert(*value, low, high));
        mapped
    }

    fn stretch(&self, value: f32, low: f32, high: f32) -> f32 {
        self.centre_and_reach(low, high).map_or(value, |(centre, reach)| centre + reach * value).clamp(low, high)
    }

    fn centre_and_reach(&self, low: f32, high: f32) -> Option<(f32, f32)> {
        let reach = (high - low) / 2.0;
        (reach.is_finite() && reach > 0.0 && !self.is_unscaled).then_some((low + reach, reach))
    }
}

fn is_open((low, high): (f32, f32)) -> bool {
    !(high - low).is_finite() || low == f32::MIN || high == f32::MAX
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
