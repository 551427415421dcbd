use multiversion::multiversion;

use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::matrix::{Write, multiply, rows, rows_mut};
use crate::approximation::cpu::pool::Pool;
use crate::approximation::cpu::vector::{add_rows, repeat_row, sized};
use crate::approximation::plan::Affine;

impl Affine {
    /// Adds `input` times the weights in `parameters` to `output`.
    fn add_product(&self, pool: &Pool, parameters: &[f32], input: &[f32], output: &mut [f32]) {
        let weights = &parameters[self.weights.clone()];
        if input.len() == self.inputs {
            return add_weighted_rows(output, input, weights);
        }
        multiply(
            pool,
            rows(input, self.inputs),
            rows(weights, self.outputs),
            Write::Add,
            rows_mut(output, self.outputs),
        );
    }
}

/// Choosing one action is bound by reading the weights, and after a ReLU most of their rows need not be read.
#[multiversion(targets("x86_64+avx2+fma"))]
fn add_weighted_rows(sums: &mut [f32], factors: &[f32], rows: &[f32]) {
    for (&factor, row) in factors.iter().zip(rows.chunks_exact(sums.len())) {
        if factor != 0.0 {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
        }
    }
}

impl Kernel for Affine {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        repeat_row(output, &context.parameters[self.biases.clone()], input.len() / self.inputs);
        self.add_product(context.pool, context.parameters, input, output);
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        let upstream_rows = rows(upstream, self.outputs);
        if let Some(gradients) = wanted.parameters {
            add_rows(&mut gradients[self.biases.clone()], upstream);
            let weights = rows_mut(&mut gradients[self.weights.clone()], self.outputs);
            multiply(context.pool, rows(seen.input, self.inputs).t(), upstream_rows, Write::Add, weights);
        }
        if let Some(downstream) = wanted.input {
            let weights = rows(&context.parameters[self.weights.clone()], self.outputs);
            let downstream = rows_mut(sized(downstream, seen.input.len()), self.inputs);
            multiply(context.pool, upstream_rows, weights.t(), Write::Replace, downstream);
        }
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.forward(Context { parameters: motion.parameters, ..context }, seen.input, result);
        self.add_product(context.pool, context.parameters, motion.input, result);
    }

    fn has_parameters(&self) -> bool {
        true
    }
}
