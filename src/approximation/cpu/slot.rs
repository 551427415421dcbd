//! Where a pass keeps its activations, and the choice of how threads share that pass.

use std::sync::Arc;

use super::factors::Gradients;
use super::heads::Heads;
use super::kernel::Context;
use super::shards::Shards;
use crate::approximation::backend::{Backward, Outputs, Pass, PassInput};
use crate::approximation::linalg::Pool;
use crate::approximation::plan::Plan;

pub struct Slot {
    plan: Arc<Plan>,
    shards: Shards,
    /// It is made when threads first share a pass, and is `Some(None)` if the heads are not independent.
    heads: Option<Option<Heads>>,
    is_by_heads: bool,
    /// The threads and the precision of the last forward pass, which its derivatives must have too.
    pub pool: Pool,
}

impl Slot {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self { plan: Arc::clone(plan), shards: Shards::new(plan), heads: None, is_by_heads: false, pool: Pool::new(1) }
    }

    fn heads(&mut self) -> Option<&mut Heads> {
        self.heads.as_mut()?.as_mut().filter(|_| self.is_by_heads)
    }

    pub fn forward(&mut self, context: Context, pass: Pass, batch: PassInput) -> Outputs {
        let (plan, threads) = (&self.plan, context.pool.threads);
        // Rows can keep more threads busy than there are heads, unless batch norm mixes them.
        let suits_heads = threads <= plan.head_widths.len() || batch.is_learning && plan.has_statistics;
        (self.is_by_heads, self.pool) = (threads > 1 && suits_heads && pass != Pass::Features, context.pool);
        if self.is_by_heads {
            self.heads.get_or_insert_with(|| Heads::new(plan));
        }
        match self.heads() {
            Some(heads) => heads.forward(context, batch),
            None => self.shards.forward(context, pass, batch),
        }
    }

    /// Stores the running statistics that a pass in learning mode has moved.
    pub fn write_statistics(&mut self, parameters: &mut [f32]) {
        match self.heads() {
            Some(heads) => heads.write_statistics(parameters),
            None => self.shards.write_statistics(parameters),
        }
    }

    pub fn backward(&mut self, context: Context, request: Backward, gradients: &mut Gradients) -> Vec<Vec<f32>> {
        match self.heads() {
            Some(heads) => heads.backward(context, request, request.parameters.then(|| gradients.whole())),
            None => self.shards.backward(context, request, request.parameters.then_some(gradients)),
        }
    }

    pub fn tangent(&mut self, context: Context, direction: &[f32]) -> Vec<f32> {
        match self.heads() {
            Some(heads) => heads.tangent(context, direction),
            None => self.shards.tangent(context, direction),
        }
    }
}
