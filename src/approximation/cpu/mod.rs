//! The `cpu` back end: it runs a plan's hand-derived operations, on flat buffers.

pub mod alignment;
pub mod cells;
pub mod fields;
mod floats;
pub mod gather;
mod image_subgraph;
mod interner;
mod kernel;
pub mod matrix;
mod optimize;
mod pool;
mod shards;
mod subgraph;
pub mod vector;
mod workspace;

use std::sync::Arc;

use ndarray::Array2;

pub use self::floats::Floats;
pub use self::kernel::{Batch, Context, ForwardInputs, GradientOutputs, SavedActivations, Tangents, Value};
pub use self::pool::Pool;
use self::shards::Shards;
pub use self::workspace::Workspace;
use super::Precision;
use super::backend::{Backend, Buffer, Inputs, Pass, SeededMode, row_major};
use super::optimizer::OptimizerStep;
use super::plan::Plan;
use crate::{Error, Result};

pub(super) struct Cpu {
    plan: Arc<Plan>,
    pool: Pool,
    /// With the precision of the remembered pass.
    remembered_pool: Pool,
    /// Indexed by `Buffer`. Zeroed memory costs nothing until it is written, so a network that only acts pays for one.
    buffers: [Floats; 8],
    training: Shards,
    scratch: Shards,
}

impl Cpu {
    pub fn new(plan: Arc<Plan>, threads: usize, precision: Precision) -> Self {
        Self {
            pool: Pool { precision, ..Pool::new(threads) },
            remembered_pool: Pool::new(threads),
            buffers: Buffer::lengths(&plan).map(Floats::zeros),
            training: Shards::new(&plan),
            scratch: Shards::new(&plan),
            plan,
        }
    }

    /// What derivatives need: the remembered pass, the weights that it used, and the gradients.
    fn remembered(&mut self) -> (&mut Shards, Context<'_>, &mut [f32]) {
        let [parameters, _, gradients, _, _, noise, ..] = &mut self.buffers;
        (&mut self.training, Context { parameters, noise, pool: self.remembered_pool }, gradients)
    }
}

fn to_array(values: Vec<f32>, columns: usize) -> Result<Array2<f32>> {
    Array2::from_shape_vec((values.len() / columns, columns), values).map_err(Error::invalid)
}

impl Backend for Cpu {
    fn evaluate(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &mut [f32]) -> Result<Array2<f32>> {
        let (parameters, noise) = if pass == Pass::Target {
            (Buffer::Target, Buffer::TargetNoise)
        } else {
            (Buffer::Parameters, Buffer::Noise)
        };
        let (parameters, noise) = (&self.buffers[parameters as usize], &self.buffers[noise as usize]);
        let workspace = if pass == Pass::Remembered { &mut self.training } else { &mut self.scratch };
        let (actions, last) = (inputs.actions.map(row_major).unwrap_or_default(), pass.last_node(&self.plan));
        let batch = Batch {
            rows: inputs.observations.len(),
            observations: inputs.observations.raw(),
            actions: &actions,
            fractions: &inputs.fractions(),
            sequences: inputs.sequences(),
            memory: &[],
            first: inputs.first(),
            shares_fields: true,
            is_learning: matches!(mode, SeededMode::Learning { .. }),
        };
        let pool = Pool { precision: self.pool.precision.for_batch(batch.rows), ..self.pool };
        if pass == Pass::Remembered {
            self.remembered_pool = pool;
        }
        let outputs = workspace.forward(Context { parameters, noise, pool }, batch, memory, last);
        if batch.is_learning {
            workspace.write_statistics(&mut self.buffers[Buffer::Parameters as usize]);
        }
        to_array(outputs, self.plan.nodes[last].shape.width())
    }

    fn backward(&mut self, output_gradient: &Array2<f32>) -> Result<()> {
        let (workspace, context, gradients) = self.remembered();
        workspace.backward(context, &row_major(output_gradient), gradients);
        Ok(())
    }

    fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Option<Vec<f32>>> {
        let (workspace, context, _) = self.remembered();
        Ok(workspace.input_gradient(context, &row_major(output_gradient)))
    }

    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>> {
        let outputs = self.plan.outputs;
        let (workspace, context, _) = self.remembered();
        to_array(workspace.tangent(context, direction), outputs)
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
