//! A network on vectors gives each thread some rows of a large batch, to take through every layer. That keeps a row's values on
//! one core, which sharing out each product does not.

use std::sync::Arc;

use super::kernel::{Batch, Context};
use super::vector::move_into;
use super::{Floats, Workspace};
use crate::approximation::plan::Plan;

/// Each shard reads all the weights and has gradients of its own, which fewer rows would not repay.
const FEWEST_ROWS: usize = 32;

pub struct Shards {
    plan: Arc<Plan>,
    /// Each with its gradients, which are zero between passes. The first adds straight to the network's.
    workspaces: Vec<(Workspace, Floats)>,
    /// The rows of a shard of the last batch.
    rows: usize,
    used: usize,
}

impl Shards {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self { plan: Arc::clone(plan), workspaces: Vec::new(), rows: 0, used: 0 }
    }

    /// The output of the node `last`. `memory` holds each sequence's starting state, and is left with its final one.
    pub fn forward(&mut self, context: Context, batch: Batch, memory: &mut [f32], last: usize) -> Vec<f32> {
        let mixes_rows = self.plan.memory_size > 0 || batch.is_learning && self.plan.has_statistics;
        let divides = context.pool.threads > 1 && !mixes_rows && !self.plan.input.has_images();
        self.rows = if divides {
            batch.rows.div_ceil((batch.rows / FEWEST_ROWS).clamp(1, context.pool.threads))
        } else {
            batch.rows
        };
        self.used = if divides { batch.rows.div_ceil(self.rows) } else { 1 };
        while self.workspaces.len() < self.used {
            self.workspaces.push((Workspace::new(&self.plan), Floats::new()));
        }
        if self.used == 1 {
            return self.workspaces[0].0.forward(context, batch, memory, last).to_vec();
        }
        let (rows, width) = (self.rows, self.plan.nodes[last].shape.width());
        let mut outputs = vec![0.0; batch.rows * width];
        let shards = self.workspaces.iter_mut().zip(outputs.chunks_mut(rows * width)).enumerate();
        context.pool.run(shards, |(index, ((workspace, _), outputs))| {
            let part = batch.part(index * rows, outputs.len() / width);
            outputs.copy_from_slice(workspace.forward(context.alone(), part, &mut [], last));
        });
        outputs
    }

    /// After a pass in learning mode.
    pub fn write_statistics(&self, parameters: &mut [f32]) {
        self.workspaces[0].0.write_statistics(parameters);
    }

    pub fn backward(&mut self, context: Context, upstream: &[f32], gradients: &mut [f32]) {
        let (count, own) = (gradients.len(), self.context_of_one(context));
        let mut of_first = Some(&mut *gradients);
        let shards = self.workspaces.iter_mut().zip(upstream.chunks(self.rows * self.plan.outputs));
        let shards = shards.map(|((workspace, sums), upstream)| {
            (workspace, upstream, of_first.take().unwrap_or_else(|| sums.sized(count)))
        });
        context.pool.run(shards, |(workspace, upstream, gradients)| workspace.backward(own, upstream, gradients));
        let part = count.div_ceil(context.pool.threads);
        for (_, terms) in &mut self.workspaces[1..self.used] {
            context
                .pool
                .run(gradients.chunks_mut(part).zip(terms.chunks_mut(part)), |(sums, terms)| move_into(sums, terms));
        }
    }

    /// `None` if the outputs do not depend on the plan's input node.
    pub fn input_gradient(&mut self, context: Context, upstream: &[f32]) -> Option<Vec<f32>> {
        let (mut parts, own) = (vec![None; self.used], self.context_of_one(context));
        let shards = self.workspaces.iter_mut().zip(upstream.chunks(self.rows * self.plan.outputs)).zip(&mut parts);
        context.pool.run(shards, |(((workspace, _), upstream), part)| *part = workspace.input_gradient(own, upstream));
        parts.into_iter().reduce(|all, part| Some([all?, part?].concat()))?
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        let (mut parts, own) = (vec![Vec::new(); self.used], self.context_of_one(context));
        let shards = self.workspaces.iter_mut().zip(&mut parts);
        context.pool.run(shards, |((workspace, _), part)| *part = workspace.tangent(own, direction).to_vec());
        parts.concat()
    }

    fn context_of_one<'a>(&self, context: Context<'a>) -> Context<'a> {
        if self.used == 1 { context } else { context.alone() }
    }
}
