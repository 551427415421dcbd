use std::sync::Arc;

use super::backend::Backend;
use super::cpu::Cpu;
use super::plan::Plan;
use super::state::{LazyState, State};
use super::{Approximation, Device, MAX_THREADS, Network, Optimizer, Precision, available_threads};
use crate::error::{ensure, ensure_within};
use crate::machine::ensure_fits;
use crate::random::Random;
use crate::{Ranks, Result};

/// How a target network follows the network that is trained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub(super) period_updates: u64,
    pub(super) rate: f64,
}

impl Target {
    /// It is replaced by a copy every so many updates.
    pub fn copy(period_updates: u64) -> Self {
        Self { period_updates, rate: 1.0 }
    }

    /// It moves this share of the way after each update.
    pub fn polyak(rate: f64) -> Self {
        Self { period_updates: 1, rate }
    }

    /// The same move, made only every so many updates.
    #[must_use]
    pub fn every(self, period_updates: u64) -> Self {
        Self { period_updates, ..self }
    }
}

/// How an [`Approximation`] learns.
#[derive(Clone, Copy, Debug)]
pub(super) struct Training {
    pub optimizer: Optimizer,
    pub learning_rate: f64,
    pub epsilon: f64,
    pub adam_beta1: f64,
    pub weight_decay: f64,
    pub max_gradient_norm: f64,
    pub target: Option<Target>,
    pub ranks: Ranks,
}

/// Makes an [`Approximation`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ApproximationBuilder {
    network: Network,
    name: String,
    device: Device,
    threads: usize,
    precision: Precision,
    seed: u64,
    training: Training,
}

impl ApproximationBuilder {
    pub(super) fn new(network: Network) -> Self {
        let training = Training {
            optimizer: Optimizer::Adam,
            learning_rate: 1e-3,
            epsilon: 1e-8,
            adam_beta1: 0.9,
            weight_decay: 0.0,
            max_gradient_norm: f64::INFINITY,
            target: None,
            ranks: Ranks::ALONE,
        };
        Self {
            network,
            name: "network".to_owned(),
            device: Device::Cpu,
            threads: available_threads(),
            precision: Precision::F32,
            seed: 0,
            training,
        }
    }

    /// What errors call the network. Networks of one seed and different names start with different weights.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Where it runs. The default is [`Device::Cpu`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The most threads that it uses. A small network uses one regardless.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// What its large products multiply. The default is [`Precision::F32`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The seed of its initial weights, its noise and its dropout. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The optimiser and its epsilon. The default is Adam with 1e-8.
    pub fn optimizer(self, optimizer: Optimizer, epsilon: f64) -> Self {
        Self { training: Training { optimizer, epsilon, ..self.training }, ..self }
    }

    /// How much of its mean gradient Adam keeps at each step. The default is 0.9.
    pub fn adam_beta1(self, adam_beta1: f64) -> Self {
        Self { training: Training { adam_beta1, ..self.training }, ..self }
    }

    /// Each step shrinks every parameter by this times the learning rate, as in AdamW. The default is 0.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { training: Training { weight_decay, ..self.training }, ..self }
    }

    /// The learning rate. The default is 1e-3.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { training: Training { learning_rate, ..self.training }, ..self }
    }

    /// Gradients of a larger norm are scaled down to this one. The default is infinity.
    pub fn max_gradient_norm(self, max_gradient_norm: f64) -> Self {
        Self { training: Training { max_gradient_norm, ..self.training }, ..self }
    }

    /// Keeps a target network.
    pub fn target(self, target: Target) -> Self {
        Self { training: Training { target: Some(target), ..self.training }, ..self }
    }

    /// Averages the gradients over these processes before each step. Give each the same seed, so that they start alike.
    pub fn ranks(self, ranks: Ranks) -> Self {
        Self { training: Training { ranks, ..self.training }, ..self }
    }

    /// Checks the settings, and makes the network with its initial weights.
    pub fn build(self) -> Result<Approximation> {
        let Self { network, name, device, threads, precision, seed, training } = self;
        training.validate()?;
        ensure_within("threads", threads, 1..=MAX_THREADS)?;
        let plan = Arc::new(Plan::new(&network)?);
        // The weights, their gradients, two moments, a target, and a copy of one of those while it is saved.
        let bytes = 6 * size_of::<f32>() as u64 * plan.parameter_count() as u64;
        ensure_fits(&format!("the network `{name}`"), bytes, "make its layers smaller")?;
        let device = device.resolve()?;
        let state = State { backend: backend(&plan, device, threads, precision)?, random: Random::named(seed, &name) };
        let state = LazyState::new(state, &plan, training).into();
        Ok(Approximation {
            name,
            plan,
            device,
            state,
            training,
            updates: 0,
            remembered: None,
            memory: Vec::new(),
            sequences: 0,
        })
    }
}

impl Training {
    fn validate(&self) -> Result<()> {
        ensure_within("learning_rate", self.learning_rate, 0.0..=10.0)?;
        ensure_within("optimizer_epsilon", self.epsilon, 1e-15..=10.0)?;
        ensure_within("adam_beta1", self.adam_beta1, 0.0..=0.9999)?;
        ensure_within("weight_decay", self.weight_decay, 0.0..=100.0)?;
        ensure_within("max_gradient_norm", self.max_gradient_norm, 1e-9..=f64::INFINITY)?;
        let Some(target) = self.target else { return Ok(()) };
        ensure_within("target_period_updates", target.period_updates, 1..=1_000_000_000)?;
        ensure_within("polyak_rate", target.rate, 1e-9..=1.0)
    }
}

/// `device` has been resolved.
pub(super) fn backend(
    plan: &Arc<Plan>,
    device: Device,
    threads: usize,
    precision: Precision,
) -> Result<Box<dyn Backend>> {
    let (plan, threads) = (Arc::clone(plan), if plan.is_small() { 1 } else { threads });
    #[cfg(feature = "torch")]
    if device != Device::Cpu {
        return super::torch::backend(plan, device, threads, precision.on(device));
    }
    ensure!(
        plan.custom_trunk.is_none(),
        "a custom trunk runs on libtorch, not on `{device}`; choose `torch-cpu` or a GPU"
    );
    Ok(Box::new(Cpu::new(plan, threads, precision.on(device))))
}
