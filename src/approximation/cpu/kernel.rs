//! What an operation is given on this back end.

use super::{Floats, Pool};
use crate::approximation::plan::Node;

/// What operations read besides their inputs.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub parameters: &'a [f32],
    pub noise: &'a [f32],
    pub pool: Pool,
}

impl Context<'_> {
    /// For work that is already one thread's share.
    pub fn alone(self) -> Self {
        Self { pool: Pool { threads: 1, ..self.pool }, ..self }
    }
}

/// What a network is given.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub rows: usize,
    /// Their raw bytes.
    pub observations: &'a [u8],
    pub actions: &'a [f32],
    /// Those of implicit quantiles. It is empty if they take their own.
    pub fractions: &'a [f32],
    /// The rows are time-major: the first step of so many sequences, then the second.
    pub sequences: usize,
    /// The starting state of each sequence.
    pub memory: &'a [f32],
    /// The rows before which a sequence's state is zeroed. It is empty if there are none.
    pub first: &'a [bool],
    /// Without this, equal cells and fields of images get a row each, so every buffer comes to its largest size.
    pub shares_fields: bool,
    pub is_learning: bool,
}

impl Batch<'_> {
    /// So many rows from the `first`, of a batch that has no sequences.
    pub fn part(self, first: usize, rows: usize) -> Self {
        let of = |len: usize| first * (len / self.rows)..(first + rows) * (len / self.rows);
        Self {
            rows,
            observations: &self.observations[of(self.observations.len())],
            actions: &self.actions[of(self.actions.len())],
            fractions: &self.fractions[of(self.fractions.len())],
            ..self
        }
    }
}

/// A node's output.
#[derive(Default)]
pub struct Value {
    pub rows: Floats,
    pub map: Map,
}

/// Which of an image's rows stands at each (image, row, column).
#[derive(Default)]
pub struct Map {
    pub rows: Vec<u32>,
    /// How many different rows there are, as far as they have been compared.
    pub distinct: usize,
}

/// The inputs of a forward pass.
#[derive(Clone, Copy)]
pub struct ForwardInputs<'a> {
    pub batch: &'a Batch<'a>,
    pub(super) inputs: &'a [usize],
    pub(super) nodes: &'a [Node],
    pub(super) values: &'a [Value],
}

impl<'a> ForwardInputs<'a> {
    #[inline]
    pub fn rows(self, which: usize) -> &'a [f32] {
        &self.values[self.inputs[which]].rows
    }

    /// For an input that is an image.
    pub fn map(self, which: usize) -> &'a Map {
        let mut node = self.inputs[which];
        while self.values[node].map.rows.is_empty() {
            node = self.nodes[node].inputs[0];
        }
        &self.values[node].map
    }
}

/// What an operation read and wrote in the forward pass.
#[derive(Clone, Copy)]
pub struct SavedActivations<'a> {
    /// The input that this call is for.
    pub which: usize,
    pub input: &'a [f32],
    pub output: &'a [f32],
}

/// Where a backward pass puts its results. It skips the work for either that is missing.
pub struct GradientOutputs<'a> {
    /// Added to.
    pub parameters: Option<&'a mut [f32]>,
    /// Replaced.
    pub input: Option<&'a mut Floats>,
}

/// The rates of change that a forward derivative starts from.
#[derive(Clone, Copy)]
pub struct Tangents<'a> {
    pub parameters: &'a [f32],
    pub input: &'a [f32],
}
