//! A network on vectors gives each thread some rows of a large batch, to take through every layer. That keeps a row's values on
//! one core, which sharing out each product does not.

use std::sync::Arc;

use super::Workspace;
use super::factors::Gradients;
use super::kernel::Context;
use crate::approximation::backend::{Backward, Outputs, Pass, PassInput};
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::move_into;
use crate::approximation::plan::Plan;

/// Each shard reads all the weights and has gradients of its own, which fewer rows would not repay.
const FEWEST_ROWS: usize = 32;

pub struct Shards {
    plan: Arc<Plan>,
    /// Each workspace has gradients of its own, which are zero between passes. The first adds straight to the network's.
    workspaces: Vec<(Workspace, Floats)>,
    /// The rows of a shard of the last batch.
    rows: usize,
    used: usize,
}

impl Shards {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self { plan: Arc::clone(plan), workspaces: Vec::new(), rows: 0, used: 0 }
    }

    pub fn forward(&mut self, context: Context, pass: Pass, batch: PassInput) -> Outputs {
        let (plan, threads, (output, hidden)) = (&self.plan, context.pool.threads, pass.ends(&self.plan));
        let mixes_rows = plan.hidden_state_node.is_some() || batch.is_learning && plan.has_statistics;
        let divides = threads > 1 && !mixes_rows && !plan.observation_space.has_images();
        self.rows =
            if divides { batch.rows.div_ceil((batch.rows / FEWEST_ROWS).clamp(1, threads)) } else { batch.rows };
        self.used = if divides { batch.rows.div_ceil(self.rows) } else { 1 };
        while self.workspaces.len() < self.used {
            self.workspaces.push((Workspace::new(plan), Floats::new()));
        }
        if self.used == 1 {
            let workspace = &mut self.workspaces[0].0;
            workspace.forward(context, &batch, output.max(hidden.unwrap_or(0)));
            let last_step = |node| workspace.value(node)[(batch.rows - batch.sequences) * plan.width(node)..].to_vec();
            let hidden_state = hidden.map(last_step).unwrap_or_default();
            return Outputs { values: workspace.value(output).to_vec(), hidden_state, queued: None };
        }
        let (rows, width) = (self.rows, plan.width(output));
        let mut values = vec![0.0; batch.rows * width];
        let shards = self.workspaces.iter_mut().zip(values.chunks_mut(rows * width)).enumerate();
        context.pool.run(shards, |(index, ((workspace, _), values))| {
            workspace.forward(context.alone(), &batch.part(index * rows, values.len() / width), output);
            values.copy_from_slice(workspace.value(output));
        });
        Outputs { values, ..Outputs::default() }
    }

    pub fn write_statistics(&self, parameters: &mut [f32]) {
        self.workspaces[0].0.write_statistics(parameters);
    }

    pub fn backward(
        &mut self,
        context: Context,
        request: Backward,
        gradients: Option<&mut Gradients>,
    ) -> Vec<Vec<f32>> {
        if self.used == 1 {
            let workspace = &mut self.workspaces[0].0;
            let Some(gradients) = gradients else { return workspace.backward(context, request, None) };
            let context = Context { keeps_factors: gradients.is_zero(), ..context };
            let of_readers = workspace.backward(context, request, Some(gradients.whole()));
            workspace.vectors.hand_over_factors(&mut gradients.factored);
            return of_readers;
        }
        let gradients = gradients.map(Gradients::whole).unwrap_or_default();
        let (count, mut of_first, mut parts) = (gradients.len(), Some(&mut *gradients), vec![Vec::new(); self.used]);
        let shards =
            self.workspaces.iter_mut().zip(request.outputs.chunks(self.rows * self.plan.outputs())).zip(&mut parts);
        let shards = shards.map(|(((workspace, sums), outputs), part)| {
            (workspace, outputs, request.parameters.then(|| of_first.take().unwrap_or_else(|| sums.sized(count))), part)
        });
        context.pool.run(shards, |(workspace, outputs, gradients, part)| {
            *part = workspace.backward(context.alone(), Backward { outputs, ..request }, gradients);
        });
        let len = count.div_ceil(context.pool.threads);
        for (_, terms) in self.workspaces[1..self.used].iter_mut().filter(|_| request.parameters) {
            let pieces = gradients.chunks_mut(len).zip(terms.chunks_mut(len));
            context.pool.run(pieces, |(sums, terms)| move_into(sums, terms));
        }
        let of_reader = |reader: usize| parts.iter().flat_map(|part| &part[reader]).copied().collect();
        (0..request.readers.len()).map(of_reader).collect()
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        let (mut parts, own) = (vec![Vec::new(); self.used], if self.used == 1 { context } else { context.alone() });
        let shards = self.workspaces.iter_mut().zip(&mut parts);
        context.pool.run(shards, |((workspace, _), part)| *part = workspace.tangent(own, direction).to_vec());
        parts.concat()
    }
}
