//! Heads that share no parameter, as twin critics do, each take a thread. A head's weights then stay in one core's cache.

use std::ops::Range;
use std::sync::Arc;

use super::Workspace;
use super::kernel::Context;
use crate::approximation::backend::{Backward, Outputs, PassInput};
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::{add_rows, move_into, put_columns, take_columns};
use crate::approximation::plan::{Operation, Plan};

pub struct Heads {
    heads: Vec<Head>,
    outputs: usize,
}

struct Head {
    workspace: Workspace,
    /// Its columns of the network's outputs.
    columns: Range<usize>,
    /// The part of the flat buffer that holds all of its parameters.
    parameters: Range<usize>,
    upstream: Floats,
    /// These are zero between passes.
    gradients: Floats,
}

impl Heads {
    /// It is `None` unless the outputs are those of several parts of a network on vectors, whose parameters lie one after another.
    pub fn new(plan: &Arc<Plan>) -> Option<Self> {
        let last = &plan.nodes[plan.output_node];
        let is_plain = plan.hidden_state_node.is_none() && !plan.observation_space.has_images();
        if !is_plain || !matches!(last.operation, Operation::Concatenate) {
            return None;
        }
        let (mut heads, mut column, mut parameter) = (Vec::new(), 0, 0);
        for &end in &last.inputs {
            let is_own = plan.ancestors(end);
            let own = plan.nodes.iter().zip(&is_own).filter(|&(node, &is_own)| is_own && !node.parameters.is_empty());
            let ranges = own.map(|(node, _)| node.parameters.clone());
            let parameters = ranges.reduce(|all, next| all.start..next.end).filter(|own| own.start == parameter)?;
            let columns = column..column + plan.width(end);
            (column, parameter) = (columns.end, parameters.end);
            let (workspace, [upstream, gradients]) =
                (Workspace::up_to(plan, end, |node| is_own[node]), Default::default());
            heads.push(Head { workspace, columns, parameters, upstream, gradients });
        }
        Some(Self { heads, outputs: plan.outputs() })
    }

    /// A head shares out its own products only if there are threads to spare.
    fn context_of_each<'a>(&self, context: Context<'a>) -> Context<'a> {
        if context.pool.threads > self.heads.len() { context } else { context.alone() }
    }

    pub fn forward(&mut self, context: Context, batch: PassInput) -> Outputs {
        let (mut values, own) = (vec![0.0; batch.rows * self.outputs], self.context_of_each(context));
        context.pool.run(&mut self.heads, |head| head.workspace.forward(own, &batch, usize::MAX));
        for Head { workspace, columns, .. } in &mut self.heads {
            put_columns(&mut values, self.outputs, columns.clone(), workspace.value(workspace.output_node));
        }
        Outputs { values, ..Outputs::default() }
    }

    pub fn write_statistics(&self, parameters: &mut [f32]) {
        self.heads.iter().for_each(|head| head.workspace.write_statistics(parameters));
    }

    pub fn backward(&mut self, context: Context, request: Backward, mut sums: Option<&mut [f32]>) -> Vec<Vec<f32>> {
        let (mut parts, own) = (vec![Vec::new(); self.heads.len()], self.context_of_each(context));
        let shares = self.heads.iter_mut().zip(&mut parts).map(|(head, part)| {
            (sums.as_mut().and_then(|rest| rest.split_off_mut(..head.parameters.len())), head, part)
        });
        context.pool.run(shares, |(sums, head, part)| {
            take_columns(&mut head.upstream, request.outputs, self.outputs, head.columns.clone());
            let request = Backward { outputs: &head.upstream, ..request };
            let gradients = sums.is_some().then(|| head.gradients.sized(head.parameters.end));
            *part = head.workspace.backward(own, request, gradients);
            if let Some(sums) = sums {
                move_into(sums, &mut head.gradients[head.parameters.clone()]);
            }
        });
        let of_reader = |reader: usize| {
            let mut found = parts.iter().map(|part| &part[reader]).filter(|gradient| !gradient.is_empty());
            let mut sum = found.next().cloned().unwrap_or_default();
            found.for_each(|gradient| add_rows(&mut sum, gradient));
            sum
        };
        (0..request.readers.len()).map(of_reader).collect()
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        let mut rates = Vec::new();
        for Head { workspace, columns, .. } in &mut self.heads {
            let own = workspace.tangent(context, direction);
            rates.resize(own.len() / columns.len() * self.outputs, 0.0);
            put_columns(&mut rates, self.outputs, columns.clone(), &own);
        }
        rates
    }
}
