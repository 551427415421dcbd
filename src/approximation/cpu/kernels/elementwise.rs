//! Activations and a user's arithmetic, both of which treat each row alone.

use super::prelude::*;
use crate::approximation::arithmetic::Expression;

impl Kernel for Function {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.apply(inputs.rows(0), output.rows.sized(inputs.rows(0).len()));
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        self.times_slope(saved.input, saved.output, upstream, downstream.sized(upstream.len()));
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.times_slope(saved.input, saved.output, tangents.input, result.sized(tangents.input.len()));
    }
}

impl Kernel for Expression {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        output.rows.copied(self.run(inputs.rows(0)));
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        add_scaled(downstream.zeroed(saved.input.len()), 1.0, &self.input_gradient(upstream));
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        result.copied(&self.output_rates(tangents.input));
    }
}
