//! Some of a plan's nodes, run in order or in reverse, with the values between them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Floats;
use super::kernel::{Batch, Context, ForwardInputs, GradientOutputs, SavedActivations, Tangents, Value};
use super::vector::{add_rows, put_columns};
use crate::approximation::plan::{Operation, Plan};

/// Every list but `operations` has an entry for each node of the plan.
pub struct Subgraph {
    plan: Arc<Plan>,
    /// Each with its node.
    operations: Vec<(usize, Box<dyn Operation>)>,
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
        let own = plan.nodes.iter().enumerate().filter(|&(index, _)| is_own(index));
        let mut firsts = HashMap::new();
        Self {
            plan: Arc::clone(plan),
            operations: own.map(|(index, node)| (index, dyn_clone::clone_box(&*node.operation))).collect(),
            values: plan.nodes.iter().map(|_| Value::default()).collect(),
            gradients: vec![Vec::new(); plan.nodes.len()],
            first_of_shape: plan
                .nodes
                .iter()
                .enumerate()
                .map(|(index, node)| *firsts.entry(node.shape).or_insert(index))
                .collect(),
            spare: vec![Vec::new(); plan.nodes.len()],
        }
    }

    /// Runs its nodes up to and including `last`.
    pub fn forward(&mut self, context: Context, batch: &Batch, last: usize) {
        let nodes = &self.plan.nodes[..];
        for (node, operation) in self.operations.iter_mut().take_while(|(node, _)| *node <= last) {
            let (values, rest) = self.values.split_at_mut(*node);
            operation.forward(
                context,
                ForwardInputs { batch, inputs: &nodes[*node].inputs, nodes, values },
                &mut rest[0],
            );
        }
    }

    /// Puts the states that those nodes ended with into a row of `memory` for each sequence.
    pub fn write_memory(&self, memory: &mut [f32], last: usize) {
        let ran = self.operations.iter().take_while(|(node, _)| *node <= last);
        for (columns, state) in ran.filter_map(|(_, operation)| operation.final_state()) {
            put_columns(memory, self.plan.memory_size, columns, state);
        }
    }

    pub fn statistics(&self) -> impl Iterator<Item = (Range<usize>, &[f32])> {
        self.operations.iter().filter_map(|(_, operation)| operation.statistics())
    }

    /// `seed` gives the gradient of each node that is read only outside this subgraph. Gradients go on only to the nodes
    /// that are `wanted`.
    pub fn backward<'a>(
        &mut self,
        context: Context,
        seed: impl Fn(usize) -> Option<&'a [f32]>,
        wanted: &[bool],
        mut parameters: Option<&mut [f32]>,
    ) {
        let Self { plan, operations, values, gradients, first_of_shape, spare } = self;
        for (node, operation) in operations.iter_mut().rev().filter(|(node, _)| wanted[*node]) {
            let (inputs, output) = (&plan.nodes[*node].inputs, &values[*node].rows[..]);
            if inputs.is_empty() && parameters.is_none() {
                continue;
            }
            let summed = sum_parts(&mut gradients[*node], &mut spare[first_of_shape[*node]]);
            let Some(upstream) = summed.as_deref().or_else(|| seed(*node)) else { continue };
            // A node that has several inputs has no parameters.
            for which in (0..inputs.len().max(1)).rev() {
                let target = inputs.get(which).copied().filter(|&input| wanted[input]);
                if target.is_none() && inputs.len() > 1 {
                    continue;
                }
                let saved = SavedActivations {
                    which,
                    input: inputs.get(which).map_or(&[], |&input| &values[input].rows),
                    output,
                };
                let input = target.and_then(|input| {
                    gradients[input].push(spare[first_of_shape[input]].pop().unwrap_or_default());
                    gradients[input].last_mut()
                });
                operation.backward(
                    context,
                    saved,
                    upstream,
                    GradientOutputs { parameters: parameters.as_deref_mut(), input },
                );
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
        for (node, operation) in &mut self.operations {
            let (inputs, (earlier, rest)) = (&self.plan.nodes[*node].inputs, rates.split_at_mut(*node));
            for which in 0..inputs.len().max(1) {
                let input = inputs.get(which).map(|&input| (&self.values[input].rows[..], &earlier[input][..]));
                let (input, rate) = input.unwrap_or_default();
                let saved = SavedActivations { which, input, output: &self.values[*node].rows };
                let result = if which == 0 { &mut rest[0] } else { &mut term };
                operation.tangent(context, saved, Tangents { parameters: direction, input: rate }, result);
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
