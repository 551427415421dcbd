//! The `cpu` back end: it runs a plan by our own kernels, on flat buffers.
//!
//! Convolutions compute each distinct receptive field once, as `fields.rs` explains. Sizes and data choose among the further fast paths
//! below, and `checks/fast_path_tests.rs` compares each with one row on one thread.
//!
//! | File | Is used for |
//! |---|---|
//! | `kernels/by_cell.rs` | a first convolution with few distinct cells |
//! | `kernels/winograd/` | a convolution whose fields seldom repeat |
//! | `kernels/repeats.rs` | a dense layer on many flattened images |
//! | `kernels/bands.rs`, `factors.rs` | a large layer on a small batch, and its gradient |
//!
//! Threads take the largest independent pieces of work. Twin critics take a thread each. Otherwise each thread takes some rows of a batch
//! through all the layers on images, or through a whole network on vectors. The large layers after an image, and recurrent networks,
//! share out each product instead. A small pass stays on one thread.

mod alignment;
mod cells;
mod factors;
mod fields;
mod gather;
mod heads;
mod image_subgraph;
mod interner;
mod kernel;
mod kernels;
mod optimize;
mod shards;
mod slot;
mod subgraph;
mod workspace;

use std::any::Any;
use std::sync::Arc;

use self::factors::Gradients;
pub use self::kernel::Context;
use self::slot::Slot;
pub use self::workspace::Workspace;
use super::backend::{Backend, Backward, Buffer, Outputs, Pass, PassInput};
use super::linalg::{Floats, Pool, Precision};
use super::optimizer::OptimizerStep;
use super::plan::Plan;
use crate::Result;

/// The multiply-adds from which a small network's pass is worth sharing out.
const WORK_FOR_THREADS: usize = 2_000_000;

pub struct Cpu {
    plan: Arc<Plan>,
    pool: Pool,
    /// These are indexed by `Buffer`, and shared with a fork. Zeroed memory costs nothing until it is written, so a network that
    /// only acts pays for one.
    buffers: [Arc<Floats>; 8],
    /// These stand in for their place among the `buffers`.
    gradients: Gradients,
    /// The activations in each slot.
    saved: Vec<Slot>,
    scratch: Slot,
    /// The `scratch` of the next fork.
    spare: Option<Slot>,
}

impl Cpu {
    pub fn new(plan: Arc<Plan>, threads: usize, precision: Precision) -> Self {
        let (pool, mut buffers) = (Pool { precision, ..Pool::new(threads) }, Buffer::lengths(&plan).map(Floats::zeros));
        let gradients = Gradients::new(std::mem::take(&mut buffers[Buffer::Gradients as usize]));
        Self {
            pool,
            buffers: buffers.map(Arc::new),
            gradients,
            saved: Vec::new(),
            scratch: Slot::new(&plan),
            spare: None,
            plan,
        }
    }

    /// What derivatives need: a saved pass, the weights that it used, and the gradients.
    fn saved(&mut self, slot: usize) -> (&mut Slot, Context<'_>, &mut Gradients) {
        let ([parameters, _, _, _, _, noise, ..], slot) = (&self.buffers, &mut self.saved[slot]);
        let context = Context::new(parameters, noise, slot.pool);
        (slot, context, &mut self.gradients)
    }

    /// A small network's parameters stay in the caches of the threads that made its last saved pass.
    fn optimizer_pool(&self) -> Pool {
        match (self.plan.is_small(), self.saved.first()) {
            (true, Some(slot)) => slot.pool,
            (false, _) if !self.plan.is_small_on_images() => self.pool,
            _ => Pool::new(1),
        }
    }

    fn buffer_mut(&mut self, buffer: Buffer) -> &mut [f32] {
        match buffer {
            Buffer::Gradients => self.gradients.whole(),
            _ => Arc::<Floats>::make_mut(&mut self.buffers[buffer as usize]),
        }
    }
}

impl Backend for Cpu {
    fn evaluate(&mut self, pass: Pass, batch: PassInput, _: bool) -> Result<Outputs> {
        let weights = Buffer::weights(pass == Pass::Target);
        let [parameters, noise] = weights.map(|buffer| &self.buffers[buffer as usize][..]);
        let slot = if let Pass::Saved(slot) = pass {
            self.saved.resize_with(self.saved.len().max(slot + 1), || Slot::new(&self.plan));
            &mut self.saved[slot]
        } else {
            &mut self.scratch
        };
        let mut pool = Pool { precision: self.pool.precision.for_batch(batch.rows), ..self.pool };
        if pool.threads > 1 && self.plan.is_small() && batch.rows * parameters.len() < WORK_FOR_THREADS {
            pool.threads = 1;
        }
        let outputs = slot.forward(Context::new(parameters, noise, pool), pass, batch);
        if batch.is_learning && self.plan.has_statistics {
            slot.write_statistics(Arc::<Floats>::make_mut(&mut self.buffers[weights[0] as usize]));
        }
        Ok(outputs)
    }

    fn backward(&mut self, request: Backward) -> Result<Vec<Vec<f32>>> {
        let (slot, context, gradients) = self.saved(request.slot);
        Ok(slot.backward(context, request, gradients))
    }

    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Vec<f32>> {
        let (slot, context, _) = self.saved(0);
        Ok(slot.tangent(context, direction))
    }

    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>> {
        let pool = self.optimizer_pool();
        // The parts of the sum do not follow `pool`, which depends on what the last pass was.
        let norm = optimize::norm(pool, self.pool.threads, &self.gradients);
        self.buffer_mut(Buffer::GradientNorm)[0] = norm;
        if norm.is_finite() {
            let [parameters, _, _, means, squares, ..] = &mut self.buffers;
            let [parameters, means, squares] =
                [parameters, means, squares].map(|buffer| &mut Arc::make_mut(buffer)[..]);
            for array in self.plan.parameters.iter().filter(|array| step.kept != 1.0 && !array.is_statistic) {
                parameters[array.range.clone()].iter_mut().for_each(|value| *value *= step.kept);
            }
            optimize::step(pool, step, norm, &mut self.gradients, [parameters, means, squares]);
            if step.weight_norm {
                optimize::normalize_weights(pool, &self.plan, parameters);
            }
        }
        Ok(Some(norm))
    }

    fn move_target(&mut self, rate: f32) -> Result<()> {
        let (pool, [parameters, target, ..]) = (self.optimizer_pool(), &mut self.buffers);
        let target: &mut Floats = Arc::make_mut(target);
        if rate == 1.0 {
            target.copy_from_slice(parameters);
        } else {
            optimize::move_towards(pool, target, parameters, rate);
        }
        Ok(())
    }

    fn fork(&mut self) -> Option<(Box<dyn Backend>, usize)> {
        // Running statistics are among the parameters, so a fork's pass would change its own copy of them.
        if self.pool.threads == 1 || self.plan.has_statistics {
            return None;
        }
        let fork = Self {
            plan: Arc::clone(&self.plan),
            pool: self.pool,
            buffers: self.buffers.clone(),
            gradients: std::mem::take(&mut self.gradients),
            saved: std::mem::take(&mut self.saved),
            scratch: self.spare.take().unwrap_or_else(|| Slot::new(&self.plan)),
            spare: None,
        };
        Some((Box::new(fork), self.pool.threads))
    }

    fn join(&mut self, fork: Box<dyn Any>) {
        let fork = fork.downcast::<Self>().expect("a fork is of its parent's type");
        (self.gradients, self.saved, self.spare) = (fork.gradients, fork.saved, Some(fork.scratch));
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        Ok(if buffer == Buffer::Gradients { self.gradients.to_vec() } else { self.buffers[buffer as usize].to_vec() })
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        self.buffer_mut(buffer).copy_from_slice(values);
        // Cleared gradients must be as a step leaves them, or the next step would round differently.
        if buffer == Buffer::Gradients && values.iter().all(|&value| value == 0.0) {
            self.gradients.forget();
        }
        Ok(())
    }
}
