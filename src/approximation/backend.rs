//! What an [`Approximation`](super::Approximation) asks of a back end. It has checked every shape by then.
#![cfg_attr(not(feature = "torch"), allow(dead_code))]

use std::any::Any;

use super::optimizer::OptimizerStep;
use super::plan::{MAX_INPUTS, Plan};
use crate::Result;

/// What a network is given. Every matrix is row after row.
#[derive(Clone, Copy, Default)]
pub struct PassInput<'a> {
    pub rows: usize,
    /// The raw bytes of the observations.
    pub observations: &'a [u8],
    /// The plan's named inputs, in its order. One that was left out is empty.
    pub inputs: [&'a [f32]; MAX_INPUTS],
    /// The rows are time-major: the first step of so many sequences, then the second.
    pub sequences: usize,
    /// The rows before which a sequence's hidden state is zeroed. It is empty if there are none.
    pub first: &'a [bool],
    /// The rows of the trunk's features that go on to the heads. It is empty if they all do.
    pub selected: &'a [usize],
    pub is_learning: bool,
    /// How far batch norm's running statistics are held still, from 0 to 1. While they are held at all, it renormalises.
    pub statistics_damping: f32,
    /// The seed of whatever a custom trunk draws while it learns.
    pub seed: u64,
}

impl PassInput<'_> {
    /// So many rows from the `first`, of a batch that has no sequences.
    pub fn part(self, first: usize, rows: usize) -> Self {
        let of = |len: usize| first * (len / self.rows)..(first + rows) * (len / self.rows);
        let inputs = self.inputs.map(|input| &input[of(input.len())]);
        Self { rows, observations: &self.observations[of(self.observations.len())], inputs, ..self }
    }
}

/// The bytes of a batch's observations, or of one part of each. A part is copied to `buffer`, whose words keep floats aligned.
pub fn observation_bytes<'a>(
    plan: &Plan,
    part: Option<usize>,
    batch: &PassInput<'a>,
    buffer: &'a mut Vec<u32>,
) -> &'a [u8] {
    let (Some(index), space) = (part, plan.space_of(part)) else { return batch.observations };
    let row_bytes = space.size() * space.element().bytes();
    buffer.resize((batch.rows * row_bytes).div_ceil(size_of::<u32>()), 0);
    let (parts, wholes) = (&mut bytemuck::cast_slice_mut(buffer)[..batch.rows * row_bytes], batch.observations);
    for (part, whole) in parts.chunks_exact_mut(row_bytes).zip(wholes.chunks_exact(wholes.len() / batch.rows)) {
        plan.observation_space.read_part(index, whole, part);
    }
    parts
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Its activations are saved in this slot, so that its derivatives can be asked for.
    Saved(usize),
    Prediction,
    Target,
    /// A prediction that stops after the trunk.
    Features,
}

impl Pass {
    /// The node that gives its outputs, and the one that gives its hidden state.
    pub fn ends(self, plan: &Plan) -> (usize, Option<usize>) {
        match self {
            Self::Features => (plan.features_node, plan.hidden_state_node.filter(|_| plan.can_select_rows)),
            _ => (plan.output_node, plan.hidden_state_node),
        }
    }
}

#[derive(Default)]
pub struct Outputs {
    pub values: Vec<f32>,
    /// The state of each sequence after its last step.
    pub hidden_state: Vec<f32>,
    /// In place of those, the outputs on the device, and the norm of the last gradients, which tells why they are not finite if they are not.
    pub queued: Option<Queued>,
}

#[cfg(feature = "torch")]
type Queued = [tch::Tensor; 2];
#[cfg(not(feature = "torch"))]
type Queued = ();

/// What a backward pass starts from, and which gradients it finds.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    pub slot: usize,
    /// The gradient of the outputs.
    pub outputs: &'a [f32],
    /// The gradient of the hidden state after every row. It is empty if it is zero.
    pub hidden_state: &'a [f32],
    /// Whether to add to the parameters' gradients.
    pub parameters: bool,
    /// The nodes that read inputs whose gradients are wanted.
    pub readers: &'a [usize],
}

/// The flat buffers of a network. Each starts as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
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

    /// The weights and the noise of a network, or of its target.
    pub fn weights(of_target: bool) -> [Self; 2] {
        if of_target { [Self::Target, Self::TargetNoise] } else { [Self::Parameters, Self::Noise] }
    }
}

pub trait Backend: Any + Send {
    /// Unless it `waits`, a device may leave the outputs queued.
    fn evaluate(&mut self, pass: Pass, batch: PassInput, waits: bool) -> Result<Outputs>;

    /// Returns the gradient of each reader, which is empty if the outputs do not depend on it.
    fn backward(&mut self, request: Backward) -> Result<Vec<Vec<f32>>>;

    /// The rate of change of the outputs in slot 0, as the parameters move in `direction`.
    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Vec<f32>>;

    /// Clips the gradients, applies them and clears them. Returns their norm, if that is known without waiting.
    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>>;

    /// Moves the target this share of the way to the parameters.
    fn move_target(&mut self, rate: f32) -> Result<()>;

    /// A back end for another thread, if that would pay, with its number of threads. It shares the weights, and has the gradients
    /// until it is [joined](Self::join).
    fn fork(&mut self) -> Option<(Box<dyn Backend>, usize)> {
        None
    }

    fn join(&mut self, _fork: Box<dyn Any>) {}

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>>;

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()>;
}
