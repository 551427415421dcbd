use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::{Architecture, Setup};
use crate::Result;
use crate::approximation::{
    Activation, Approximation, ApproximationBuilder, Layer, Network, Optimizer, Precision, Role,
};
use crate::environments::VectorEnvironment;
use crate::error::{ensure, ensure_within};
use crate::schedule::Schedule;

/// The hyperparameters of every algorithm. Each algorithm's own dereference to these, so `h.learning_rate` works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommonHyperparameters {
    /// How much a reward counts for each step that it lies ahead.
    pub discount_factor: f64,
    /// The parallel environments that step together.
    pub n_envs: usize,
    /// The learning rate, before its schedule.
    pub learning_rate: f64,
    /// What the learning rate is multiplied by as the run goes on.
    pub learning_rate_schedule: Schedule,
    /// The optimiser.
    pub optimizer: Optimizer,
    /// The optimiser's epsilon.
    pub optimizer_epsilon: f64,
    /// How much of its mean gradient Adam keeps at each step.
    #[serde(default = "adam_beta1")]
    pub adam_beta1: f64,
    /// Each step shrinks every parameter by this times the learning rate, as in AdamW.
    #[serde(default)]
    pub weight_decay: f64,
    /// Each network's gradient is scaled down to this norm if it is larger.
    pub max_gradient_norm: f64,
    /// The layers that take the observation. If there are any, they replace the convolutions.
    #[serde(default)]
    pub layers: Vec<Layer>,
    /// The channels, kernel and stride of each convolution.
    pub convolutions: Vec<[usize; 3]>,
    /// If there are no `convolutions`, give each image some that fit its size.
    #[serde(default)]
    pub fit_convolutions: bool,
    /// The channels and kernel of the convolution that fits a grid of under 16 cells a side. A smaller grid shrinks the kernel.
    #[serde(default = "grid_convolution")]
    pub grid_convolution: [usize; 2],
    /// The width of each dense layer that the members of a set share. A pick has one more of the last width.
    #[serde(default = "member_layers")]
    pub member_layers: Vec<usize>,
    /// The width of each dense layer after them.
    pub hidden_layers: Vec<usize>,
    /// What follows each of those layers.
    pub activation: Activation,
    /// Normalise each of those layers before its activation.
    pub layer_norm: bool,
    /// Start from orthogonal weights, and not from PyTorch's uniform ones.
    pub orthogonal_init: bool,
    /// What the large products of an update multiply.
    #[serde(default)]
    pub precision: Precision,
    /// A run that starts from a model acts by it at once, and its learning rate rises from 0 over so many steps, since a little new
    /// data would otherwise undo what it knows. With 0 it explores and learns as an untrained agent does.
    #[serde(default = "fine_tuning_steps")]
    pub fine_tuning_steps: u64,
}

fn fine_tuning_steps() -> u64 {
    20_000
}

fn grid_convolution() -> [usize; 2] {
    [16, 3]
}

fn member_layers() -> Vec<usize> {
    vec![32, 32]
}

fn adam_beta1() -> f64 {
    0.9
}

impl CommonHyperparameters {
    /// Starts to make an approximation that runs and learns as `setup` and these hyperparameters say.
    pub fn approximation(&self, setup: &Setup, name: &str, network: Network) -> ApproximationBuilder {
        Approximation::builder(network)
            .name(name)
            .device(setup.device)
            .threads(setup.threads)
            .precision(self.precision)
            .seed(setup.seed)
            .ranks(setup.ranks)
            .optimizer(self.optimizer, self.optimizer_epsilon)
            .adam_beta1(self.adam_beta1)
            .weight_decay(self.weight_decay)
            .learning_rate(self.learning_rate)
            .max_gradient_norm(self.max_gradient_norm)
    }

    /// The learning rate after `steps` steps.
    pub fn learning_rate_at(&self, steps: u64, setup: &Setup) -> f64 {
        self.learning_rate_for(steps, 0, setup)
    }

    /// The learning rate after `steps` steps, for an update on a rollout of the last `gathered`; see [`Setup::scheduled`].
    pub fn learning_rate_for(&self, steps: u64, gathered: usize, setup: &Setup) -> f64 {
        self.learning_rate
            * setup.scheduled(&self.learning_rate_schedule, steps, gathered)
            * self.fine_tuning_share(steps, setup)
    }

    /// Whether the run starts from a model, and so takes no random steps to warm up.
    pub fn is_fine_tuning(&self, setup: &Setup) -> bool {
        self.fine_tuning_steps > 0 && setup.is_pretrained.load(Ordering::Relaxed)
    }

    /// The share of the usual pace of learning that `fine_tuning_steps` allows after `steps` steps.
    pub(super) fn fine_tuning_share(&self, steps: u64, setup: &Setup) -> f64 {
        if self.is_fine_tuning(setup) { (steps as f64 / self.fine_tuning_steps as f64).min(1.0) } else { 1.0 }
    }

    /// The value of a schedule of exploration after `steps` steps. A run that starts from a model explores no more than it will at its end.
    pub fn exploration_at(&self, schedule: &Schedule, steps: u64, setup: &Setup) -> f64 {
        schedule.exploration_at(steps, setup.schedule_steps, self.is_fine_tuning(setup))
    }

    /// Refuses a recurrent layer in `layers`, for an agent that would train it on single transitions, without its hidden state.
    pub fn ensure_memoryless(&self, setup: &Setup) -> Result<()> {
        ensure!(
            !self.has_recurrent_layers(setup)?,
            "this agent cannot train the recurrent layer in `layers`; ppo, dqn and sac are among those that can"
        );
        Ok(())
    }

    pub(super) fn has_recurrent_layers(&self, setup: &Setup) -> Result<bool> {
        let network = Network::new(&setup.observation_space, Architecture::new(self, setup, Role::Critic).own_layers());
        Ok(!self.layers.is_empty() && network.hidden_state_size()? > 0)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure_within("discount_factor", self.discount_factor, 0.0..=1.0)?;
        ensure_within("n_envs", self.n_envs, 1..=VectorEnvironment::MAX_ENVS)?;
        self.learning_rate_schedule.ensure_within("learning_rate_schedule", 0.0..=1000.0)?;
        ensure_within("the number of hidden_layers", self.hidden_layers.len(), 0..=100)?;
        ensure_within("the number of convolutions", self.convolutions.len(), 0..=100)?;
        self.grid_convolution.iter().try_for_each(|&size| ensure_within("grid_convolution", size, 1..=4096))?;
        ensure_within("the number of member_layers", self.member_layers.len(), 1..=100)?;
        self.member_layers.iter().try_for_each(|&width| ensure_within("member_layers", width, 1..=4096))?;
        self.hidden_layers.iter().try_for_each(|&width| ensure_within("hidden_layers", width, 1..=65_536))?;
        self.convolutions.iter().flatten().try_for_each(|&size| ensure_within("convolutions", size, 1..=4096))
    }
}
