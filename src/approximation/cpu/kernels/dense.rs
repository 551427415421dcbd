//! A dense layer, with the quicker ways of a large one.

use std::sync::Arc;

use super::affine::Linear;
use super::bands::{Bands, Fetch};
use super::prelude::*;
use super::repeats::Repeats;
use crate::approximation::cpu::factors::Factors;
use crate::approximation::linalg::matrix::rows;

/// Fetching the weights by bands pays up to this share of live inputs.
const MOST_LIVE: f32 = 0.7;

#[derive(Deref)]
pub struct Dense {
    #[deref]
    linear: Linear,
    factors: Arc<Factors>,
    has_factors: bool,
    /// It is `None` unless the last pass has skipped the repeats in a flattened image.
    repeats: Option<Repeats>,
    bands: Bands,
    /// Whether the last pass went by `bands`.
    is_by_bands: bool,
    follows_relu: bool,
    gated: Floats,
}

impl Dense {
    pub fn new(affine: &Affine, follows_relu: bool) -> Self {
        let (factors, has_factors, repeats, bands, is_by_bands, gated) = Default::default();
        Self { linear: Linear::new(affine), factors, has_factors, repeats, bands, is_by_bands, follows_relu, gated }
    }
}

fn rows_of_weights(context: Context, layer: &Affine) -> impl Fetch {
    let weights = &context.parameters[layer.weights.clone()];
    move |input: usize, row: &mut [f32]| row.copy_from_slice(&weights[input * row.len()..][..row.len()])
}

impl Kernel for Dense {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        let (linear, input) = (&self.linear, inputs.rows(0));
        Repeats::find(&mut self.repeats, linear, inputs);
        let may_skip =
            self.follows_relu && self.repeats.is_none() && Factors::suit(linear, input.len() / linear.inputs);
        self.is_by_bands = may_skip && Bands::suit(linear, input) && self.bands.find_live(linear, input) < MOST_LIVE;
        if !self.is_by_bands && self.repeats.is_none() {
            return linear.apply(context, input, &mut output.rows);
        }
        let sums = if linear.has_relu { &mut self.gated } else { &mut output.rows };
        repeat_row(sums, &context.parameters[linear.biases.clone()], input.len() / linear.inputs);
        match &mut self.repeats {
            Some(repeats) => repeats.add_product(context, linear, input, sums),
            None => self.bands.add_product(context, linear, input, rows_of_weights(context, linear), sums),
        }
        if linear.has_relu {
            Function::RELU.apply(&self.gated, output.rows.sized(self.gated.len()));
        }
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let (GradientOutputs { mut parameters, input }, linear) = (gradients, &self.linear);
        let upstream = linear.before_relu(saved, upstream, &mut self.gated);
        if let Some(gradients) = &mut parameters {
            add_rows(&mut gradients[linear.biases.clone()], upstream);
        }
        let keeps_factors = context.keeps_factors && Factors::suit(linear, upstream.len() / linear.outputs);
        self.has_factors = parameters.take_if(|_| keeps_factors).is_some();
        if self.has_factors {
            Arc::make_mut(&mut self.factors).set(linear, saved.input, upstream);
        }
        if let Some(repeats) = &mut self.repeats {
            return repeats.backward(context, linear, saved.input, upstream, GradientOutputs { parameters, input });
        }
        if let Some(gradients) = parameters {
            linear.add_weight_gradient(context, rows(saved.input, linear.inputs), upstream, gradients);
        }
        match input {
            Some(downstream) if self.is_by_bands => {
                self.bands.pass_back(context, linear, upstream, rows_of_weights(context, linear), downstream);
            }
            Some(downstream) => linear.write_input_gradient(context, upstream, downstream),
            None => {}
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.linear.tangent(context, saved, tangents, result);
    }

    fn hand_over_factors(&mut self, factored: &mut Vec<Arc<Factors>>) {
        if std::mem::take(&mut self.has_factors) {
            factored.push(Arc::clone(&self.factors));
        }
    }
}
