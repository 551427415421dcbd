//! The `cpu` back end: it runs a plan by our own kernels, on flat buffers.

mod alignment;
mod cells;
mod fields;
mod gather;
mod image_subgraph;
mod interner;
mod kernel;
mod kernels;
mod optimize;
mod shards;
mod subgraph;
mod workspace;

use std::sync::Arc;

pub use self::kernel::Context;
use self::shards::Shards;
pub use self::workspace::Workspace;
use super::backend::{Backend, Backward, Buffer, Outputs, Pass, PassInput};
use super::linalg::{Floats, Pool, Precision};
use super::optimizer::OptimizerStep;
use super::plan::Plan;
use crate::Result;

pub struct Cpu {
    plan: Arc<Plan>,
    pool: Pool,
    /// These are indexed by `Buffer`. Zeroed memory costs nothing until it is written, so a network that only acts pays for one.
    buffers: [Floats; 8],
    /// The activations in each slot.
    saved: Vec<Shards>,
    scratch: Shards,
}

impl Cpu {
    pub fn new(plan: Arc<Plan>, threads: usize, precision: Precision) -> Self {
        let (pool, buffers) = (Pool { precision, ..Pool::new(threads) }, Buffer::lengths(&plan).map(Floats::zeros));
        Self { pool, buffers, saved: Vec::new(), scratch: Shards::new(&plan), plan }
    }

    /// What derivatives need: a saved pass, the weights that it used, and the gradients.
    fn saved(&mut self, slot: usize) -> (&mut Shards, Context<'_>, &mut [f32]) {
        let ([parameters, _, gradients, _, _, noise, ..], shards) = (&mut self.buffers, &mut self.saved[slot]);
        let context = Context { parameters, noise, pool: shards.pool, shares_fields: true };
        (shards, context, gradients)
    }
}

impl Backend for Cpu {
    fn evaluate(&mut self, pass: Pass, batch: PassInput, _: bool) -> Result<Outputs> {
        let [parameters, noise] =
            Buffer::weights(pass == Pass::Target).map(|buffer| &self.buffers[buffer as usize][..]);
        let shards = if let Pass::Saved(slot) = pass {
            self.saved.resize_with(self.saved.len().max(slot + 1), || Shards::new(&self.plan));
            &mut self.saved[slot]
        } else {
            &mut self.scratch
        };
        let pool = Pool { precision: self.pool.precision.for_batch(batch.rows), ..self.pool };
        let outputs = shards.forward(Context { parameters, noise, pool, shares_fields: true }, pass, batch);
        if batch.is_learning {
            shards.write_statistics(&mut self.buffers[Buffer::Parameters as usize]);
        }
        Ok(outputs)
    }

    fn backward(&mut self, request: Backward) -> Result<Vec<Vec<f32>>> {
        let (shards, context, gradients) = self.saved(request.slot);
        Ok(shards.backward(context, request, gradients))
    }

    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Vec<f32>> {
        let (shards, context, _) = self.saved(0);
        Ok(shards.tangent(context, direction))
    }

    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>> {
        let [parameters, _, gradients, means, squares, .., norm] = &mut self.buffers;
        norm[0] = optimize::norm(self.pool, gradients);
        if norm[0].is_finite() {
            for array in self.plan.parameters.iter().filter(|array| step.kept != 1.0 && !array.is_statistic) {
                parameters[array.range.clone()].iter_mut().for_each(|value| *value *= step.kept);
            }
            optimize::step(self.pool, step, norm[0], [parameters, gradients, means, squares]);
        }
        Ok(Some(norm[0]))
    }

    fn move_target(&mut self, rate: f32) -> Result<()> {
        let [parameters, target, ..] = &mut self.buffers;
        if rate == 1.0 {
            target.copy_from_slice(parameters);
        } else {
            optimize::move_towards(self.pool, target, parameters, rate);
        }
        Ok(())
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        Ok(self.buffers[buffer as usize].to_vec())
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        self.buffers[buffer as usize].copy_from_slice(values);
        Ok(())
    }
}
