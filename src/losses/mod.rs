//! Returns and losses, as pure functions.
//!
//! A loss takes a network's outputs, and gives its value and its gradient with respect to them, which is what
//! [`Approximation::backward`](crate::approximation::Approximation::backward) takes. Sizes that do not agree are an
//! error: nothing is broadcast. [`differentiate`] works out the gradient of a loss of your own, and
//! [`backpropagate`] takes one through any number of networks.

#[cfg(feature = "torch")]
mod autograd;
mod backup;
mod categorical;
mod checking;
mod differentiate;
mod imitation;
mod policy_gradient;
mod quantiles;
mod returns;
mod search;
mod temporal_difference;
mod twin_critics;

#[cfg(feature = "torch")]
pub use autograd::autograd;
pub use backup::{Backup, Munchausen};
pub use categorical::{categorical_q_learning, project};
pub use checking::check_gradient;
pub use differentiate::{differentiate, differentiate_all};
pub use imitation::imitation;
use ndarray::Array2;
pub use policy_gradient::{Experience, PolicyLoss, clipped_surrogate, policy_gradient};
pub use quantiles::{quantile_q_learning, quantile_regression, truncated_quantiles};
pub use returns::{explained_variance, lambda_returns, mean_and_variance, standardize_by};
pub(crate) use search::policy_and_value;
pub use temporal_difference::{bootstrap, clipped_regression, lowest, q_learning, regression};
pub use twin_critics::TwinCritics;

use crate::Result;
pub use crate::approximation::{Differentiable, DifferentiableInputs, MeanLoss, Operand, Variable, backpropagate};
use crate::error::ensure;

/// A loss over a batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// The mean over the batch.
    pub value: f32,
    /// The gradient of `value` with respect to each output.
    pub gradient: Array2<f32>,
    /// How wrong each row was, which is what priorities are made from. Empty for a loss with no such measure.
    pub errors: Vec<f32>,
}

impl Loss {
    /// A loss of your own: its value, and its gradient with respect to the network's outputs.
    pub fn new(value: f32, gradient: Array2<f32>) -> Self {
        Self { value, gradient, errors: Vec::new() }
    }

    /// Sets the loss's [`errors`](Self::errors).
    #[must_use]
    pub fn with_errors(self, errors: Vec<f32>) -> Self {
        Self { errors, ..self }
    }

    fn zeros(shape: (usize, usize)) -> Self {
        Self { value: 0.0, gradient: Array2::zeros(shape), errors: Vec::with_capacity(shape.0) }
    }
}

/// Refuses any named list whose length is not `rows`.
fn ensure_rows<const N: usize>(rows: usize, lengths: [(&str, usize); N]) -> Result<()> {
    for (name, length) in lengths {
        ensure!(length == rows, "a batch of {rows} rows was given {length} {name}");
    }
    Ok(())
}

fn ensure_actions(actions: &[usize], choices: usize) -> Result<()> {
    let largest = actions.iter().copied().max().unwrap_or(0);
    ensure!(largest < choices, "action {largest} was given, and there are outputs for {choices} actions");
    Ok(())
}
