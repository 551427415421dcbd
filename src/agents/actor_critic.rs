use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::advantage_scale::AdvantageScale;
use super::{Architecture, OnPolicyHyperparameters, Setup};
use crate::approximation::{Approximation, Layer, Network, Pending, Role, row_major};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, Space, States, Transition};
use crate::error::ensure;
use crate::logging::{Averages, Scalars};
use crate::memory::{Minibatch, Rollout};
use crate::policies::{Actor, ColoredNoise, Decision, Distribution, Exploration, HiddenState, Query};
use crate::random::Random;
use crate::threads::join;
use crate::{Device, Error, Ranks, Result, losses};

/// The minibatches that an actor and its critic go through between two waits for each other.
const MINIBATCHES_AT_ONCE: usize = 64;

/// A stochastic policy and a state-value function, on one trunk or on two, as policy-gradient agents use them.
#[derive(Debug)]
#[non_exhaustive]
pub struct ActorCritic {
    /// What the policy's outputs mean.
    pub distribution: Distribution,
    /// The network whose outputs are the policy's, and then the value if the layers are shared.
    pub actor: Approximation,
    /// The value network, or `None` if the layers are shared.
    pub critic: Option<Approximation>,
    /// The diagnostics gathered since the last [`report`](Self::report).
    pub averages: Averages,
    pub(super) settings: OnPolicyHyperparameters,
    /// The actor's hidden state, and the critic's.
    hidden: [HiddenState; 2],
    exploration: Random,
    noise: ColoredNoise,
    /// It is `None` if each rollout is scaled alone.
    advantage_scale: Option<AdvantageScale>,
    action_space: Space,
    ranks: Ranks,
    threads: usize,
    /// Whether idle steps have no weight. A run that began by weighing them goes on so.
    skips_idle: bool,
    /// Whether the rollout that ends the schedule is learned from. A run that began without that goes on so.
    learns_last_rollout: bool,
}

/// What an [`ActorCritic`] makes of a rollout before it learns from it. Each has an entry for every transition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimates {
    /// The policy's outputs.
    pub policy: Array2<f32>,
    /// The log-probability of the action taken, under the policy that took it.
    pub log_probabilities: Vec<f32>,
    /// The critic's value.
    pub values: Vec<f32>,
    /// The λ-return, which is the critic's target.
    pub returns: Vec<f32>,
    /// The return less the critic's value, standardised if the hyperparameters say so.
    pub advantages: Vec<f32>,
    /// 0 for a step from an [`idle`](crate::environments::State::idle) state, which teaches nothing, and otherwise 1.
    pub weights: Vec<f32>,
}

impl Estimates {
    /// The critic's targets for a minibatch, to which it now gives `values`. A step without weight has no error.
    pub fn value_targets(&self, batch: &Minibatch, values: &Array2<f32>) -> Vec<f32> {
        let target = |(&row, &value): (&usize, &f32)| if self.weights[row] == 0.0 { value } else { self.returns[row] };
        batch.rows.iter().zip(values).map(target).collect()
    }
}

impl ActorCritic {
    /// Checks the hyperparameters, and makes the networks.
    pub fn new(settings: &OnPolicyHyperparameters, setup: &Setup) -> Result<Self> {
        settings.validate()?;
        let actions = &setup.action_space;
        let (distribution, axes) = (Distribution::over(actions), actions.axes());
        let trunk =
            |role| Network::new(&setup.observation_space, settings.trunk(Architecture::new(settings, setup, role)));
        let output = |width, gain| Architecture::new(settings, setup, Role::Both).output(Layer::dense(width), gain);
        let logits_and_means = Architecture::new(settings, setup, Role::Actor)
            .action_outputs(1, axes, |outputs| vec![within_bounds(output(outputs.len(), 0.01), outputs, actions)])?;
        let policy = |trunk: Network| {
            let means = trunk.head(logits_and_means.clone());
            if axes > 0 { means.head([Layer::constant(axes, settings.initial_log_std as f32)]) } else { means }
        };
        let build = |name, network| settings.approximation(setup, name, network).build();
        let value = |trunk: Network| trunk.head([output(1, 1.0)]);
        let (actor, critic) = match settings.shared_layers && setup.privileged_parts().is_empty() {
            true => (build("actor", value(policy(trunk(Role::Both))))?, None),
            false => (build("actor", policy(trunk(Role::Actor)))?, Some(build("critic", value(trunk(Role::Critic)))?)),
        };
        Ok(Self {
            distribution,
            actor,
            critic,
            averages: Averages::default(),
            settings: settings.clone(),
            hidden: Default::default(),
            exploration: setup.random("exploration"),
            noise: ColoredNoise::new(settings.noise_color)?,
            advantage_scale: (settings.advantage_momentum > 0.0)
                .then(|| AdvantageScale::new(settings.advantage_momentum)),
            action_space: actions.clone(),
            ranks: setup.ranks,
            threads: setup.threads,
            skips_idle: true,
            learns_last_rollout: true,
        })
    }

    /// Draws an action for each state. The rollout is the one that their transitions will go into.
    pub fn sample(&mut self, states: &States, rollout: &mut Rollout) -> Result<Actions> {
        let (observations, [of_actor, of_critic]) = (Observations::of(states)?, &mut self.hidden);
        if self.actor.memory_size() > 0 {
            let mut hidden = of_actor.rows(&self.actor, states.len())?;
            if let Some(critic) = &mut self.critic {
                hidden = beside(&hidden, &of_critic.rows(critic, states.len())?)?;
                of_critic.step(critic, Query::act(states), &observations)?;
            }
            rollout.remember_hidden_state(&hidden);
        }
        let outputs = of_actor.step(&mut self.actor, Query::act(states), &observations)?;
        rollout.remember(&outputs);
        let exploration = Exploration::Colored(&mut self.noise);
        Decision::Distribution.actions(states, &self.action_space, exploration, &mut self.exploration, || Ok(outputs))
    }

    fn split(&self, outputs: &Array2<f32>) -> (Array2<f32>, Array2<f32>) {
        let width = self.distribution.parameters();
        (outputs.slice(s![.., ..width]).to_owned(), outputs.slice(s![.., width..]).to_owned())
    }

    /// The value of each state, as a column.
    pub fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let hidden = &mut self.hidden[usize::from(self.critic.is_some())];
        let network = self.critic.as_mut().unwrap_or(&mut self.actor);
        let outputs = hidden.step(network, Query::peek(states), &Observations::of(states)?)?;
        Ok(outputs.slice(s![.., -1..]).to_owned())
    }

    /// Estimates a rollout's values, returns and advantages with the networks as they are now.
    pub fn estimate(&mut self, rollout: &Rollout) -> Result<Estimates> {
        self.estimate_with(rollout, |_| Ok(()))
    }

    /// As [`estimate`](Self::estimate), where `adjust` may change the advantages before they are standardised.
    pub fn estimate_with(
        &mut self,
        rollout: &Rollout,
        adjust: impl FnOnce(&mut [f32]) -> Result<()>,
    ) -> Result<Estimates> {
        let [of_actor, of_critic] = self.hidden_state_columns();
        let acted = match of_actor.is_empty() {
            true => rollout.recall(|observations| self.actor.predict(observations))?,
            false => rollout.unroll(&mut self.actor, of_actor)?,
        };
        let evaluated = match &mut self.critic {
            Some(critic) if of_critic.is_empty() => &rollout.evaluate(|observations| critic.predict(observations))?,
            Some(critic) => &rollout.unroll(critic, of_critic)?,
            None => &acted,
        };
        let [values, next_values] = evaluated.each_ref().map(|all| all.slice(s![.., -1]).to_vec());
        let [outputs, _] = acted;
        let mut returns =
            losses::lambda_returns(rollout, &next_values, self.settings.discount_factor, self.settings.gae_lambda)?;
        for (row, _) in rollout.transitions().iter().enumerate().filter(|(_, step)| step.state.idle) {
            returns[row] = values[row];
        }
        let weights = Vec::from_iter(rollout.transitions().iter().map(|step| self.weight(step)));
        let counted = |all: &[f32]| {
            Vec::from_iter(all.iter().zip(&weights).filter(|&(_, &weight)| weight > 0.0).map(|(&value, _)| value))
        };
        let explained = losses::explained_variance(&counted(&values), &counted(&returns));
        self.averages.add("train/explained_variance", explained);
        let mut advantages: Vec<f32> = returns.iter().zip(&values).map(|(target, value)| target - value).collect();
        adjust(&mut advantages)?;
        let sample = counted(&advantages);
        if self.settings.normalize_advantages && (sample.len() > 1 || self.ranks.count() > 1) {
            let own = if sample.is_empty() { [0.0; 2] } else { losses::mean_and_variance(&sample) };
            match (&mut self.advantage_scale, self.ranks.pool_moments(own)) {
                (Some(scale), moments) => {
                    let has_reward = rollout.transitions().iter().any(|step| step.next.reward != 0.0);
                    let [is_rewarded] = self.ranks.any([has_reward]);
                    scale.standardize(&mut advantages, moments, is_rewarded);
                }
                (None, moments) => losses::standardize_by(&mut advantages, moments),
            }
            advantages.iter_mut().zip(&weights).for_each(|(advantage, weight)| *advantage *= weight);
        }
        let mut scorer = self.distribution.scorer();
        let score = |(step, row): (&Transition, _)| {
            let own = || scorer.score(row, step.state.legal_actions.as_deref(), &step.action).log_probability;
            step.behavior_log_probability.unwrap_or_else(own)
        };
        let log_probabilities =
            rollout.transitions().iter().zip(row_major(&outputs).chunks_exact(outputs.ncols())).map(score).collect();
        Ok(Estimates { policy: self.split(&outputs).0, log_probabilities, values, returns, advantages, weights })
    }

    pub(super) fn weight(&self, step: &Transition) -> f32 {
        f32::from(!(step.state.idle && self.skips_idle))
    }

    /// The policy's outputs and the values, remembered for [`learn`](Self::learn).
    pub fn forward(&mut self, observations: &Observations) -> Result<(Array2<f32>, Array2<f32>)> {
        ensure!(self.actor.memory_size() == 0, "a recurrent network learns from sequences, through `forward_on`");
        self.forward_with(|network, _| network.start_forward(observations))
    }

    /// A [`forward`](Self::forward) on a minibatch, which recurrent networks need.
    pub fn forward_on(&mut self, batch: &Minibatch) -> Result<(Array2<f32>, Array2<f32>)> {
        self.forward_with(|network, columns| batch.with_inputs(columns, |inputs| network.start_forward(inputs)))
    }

    /// `start` begins a network's pass, given the columns of its hidden state.
    fn forward_with(
        &mut self,
        start: impl Fn(&mut Approximation, Range<usize>) -> Result<Pending>,
    ) -> Result<(Array2<f32>, Array2<f32>)> {
        let [of_actor, of_critic] = self.hidden_state_columns();
        let Some(critic) = &mut self.critic else {
            return Pending::read([start(&mut self.actor, of_actor)?]).map(|[outputs]| self.split(&outputs));
        };
        let values = start(critic, of_critic)?;
        Pending::read([start(&mut self.actor, of_actor)?, values]).map(Into::into)
    }

    /// The columns of the actor's hidden state and of the critic's, in the one that a rollout keeps.
    pub fn hidden_state_columns(&self) -> [Range<usize>; 2] {
        let split = self.actor.memory_size();
        [0..split, split..split + self.critic.as_ref().map_or(0, Approximation::memory_size)]
    }

    /// Takes a step down both losses. That of the values is weighted by `value_coefficient`, and is logged without it.
    pub fn learn(&mut self, policy: &losses::PolicyLoss, value: &losses::Loss) -> Result<()> {
        policy.record(&mut self.averages);
        record_value_loss(value.value, &self.settings, &mut self.averages);
        match &mut self.critic {
            Some(critic) => {
                critic.backward(&value.gradient)?;
                critic.step()?;
                self.actor.backward(&policy.gradient)?;
            }
            None => self.actor.backward(&beside(&policy.gradient, &value.gradient)?)?,
        }
        self.actor.step()
    }

    /// Takes a step on each minibatch, as [`forward_on`](Self::forward_on) and [`learn`](Self::learn) would, with the same result.
    /// The two closures give a minibatch's losses from the policy's outputs and from the values. Neither network needs the other, so a
    /// separate critic learns on another thread.
    pub fn learn_from_each(
        &mut self,
        rollout: &Rollout,
        mut minibatches: impl Iterator<Item = Vec<usize>>,
        policy_loss: impl Fn(&Minibatch, &Array2<f32>, &mut Averages) -> Result<losses::PolicyLoss> + Sync,
        value_loss: impl Fn(&Minibatch, &Array2<f32>) -> Result<losses::Loss> + Sync,
    ) -> Result<()> {
        // Ranks must average their gradients in one order, and libtorch has threads of its own.
        let has_threads = self.threads > 1 && self.ranks.count() == 1 && self.actor.device() == Device::Cpu;
        let [of_actor, of_critic] = self.hidden_state_columns();
        let Some(critic) = self.critic.as_mut().filter(|_| has_threads) else {
            return minibatches.try_for_each(|rows| {
                let batch = rollout.minibatch(rows)?;
                let (policy, values) = self.forward_on(&batch)?;
                let policy = policy_loss(&batch, &policy, &mut self.averages)?;
                self.learn(&policy, &value_loss(&batch, &values)?)
            });
        };
        loop {
            let (group, mut value_losses) =
                (Vec::from_iter(minibatches.by_ref().take(MINIBATCHES_AT_ONCE)), Vec::new());
            if group.is_empty() {
                return Ok(());
            }
            let actor = || {
                descend(&mut self.actor, &of_actor, rollout, &group, |batch, policy| {
                    let loss = policy_loss(batch, policy, &mut self.averages)?;
                    loss.record(&mut self.averages);
                    Ok(loss.gradient)
                })
            };
            let critic = || {
                descend(critic, &of_critic, rollout, &group, |batch, values| {
                    value_loss(batch, values).inspect(|loss| value_losses.push(loss.value)).map(|loss| loss.gradient)
                })
            };
            join(self.threads, actor, critic).into_iter().collect::<Result<()>>()?;
            value_losses.into_iter().for_each(|loss| record_value_loss(loss, &self.settings, &mut self.averages));
        }
    }

    /// Sets the learning rates for the point that the run has reached.
    pub fn schedule(&mut self, steps: u64, setup: &Setup) {
        let gathered = if self.learns_last_rollout { self.settings.rollout_size() } else { 0 };
        let rate = self.settings.learning_rate_for(steps, gathered, setup);
        self.actor.set_learning_rate(rate);
        if let Some(critic) = &mut self.critic {
            critic.set_learning_rate(rate * self.settings.critic_learning_rate_factor);
        }
    }

    /// The policy, as it should be tested.
    pub fn test_actor(&self) -> Result<Actor> {
        let actor = Actor::new(&self.actor, Decision::Distribution)?.with_sampling(self.settings.test_sampling);
        match &self.critic {
            Some(critic) => actor.with_critic(critic),
            None => Ok(actor.with_value_output()),
        }
    }

    /// The policy, as it [explores](super::Agent::exploring_actor).
    pub fn exploring_actor(&self) -> Result<Actor> {
        Ok(Actor::new(&self.actor, Decision::Distribution)?.with_colored_noise(self.noise.clone()))
    }

    /// Reports the diagnostics gathered since the last call.
    pub fn report(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.averages.report(scalars);
        self.critic.iter().try_for_each(|critic| critic.report("train/critic_", scalars))?;
        self.actor.report("train/", scalars)
    }
}

fn record_value_loss(loss: f32, settings: &OnPolicyHyperparameters, averages: &mut Averages) {
    averages.add("train/value_loss", f64::from(loss) / settings.value_coefficient);
}

/// Steps one network on each minibatch. `columns` are those of its hidden state, and `gradient` gives that of its outputs.
fn descend(
    network: &mut Approximation,
    columns: &Range<usize>,
    rollout: &Rollout,
    minibatches: &[Vec<usize>],
    mut gradient: impl FnMut(&Minibatch, &Array2<f32>) -> Result<Array2<f32>>,
) -> Result<()> {
    minibatches.iter().try_for_each(|rows| {
        let batch = rollout.minibatch(rows.clone())?;
        let outputs = batch.with_inputs(columns.clone(), |inputs| network.forward(inputs))?;
        network.backward(&gradient(&batch, &outputs)?)?;
        network.step()
    })
}

/// A mean outside an axis's one bound would have nearly every action clipped to the same, and so learn nothing.
fn within_bounds(layer: Layer, outputs: Range<usize>, actions: &Space) -> Layer {
    let means = actions.axis_bounds().map(|(low, high)| 0_f32.clamp(low, high));
    let biases = &Vec::from_iter(std::iter::repeat_n(0.0, actions.flags()).chain(means))[outputs];
    if biases.iter().any(|&bias| bias != 0.0) { layer.biases(biases) } else { layer }
}

fn beside(left: &Array2<f32>, right: &Array2<f32>) -> Result<Array2<f32>> {
    ndarray::concatenate(Axis(1), &[left.view(), right.view()]).map_err(Error::invalid)
}

impl Checkpoint for ActorCritic {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(footprint) = archive.footprint() {
            // The rollout has each step's outputs and hidden state, and an update makes several more copies of the outputs.
            let [outputs, hidden] =
                [self.actor.outputs(), self.hidden_state_columns()[1].end].map(|size| size * size_of::<f32>());
            footprint.add_rollout([outputs + hidden, 6 * outputs + hidden], self.settings.rollout_size());
        }
        archive.child("actor", &mut self.actor)?;
        archive.child("critic", &mut self.critic)?;
        if self.actor.memory_size() > 0 {
            archive.child("actor_memory", &mut self.hidden[0])?;
            archive.child("critic_memory", &mut self.hidden[1])?;
        }
        archive.unless_default("skips_idle", &mut self.skips_idle)?;
        archive.unless_default("learns_last_rollout", &mut self.learns_last_rollout)?;
        archive.child("advantage_scale", &mut self.advantage_scale)?;
        archive.child("noise", &mut self.noise)?;
        archive.child("averages", &mut self.averages)?;
        archive.child("exploration", &mut self.exploration)
    }
}
