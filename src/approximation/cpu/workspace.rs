//! One pass through a whole network, with every buffer that it needs.

use std::sync::Arc;

use super::image_subgraph::ImageSubgraph;
use super::kernel::Context;
use super::subgraph::Subgraph;
use crate::approximation::backend::{Backward, PassInput};
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::add_scaled;
use crate::approximation::plan::Plan;

/// From this many rows, threads share the dense layers of any network on images.
const LARGE_BATCH: usize = 256;

pub struct Workspace {
    pub plan: Arc<Plan>,
    pub(super) output_node: usize,
    images: Option<ImageSubgraph>,
    pub(super) vectors: Subgraph,
    /// For each node, whether the latest backward pass needed its gradient.
    wanted: Vec<bool>,
}

impl Workspace {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self::up_to(plan, plan.output_node, |_| true)
    }

    /// A part of the network, which holds all that its `output_node` depends on.
    pub(super) fn up_to(plan: &Arc<Plan>, output_node: usize, is_own: impl Fn(usize) -> bool) -> Self {
        let vectors = Subgraph::new(plan, |node| is_own(node) && !plan.works_on_images(node));
        Self { plan: Arc::clone(plan), output_node, images: ImageSubgraph::new(plan), vectors, wanted: Vec::new() }
    }

    pub(super) fn write_statistics(&self, parameters: &mut [f32]) {
        self.vectors.statistics().for_each(|(range, values)| parameters[range].copy_from_slice(values));
    }

    #[inline]
    fn of_vectors<'a>(&self, context: Context<'a>, rows: usize) -> Context<'a> {
        let stays_here = self.images.is_some() && rows < LARGE_BATCH && self.plan.is_small_on_images();
        if stays_here { context.alone() } else { context }
    }

    /// Runs the nodes up to and including `last`.
    #[inline]
    pub fn forward(&mut self, context: Context, batch: &PassInput, last: usize) {
        if let Some(images) = &mut self.images {
            images.forward(context, batch, &mut self.vectors.values);
        }
        self.vectors.forward(self.of_vectors(context, batch.rows), batch, last);
    }

    /// What the last forward pass gave at a node that is a vector.
    #[inline]
    pub fn value(&mut self, node: usize) -> &mut [f32] {
        &mut self.vectors.values[node].rows
    }

    /// Adds to the parameters' gradients, `sums`, if they are given, and returns those of the request's readers.
    pub fn backward(&mut self, context: Context, request: Backward, mut sums: Option<&mut [f32]>) -> Vec<Vec<f32>> {
        let of_vectors = self.of_vectors(context, request.outputs.len() / self.plan.width(self.output_node));
        let (output_node, Self { plan, images, vectors, wanted, .. }) = (self.output_node, self);
        wanted.clear();
        for (index, node) in plan.nodes.iter().enumerate() {
            let is_source = request.parameters && !node.parameters.is_empty() || request.readers.contains(&index);
            wanted.push(is_source || node.inputs.iter().any(|&input| wanted[input]));
        }
        let hidden_state_node = plan.hidden_state_node.filter(|_| !request.hidden_state.is_empty());
        // The outputs of a network that ends in its one GRU are also its hidden state.
        let mut both = Vec::new();
        if hidden_state_node == Some(output_node) {
            both.extend_from_slice(request.outputs);
            add_scaled(&mut both, 1.0, request.hidden_state);
        }
        let seed = |node| match (node == output_node, Some(node) == hidden_state_node) {
            (true, true) => Some(&both[..]),
            (is_output, is_state) => is_output.then_some(request.outputs).or(is_state.then_some(request.hidden_state)),
        };
        vectors.backward(of_vectors, seed, wanted, sums.as_deref_mut());
        if let Some((images, gradients)) = images.as_mut().zip(sums) {
            let ends = Vec::from_iter(images.ends.iter().filter_map(|&end| Some((end, vectors.take_gradient(end)?))));
            let of_end =
                |node| seed(node).or_else(|| ends.iter().find(|(end, _)| *end == node).map(|(_, found)| &found[..]));
            images.backward(context, of_end, wanted, gradients);
            ends.into_iter().for_each(|(end, buffer)| vectors.recycle(end, buffer));
        }
        let of_reader = |&node: &usize| {
            let Some(gradient) = vectors.take_gradient(node) else { return seed(node).unwrap_or_default().to_vec() };
            let copy = gradient.to_vec();
            vectors.recycle(node, gradient);
            copy
        };
        request.readers.iter().map(of_reader).collect()
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Floats {
        let mut rates = vec![Floats::new(); self.plan.nodes.len()];
        if let Some(images) = &mut self.images {
            images.tangent(context, direction, &mut rates);
        }
        self.vectors.tangent(context, direction, &mut rates);
        rates.swap_remove(self.output_node)
    }
}
