//! Each of a plan's operations on this back end, with its derivatives worked out by hand.

mod affine;
mod bands;
mod batch_norm;
mod by_cell;
mod convolution;
mod dense;
mod dueling;
mod elementwise;
mod embedding;
mod gru;
mod implicit_quantiles;
mod input;
mod joins;
mod lstm;
mod noisy;
mod norm;
mod pooling;
mod recurrent;
mod repeats;
mod sets;
mod winograd;

use std::sync::Arc;

use self::prelude::*;

/// What the file of every kernel uses.
mod prelude {
    pub use std::ops::Range;

    pub use derive_more::Deref;

    pub use crate::approximation::arithmetic::Function;
    pub use crate::approximation::cpu::kernel::*;
    pub use crate::approximation::linalg::Floats;
    pub use crate::approximation::linalg::vector::*;
    pub use crate::approximation::plan::*;
}

/// The kernel of a node, with its buffers empty.
pub fn of(plan: &Arc<Plan>, index: usize) -> Box<dyn Kernel> {
    let node = &plan.nodes[index];
    let width = node.inputs.first().map_or(0, |&input| plan.width(input));
    match &node.operation {
        &Operation::Observation { part, divisor } => Box::new(input::Reader::new(plan, index, part, divisor)),
        Operation::Input { input, columns } => {
            Box::new(input::NamedInput { index: *input, width: plan.inputs[*input].width, columns: columns.clone() })
        }
        Operation::Constant(values) => Box::new(input::Constant(values.clone())),
        Operation::Flatten => Box::new(joins::Flatten { channels: width, map: Vec::new() }),
        Operation::Columns(columns) => Box::new(joins::Columns { width, columns: columns.clone() }),
        Operation::SelectRows => Box::new(joins::SelectRows { width, selected: Vec::new() }),
        Operation::Concatenate => Box::new(joins::Concatenate::new(plan, node)),
        Operation::Sum => Box::new(joins::Sum::new(node.shape)),
        Operation::Activation(function) => Box::new(Function::Activation(*function)),
        Operation::Arithmetic(expression) => Box::new(expression.clone()),
        Operation::Dense(affine) => Box::new(dense::Dense::of_node(plan, index, affine)),
        Operation::Noisy { mean, deviation, noise } => {
            Box::new(noisy::Noisy::new(mean, deviation, noise.clone(), plan.ends_in_relu(node.inputs[0])))
        }
        Operation::Convolution(window, affine) => {
            Box::new(convolution::Convolution::new(*window, convolution::cell_side(plan, node.inputs[0]), affine))
        }
        &Operation::Pooling(window, takes) => Box::new(pooling::Pooling::new(window, takes)),
        Operation::Embedding(embedding) => Box::new(embedding.clone()),
        Operation::LayerNorm(layer) => Box::new(norm::LayerNormKernel::new(layer)),
        Operation::BatchNorm(layer) => Box::new(batch_norm::BatchNormKernel::new(layer)),
        Operation::Recurrent(layer) => match layer.cell {
            Cell::Lstm => Box::new(recurrent::Unrolled::<lstm::Lstm>::new(layer)),
            Cell::Gru => Box::new(recurrent::Unrolled::<gru::Gru>::new(layer)),
        },
        &Operation::Dueling { actions, atoms } => Box::new(dueling::Dueling { actions, atoms }),
        Operation::QuantileEmbedding { count, embedding, fractions } => {
            Box::new(implicit_quantiles::QuantileEmbedding::new(*count, embedding, *fractions))
        }
        &Operation::QuantileTranspose { count } => Box::new(implicit_quantiles::Transpose { count, width }),
        &Operation::Set(operation) => sets::of(plan, node, operation),
        Operation::CustomTrunk => unreachable!("a network with a custom trunk is refused on this back end"),
    }
}
