//! One pass through a whole network, with every buffer that it needs.

use std::sync::Arc;

use super::Floats;
use super::image_subgraph::ImageSubgraph;
use super::kernel::{Batch, Context};
use super::subgraph::Subgraph;
use crate::approximation::plan::{Node, Plan};

pub struct Workspace {
    pub plan: Arc<Plan>,
    images: Option<ImageSubgraph>,
    vectors: Subgraph,
    /// For each node, whether it depends on a parameter.
    learns: Vec<bool>,
    /// For each node, whether it depends on the plan's input node.
    follows_input: Vec<bool>,
}

impl Workspace {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: Arc::clone(plan),
            images: ImageSubgraph::new(plan),
            vectors: Subgraph::new(plan, |node| !plan.works_on_images(node)),
            learns: descendants(plan, |_, node| !node.parameters.is_empty()),
            follows_input: descendants(plan, |index, _| Some(index) == plan.input_node),
        }
    }

    /// The output of the node `last`. `memory` holds each sequence's starting state, and is left with its final one.
    #[inline]
    pub fn forward(&mut self, context: Context, batch: Batch, memory: &mut [f32], last: usize) -> &mut [f32] {
        let batch = Batch { memory, ..batch };
        if let Some(images) = &mut self.images {
            images.forward(context, &batch, &mut self.vectors.values);
        }
        self.vectors.forward(context, &batch, last);
        if !memory.is_empty() {
            self.vectors.write_memory(memory, last);
        }
        &mut self.vectors.values[last].rows
    }

    pub fn write_statistics(&self, parameters: &mut [f32]) {
        self.vectors.statistics().for_each(|(range, values)| parameters[range].copy_from_slice(values));
    }

    pub fn backward(&mut self, context: Context, upstream: &[f32], gradients: &mut [f32]) {
        let output_node = self.plan.output_node;
        let seed = |node| (node == output_node).then_some(upstream);
        self.vectors.backward(context, seed, &self.learns, Some(gradients));
        let Some(images) = &mut self.images else { return };
        let ends = Vec::from_iter(images.ends.iter().filter_map(|&end| Some((end, self.vectors.take_gradient(end)?))));
        let of_end =
            |node| seed(node).or_else(|| ends.iter().find(|(end, _)| *end == node).map(|(_, found)| &found[..]));
        images.backward(context, of_end, &self.learns, gradients);
        ends.into_iter().for_each(|(end, buffer)| self.vectors.recycle(end, buffer));
    }

    /// `None` if the outputs do not depend on the plan's input node.
    pub fn input_gradient(&mut self, context: Context, upstream: &[f32]) -> Option<Vec<f32>> {
        let output_node = self.plan.output_node;
        self.vectors.backward(context, |node| (node == output_node).then_some(upstream), &self.follows_input, None);
        let node = self.plan.input_node?;
        let gradient = self.vectors.take_gradient(node)?;
        let copy = gradient.to_vec();
        self.vectors.recycle(node, gradient);
        Some(copy)
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Floats {
        let mut rates = vec![Floats::new(); self.plan.nodes.len()];
        if let Some(images) = &mut self.images {
            images.tangent(context, direction, &mut rates);
        }
        self.vectors.tangent(context, direction, &mut rates);
        rates.swap_remove(self.plan.output_node)
    }
}

/// For each node, whether it is a root or reads one, however indirectly.
fn descendants(plan: &Plan, is_root: impl Fn(usize, &Node) -> bool) -> Vec<bool> {
    let mut flags = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        flags.push(is_root(index, node) || node.inputs.iter().any(|&input| flags[input]));
    }
    flags
}
