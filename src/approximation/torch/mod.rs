//! The `torch` back end: the same plan on libtorch, with derivatives by autograd.
//!
//! Only reading a result back waits for the device.

mod arithmetic;
mod operations;
mod pass;
mod recurrent;
mod sets;
#[cfg(test)]
mod tests;

use std::sync::{Arc, MutexGuard};

use tch::{Kind, Tensor};

use self::pass::{TorchPass, Weights, part};
use super::backend::{Backend, Backward, Buffer, Outputs, Pass, PassInput};
use super::device::Device;
use super::device::runtime::{self, download, download_all, upload};
use super::linalg::Precision;
use super::optimizer::{CLIP_EPSILON, LEAST_LENGTH, OptimizerStep};
use super::plan::Plan;
use crate::{Error, Result};

pub struct Torch {
    plan: Arc<Plan>,
    device: tch::Device,
    /// Whether each call must wait until no other such back end is at work, as on MPS.
    is_exclusive: bool,
    threads: usize,
    precision: Precision,
    /// These are indexed by `Buffer`, and made on first use, so that a network claims only the memory that it needs.
    buffers: [Option<Tensor>; 8],
    /// The weights of the network and those of its target, made on first use.
    weights: [Option<Weights>; 2],
    /// For each slot, the value of every node of its pass. Only those that gradients start from or end at are kept.
    saved: Vec<Vec<Option<Tensor>>>,
}

impl Torch {
    /// `device` has been resolved.
    pub fn new(plan: Arc<Plan>, device: Device, threads: usize, precision: Precision) -> Result<Self> {
        let (buffers, weights, saved) = Default::default();
        let is_exclusive = device == Device::Mps;
        Ok(Self { plan, device: runtime::open(device)?, is_exclusive, threads, precision, buffers, weights, saved })
    }

    /// Readies libtorch for a pass or a step, which holds the guard until it ends.
    fn enter(&self) -> Option<MutexGuard<'static, ()>> {
        let guard = self.is_exclusive.then(runtime::lock_mps);
        runtime::use_threads(self.threads);
        guard
    }

    fn buffer(&mut self, buffer: Buffer) -> Result<Tensor> {
        let len = Buffer::lengths(&self.plan)[buffer as usize];
        let slot = &mut self.buffers[buffer as usize];
        let tensor = slot.take().map_or_else(|| Tensor::f_zeros([len as i64], (Kind::Float, self.device)), Ok)?;
        Ok(slot.insert(tensor).shallow_clone())
    }

    fn weights(&mut self, of_target: bool) -> Result<&Weights> {
        let [values, noise] = Buffer::weights(of_target);
        let weights = match self.weights[usize::from(of_target)].take() {
            Some(weights) => weights,
            None => Weights::new(Arc::clone(&self.plan), &self.buffer(values)?, self.buffer(noise)?)?,
        };
        Ok(self.weights[usize::from(of_target)].insert(weights))
    }

    /// The outputs, and the hidden state after the last step.
    fn run(&mut self, pass: Pass, batch: PassInput) -> Result<(Tensor, Option<Tensor>)> {
        let slot = if let Pass::Saved(slot) = pass { Some(slot) } else { None };
        let _guard = slot.is_none().then(tch::no_grad_guard);
        if let Some(slot) = slot {
            self.saved.truncate(slot);
        }
        let (plan, precision) = (Arc::clone(&self.plan), self.precision.for_batch(batch.rows));
        let (output, hidden) = pass.ends(&plan);
        let weights = self.weights(pass == Pass::Target)?;
        let values = TorchPass { batch, weights, precision }.run(output.max(hidden.unwrap_or(0)), slot.is_some())?;
        let last_step = |node: usize| values[node].f_narrow(0, -(batch.sequences as i64), batch.sequences as i64);
        let ends = (values[output].shallow_clone(), hidden.map(last_step).transpose()?);
        if let Some(slot) = slot {
            let is_given = |node: usize| plan.nodes[node].inputs.is_empty() && values[node].requires_grad();
            let kept = |node: usize| {
                (node == output || Some(node) == hidden || is_given(node)).then(|| values[node].shallow_clone())
            };
            self.saved.resize_with(slot, Vec::new);
            self.saved.push((0..values.len()).map(kept).collect());
        }
        Ok(ends)
    }

    fn saved(&self, slot: usize, node: usize) -> Result<Tensor> {
        let value = self.saved.get(slot).and_then(|values| values.get(node)?.as_ref());
        value.map(Tensor::shallow_clone).ok_or_else(|| Error::invalid("no forward pass is saved"))
    }

    /// The sum whose gradient is `factors` times the Jacobian of a saved node.
    fn weighted(&self, slot: usize, node: usize, factors: &[f32]) -> Result<Tensor> {
        let width = self.plan.width(node);
        let factors = upload(factors, &[factors.len() / width, width], self.device)?;
        Ok(self.saved(slot, node)?.f_mul(&factors)?.f_sum(Kind::Float)?)
    }
}

/// The gradient of `root` with respect to each leaf, unless it does not depend on that one.
fn gradients_of(root: &Tensor, leaves: &[Tensor], differentiable: bool) -> Result<Vec<Option<Tensor>>> {
    let gradients = Tensor::f_run_backward(&[root], leaves, true, differentiable)?;
    Ok(gradients.into_iter().map(|gradient| gradient.defined().then_some(gradient)).collect())
}

/// Freeing a tensor uses the device too.
impl Drop for Torch {
    fn drop(&mut self) {
        let _guard = self.is_exclusive.then(runtime::lock_mps);
        (self.buffers, self.weights, self.saved) = Default::default();
    }
}

impl Backend for Torch {
    fn evaluate(&mut self, pass: Pass, batch: PassInput, waits: bool) -> Result<Outputs> {
        let _guard = self.enter();
        let (outputs, hidden_state) = self.run(pass, batch)?;
        // Queued tensors would be read and freed outside the lock.
        if !waits && !self.is_exclusive {
            return Ok(Outputs { queued: Some([outputs, self.buffer(Buffer::GradientNorm)?]), ..Outputs::default() });
        }
        let mut found = download_all(&Vec::from_iter([&outputs].into_iter().chain(&hidden_state)))?.into_iter();
        let [values, hidden_state] = [(); 2].map(|()| found.next().unwrap_or_default());
        Ok(Outputs { values, hidden_state, queued: None })
    }

    fn backward(&mut self, request: Backward) -> Result<Vec<Vec<f32>>> {
        let _guard = self.enter();
        let mut root = self.weighted(request.slot, self.plan.output_node, request.outputs)?;
        if let Some(node) = self.plan.hidden_state_node.filter(|_| !request.hidden_state.is_empty()) {
            root = root.f_add(&self.weighted(request.slot, node, request.hidden_state)?)?;
        }
        let (mut leaves, mut sums) = (Vec::new(), Vec::new());
        if request.parameters {
            let gradients = self.buffer(Buffer::Gradients)?;
            (leaves, sums) = self.weights(false)?.leaves_beside(&gradients)?.into_iter().unzip();
        }
        for &node in request.readers {
            leaves.push(self.saved(request.slot, node)?);
        }
        let mut gradients = gradients_of(&root, &leaves, false)?.into_iter();
        for (mut sum, gradient) in sums.into_iter().zip(&mut gradients) {
            if let Some(gradient) = gradient {
                let _ = sum.f_add_(&gradient)?;
            }
        }
        gradients.map(|gradient| gradient.as_ref().map_or(Ok(Vec::new()), download)).collect()
    }

    /// The gradient uᵀJ is linear in u, so the gradient of uᵀJv with respect to u is Jv, whatever u is.
    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Vec<f32>> {
        let _guard = self.enter();
        let outputs = self.saved(0, self.plan.output_node)?;
        let factors = outputs.f_zeros_like()?.f_set_requires_grad(true)?;
        let direction = upload(direction, &[direction.len()], self.device)?;
        let (leaves, parts): (Vec<Tensor>, Vec<Tensor>) =
            self.weights(false)?.leaves_beside(&direction)?.into_iter().unzip();
        let gradients =
            gradients_of(&outputs.f_mul(&factors)?.f_sum(Kind::Float)?, &leaves, true)?.into_iter().zip(parts);
        let terms = gradients
            .filter_map(|(gradient, part)| Some(gradient?.f_mul(&part).and_then(|term| term.f_sum(Kind::Float))));
        let along = Tensor::f_stack(&terms.collect::<Result<Vec<_>, _>>()?, 0)?.f_sum(Kind::Float)?;
        download(&gradients_of(&along, std::slice::from_ref(&factors), false)?.pop().flatten().unwrap_or(factors))
    }

    /// Every operation is in place and on a whole buffer, and the gradients' buffer serves as scratch space.
    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>> {
        let _guard = self.enter();
        self.saved.clear();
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
        let parameters = self.buffer(Buffer::Parameters)?;
        for layer in self.plan.dense_layers().filter(|_| step.weight_norm) {
            let mut weights = part(&parameters, &layer.weights)?.f_view([-1, layer.outputs as i64])?;
            let lengths = weights.f_norm_scalaropt_dim(2.0, [0], true)?;
            let _ = weights.f_div_(&lengths.f_clamp_min(f64::from(LEAST_LENGTH))?)?;
        }
        let _ = scratch.f_zero_()?;
        Ok(None)
    }

    fn move_target(&mut self, rate: f32) -> Result<()> {
        let _guard = self.is_exclusive.then(runtime::lock_mps);
        let (mut target, parameters) = (self.buffer(Buffer::Target)?, self.buffer(Buffer::Parameters)?);
        if rate == 1.0 {
            return Ok(target.f_copy_(&parameters)?);
        }
        Ok(target.f_lerp_(&parameters, f64::from(rate)).map(drop)?)
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        let _guard = self.is_exclusive.then(runtime::lock_mps);
        let zeros = || Ok(vec![0.0; Buffer::lengths(&self.plan)[buffer as usize]]);
        self.buffers[buffer as usize].as_ref().map_or_else(zeros, download)
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        let _guard = self.is_exclusive.then(runtime::lock_mps);
        // A copy straight from the host would wait for the device, and noise is written at every step.
        let from = if matches!(buffer, Buffer::Noise | Buffer::TargetNoise) { self.device } else { tch::Device::Cpu };
        Ok(self.buffer(buffer)?.f_copy_(&upload(values, &[values.len()], from)?)?)
    }
}
