//! What a node of a plan computes, as data. Each back end has its own way to run every variant.
//!
//! An image is (row, column, channel). A range says where an array lies in the flat buffer of parameters.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Window;
use crate::approximation::arithmetic::{Activation, Expression};

pub const LAYER_NORM_EPSILON: f32 = 1e-5;

pub enum Operation {
    /// Reads the observation, or a part of it, and divides bytes by `divisor`.
    Observation {
        part: Option<usize>,
        divisor: f32,
    },
    /// Reads some columns of a named input, or gives zeros if that was left out.
    Input {
        input: usize,
        columns: Range<usize>,
    },
    Constant(Range<usize>),
    Flatten,
    Columns(Range<usize>),
    /// Keeps the rows that a pass has selected, or all of them if it selects none.
    SelectRows,
    Concatenate,
    Sum,
    Activation(Activation),
    Arithmetic(Expression),
    Dense(Affine),
    /// mean(x) + deviation(x · input noise) · output noise. `noise` has a value for each input, and then one for each output.
    Noisy {
        mean: Affine,
        deviation: Affine,
        noise: Range<usize>,
    },
    Convolution(Window, Affine),
    Pooling(Window, Statistic),
    Embedding(Embedding),
    LayerNorm(LayerNorm),
    BatchNorm(BatchNorm),
    /// Takes each sequence's starting state and the rows of input, and gives the state after each row.
    Recurrent(Recurrent),
    /// Takes `atoms` values and then `atoms` advantages for each action.
    Dueling {
        actions: usize,
        atoms: usize,
    },
    /// Makes `count` rows of each: the row times an embedding of each of its fractions, which are the named input `fractions`.
    QuantileEmbedding {
        count: usize,
        embedding: Affine,
        fractions: usize,
    },
    /// Makes one row of every `count`, a column after another.
    QuantileTranspose {
        count: usize,
    },
    Set(SetOperation),
    /// Runs the plan's `tch` module.
    CustomTrunk,
}

/// What is done to a set. Its `places` are a vector with a value for each possible member, by which a back end finds that member's row.
#[derive(Clone, Copy)]
pub enum SetOperation {
    /// Takes a set as an observation has it, and gives its members.
    Members,
    /// Takes the same, and gives their places.
    Places,
    /// Takes members and their places. Gives their means, their maxima and ln(1 + their number), which are all 0 for an empty set.
    Pool,
    /// Takes members, their places and vectors, and gives the sum of each vector with each member of its observation.
    Pair(Pairs),
    /// Takes the rows of those pairs and the places, and lays each vector's rows side by side, with zeros for absent members.
    Place(Pairs),
    /// Takes members, their places and a weight for each of the first places, and gives the weighted sum of those members.
    Weigh,
}

#[derive(Clone, Copy)]
pub struct Pairs {
    /// The first so many places are paired.
    pub members: usize,
    /// The vectors of each observation, which are several within implicit quantiles.
    pub repeats: usize,
}

/// x · weights + biases, with the weights as (inputs, outputs) and the biases straight after them.
#[derive(Clone)]
pub struct Affine {
    pub inputs: usize,
    pub outputs: usize,
    pub weights: Range<usize>,
    pub biases: Range<usize>,
    pub has_relu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Max,
    Average,
}

/// Each row of its input has a whole number for each table.
#[derive(Clone)]
pub struct Embedding {
    pub tables: usize,
    pub count: usize,
    pub width: usize,
    pub is_summed: bool,
    pub vectors: Range<usize>,
}

#[derive(Clone)]
pub struct LayerNorm {
    pub gains: Range<usize>,
    pub biases: Range<usize>,
    pub has_relu: bool,
}

#[derive(Clone)]
pub struct BatchNorm {
    pub gains: Range<usize>,
    pub biases: Range<usize>,
    pub means: Range<usize>,
    pub variances: Range<usize>,
    /// One value: the batches so far.
    pub count: Range<usize>,
    pub renormalize_after: f32,
    pub has_relu: bool,
}

pub struct Recurrent {
    pub cell: Cell,
    pub width: usize,
    pub input: Affine,
    pub hidden: Affine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell {
    Lstm,
    Gru,
}

impl Operation {
    /// Takes on the ReLU that follows it, if it can, so that both pass over memory once.
    pub fn fuse_relu(&mut self) -> bool {
        match self {
            Self::Dense(affine) | Self::Convolution(_, affine) => affine.has_relu = true,
            Self::LayerNorm(norm) => norm.has_relu = true,
            Self::BatchNorm(norm) => norm.has_relu = true,
            _ => return false,
        }
        true
    }
}

impl Embedding {
    /// Where each table starts, if they are all taken as one.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.tables).map(|table| table * self.count)
    }
}

impl BatchNorm {
    pub const EPSILON: f32 = 1e-3;
    /// How far renormalisation may correct a batch's deviation, as a factor, and its mean, in deviations.
    pub const LIMITS: [f32; 2] = [3.0, 5.0];

    /// The share of the way that the running statistics move to those of a batch.
    pub fn momentum(damping: f32) -> f32 {
        0.01 * (1.0 - damping)
    }

    /// Damped statistics lag behind the batches', so learning must then be corrected to them from the start.
    pub fn renormalizes_after(&self, damping: f32) -> f32 {
        if damping > 0.0 { 0.0 } else { self.renormalize_after }
    }
}

impl Cell {
    /// The blocks of a layer's width in each of its two products.
    pub fn gates(self) -> usize {
        if self == Self::Lstm { 4 } else { 3 }
    }

    /// The blocks in its state. The first is the layer's output.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }
}
