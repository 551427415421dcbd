use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::{Distribution, Support};
use crate::Result;
use crate::approximation::row_major;
use crate::environments::Space;
use crate::error::ensure;

/// What a network's first outputs mean for the choice of an action. Any further outputs are passed over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decision {
    /// A value for each action.
    Values,
    /// For each action, logits over a support of returns.
    Returns(Support),
    /// The parameters of [`Distribution::over`] the action space.
    Distribution,
    /// The continuous action itself.
    Action,
    /// The parameters of a [`SquashedSample`](super::SquashedSample).
    Squashed,
    /// For each action, quantiles of its return.
    Quantiles {
        /// How many.
        count: usize,
    },
}

impl Decision {
    /// The mean return of each action, from outputs that hold a distribution for each. Other outputs come back as they are.
    pub fn action_values(self, outputs: Array2<f32>) -> Array2<f32> {
        match self {
            Self::Returns(support) => support.means(&outputs),
            Self::Quantiles { count } if count > 0 => {
                let (shape, values) = ((outputs.nrows(), outputs.ncols() / count), row_major(&outputs));
                Array2::from_shape_fn(shape, |(row, action)| {
                    mean(&values[row * outputs.ncols() + action * count..][..count])
                })
            }
            _ => outputs,
        }
    }

    /// The same for one row, in its first places.
    pub(super) fn write_action_values(self, row: &mut [f32], actions: usize) {
        match self {
            Self::Returns(support) => {
                (0..actions).for_each(|at| row[at] = support.mean(&mut row[at * support.atoms()..]))
            }
            Self::Quantiles { count } => (0..actions).for_each(|at| row[at] = mean(&row[at * count..][..count])),
            _ => {}
        }
    }

    /// How many outputs it reads. It is an error if there are fewer, or if it cannot choose among such actions.
    pub(crate) fn width(self, actions: &Space, available: usize) -> Result<usize> {
        let (size, is_discrete) = (actions.size(), actions.choices().is_some());
        let (needed, suits) = match self {
            Self::Values => (size, is_discrete),
            Self::Returns(support) => (size.saturating_mul(support.atoms()), is_discrete),
            Self::Quantiles { count } => (size.saturating_mul(count), is_discrete && count > 0),
            Self::Distribution => (Distribution::over(actions).parameters(), true),
            Self::Action => (size, actions.is_continuous()),
            Self::Squashed => (2 * size, actions.is_continuous()),
        };
        ensure!(suits, "an actor that decides by {self:?} cannot choose actions of {actions}");
        ensure!(needed <= available, "an actor for {actions} needs {needed} outputs, and its network has {available}");
        Ok(needed)
    }

    pub(super) fn is_stochastic(self) -> bool {
        matches!(self, Self::Distribution | Self::Squashed)
    }

    /// One that gives the same best action from no more outputs.
    pub(super) fn greedy(self, actions: &Space) -> Self {
        if self == Self::Distribution && actions.is_continuous() { Self::Action } else { self }
    }
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}
