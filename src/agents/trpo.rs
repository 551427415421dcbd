//! Trust region policy optimisation (Schulman et al. 2015).

use derive_more::{Deref, DerefMut};
use ndarray::{Array1, Array2, Axis};
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, ActorCritic, Agent, Algorithm, CommonHyperparameters, Estimates, OnPolicyHyperparameters, Setup,
};
use crate::approximation::{Approximation, Mode};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, States, Transitions};
use crate::logging::Scalars;
use crate::losses::{self, Experience};
use crate::memory::Rollout;
use crate::policies::Actor;
use crate::random::Random;
use crate::{Error, Result, ensure_within};

const BACKTRACKS: i32 = 10;
const SHRINKAGE: f32 = 0.8;

/// The hyperparameters of [`Trpo`]. The learning rate and the optimiser are the critic's alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct TrpoHyperparameters {
    /// The hyperparameters of every policy-gradient algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub on_policy: OnPolicyHyperparameters,
    /// The largest mean KL divergence from one policy to the next.
    pub max_kl: f64,
    /// The iterations of conjugate gradients that find the natural gradient.
    pub conjugate_gradient_steps: usize,
    /// What is added to the diagonal of the Fisher information.
    pub damping: f64,
    /// The critic's passes over each rollout.
    pub epochs: usize,
    /// The transitions in one update of the critic.
    pub minibatch_size: usize,
}

impl Algorithm for TrpoHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn suits_several_ranks(&self) -> bool {
        true
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Any
    }

    fn steps_before_learning(&self) -> u64 {
        (self.n_steps.saturating_sub(1) * self.n_envs) as u64
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Trpo::new(self, setup)?))
    }
}

/// Trust region policy optimisation (TRPO): the longest step of the natural gradient that improves the policy within a bound on its
/// KL divergence.
#[derive(Debug)]
pub struct Trpo {
    settings: TrpoHyperparameters,
    setup: Setup,
    model: ActorCritic,
    rollout: Rollout,
    shuffling: Random,
    steps: u64,
}

impl Trpo {
    /// An untrained agent.
    pub fn new(settings: TrpoHyperparameters, setup: &Setup) -> Result<Self> {
        if settings.shared_layers {
            let cause = "`shared_layers` must be false: the critic would move the policy out of its trust region";
            return Err(Error::invalid(cause));
        }
        ensure_within("max_kl", settings.max_kl, 1e-9..=10.0)?;
        ensure_within("conjugate_gradient_steps", settings.conjugate_gradient_steps, 1..=1000)?;
        ensure_within("damping", settings.damping, 1e-9..=1000.0)?;
        ensure_within("epochs", settings.epochs, 1..=10_000)?;
        ensure_within("minibatch_size", settings.minibatch_size, 1..=1_000_000)?;
        let model = ActorCritic::new(&settings, setup)?;
        let rollout = Rollout::new(&setup.observation_space, settings.rollout_size());
        Ok(Self { settings, setup: setup.clone(), model, rollout, shuffling: setup.random("minibatches"), steps: 0 })
    }

    fn update(&mut self, rollout: &Rollout) -> Result<()> {
        let estimates = self.model.estimate(rollout)?;
        self.improve_policy(rollout, &estimates)?;
        let minibatches = rollout.minibatches(self.settings.epochs, self.settings.minibatch_size, &mut self.shuffling);
        self.model.fit_critic(rollout, &estimates, minibatches)
    }

    fn improve_policy(&mut self, rollout: &Rollout, old: &Estimates) -> Result<()> {
        let [of_actor, _] = self.model.hidden_state_columns();
        let (settings, distribution, model) = (&self.settings, &self.model.distribution.clone(), &mut self.model);
        let ActorCritic { actor, averages, .. } = &mut *model;
        let batch = rollout.whole()?;
        let (steps, advantages, old_scores) =
            (&batch.steps, batch.pick(&old.advantages), batch.pick(&old.log_probabilities));
        let weights = batch.pick(&old.weights);
        let experience = Experience::new(steps, &advantages).with_weights(&weights);
        let count = weights.iter().sum::<f32>().max(1.0);
        let legal = |row: usize| steps[row].state.legal_actions.as_deref();
        let entropy_weight = settings.entropy_coefficient;
        let surrogate = |outputs: &Array2<f32>| {
            losses::clipped_surrogate(distribution, outputs, experience, &old_scores, f64::INFINITY, entropy_weight)
        };
        // The trust region lies round the policy that acted, which dropout or a batch's statistics would make another.
        let before = surrogate(&batch.with_inputs(of_actor.clone(), |inputs| actor.forward_as(Mode::Acting, inputs))?)?;
        before.record(averages);
        actor.backward(&before.gradient)?;
        let gradient = Array1::from(actor.take_gradients()?);
        averages.add("train/gradient_norm", gradient.dot(&gradient).sqrt());

        let (policy, iterations) = (old.policy.select(Axis(0), &batch.rows), settings.conjugate_gradient_steps);
        let direction = model.natural_gradient(&batch, &policy, &gradient, iterations, settings.damping)?;
        let ActorCritic { actor, averages, .. } = model;
        // The Fisher information times the direction is the gradient, so this is where the quadratic model reaches the bound.
        let longest = (2.0 * settings.max_kl as f32 / direction.dot(&gradient)).sqrt();

        let start = Array1::from(actor.parameters()?);
        for length in (0..BACKTRACKS).map(|tries| longest * SHRINKAGE.powi(tries)).filter(|length| length.is_finite()) {
            actor.set_parameters(&(&start - length * &direction).to_vec())?;
            let outputs = batch.with_inputs(of_actor.clone(), |inputs| actor.predict(inputs))?;
            let of_row = |row: usize| {
                weights[row]
                    * distribution.divergence(&policy.row(row).to_vec(), &outputs.row(row).to_vec(), legal(row))
            };
            let mut means =
                [(0..steps.len()).map(of_row).sum::<f32>() / count, before.value - surrogate(&outputs)?.value];
            self.setup.ranks.average(&mut means);
            let [divergence, gain] = means;
            if f64::from(divergence) <= settings.max_kl && gain > 0.0 {
                averages.add("train/kl", divergence);
                return Ok(());
            }
        }
        averages.add("train/kl", 0.0);
        actor.set_parameters(&start.to_vec())
    }
}

impl Agent for Trpo {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.model.sample(states, &mut self.rollout)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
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
        self.model.critic.as_ref().map_or(0, |critic| critic.updates())
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.model.report(scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.model.values(states)
    }
}

impl Checkpoint for Trpo {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.note_update_rows(self.settings.rollout_size());
        self.model.checkpoint(archive)?;
        archive.child("rollout", &mut self.rollout)?;
        archive.child("shuffling", &mut self.shuffling)?;
        archive.value("steps", &mut self.steps)
    }
}
