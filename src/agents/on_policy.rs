use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Serialize};

use super::{Architecture, CommonHyperparameters, Recurrent};
use crate::approximation::Layer;
use crate::{Result, ensure_within};

/// The hyperparameters of every policy-gradient algorithm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct OnPolicyHyperparameters {
    /// The hyperparameters of every algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub common: CommonHyperparameters,
    /// The steps of each parallel environment in one rollout.
    pub n_steps: usize,
    /// The λ of GAE: from 0, for one-step advantages, to 1, for all the rewards of the rollout.
    pub gae_lambda: f64,
    /// Subtract their mean from each rollout's advantages, and divide them by their running deviation.
    pub normalize_advantages: bool,
    /// The share of the advantages' running variance that each rollout keeps. With 0, a rollout is scaled by its own alone.
    #[serde(default)]
    pub advantage_momentum: f64,
    /// The weight of the bonus for entropy.
    pub entropy_coefficient: f64,
    /// The weight of the critic's mean squared error.
    pub value_coefficient: f64,
    /// Give the actor and the critic one trunk, unless some part of the observation is privileged.
    pub shared_layers: bool,
    /// A critic with layers of its own learns this many times as fast as the actor.
    pub critic_learning_rate_factor: f64,
    /// The logarithm of the deviation that continuous actions start with.
    pub initial_log_std: f64,
    /// The β of the [`ColoredNoise`](crate::policies::ColoredNoise) that continuous actions are drawn with. 0 is white.
    #[serde(default)]
    pub noise_color: f64,
    /// In tests, draw actions from the policy, and do not take the likeliest.
    pub test_sampling: bool,
    /// The recurrent layer that follows the first hidden layer.
    #[serde(default)]
    pub recurrent: Recurrent,
    /// The width of the recurrent layer.
    #[serde(default = "Recurrent::default_width")]
    pub recurrent_width: usize,
}

impl OnPolicyHyperparameters {
    /// The transitions in one rollout.
    pub fn rollout_size(&self) -> usize {
        self.n_steps * self.n_envs
    }

    pub(super) fn trunk(&self, parts: Architecture) -> Vec<Layer> {
        let cell = self.recurrent.layer(self.recurrent_width);
        let (before, after) = parts.hidden_widths().split_at(parts.hidden_widths().len().min(1));
        [parts.encoder(), parts.dense(before), Vec::from_iter(cell), parts.dense(after)].concat()
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure_within("recurrent_width", self.recurrent_width, 1..=4096)?;
        ensure_within("n_steps", self.n_steps, 1..=1_000_000)?;
        ensure_within("gae_lambda", self.gae_lambda, 0.0..=1.0)?;
        ensure_within("advantage_momentum", self.advantage_momentum, 0.0..=1.0)?;
        ensure_within("entropy_coefficient", self.entropy_coefficient, 0.0..=1000.0)?;
        ensure_within("value_coefficient", self.value_coefficient, 0.0..=1000.0)?;
        ensure_within("critic_learning_rate_factor", self.critic_learning_rate_factor, 0.0..=1000.0)?;
        ensure_within("initial_log_std", self.initial_log_std, -20.0..=5.0)
    }
}
