//! A kernel for each operation: its forward pass, its backward pass and its forward derivative.

mod activation;
mod branches;
mod constant;
mod dense;
mod dueling;
mod gather;
mod noisy;
mod norm;

pub(super) use activation::activate;
pub(super) use dueling::combine_streams;
pub(super) use norm::standardise;

use super::chain::Kernel;
use super::fields::cell_side;
use crate::approximation::Activation;
use crate::approximation::plan::Operation;

pub(super) fn for_operations(operations: &[Operation]) -> Vec<Box<dyn Kernel>> {
    let mut kernels: Vec<Box<dyn Kernel>> = Vec::new();
    let mut gathers = 0..;
    let mut gather = |width| Box::new(gather::Gather { list: gathers.next().unwrap_or_default(), width });
    let mut operations = operations.iter().cloned().peekable();
    while let Some(operation) = operations.next() {
        // A convolution is a dense layer over gathered fields.
        if let Operation::Convolution(window, _) = operation {
            kernels.push(gather(window.channels * if kernels.is_empty() { cell_side(window) } else { 1 }));
        }
        kernels.push(match operation {
            Operation::Dense(affine) | Operation::Convolution(_, affine) => {
                match operations.next_if(|next| matches!(next, Operation::Activation(Activation::Relu))) {
                    Some(_) => Box::new(dense::Rectified::new(affine)),
                    None => Box::new(affine),
                }
            }
            Operation::Flatten { channels } => gather(channels),
            Operation::Noisy { mean, deviation, noise } => Box::new(noisy::Noisy::new(mean, deviation, noise)),
            Operation::Norm { gains, biases } => Box::new(norm::Norm::new(gains, biases)),
            Operation::Activation(activation) => Box::new(activation),
            Operation::Branches { inputs, branches } => Box::new(branches::Branches::new(inputs, &branches)),
            Operation::Dueling { actions, atoms } => Box::new(dueling::Dueling { actions, atoms }),
            Operation::Constant { inputs, values } => Box::new(constant::Constant { inputs, values }),
        });
    }
    kernels
}
