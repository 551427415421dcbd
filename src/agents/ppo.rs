//! Proximal policy optimisation (Schulman et al. 2017), with the clipped objective. Under limits it is PPO-Lagrangian (Ray et al. 2019).

use derive_more::{Deref, DerefMut};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, ActorCritic, Agent, Algorithm, CommonHyperparameters, Constraints, CostCritic, Estimates,
    LimitHyperparameters, OnPolicyHyperparameters, Setup,
};
use crate::approximation::Approximation;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, States, Transitions};
use crate::logging::{Averages, Scalars};
use crate::losses::{self, Experience};
use crate::memory::{Minibatch, Rollout};
use crate::policies::Actor;
use crate::random::Random;
use crate::schedule::Schedule;
use crate::{Result, ensure_within};

/// The gain of [`Constraints::update`]. Clipping keeps the policy slow, so it can be high.
const PROPORTIONAL_GAIN: f64 = 2.0;

/// The hyperparameters of [`Ppo`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct PpoHyperparameters {
    /// The hyperparameters of every policy-gradient algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub on_policy: OnPolicyHyperparameters,
    /// How limits are kept. A multiplier moves once for each rollout.
    #[serde(flatten)]
    pub constraints: LimitHyperparameters,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The transitions in one update.
    pub minibatch_size: usize,
    /// How far from 1 the ratio of an action's new probability to its old may go and still gain.
    pub clip_range: Schedule,
    /// How far a state's value may move from the rollout's and still gain, in the units of the scaled rewards.
    #[serde(default = "unlimited")]
    pub value_clip_range: f64,
}

fn unlimited() -> f64 {
    f64::INFINITY
}

impl Algorithm for PpoHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn suits_several_ranks(&self) -> bool {
        true
    }

    fn keeps_limits(&self) -> bool {
        true
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Any
    }

    fn steps_before_learning(&self) -> u64 {
        (self.n_steps.saturating_sub(1) * self.n_envs) as u64
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Ppo::new(self, setup)?))
    }
}

/// Proximal policy optimisation (PPO), with GAE. It is on-policy, and learns from each rollout several times over, gaining nothing
/// by moving far from the policy that gathered it. The preset `ppo_lstm` is this with `recurrent`.
#[derive(Debug)]
#[doc(alias("RecurrentPPO", "MaskablePPO", "ppo_lstm"))]
pub struct Ppo {
    settings: PpoHyperparameters,
    setup: Setup,
    model: ActorCritic,
    constraints: Constraints,
    cost_critics: Vec<CostCritic>,
    rollout: Rollout,
    shuffling: Random,
    steps: u64,
}

impl Ppo {
    /// An untrained agent.
    pub fn new(settings: PpoHyperparameters, setup: &Setup) -> Result<Self> {
        ensure_within("epochs", settings.epochs, 1..=10_000)?;
        ensure_within("minibatch_size", settings.minibatch_size, 1..=1_000_000)?;
        settings.clip_range.ensure_within("clip_range", 0.0..=100.0)?;
        ensure_within("value_clip_range", settings.value_clip_range, 1e-9..=f64::INFINITY)?;
        let model = ActorCritic::new(&settings, setup)?;
        let rollout = Rollout::new(&setup.observation_space, settings.rollout_size());
        Ok(Self {
            constraints: Constraints::new(settings.constraints, settings.discount_factor, setup)?,
            cost_critics: (0..setup.limits().len())
                .map(|limit| CostCritic::new(&settings, setup, limit))
                .collect::<Result<_>>()?,
            settings,
            setup: setup.clone(),
            model,
            rollout,
            shuffling: setup.random("minibatches"),
            steps: 0,
        })
    }

    /// The advantages are the weighted sum of the reward's and each limit's.
    fn estimate(&mut self, rollout: &Rollout) -> Result<Estimates> {
        self.constraints.note_learning_rate(self.model.actor.learning_rate() / self.settings.learning_rate);
        self.constraints.update(PROPORTIONAL_GAIN);
        let weights = self.constraints.weights();
        let learning_rate = self.model.critic.as_ref().unwrap_or(&self.model.actor).learning_rate();
        self.model.estimate_with(rollout, |advantages| {
            advantages.iter_mut().for_each(|advantage| *advantage *= weights[0]);
            for (critic, weight) in self.cost_critics.iter_mut().zip(&weights[1..]) {
                critic.network.set_learning_rate(learning_rate);
                let own = critic.learn(self.settings.epochs, self.settings.minibatch_size)?;
                advantages.iter_mut().zip(own).for_each(|(advantage, own)| *advantage += weight * own);
            }
            Ok(())
        })
    }

    fn update(&mut self, rollout: &Rollout) -> Result<()> {
        let (estimates, distribution, settings) =
            (self.estimate(rollout)?, self.model.distribution.clone(), &self.settings);
        let OnPolicyHyperparameters { entropy_coefficient, value_coefficient, .. } = settings.on_policy;
        let clip_range = self.setup.scheduled(&settings.clip_range, self.steps, rollout.len());
        let policy_loss = |batch: &Minibatch, policy: &_, averages: &mut Averages| {
            let (advantages, old) = (batch.pick(&estimates.advantages), batch.pick(&estimates.log_probabilities));
            let weights = batch.pick(&estimates.weights);
            let experience = Experience::new(&batch.steps, &advantages).with_weights(&weights);
            let loss =
                losses::clipped_surrogate(&distribution, policy, experience, &old, clip_range, entropy_coefficient)?;
            averages.add("train/approx_kl", loss.divergence);
            averages.add("train/clip_fraction", loss.clip_fraction);
            Ok(loss)
        };
        let value_loss = |batch: &Minibatch, values: &_| {
            let (returns, old) = (estimates.value_targets(batch, values), batch.pick(&estimates.values));
            losses::clipped_regression(values, &returns, &old, settings.value_clip_range, value_coefficient)
        };
        let minibatches = rollout.minibatches(settings.epochs, settings.minibatch_size, &mut self.shuffling);
        self.model.learn_from_each(rollout, minibatches, policy_loss, value_loss)
    }
}

impl Agent for Ppo {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.cost_critics.iter_mut().try_for_each(|critic| critic.follow(states))?;
        self.model.sample(states, &mut self.rollout)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        if !self.cost_critics.is_empty() {
            let excesses = self.constraints.observe(transitions)?;
            for (limit, (critic, own)) in self.cost_critics.iter_mut().zip(excesses.columns()).enumerate() {
                critic.store(transitions, own.iter().map(|&excess| self.constraints.reward(limit, excess)));
            }
        }
        self.rollout.store(transitions);
        self.steps += self.setup.steps_in(transitions);
        let Some(rollout) = self.rollout.take_if_full() else { return Ok(()) };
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
        self.constraints.report(scalars);
        self.model.report(scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.model.values(states)
    }
}

impl Checkpoint for Ppo {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        // A recurrent network takes at least one whole sequence.
        let fewest = if self.model.actor.memory_size() > 0 { self.settings.n_steps } else { 1 };
        archive.note_update_rows(self.settings.minibatch_size.clamp(fewest, self.settings.rollout_size()));
        self.model.checkpoint(archive)?;
        // A model that had no limits can start a run that has some.
        if archive.holds("constraints") {
            archive.child("constraints", &mut self.constraints)?;
            archive.child("cost_critics", &mut self.cost_critics[..])?;
        }
        archive.child("rollout", &mut self.rollout)?;
        archive.child("shuffling", &mut self.shuffling)?;
        archive.value("steps", &mut self.steps)
    }
}
