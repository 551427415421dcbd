//! The `torch` back end: the same plan on libtorch, with derivatives by autograd.
//!
//! Only reading a result back waits for the device.

mod one_at_a_time;
mod pass;
mod queued;
pub(crate) mod runtime;
mod stream;
mod trunk;

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;
use tch::{Kind, Tensor};
pub use trunk::CustomTrunk;

use self::one_at_a_time::OneAtATime;
use self::pass::Weights;
pub(super) use self::pass::{TorchPass, channels_first, permuted};
pub(super) use self::queued::Queued;
use self::runtime::{download, download_all, to_array, upload, upload_array};
use super::backend::{Backend, Buffer, Inputs, Outputs, Pass, SeededMode};
use super::cpu::vector::put_columns;
use super::optimizer::{CLIP_EPSILON, OptimizerStep};
use super::plan::Plan;
use super::{Device, Precision};
use crate::{Error, Result};

/// `device` has been resolved.
pub(super) fn backend(
    plan: Arc<Plan>,
    device: Device,
    threads: usize,
    precision: Precision,
) -> Result<Box<dyn Backend>> {
    let torch = Torch::new(plan, device, threads, precision)?;
    Ok(if device == Device::Mps { Box::new(OneAtATime::new(torch)) } else { Box::new(torch) })
}

struct Torch {
    plan: Arc<Plan>,
    device: tch::Device,
    threads: usize,
    precision: Precision,
    /// Indexed by `Buffer`, and made on first use, so that a network claims only the memory that it needs.
    buffers: [Option<Tensor>; 8],
    /// Those of the network and those of its target, made on first use.
    weights: [Option<Weights>; 2],
    remembered: Option<Graph>,
}

type FinalStates = Vec<(Range<usize>, Tensor)>;

struct Graph {
    /// What `input_gradient` is for.
    input: Option<Tensor>,
    outputs: Tensor,
}

impl Torch {
    fn new(plan: Arc<Plan>, device: Device, threads: usize, precision: Precision) -> Result<Self> {
        let device = runtime::open(device)?;
        Ok(Self {
            plan,
            device,
            threads,
            precision,
            buffers: Default::default(),
            weights: Default::default(),
            remembered: None,
        })
    }

    fn buffer(&mut self, buffer: Buffer) -> Result<Tensor> {
        let len = Buffer::lengths(&self.plan)[buffer as usize];
        let slot = &mut self.buffers[buffer as usize];
        let tensor = slot.take().map_or_else(|| Tensor::f_zeros([len as i64], (Kind::Float, self.device)), Ok)?;
        Ok(slot.insert(tensor).shallow_clone())
    }

    fn weights(&mut self, of_target: bool) -> Result<&Weights> {
        let (values, noise) =
            if of_target { (Buffer::Target, Buffer::TargetNoise) } else { (Buffer::Parameters, Buffer::Noise) };
        let weights = match self.weights[usize::from(of_target)].take() {
            Some(weights) => weights,
            None => Weights::new(Arc::clone(&self.plan), &self.buffer(values)?, self.buffer(noise)?)?,
        };
        Ok(self.weights[usize::from(of_target)].insert(weights))
    }

    /// The outputs, and the final state of each recurrent layer.
    fn run(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &[f32]) -> Result<(Tensor, FinalStates)> {
        runtime::use_threads(self.threads);
        let is_remembered = pass == Pass::Remembered;
        let _guard = (!is_remembered).then(tch::no_grad_guard);
        if is_remembered {
            self.remembered = None;
        }
        let (last, input_node) = (pass.last_node(&self.plan), self.plan.input_node);
        let precision = self.precision.for_batch(inputs.observations.len());
        let mut pass = TorchPass {
            inputs,
            weights: self.weights(pass == Pass::Target)?,
            mode,
            precision,
            memory,
            final_states: Vec::new(),
        };
        let (mut values, states) = (pass.run(last, is_remembered)?, pass.final_states);
        let input = input_node.and_then(|node| values.get(node)).map(Tensor::shallow_clone);
        let outputs = values.swap_remove(last);
        if is_remembered {
            self.remembered = Some(Graph { input, outputs: outputs.shallow_clone() });
        }
        Ok((outputs, states))
    }

    /// The remembered pass, and the sum whose gradient is `factors` times the pass's Jacobian.
    fn weighted_outputs(&self, factors: &Tensor) -> Result<(&Graph, Tensor)> {
        runtime::use_threads(self.threads);
        let graph = self.remembered.as_ref().ok_or_else(|| Error::invalid("no forward pass is remembered"))?;
        Ok((graph, graph.outputs.f_mul(factors)?.f_sum(Kind::Float)?))
    }

    /// Each learned array's gradient, with the same array's part of `flat`.
    fn gradients_beside(
        &mut self,
        root: &Tensor,
        flat: &Tensor,
        differentiable: bool,
    ) -> Result<Vec<(Tensor, Tensor)>> {
        let (leaves, parts): (Vec<Tensor>, Vec<Tensor>) = self.weights(false)?.leaves_beside(flat)?.into_iter().unzip();
        let gradients = Tensor::f_run_backward(&[root], &leaves, true, differentiable)?;
        // An array that the outputs do not depend on has no gradient.
        Ok(gradients.into_iter().zip(parts).filter(|(gradient, _)| gradient.defined()).collect())
    }
}

/// The gradient of `root` with respect to one tensor, unless it does not depend on that.
fn gradient_of(root: &Tensor, leaf: &Tensor) -> Result<Option<Tensor>> {
    Ok(Tensor::f_run_backward(&[root], &[leaf], true, false)?.pop().filter(Tensor::defined))
}

impl Backend for Torch {
    fn evaluate(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &mut [f32]) -> Result<Array2<f32>> {
        let (outputs, states) = self.run(pass, mode, inputs, memory)?;
        let mut values = download_all(&Vec::from_iter(states.iter().map(|(_, state)| state).chain([&outputs])))?;
        for ((columns, _), state) in states.into_iter().zip(&values) {
            put_columns(memory, self.plan.memory_size, columns, state);
        }
        queued::shaped_like(&outputs, values.pop().unwrap_or_default())
    }

    fn start(&mut self, pass: Pass, mode: SeededMode, inputs: Inputs, memory: &mut [f32]) -> Result<Outputs> {
        let (outputs, _) = self.run(pass, mode, inputs, memory)?;
        Ok(Outputs::Queued(Queued { outputs, gradient_norm: self.buffer(Buffer::GradientNorm)? }))
    }

    fn backward(&mut self, output_gradient: &Array2<f32>) -> Result<()> {
        let (_, root) = self.weighted_outputs(&upload_array(output_gradient, self.device)?)?;
        let sums = self.buffer(Buffer::Gradients)?;
        for (gradient, mut sum) in self.gradients_beside(&root, &sums, false)? {
            let _ = sum.f_add_(&gradient)?;
        }
        Ok(())
    }

    fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Option<Vec<f32>>> {
        let (graph, root) = self.weighted_outputs(&upload_array(output_gradient, self.device)?)?;
        let Some(input) = &graph.input else { return Ok(None) };
        gradient_of(&root, input)?.as_ref().map(download).transpose()
    }

    /// The gradient uᵀJ is linear in u, so the gradient of uᵀJv with respect to u is Jv, whatever u is.
    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>> {
        let shape = self.remembered.as_ref().map(|graph| graph.outputs.size()).unwrap_or_default();
        let factors = Tensor::f_zeros(shape, (Kind::Float, self.device))?.f_set_requires_grad(true)?;
        let (_, root) = self.weighted_outputs(&factors)?;
        let direction = upload(direction, &[direction.len()], self.device)?;
        let along = |(gradient, part): &(Tensor, Tensor)| gradient.f_mul(part)?.f_sum(Kind::Float);
        let terms = self.gradients_beside(&root, &direction, true)?.iter().map(along).collect::<Result<Vec<_>, _>>()?;
        to_array(&gradient_of(&Tensor::f_stack(&terms, 0)?.f_sum(Kind::Float)?, &factors)?.unwrap_or(factors))
    }

    /// Every operation is in place and on a whole buffer, and the gradients' buffer serves as scratch space.
    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>> {
        runtime::use_threads(self.threads);
        self.remembered = None;
        let mut scratch = self.buffer(Buffer::Gradients)?;
        let norm = scratch.f_dot(&scratch)?.f_sqrt()?;
        self.buffer(Buffer::GradientNorm)?.f_copy_(&norm)?;
        if step.max_gradient_norm.is_finite() {
            let excess = norm.f_add_scalar(f64::from(CLIP_EPSILON))?.f_div_scalar(f64::from(step.max_gradient_norm))?;
            scratch = scratch.f_div_(&excess.f_clamp_min(1.0)?)?;
        }
        let means = self.buffer(Buffer::MeanGradients)?.f_lerp_(&scratch, 1.0 - step.mean_decay)?;
        let squares = self.buffer(Buffer::MeanSquares)?.f_lerp_(&scratch.f_square_()?, 1.0 - step.square_decay)?;
        let mut roots = squares.f_add_scalar_out(&scratch, f64::from(step.inner_epsilon))?.f_sqrt_()?;
        let divisors =
            roots.f_add_scalar_(f64::from(step.outer_epsilon))?.f_mul_scalar_(-f64::from(step.size).recip())?;
        if step.kept != 1.0 {
            let parameters = self.buffer(Buffer::Parameters)?;
            for (_, mut array) in self.weights(false)?.leaves_beside(&parameters)? {
                let _ = array.f_mul_scalar_(f64::from(step.kept))?;
            }
        }
        let _ = self.buffer(Buffer::Parameters)?.f_addcdiv_(&means, &divisors)?;
        let _ = scratch.f_zero_()?;
        Ok(None)
    }

    fn move_target(&mut self, rate: f32) -> Result<()> {
        let (mut target, parameters) = (self.buffer(Buffer::Target)?, self.buffer(Buffer::Parameters)?);
        Ok(if rate == 1.0 {
            target.f_copy_(&parameters)
        } else {
            target.f_lerp_(&parameters, f64::from(rate)).map(drop)
        }?)
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        let zeros = || Ok(vec![0.0; Buffer::lengths(&self.plan)[buffer as usize]]);
        self.buffers[buffer as usize].as_ref().map_or_else(zeros, download)
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        // A copy straight from the host would wait for the device, and noise is written at every step.
        let from = if matches!(buffer, Buffer::Noise | Buffer::TargetNoise) { self.device } else { tch::Device::Cpu };
        Ok(self.buffer(buffer)?.f_copy_(&upload(values, &[values.len()], from)?)?)
    }
}
