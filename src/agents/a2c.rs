//! Advantage actor-critic (Mnih et al. 2016), stepped synchronously. With one-step rollouts it is the vanilla
//! actor-critic, and with whole episodes it is REINFORCE with a learned baseline (Williams 1992).

use derive_more::{Deref, DerefMut};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::agents::{
    ActionSupport, ActorCritic, Agent, Algorithm, CommonHyperparameters, OnPolicyHyperparameters, Setup,
};
use crate::approximation::Approximation;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, States, Transitions};
use crate::logging::Scalars;
use crate::losses::{self, Experience};
use crate::memory::Rollout;
use crate::policies::Actor;

/// The hyperparameters of [`A2c`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct A2cHyperparameters {
    /// The hyperparameters of every policy-gradient algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub on_policy: OnPolicyHyperparameters,
    /// Learn only from episodes that have ended, once they make up a rollout's worth of steps.
    pub whole_episodes: bool,
}

impl Algorithm for A2cHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn suits_several_ranks(&self) -> bool {
        !self.whole_episodes
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Any
    }

    fn steps_before_learning(&self) -> u64 {
        (self.n_steps.saturating_sub(1) * self.n_envs) as u64
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(A2c::new(self, setup)?))
    }
}

/// Advantage actor-critic (A2C), and as its settings VPG and VAC. It takes one step of the policy gradient from each rollout.
///
/// The preset `vpg`, vanilla policy gradient or REINFORCE, has `whole_episodes`. `vac`, vanilla actor-critic, has `n_steps = 1`.
#[derive(Debug)]
#[doc(alias("VPG", "VAC", "REINFORCE"))]
pub struct A2c {
    settings: A2cHyperparameters,
    setup: Setup,
    model: ActorCritic,
    rollout: Rollout,
    steps: u64,
}

impl A2c {
    /// An untrained agent.
    pub fn new(settings: A2cHyperparameters, setup: &Setup) -> Result<Self> {
        let model = ActorCritic::new(&settings, setup)?;
        let rollout = Rollout::new(&setup.observation_space, settings.rollout_size());
        Ok(Self { settings, setup: setup.clone(), model, rollout, steps: 0 })
    }

    fn update(&mut self, rollout: &Rollout) -> Result<()> {
        let estimates = self.model.estimate(rollout)?;
        let batch = rollout.whole()?;
        let ((policy, values), advantages) = (self.model.forward_on(&batch)?, batch.pick(&estimates.advantages));
        let (weights, targets) = (batch.pick(&estimates.weights), estimates.value_targets(&batch, &values));
        let experience = Experience::new(&batch.steps, &advantages).with_weights(&weights);
        let policy_loss =
            losses::policy_gradient(&self.model.distribution, &policy, experience, self.settings.entropy_coefficient)?;
        let value_loss = losses::regression(&values, &targets, self.settings.value_coefficient)?;
        self.model.learn(&policy_loss, &value_loss)
    }
}

impl Agent for A2c {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.model.sample(states, &mut self.rollout)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.rollout.store(transitions);
        self.steps += self.setup.steps_in(transitions);
        let rollout =
            if self.settings.whole_episodes { self.rollout.take_finished() } else { self.rollout.take_if_full() };
        let Some(rollout) = rollout else { return Ok(()) };
        self.model.schedule(self.steps, &self.setup);
        self.update(&rollout)
    }

    fn actor(&self) -> Result<Actor> {
        self.model.test_actor()
    }

    fn exploring_actor(&self) -> Result<Actor> {
        self.model.exploring_actor()
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.model.actor)
    }

    fn critic_network(&mut self) -> Option<&mut Approximation> {
        self.model.critic.as_mut()
    }

    fn updates(&self) -> u64 {
        self.model.actor.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.model.report(scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.model.values(states)
    }
}

impl Checkpoint for A2c {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.note_update_rows(self.settings.rollout_size());
        self.model.checkpoint(archive)?;
        archive.child("rollout", &mut self.rollout)?;
        archive.value("steps", &mut self.steps)
    }
}
