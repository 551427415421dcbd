//! The nodes of a network that work on images. Each thread takes a shard of the batch through all of them.

use std::ops::Range;
use std::sync::Arc;

use super::kernel::{Context, Value};
use super::subgraph::Subgraph;
use crate::approximation::backend::PassInput;
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::move_into;
use crate::approximation::plan::{Plan, Shape};

/// Fewer images than this repeat each other too little, and are too quickly done, to be worth a thread.
const SMALLEST_SHARD: usize = 4;

pub struct ImageSubgraph {
    plan: Arc<Plan>,
    /// The nodes that flatten images, which are all that later nodes read.
    pub ends: Vec<usize>,
    /// The part of the flat buffer that holds all of its parameters.
    parameters: Range<usize>,
    shards: Vec<Shard>,
    /// The images in a shard of the last batch.
    shard_len: usize,
    /// How many of the shards the last batch used.
    used: usize,
}

struct Shard {
    subgraph: Subgraph,
    /// Threads cannot add to one buffer, so each but the first has its own, which is zero between passes.
    gradients: Floats,
}

impl ImageSubgraph {
    /// `None` if no node works on images.
    pub fn new(plan: &Arc<Plan>) -> Option<Self> {
        let own = Vec::from_iter((0..plan.nodes.len()).filter(|&node| plan.works_on_images(node)));
        let parameters = plan.nodes[*own.first()?].parameters.start..plan.nodes[*own.last()?].parameters.end;
        let ends = own.into_iter().filter(|&node| matches!(plan.nodes[node].shape, Shape::Vector(_))).collect();
        Some(Self { plan: Arc::clone(plan), ends, parameters, shards: Vec::new(), shard_len: 0, used: 0 })
    }

    /// Puts the output of each end among `values`.
    pub fn forward(&mut self, context: Context, batch: &PassInput, values: &mut [Value]) {
        let (shard_len, plan) = (batch.rows.div_ceil(context.pool.threads).max(SMALLEST_SHARD), &self.plan);
        (self.shard_len, self.used) = (shard_len, batch.rows.div_ceil(shard_len));
        while self.shards.len() < self.used {
            let subgraph = Subgraph::new(plan, |node| plan.works_on_images(node));
            self.shards.push(Shard { subgraph, gradients: Floats::new() });
        }
        let row_bytes = batch.observations.len() / batch.rows;
        let parts = batch.observations.chunks(shard_len * row_bytes);
        context.pool.run(self.shards.iter_mut().zip(parts), |(shard, observations)| {
            let part = PassInput { rows: observations.len() / row_bytes, observations, ..*batch };
            shard.subgraph.forward(context.alone(), &part, usize::MAX);
        });
        for &end in &self.ends {
            let Value { rows, map } = &mut values[end];
            rows.clear();
            map.rows.clear();
            map.distinct = 0;
            for own in self.shards[..self.used].iter().map(|shard| &shard.subgraph.values[end]) {
                rows.extend_from_slice(&own.rows);
                map.rows.extend(own.map.rows.iter().map(|row| row + map.distinct as u32));
                map.distinct += own.map.distinct;
            }
        }
    }

    /// `upstream` gives the gradient of each end that has one.
    pub fn backward<'a>(
        &mut self,
        context: Context,
        upstream: impl Fn(usize) -> Option<&'a [f32]> + Sync,
        wanted: &[bool],
        gradients: &mut [f32],
    ) {
        let (own, plan, shard_len) = (&self.parameters, &self.plan, self.shard_len);
        let mut of_first = Some(&mut *gradients);
        let shards = self.shards[..self.used].iter_mut().map(|Shard { subgraph, gradients }| {
            (subgraph, of_first.take().unwrap_or_else(|| gradients.sized(own.end)))
        });
        context.pool.run(shards.enumerate(), |(index, (subgraph, gradients))| {
            let seed = |end: usize| upstream(end)?.chunks(shard_len * plan.nodes[end].shape.size()).nth(index);
            subgraph.backward(context.alone(), seed, wanted, Some(gradients));
        });
        for shard in &mut self.shards[1..self.used] {
            move_into(&mut gradients[own.clone()], &mut shard.gradients[own.clone()]);
        }
    }

    /// Puts the rate of change of each end among `rates`.
    pub fn tangent(&mut self, context: Context, direction: &[f32], rates: &mut [Floats]) {
        let mut parts = vec![vec![Floats::new(); rates.len()]; self.used];
        context.pool.run(self.shards.iter_mut().zip(&mut parts), |(shard, part)| {
            shard.subgraph.tangent(context.alone(), direction, part);
        });
        for &end in &self.ends {
            parts.iter().for_each(|part| rates[end].extend_from_slice(&part[end]));
        }
    }
}
