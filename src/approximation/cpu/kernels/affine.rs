//! The matrix product that most layers are built on.

use super::prelude::*;
use crate::approximation::linalg::matrix::{View, Write, multiply, rows, rows_mut};

#[derive(Deref)]
pub struct Linear {
    #[deref]
    affine: Affine,
    /// The gradient, or the rate of change, between the product and its ReLU.
    between: Floats,
}

impl Linear {
    pub fn new(affine: &Affine) -> Self {
        Self { affine: affine.clone(), between: Floats::new() }
    }

    #[inline]
    pub fn weights_in<'a>(&self, parameters: &'a [f32]) -> View<'a> {
        rows(&parameters[self.weights.clone()], self.outputs)
    }

    #[inline]
    pub fn apply(&self, context: Context, input: &[f32], output: &mut Floats) {
        let input = rows(input, self.inputs);
        self.apply_to(context, input, output.sized(input.nrows() * self.outputs));
    }

    #[inline]
    pub fn apply_to(&self, context: Context, input: View, output: &mut [f32]) {
        self.product(context, input, self.has_relu, output);
    }

    #[inline]
    pub fn product(&self, context: Context, input: View, relu: bool, output: &mut [f32]) {
        let write = Write::Layer { biases: &context.parameters[self.biases.clone()], relu };
        multiply(context.pool, input, self.weights_in(context.parameters), write, rows_mut(output, self.outputs));
    }

    pub fn add_weight_gradient(&self, context: Context, input: View, upstream: &[f32], gradients: &mut [f32]) {
        let weights = rows_mut(&mut gradients[self.weights.clone()], self.outputs);
        multiply(context.pool, input.t(), rows(upstream, self.outputs), Write::Add, weights);
    }

    pub fn write_input_gradient(&self, context: Context, upstream: &[f32], write: Write, downstream: &mut Floats) {
        let (upstream, weights) = (rows(upstream, self.outputs), self.weights_in(context.parameters));
        let downstream = rows_mut(downstream.sized(upstream.nrows() * self.inputs), self.inputs);
        multiply(context.pool, upstream, weights.t(), write, downstream);
    }

    /// Adds `input` · weights to `sums`.
    pub fn add_product(&self, context: Context, input: View, sums: &mut [f32]) {
        multiply(context.pool, input, self.weights_in(context.parameters), Write::Add, rows_mut(sums, self.outputs));
    }
}

impl Affine {
    /// The gradient of the product, given that of the output.
    pub(super) fn before_relu<'a>(
        &self,
        saved: SavedActivations,
        upstream: &'a [f32],
        room: &'a mut Floats,
    ) -> &'a [f32] {
        if !self.has_relu {
            return upstream;
        }
        Function::RELU.times_slope(saved.output, saved.output, upstream, room.sized(upstream.len()));
        room
    }
}

impl Kernel for Linear {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        self.apply(context, inputs.rows(0), &mut output.rows);
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let mut between = std::mem::take(&mut self.between);
        let upstream = self.before_relu(saved, upstream, &mut between);
        if let Some(gradients) = gradients.parameters {
            add_rows(&mut gradients[self.biases.clone()], upstream);
            self.add_weight_gradient(context, rows(saved.input, self.inputs), upstream, gradients);
        }
        if let Some(downstream) = gradients.input {
            self.write_input_gradient(context, upstream, Write::Replace, downstream);
        }
        self.between = between;
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let input = rows(saved.input, self.inputs);
        let rate = result.sized(input.nrows() * self.outputs);
        self.product(Context { parameters: tangents.parameters, ..context }, input, false, rate);
        self.add_product(context, rows(tangents.input, self.inputs), rate);
        if self.has_relu {
            Function::RELU.times_slope(saved.output, saved.output, self.between.copied(rate), rate);
        }
    }
}
