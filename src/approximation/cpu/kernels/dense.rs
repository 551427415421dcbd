use multiversion::multiversion;

use crate::approximation::Activation;
use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::matrix::{Write, multiply, rows, rows_mut};
use crate::approximation::cpu::vector::{add_rows, sized};
use crate::approximation::plan::Affine;

impl Affine {
    fn apply(&self, context: Context, input: &[f32], relu: bool, output: &mut Vec<f32>) {
        let (weights, biases) = (&context.parameters[self.weights.clone()], &context.parameters[self.biases.clone()]);
        let output = rows_mut(sized(output, input.len() / self.inputs * self.outputs), self.outputs);
        let write = Write::Layer { biases, relu };
        multiply(context.pool, rows(input, self.inputs), rows(weights, self.outputs), write, output);
    }

    /// All of the backward pass but the biases' gradient.
    fn backward_products(&self, context: Context, input: &[f32], upstream: &[f32], wanted: Wanted) {
        let upstream = rows(upstream, self.outputs);
        if let Some(gradients) = wanted.parameters {
            let weights = rows_mut(&mut gradients[self.weights.clone()], self.outputs);
            multiply(context.pool, rows(input, self.inputs).t(), upstream, Write::Add, weights);
        }
        if let Some(downstream) = wanted.input {
            let weights = rows(&context.parameters[self.weights.clone()], self.outputs);
            let downstream = rows_mut(sized(downstream, input.len()), self.inputs);
            multiply(context.pool, upstream, weights.t(), Write::Replace, downstream);
        }
    }
}

impl Kernel for Affine {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        self.apply(context, input, false, output);
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], mut wanted: Wanted) {
        if let Some(gradients) = &mut wanted.parameters {
            add_rows(&mut gradients[self.biases.clone()], upstream);
        }
        self.backward_products(context, seen.input, upstream, wanted);
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.forward(Context { parameters: motion.parameters, ..context }, seen.input, result);
        let weights = rows(&context.parameters[self.weights.clone()], self.outputs);
        multiply(context.pool, rows(motion.input, self.inputs), weights, Write::Add, rows_mut(result, self.outputs));
    }

    fn has_parameters(&self) -> bool {
        true
    }
}

/// A dense layer and the ReLU after it, which together pass over their outputs once in each direction.
pub(super) struct Rectified {
    affine: Affine,
    /// The gradient, or the rate of change, between the two.
    between: Vec<f32>,
    /// Where the biases' gradient goes when it is not wanted.
    unwanted: Vec<f32>,
}

impl Rectified {
    pub fn new(affine: Affine) -> Self {
        Self { unwanted: vec![0.0; affine.outputs], affine, between: Vec::new() }
    }
}

impl Kernel for Rectified {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        self.affine.apply(context, input, true, output);
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], mut wanted: Wanted) {
        let biases = wanted.parameters.as_mut().map(|gradients| &mut gradients[self.affine.biases.clone()]);
        gate(seen.output, upstream, sized(&mut self.between, upstream.len()), biases.unwrap_or(&mut self.unwanted));
        self.affine.backward_products(context, seen.input, &self.between, wanted);
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.affine.tangent(context, seen, motion, &mut self.between);
        Activation::Relu.tangent(context, seen, Motion { input: &self.between, ..motion }, result);
    }

    fn has_parameters(&self) -> bool {
        true
    }
}

/// Passes `upstream` on where the output was positive, and adds each row of that to `sums`.
#[multiversion(targets("x86_64+avx2+fma"))]
fn gate(output: &[f32], upstream: &[f32], gated: &mut [f32], sums: &mut [f32]) {
    let width = sums.len();
    let inputs = output.chunks_exact(width).zip(upstream.chunks_exact(width));
    for (gated, (output, upstream)) in gated.chunks_exact_mut(width).zip(inputs) {
        for ((gated, sum), (&output, &upstream)) in gated.iter_mut().zip(&mut *sums).zip(output.iter().zip(upstream)) {
            *gated = if output > 0.0 { upstream } else { 0.0 };
            *sum += *gated;
        }
    }
}
