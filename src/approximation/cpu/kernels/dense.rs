//! A dense layer, with the quicker ways of a large one.

use std::sync::Arc;

use super::affine::Linear;
use super::bands::{Bands, Fetch};
use super::prelude::*;
use super::repeats::Repeats;
use crate::approximation::cpu::factors::Factors;
use crate::approximation::linalg::matrix::{Write, rows};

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
    /// Whether it takes the gradient back through its input's ReLU, and whether its reader does that for it.
    gates: [bool; 2],
    gated: Floats,
}

/// Between two dense layers, the second applies the ReLU's slope as it stores its product, which spares a pass over the gradient.
fn is_gated_by_reader(plan: &Plan, node: usize) -> bool {
    let mut readers = plan.nodes.iter().filter(|reader| reader.inputs.contains(&node));
    matches!(&plan.nodes[node].operation, Operation::Dense(affine) if affine.has_relu)
        && ![Some(plan.output_node), plan.hidden_state_node].contains(&Some(node))
        && matches!((readers.next(), readers.next()), (Some(Node { operation: Operation::Dense(_), .. }), None))
}

impl Dense {
    /// A layer that is a part of some other operation.
    pub fn new(affine: &Affine) -> Self {
        let (factors, has_factors, repeats, bands, is_by_bands, follows_relu, gates, gated) = Default::default();
        Self {
            linear: Linear::new(affine),
            factors,
            has_factors,
            repeats,
            bands,
            is_by_bands,
            follows_relu,
            gates,
            gated,
        }
    }

    pub fn of_node(plan: &Plan, node: usize, affine: &Affine) -> Self {
        let input = plan.nodes[node].inputs[0];
        let gates = [input, node].map(|node| is_gated_by_reader(plan, node));
        Self { follows_relu: plan.ends_in_relu(input), gates, ..Self::new(affine) }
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
        let [gates_input, is_gated] = self.gates;
        let upstream = if is_gated { upstream } else { linear.before_relu(saved, upstream, &mut self.gated) };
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
                if gates_input {
                    gate(downstream, saved.input);
                }
            }
            Some(downstream) => {
                let write = if gates_input { Write::Gated(saved.input) } else { Write::Replace };
                linear.write_input_gradient(context, upstream, write, downstream);
            }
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
