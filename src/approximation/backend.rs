//! What an [`Approximation`](super::Approximation) asks of a back end. It has checked every shape by then.

use ndarray::Array2;

use super::optimizer::OptimizerStep;
use super::plan::Plan;
use crate::Result;
use crate::environments::Observations;

/// What a network is given: `&observations`, or `(&observations, &actions)` if it takes actions too.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub(super) observations: &'a Observations,
    pub(super) actions: Option<&'a Array2<f32>>,
    pub(super) memory: Option<(&'a Array2<f32>, &'a [bool])>,
    pub(super) fractions: Option<&'a Array2<f32>>,
}

impl<'a> Inputs<'a> {
    /// Gives [implicit quantiles](super::Layer::implicit_quantiles) a row of fractions, from 0 to 1, for each observation.
    #[must_use]
    pub fn with_fractions(self, fractions: &'a Array2<f32>) -> Self {
        Self { fractions: Some(fractions), ..self }
    }

    /// Empty if none are given.
    pub(super) fn fractions(&self) -> std::borrow::Cow<'a, [f32]> {
        self.fractions.map(row_major).unwrap_or_default()
    }
}

impl<'a> From<&'a Observations> for Inputs<'a> {
    fn from(observations: &'a Observations) -> Self {
        Self { observations, actions: None, memory: None, fractions: None }
    }
}

impl<'a> From<(&'a Observations, &'a Array2<f32>)> for Inputs<'a> {
    fn from((observations, actions): (&'a Observations, &'a Array2<f32>)) -> Self {
        Self { actions: Some(actions), ..observations.into() }
    }
}

/// The values of an array, row after row. They are copied only if they are not already so.
pub(crate) fn row_major(array: &Array2<f32>) -> std::borrow::Cow<'_, [f32]> {
    array.as_slice().map_or_else(|| array.iter().copied().collect(), Into::into)
}

/// What a pass is for. It matters to [batch norm](super::Layer::batch_norm), and is a [custom trunk](super::CustomTrunk)'s
/// `train` flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// There is no dropout, batch norm uses its running statistics, and the network stays as it is.
    Acting,
    /// Dropout draws its masks, and batch norm uses the batch's statistics and moves its running ones.
    Learning,
}

/// A [`Mode`], with the seed of whatever a learning pass draws.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "torch"), allow(dead_code))]
pub(super) enum SeededMode {
    Acting,
    Learning { seed: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    /// The only pass whose derivatives can be asked for.
    Remembered,
    Prediction,
    Target,
    /// A prediction that stops after the trunk.
    Features,
}

impl Pass {
    pub fn last_node(self, plan: &Plan) -> usize {
        if self == Self::Features { plan.features_node } else { plan.output_node }
    }
}

/// The flat buffers of a network. Each starts as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Buffer {
    Parameters,
    Target,
    Gradients,
    MeanGradients,
    MeanSquares,
    Noise,
    TargetNoise,
    /// One value: the norm of the last step's gradients, before clipping.
    GradientNorm,
}

impl Buffer {
    /// The length of each, in order.
    pub fn lengths(plan: &Plan) -> [usize; 8] {
        let (count, noise) = (plan.parameter_count(), plan.noise_len);
        [count, count, count, count, count, noise, noise, 1]
    }
}

pub(super) enum Outputs {
    Done(Array2<f32>),
    #[cfg(feature = "torch")]
    Queued(super::torch::Queued),
}

pub(super) trait Backend: Send {
    /// `memory` holds each sequence's starting state, and is left with its final one.
    fn evaluate(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &mut [f32]) -> Result<Array2<f32>>;

    /// The same, without waiting for the device if that can be helped. It may leave `memory` as it is.
    fn start(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &mut [f32]) -> Result<Outputs> {
        self.evaluate(pass, mode, inputs, memory).map(Outputs::Done)
    }

    /// Adds to the gradients of the parameters.
    fn backward(&mut self, output_gradient: &Array2<f32>) -> Result<()>;

    /// For the plan's input node, row after row, unless the outputs do not depend on it.
    fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Option<Vec<f32>>>;

    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>>;

    /// Clips the gradients, applies them and clears them. Returns their norm, if that is known without waiting.
    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>>;

    /// Moves the target this share of the way to the parameters.
    fn move_target(&mut self, rate: f32) -> Result<()>;

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>>;

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()>;
}
