//! How an operation is run on this back end, and what it is given.

use std::ops::Range;
use std::sync::Arc;

use super::factors::Factors;
use crate::approximation::backend::PassInput;
use crate::approximation::linalg::{Floats, Pool};
use crate::approximation::plan::Node;

/// One node's three passes, and the buffers that it keeps between them.
///
/// Every value is a row-major matrix. A vector has a row for each observation, and an image one for each distinct cell, so most
/// kernels need not know which they have. The defaults are those of a node that has neither inputs nor parameters.
pub trait Kernel: Send + Sync {
    /// An image's map is left empty if it is that of the first input.
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value);

    /// `upstream` is the gradient of the output. This is called for the last input, with the parameters' gradients, and then for
    /// each earlier one whose gradient is wanted.
    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        if let Some(downstream) = gradients.input {
            self.pass_back(saved, upstream, downstream);
        }
    }

    /// The whole backward pass of a kernel without parameters. It replaces `downstream`, the gradient of the input.
    fn pass_back(&mut self, _: SavedActivations, _upstream: &[f32], _downstream: &mut Floats) {}

    /// The rate of change of the output. With several inputs, this is called for each and the results are summed.
    fn tangent(&mut self, _: Context, saved: SavedActivations, _: Tangents, result: &mut Floats) {
        result.zeroed(saved.output.len());
    }

    /// Its running statistics in the flat buffer, and what they should become, if the last `forward` has moved them.
    fn statistics(&self) -> Option<(Range<usize>, &[f32])> {
        None
    }

    /// Gives up the weights' gradients that the last `backward` has kept as factors, in the order of the flat buffer.
    fn hand_over_factors(&mut self, _: &mut Vec<Arc<Factors>>) {}
}

/// What kernels read besides their inputs.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub parameters: &'a [f32],
    pub noise: &'a [f32],
    pub pool: Pool,
    /// Without this, equal cells and fields of images get a row each, and so do the absent members of sets, so every buffer comes to its largest size.
    pub shares_fields: bool,
    /// Whether a backward pass may keep a large gradient as [`Factors`].
    pub keeps_factors: bool,
}

impl<'a> Context<'a> {
    pub fn new(parameters: &'a [f32], noise: &'a [f32], pool: Pool) -> Self {
        Self { parameters, noise, pool, shares_fields: true, keeps_factors: false }
    }

    /// The context for work that is already one thread's shard.
    pub fn alone(self) -> Self {
        Self { pool: Pool { threads: 1, ..self.pool }, ..self }
    }
}

/// A node's output.
#[derive(Default)]
pub struct Value {
    pub rows: Floats,
    pub map: Map,
}

/// Which of an image's rows stands at each (image, row, column). A flattened image has one too, in which a number that stands
/// twice stands for the same values.
#[derive(Default)]
pub struct Map {
    pub rows: Vec<u32>,
    /// How many different rows there are, as far as they have been compared.
    pub distinct: usize,
}

/// The inputs of a forward pass.
#[derive(Clone, Copy)]
pub struct ForwardInputs<'a> {
    pub batch: &'a PassInput<'a>,
    pub shares_fields: bool,
    pub(super) inputs: &'a [usize],
    pub(super) nodes: &'a [Node],
    pub(super) values: &'a [Value],
}

impl<'a> ForwardInputs<'a> {
    #[inline]
    pub fn rows(self, which: usize) -> &'a [f32] {
        &self.values[self.inputs[which]].rows
    }

    /// The map of an input that is a vector. It is empty unless that is a flattened image.
    #[inline]
    pub fn own_map(self, which: usize) -> &'a Map {
        &self.values[self.inputs[which]].map
    }

    /// The map of an input that is an image.
    pub fn map(self, which: usize) -> &'a Map {
        let mut node = self.inputs[which];
        while self.values[node].map.rows.is_empty() {
            node = self.nodes[node].inputs[0];
        }
        &self.values[node].map
    }
}

/// What a kernel read and wrote in the forward pass.
#[derive(Clone, Copy)]
pub struct SavedActivations<'a> {
    /// The input that this call is for.
    pub which: usize,
    pub input: &'a [f32],
    pub output: &'a [f32],
}

/// Where a backward pass puts its results. It skips the work for either that is missing.
pub struct GradientOutputs<'a> {
    /// The pass adds to these.
    pub parameters: Option<&'a mut [f32]>,
    /// The pass replaces this.
    pub input: Option<&'a mut Floats>,
}

/// The rates of change that a forward derivative starts from.
#[derive(Clone, Copy)]
pub struct Tangents<'a> {
    pub parameters: &'a [f32],
    pub input: &'a [f32],
}
