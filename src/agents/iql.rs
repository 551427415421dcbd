//! Implicit Q-learning (Kostrikov et al. 2022), which never asks for the value of an action that is not in its data.

use derive_more::{Deref, DerefMut};
use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

use crate::agents::{
    Agent, Algorithm, CommonHyperparameters, OffPolicyCore, OffPolicyHyperparameters, PriorityHyperparameters, Setup,
};
use crate::approximation::{Approximation, Inputs, Layer, Network, Pending, Role, Target};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, States, Transitions};
use crate::logging::Scalars;
use crate::losses::{Variable, differentiate};
use crate::memory::{Batch, ReplayBuffer};
use crate::policies::{Actor, Decision, Exploration, HiddenState, Query};
use crate::{Result, ensure_within};

/// The paper clips the advantage weights to this.
const MAX_WEIGHT: f32 = 100.0;
const LOG_DEVIATIONS: [f32; 2] = [-5.0, 2.0];

/// The hyperparameters of [`Iql`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct IqlHyperparameters {
    /// The hyperparameters of every off-policy algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub off_policy: OffPolicyHyperparameters,
    /// Prioritised experience replay, by the critics' errors.
    #[serde(flatten)]
    pub priorities: PriorityHyperparameters,
    /// Learn from a dataset alone. A step is then `gradient_steps` updates, and the environment is only for evaluation. Otherwise it
    /// also plays and learns from that, as in fine-tuning.
    pub offline: bool,
    /// The share of the way that the target critics move with each update.
    pub polyak_rate: f64,
    /// Which expectile of its actions' values a state is worth: 0.5 is their mean, and towards 1 it is the best of them.
    pub expectile: f64,
    /// The policy copies each action with a weight of exp(this · advantage), where a batch's advantages have a root mean square of 1.
    /// 0 is behaviour cloning.
    pub inverse_temperature: f64,
    /// In tests, draw actions from the policy, and do not take the likeliest.
    pub test_sampling: bool,
}

impl Algorithm for IqlHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn is_offline(&self) -> bool {
        self.offline
    }

    fn steps_before_learning(&self) -> u64 {
        if self.offline { 0 } else { self.off_policy.steps_before_learning() }
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Iql::new(self, setup)?))
    }
}

/// Implicit Q-learning (IQL), for offline RL. It values each state as the better of the actions that were taken there, and copies those actions.
#[derive(Debug)]
#[doc(alias("offline RL"))]
pub struct Iql {
    settings: IqlHyperparameters,
    core: OffPolicyCore,
    actor: Approximation,
    /// Twin critics, each with an output for every discrete action, or with one for the continuous action that it is given.
    critic: Approximation,
    value: Approximation,
    actor_state: HiddenState,
    critic_state: HiddenState,
}

impl Iql {
    /// An untrained agent.
    pub fn new(settings: IqlHyperparameters, setup: &Setup) -> Result<Self> {
        ensure_within("expectile", settings.expectile, 0.5..=0.999)?;
        ensure_within("inverse_temperature", settings.inverse_temperature, 0.0..=1000.0)?;
        let core = OffPolicyCore::recurrent(&settings, setup)?.with_priorities(&settings.priorities)?;
        let (space, axes) = (&setup.observation_space, setup.action_space.axes());
        let [actor_parts, critic_parts] = [Role::Actor, Role::Critic].map(|role| settings.architecture(setup, role));
        let policy = actor_parts
            .action_outputs(1, axes, |outputs| vec![actor_parts.output(Layer::dense(outputs.len()), 0.01)])?;
        let actor = Network::new(space, actor_parts.trunk()).head(policy);
        let actor = if axes > 0 { actor.head([Layer::constant(axes, 0.0)]) } else { actor };
        let values =
            critic_parts.action_outputs(1, axes.min(1), |outputs| critic_parts.critic_head(&[], outputs.len()))?;
        let twin = [critic_parts.dense(&settings.hidden_layers), values].concat();
        let critic = Network::new(space, critic_parts.encoder()).with_actions(axes).head(twin.clone()).head(twin);
        let value = Network::new(space, critic_parts.trunk()).head(critic_parts.critic_head(&[], 1));
        let target = Target::polyak(settings.polyak_rate);
        Ok(Self {
            actor: settings.approximation(setup, "actor", actor).build()?,
            critic: settings.approximation(setup, "critic", critic).target(target).build()?,
            value: settings.approximation(setup, "value", value).build()?,
            actor_state: HiddenState::default(),
            critic_state: HiddenState::default(),
            core,
            settings,
        })
    }

    fn update(&mut self) -> Result<()> {
        let batch = self.core.sample()?;
        let taken = match batch.actions.is_empty() {
            true => Inputs::from((batch.inputs(), &batch.continuous_actions)),
            false => batch.inputs(),
        };
        let [old_q, q, next_values, values, policy] = Pending::read([
            self.critic.start_target(taken)?,
            self.critic.start_forward(taken)?,
            self.value.start_predict(batch.next_inputs())?,
            self.value.start_forward(batch.inputs())?,
            self.actor.start_forward(batch.inputs())?,
        ])?;
        let mut advantages = Array2::zeros(values.dim());
        let value_loss = differentiate(&values, |values| {
            let [first, second] = twins(values.lift(&old_q), &batch);
            let gaps = first.min(second) - values;
            advantages = gaps.to_array();
            (gaps.is_negative() - self.settings.expectile).abs() * gaps.square() * &batch.weights
        })?;
        let mut td_errors = Vec::new();
        let critic_loss = differentiate(&q, |q| {
            let targets = q.lift(&next_values) * &batch.discounts + &batch.rewards;
            let [first, second] = twins(q, &batch);
            let [first, second] = [first - targets, second - targets];
            if self.core.is_prioritized() {
                td_errors.extend((first.to_array().abs() + second.to_array().abs()) / 2.0);
            }
            (first.square() + second.square()) * &batch.weights
        })?;
        self.core.update_priorities(&batch, &td_errors)?;
        let sharpness =
            self.settings.inverse_temperature as f32 / (advantages.pow2().mean().unwrap_or(0.0) + 1e-12).sqrt();
        let weights = advantages.mapv(|advantage| (sharpness * advantage).exp().min(MAX_WEIGHT));
        let actor_loss =
            differentiate(&policy, |policy| -log_probabilities(policy, &batch) * &weights * &batch.weights)?;

        self.core.averages.add("train/q_value", q.mean().unwrap_or_default());
        for (network, name, loss) in [
            (&mut self.value, "train/value_loss", value_loss),
            (&mut self.critic, "train/critic_loss", critic_loss),
            (&mut self.actor, "train/policy_loss", actor_loss),
        ] {
            self.core.averages.add(name, loss.value);
            network.backward(&loss.gradient)?;
            network.step()?;
        }
        Ok(())
    }
}

/// Each critic's value of the action taken.
fn twins<'t>(outputs: Variable<'t>, batch: &Batch) -> [Variable<'t>; 2] {
    let width = outputs.shape().1 / 2;
    [0, width].map(|start| outputs.columns(start..start + width)).map(|values| match batch.actions.is_empty() {
        true => values,
        false => values.pick(&batch.actions),
    })
}

/// The log-probabilities of the actions taken, up to a constant.
fn log_probabilities<'t>(policy: Variable<'t>, batch: &Batch) -> Variable<'t> {
    let axes = batch.continuous_actions.ncols();
    if axes == 0 {
        return policy.masked(|row| batch.legal_actions(row)).log_softmax().pick(&batch.actions);
    }
    let log_deviations = policy.columns(axes..2 * axes).clamp(LOG_DEVIATIONS[0], LOG_DEVIATIONS[1]);
    let standardised = (policy.columns(0..axes) - &batch.continuous_actions) / log_deviations.exp();
    -(standardised.square() / 2.0 + log_deviations).row_sums()
}

impl Agent for Iql {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.core.store_hidden_state(&self.actor, &mut self.actor_state, states)?;
        self.core.store_hidden_state(&self.critic, &mut self.critic_state, states)?;
        self.core.explore(states, Decision::Distribution, Exploration::Sample, || {
            self.critic_state.follow(&mut self.critic, Query::act(states))?;
            self.actor_state.step(&mut self.actor, Query::act(states), &Observations::of(states)?)
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        (0..self.core.observe(transitions, [&mut self.actor, &mut self.critic, &mut self.value])?)
            .try_for_each(|_| self.update())
    }

    fn learn_offline(&mut self) -> Result<()> {
        (0..self.core.step_offline([&mut self.actor, &mut self.critic, &mut self.value]))
            .try_for_each(|_| self.update())
    }

    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        Some(&mut self.core.replay)
    }

    fn exploring_actor(&self) -> Result<Actor> {
        Ok(self.core.unless_warming_up(self.actor()?, |actor| actor.with_sampling(true)))
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.actor, Decision::Distribution)?
            .with_sampling(self.settings.test_sampling)
            .with_critic(&self.critic)
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.actor)
    }

    fn updates(&self) -> u64 {
        self.actor.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.core.averages.report(scalars);
        self.actor.report("train/actor_", scalars)?;
        self.critic.report("train/critic_", scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let (observations, size) = (Observations::of(states)?, self.core.setup.action_space.size());
        let first = |outputs: Array2<f32>, count| outputs.select(Axis(1), &Vec::from_iter(0..count));
        if self.core.setup.action_space.axes() == 0 {
            return Ok(first(self.critic_state.step(&mut self.critic, Query::peek(states), &observations)?, size));
        }
        let means = first(self.actor_state.step(&mut self.actor, Query::peek(states), &observations)?, size);
        Ok(first(self.critic_state.step(&mut self.critic, Query::peek(states), (&observations, &means))?, 1))
    }
}

impl Checkpoint for Iql {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("actor", &mut self.actor)?;
        archive.child("critic", &mut self.critic)?;
        archive.child("value", &mut self.value)?;
        archive.child("actor_state", &mut self.actor_state)?;
        archive.child("critic_state", &mut self.critic_state)?;
        self.core.checkpoint(archive)
    }
}
