//! A network's operations as ONNX's.

use ndarray::ArrayView4;

use super::Standalone;
use crate::approximation::Activation;
use crate::approximation::plan::{Affine, NORM_EPSILON, Operation, Window};
use crate::environments::ElementType;
use crate::onnx::{Attribute, Tensor};
use crate::{Error, Result};

const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

impl Standalone {
    /// `input` holds floats, even where the observations are bytes.
    pub fn to_onnx<'a>(&self, input: Tensor<'a>) -> Result<Tensor<'a>> {
        let plan = &self.plan;
        let input = if plan.input.element() == ElementType::U8 { input.with("Div", &[255.0]) } else { input };
        // The next convolution undoes this, and runtimes remove such pairs.
        let input = if plan.image_stage.is_empty() { flatten(&input) } else { input.transpose(&TO_CHANNELS_LAST) };
        [&plan.image_stage, &plan.trunk, &plan.heads].into_iter().try_fold(input, |x, part| self.sequence(part, x))
    }

    fn sequence<'a>(&self, operations: &[Operation], input: Tensor<'a>) -> Result<Tensor<'a>> {
        operations.iter().try_fold(input, |x, operation| self.operation(operation, x))
    }

    fn operation<'a>(&self, operation: &Operation, x: Tensor<'a>) -> Result<Tensor<'a>> {
        let vector = |range: &std::ops::Range<usize>| x.floats(&[range.len()], &self.parameters[range.clone()]);
        Ok(match operation {
            Operation::Dense(affine) | Operation::Noisy { mean: affine, .. } => {
                let weights = x.floats(&[affine.inputs, affine.outputs], &self.parameters[affine.weights.clone()]);
                x.apply("Gemm", &[weights, vector(&affine.biases)], [])
            }
            Operation::Convolution(window, affine) => {
                let others = [self.kernels(*window, affine, &x)?, vector(&affine.biases)];
                let sizes = [("kernel_shape", window.kernel), ("strides", window.stride)];
                let attributes = sizes.map(|(name, size)| Attribute::of_integers(name, &[size; 2]));
                x.transpose(&TO_CHANNELS_FIRST).apply("Conv", &others, attributes).transpose(&TO_CHANNELS_LAST)
            }
            Operation::Flatten { .. } => flatten(&x),
            Operation::Norm { gains, biases } => {
                let epsilon = Attribute::of_float("epsilon", NORM_EPSILON);
                x.apply("LayerNormalization", &[vector(gains), vector(biases)], [epsilon])
            }
            Operation::Activation(Activation::Relu) => x.map("Relu"),
            Operation::Activation(Activation::Tanh) => x.map("Tanh"),
            Operation::Branches { branches, .. } => {
                let parts = branches.iter().map(|branch| self.sequence(&branch.operations, x.clone()));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                parts[0].apply("Concat", &parts[1..], [Attribute::of_integer("axis", 1)])
            }
            &Operation::Dueling { actions, atoms } => {
                let streams = x.reshape(&[1 + actions, atoms]);
                let (value, advantages) = (streams.select(1, [0]), streams.select(1, 1..=actions));
                let mean = advantages.apply("ReduceMean", &[], [Attribute::of_integers("axes", &[1])]);
                flatten(&advantages.apply("Add", &[value.apply("Sub", &[mean], [])], []))
            }
            Operation::Constant { values, .. } => {
                x.select(1, [0]).with("Mul", &[0.0]).apply("Add", &[vector(values)], [])
            }
        })
    }

    /// Ours are (row, column, input, output), and ONNX's (output, input, row, column).
    fn kernels<'a>(&self, window: Window, affine: &Affine, x: &Tensor<'a>) -> Result<Tensor<'a>> {
        let shape = [window.kernel, window.kernel, window.channels, affine.outputs];
        let ours = ArrayView4::from_shape(shape, &self.parameters[affine.weights.clone()]).map_err(Error::invalid)?;
        let theirs = ours.permuted_axes([3, 2, 0, 1]);
        Ok(x.floats(theirs.shape(), &Vec::from_iter(theirs.iter().copied())))
    }
}

fn flatten<'a>(x: &Tensor<'a>) -> Tensor<'a> {
    x.map("Flatten")
}
