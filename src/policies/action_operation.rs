//! The steps from a row of outputs to the best action, as data. Agents and `Policy` run them, and ONNX translates them.

use std::ops::Range;

use super::action_scale::{AxisScale, Combinations};
use super::{Support, best_action};
use crate::approximation::tanh;
use crate::environments::Action;

/// One step on a row of values, an action mask and the action so far.
#[derive(Clone, Debug)]
pub(super) enum ActionOperation {
    /// Replaces each action's logits over a support with their expected return.
    Expectation { support: Support, actions: usize },
    /// Replaces each action's `count` values with their mean.
    Mean { count: usize, actions: usize },
    /// Applies tanh to these values.
    Tanh { columns: Range<usize> },
    /// Turns the mask of each choice's options into a mask of their combinations.
    MaskCombinations(Combinations),
    /// Sets a choice of the action to the legal option with the highest value. The columns index the mask too.
    ArgMax { choice: usize, columns: Range<usize> },
    /// Sets the action's continuous axes to these values.
    Axes { columns: Range<usize> },
    /// Replaces the first choice, which is a combination, with the choices that it stands for.
    Split(Combinations),
    /// Scales and clips each continuous axis.
    Scale(Vec<AxisScale>),
}

/// Writes the numbers of `action`, which must be of the kind that the operations were made for. It allocates nothing.
#[inline]
pub(super) fn run(operations: &[ActionOperation], values: &mut [f32], mut mask: Option<&[bool]>, action: &mut Action) {
    let (choices, axes) = action.numbers_mut();
    for operation in operations {
        match *operation {
            ActionOperation::Expectation { support, actions } => {
                (0..actions).for_each(|index| values[index] = support.mean(&mut values[index * support.atoms()..]));
            }
            ActionOperation::Mean { count, actions } => {
                (0..actions).for_each(|index| values[index] = mean(&values[index * count..][..count]));
            }
            ActionOperation::Tanh { ref columns } => {
                values[columns.clone()].iter_mut().for_each(|value| *value = tanh(*value))
            }
            // Masking the values at once needs no buffer for a second mask.
            ActionOperation::MaskCombinations(ref combinations) => {
                let Some(mask) = mask.take() else { continue };
                let illegal = (0..combinations.count).filter(|&combination| !combinations.allows(combination, mask));
                illegal.for_each(|combination| values[combination] = f32::NEG_INFINITY);
            }
            ActionOperation::ArgMax { choice, ref columns } => {
                let legal = mask.map(|mask| mask.get(columns.start..).unwrap_or_default());
                choices[choice] = best_action(ndarray::aview1(&values[columns.clone()]), legal);
            }
            ActionOperation::Axes { ref columns } => axes.copy_from_slice(&values[columns.clone()]),
            ActionOperation::Split(ref combinations) => {
                combinations.split(choices[0]).zip(&mut *choices).for_each(|(option, choice)| *choice = option);
            }
            ActionOperation::Scale(ref scales) => {
                axes.iter_mut().zip(scales).for_each(|(axis, scale)| *axis = scale.to_environment(*axis));
            }
        }
    }
}

pub(super) fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}
