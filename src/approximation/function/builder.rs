use std::sync::Arc;

use super::Approximation;
use super::state::{LazyState, State};
use crate::approximation::backend::Backend;
use crate::approximation::cpu::Cpu;
use crate::approximation::device::{Device, MAX_THREADS, available_threads};
use crate::approximation::layers::Network;
use crate::approximation::linalg::Precision;
use crate::approximation::optimizer::{Optimizer, OptimizerSettings};
use crate::approximation::plan::Plan;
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
    /// A target that is replaced by a copy every so many updates.
    pub fn copy(period_updates: u64) -> Self {
        Self { period_updates, rate: 1.0 }
    }

    /// A target that moves this share of the way to the network after each update (Polyak averaging).
    pub fn polyak(rate: f64) -> Self {
        Self { period_updates: 1, rate }
    }

    /// Makes the move only every so many updates.
    #[must_use]
    pub fn every(self, period_updates: u64) -> Self {
        Self { period_updates, ..self }
    }
}

/// How an [`Approximation`] learns.
#[derive(Clone, Copy, Debug, derive_more::Deref, derive_more::DerefMut)]
pub(super) struct Training {
    #[deref]
    #[deref_mut]
    pub settings: OptimizerSettings,
    pub target: Option<Target>,
    pub ranks: Ranks,
    pub statistics_damping: f32,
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
        let settings = OptimizerSettings {
            optimizer: Optimizer::Adam,
            learning_rate: 1e-3,
            epsilon: 1e-8,
            adam_beta1: 0.9,
            weight_decay: 0.0,
            weight_norm: false,
            max_gradient_norm: f64::INFINITY,
        };
        Self {
            network,
            name: "network".to_owned(),
            device: Device::Cpu,
            threads: available_threads(),
            precision: Precision::F32,
            seed: 0,
            training: Training { settings, target: None, ranks: Ranks::ALONE, statistics_damping: 0.0 },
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

    /// The most threads that it uses. A small pass uses one regardless.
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
    pub fn optimizer(mut self, optimizer: Optimizer, epsilon: f64) -> Self {
        (self.training.optimizer, self.training.epsilon) = (optimizer, epsilon);
        self
    }

    /// How much of its mean gradient Adam keeps at each step. The default is 0.9.
    pub fn adam_beta1(mut self, adam_beta1: f64) -> Self {
        self.training.adam_beta1 = adam_beta1;
        self
    }

    /// Each step shrinks every parameter by this times the learning rate, as in AdamW. The default is 0.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.training.weight_decay = weight_decay;
        self
    }

    /// After each step, scales the weights of each unit of a dense layer to a length of 1. Where a norm follows the layer, growing
    /// weights would otherwise lower the effective learning rate. The default is off.
    pub fn weight_norm(mut self, weight_norm: bool) -> Self {
        self.training.weight_norm = weight_norm;
        self
    }

    /// The learning rate. The default is 1e-3.
    pub fn learning_rate(mut self, learning_rate: f64) -> Self {
        self.training.learning_rate = learning_rate;
        self
    }

    /// Gradients of a larger norm are scaled down to this one. The default is infinity.
    pub fn max_gradient_norm(mut self, max_gradient_norm: f64) -> Self {
        self.training.max_gradient_norm = max_gradient_norm;
        self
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
        let plan = Arc::new(network.plan()?);
        // The weights, their gradients, two moments, a target, and a copy of one of those while it is saved.
        let bytes = 6 * size_of::<f32>() as u64 * plan.parameter_count() as u64;
        ensure_fits(&format!("the network `{name}`"), bytes, "make its layers smaller")?;
        let device = device.resolve()?;
        let state = State { backend: backend(&plan, device, threads, precision)?, random: Random::named(seed, &name) };
        let state = LazyState { state, pending: Some((Arc::clone(&plan), training)) };
        Ok(Approximation::new(name, Arc::new(network), plan, device, state, training))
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
    let plan = Arc::clone(plan);
    #[cfg(feature = "torch")]
    if device != Device::Cpu {
        use crate::approximation::torch::Torch;
        let threads = if plan.is_small() { 1 } else { threads };
        return Ok(Box::new(Torch::new(plan, device, threads, device.precision(precision))?));
    }
    let is_built_in = plan.custom_trunk.is_none();
    ensure!(is_built_in, "a custom trunk runs on libtorch, not on `{device}`; choose `torch-cpu` or a GPU");
    Ok(Box::new(Cpu::new(plan, threads, device.precision(precision))))
}
