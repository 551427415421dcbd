//! Some of a plan's nodes, run in order or in reverse, with the values between them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::factors::Factors;
use super::kernel::{Context, ForwardInputs, GradientOutputs, Kernel, SavedActivations, Tangents, Value};
use super::kernels;
use crate::approximation::backend::PassInput;
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::add_rows;
use crate::approximation::plan::Plan;

/// Every list but `kernels` has an entry for each node of the plan.
pub struct Subgraph {
    plan: Arc<Plan>,
    /// Each kernel comes with the index of its node.
    kernels: Vec<(usize, Box<dyn Kernel>)>,
    pub values: Vec<Value>,
    /// The parts of a node's gradient that its readers have handed back, the last reader's first.
    gradients: Vec<Vec<Floats>>,
    /// For each node, the first node that has the same shape.
    first_of_shape: Vec<usize>,
    /// Nodes of the same shape reuse a few buffers for their gradients, so those stay in the cache and keep their length.
    spare: Vec<Vec<Floats>>,
}

impl Subgraph {
    pub fn new(plan: &Arc<Plan>, is_own: impl Fn(usize) -> bool) -> Self {
        let (nodes, mut firsts) = (0..plan.nodes.len(), HashMap::new());
        Self {
            plan: Arc::clone(plan),
            kernels: nodes.clone().filter(|&node| is_own(node)).map(|node| (node, kernels::of(plan, node))).collect(),
            values: nodes.clone().map(|_| Value::default()).collect(),
            gradients: vec![Vec::new(); nodes.len()],
            spare: vec![Vec::new(); nodes.len()],
            first_of_shape: nodes.map(|node| *firsts.entry(plan.nodes[node].shape).or_insert(node)).collect(),
        }
    }

    /// Runs its nodes up to and including `last`.
    pub fn forward(&mut self, context: Context, batch: &PassInput, last: usize) {
        let (nodes, shares_fields) = (&self.plan.nodes[..], context.shares_fields);
        for (node, kernel) in self.kernels.iter_mut().take_while(|(node, _)| *node <= last) {
            let (values, rest) = self.values.split_at_mut(*node);
            let inputs = ForwardInputs { batch, shares_fields, inputs: &nodes[*node].inputs, nodes, values };
            kernel.forward(context, inputs, &mut rest[0]);
        }
    }

    pub fn statistics(&self) -> impl Iterator<Item = (Range<usize>, &[f32])> {
        self.kernels.iter().filter_map(|(_, kernel)| kernel.statistics())
    }

    pub fn hand_over_factors(&mut self, factored: &mut Vec<Arc<Factors>>) {
        self.kernels.iter_mut().for_each(|(_, kernel)| kernel.hand_over_factors(factored));
    }

    /// `seed` gives the gradient that comes to a node from outside this subgraph. Gradients go on only to the nodes that are
    /// `wanted`, and stay at those that have neither inputs nor parameters.
    pub fn backward<'a>(
        &mut self,
        context: Context,
        seed: impl Fn(usize) -> Option<&'a [f32]>,
        wanted: &[bool],
        mut parameters: Option<&mut [f32]>,
    ) {
        let Self { plan, kernels, values, gradients, first_of_shape, spare } = self;
        for (node, kernel) in kernels.iter_mut().rev().filter(|(node, _)| wanted[*node]) {
            let (inputs, output) = (&plan.nodes[*node].inputs, &values[*node].rows[..]);
            if inputs.is_empty() && (parameters.is_none() || plan.nodes[*node].parameters.is_empty()) {
                continue;
            }
            let mut summed = sum_parts(&mut gradients[*node], &mut spare[first_of_shape[*node]]);
            if let Some((sum, seed)) = summed.as_mut().zip(seed(*node)) {
                add_rows(sum, seed);
            }
            let Some(upstream) = summed.as_deref().or_else(|| seed(*node)) else { continue };
            for which in (0..inputs.len().max(1)).rev() {
                let target = inputs.get(which).copied().filter(|&input| wanted[input]);
                let is_last = which + 1 >= inputs.len();
                if target.is_none() && !is_last {
                    continue;
                }
                let input = inputs.get(which).map_or(&[][..], |&input| &values[input].rows);
                let saved = SavedActivations { which, input, output };
                let input = target.and_then(|input| {
                    gradients[input].push(spare[first_of_shape[input]].pop().unwrap_or_default());
                    gradients[input].last_mut()
                });
                let parameters = parameters.as_deref_mut().filter(|_| is_last);
                kernel.backward(context, saved, upstream, GradientOutputs { parameters, input });
            }
            spare[first_of_shape[*node]].extend(summed);
        }
    }

    /// The gradient that the last `backward` left at a node that it did not run. [`recycle`](Self::recycle) it.
    pub fn take_gradient(&mut self, node: usize) -> Option<Floats> {
        sum_parts(&mut self.gradients[node], &mut self.spare[self.first_of_shape[node]])
    }

    pub fn recycle(&mut self, node: usize, buffer: Floats) {
        self.spare[self.first_of_shape[node]].push(buffer);
    }

    /// Fills in the rate of change of each of its nodes, given those of the nodes that it reads from outside.
    pub fn tangent(&mut self, context: Context, direction: &[f32], rates: &mut [Floats]) {
        let mut term = Floats::new();
        for (node, kernel) in &mut self.kernels {
            let (inputs, (earlier, rest)) = (&self.plan.nodes[*node].inputs, rates.split_at_mut(*node));
            for which in 0..inputs.len().max(1) {
                let input = inputs.get(which).map(|&input| (&self.values[input].rows[..], &earlier[input][..]));
                let (input, rate) = input.unwrap_or_default();
                let saved = SavedActivations { which, input, output: &self.values[*node].rows };
                let result = if which == 0 { &mut rest[0] } else { &mut term };
                kernel.tangent(context, saved, Tangents { parameters: direction, input: rate }, result);
                if which > 0 {
                    add_rows(&mut rest[0], &term);
                }
            }
        }
    }
}

/// Sums them in the order of their readers, and leaves none.
#[inline]
fn sum_parts(parts: &mut Vec<Floats>, spare: &mut Vec<Floats>) -> Option<Floats> {
    let mut sum = parts.pop()?;
    while let Some(part) = parts.pop() {
        add_rows(&mut sum, &part);
        spare.push(part);
    }
    Some(sum)
}
