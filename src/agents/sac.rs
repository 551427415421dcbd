//! Soft actor-critic, with a learned temperature (Haarnoja et al. 2018), and the switches that make TQC (Kuznetsov et
//! al. 2020), CrossQ (Bhatt et al. 2024) and XQC (Palenicek et al. 2025). Discrete choices have a temperature of their own (Delalleau et
//! al. 2019).

use derive_more::{Deref, DerefMut};
use ndarray::{Array2, Axis, concatenate, s};
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, Agent, Algorithm, CommonHyperparameters, Constraints, HiddenStyle, LimitHyperparameters, NextValues,
    OffPolicyCore, OffPolicyHyperparameters, PriorityHyperparameters, Setup, SoftCritic,
};
use crate::approximation::{Approximation, Inputs, Layer, Mode, Network, Role, Target};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, Space, States, Transitions};
use crate::logging::Scalars;
use crate::losses::TwinCritics;
use crate::memory::{Batch, ReplayBuffer};
use crate::policies::{
    Actor, ChoiceSample, ColoredNoise, CriticActions, Decision, Exploration, HiddenState, Query, SquashedSample,
    Support,
};
use crate::{Device, Error, Result, ensure_within};

/// The column of replay that has each step's excess over each limit.
const EXCESSES: &str = "excesses";
/// The steps between two moves of the limits' multipliers.
const MULTIPLIER_PERIOD: u64 = 250;
/// The gain of [`Constraints::update`]. The actor follows a multiplier within one period, so it is low.
const PROPORTIONAL_GAIN: f64 = 0.5;

/// The hyperparameters of [`Sac`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct SacHyperparameters {
    /// The hyperparameters of every off-policy algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub off_policy: OffPolicyHyperparameters,
    /// Prioritised experience replay, by the critics' errors.
    #[serde(flatten)]
    pub priorities: PriorityHyperparameters,
    /// How limits are kept.
    #[serde(flatten)]
    pub constraints: LimitHyperparameters,
    /// The share of the way that the target critics move with each update.
    pub polyak_rate: f64,
    /// What entropy is worth at the start, in units of reward.
    pub initial_temperature: f64,
    /// Learn the temperature, so that the entropy comes to its target.
    pub learn_temperature: bool,
    /// The target entropy, for each axis of actions from −1 to 1.
    pub target_entropy_per_axis: f64,
    /// The target entropy of discrete choices, as a share of what it would be if every legal option were equally likely.
    #[serde(default = "target_entropy_share")]
    pub target_entropy_share: f64,
    /// Let the actor use the critics' trunk, which only they train. It is the convolutions or the custom trunk, and
    /// failing those, the first hidden layer. It has no effect with picks or privileged parts.
    pub shared_layers: bool,
    /// In tests, draw actions from the policy, and do not take its centre.
    pub test_sampling: bool,
    /// The β of the [`ColoredNoise`] that actions are drawn with in training. 0 is white.
    #[serde(default)]
    pub noise_color: f64,
    /// The widths of each critic's hidden layers, if they are not the `hidden_layers`.
    #[serde(default)]
    pub critic_hidden_layers: Vec<usize>,
    /// The critics' updates for each of the actor's.
    #[serde(default = "one")]
    pub actor_period_updates: u64,
    /// TQC: each critic learns so many quantiles of the return. With 0 it learns the mean, and the lower critic counts.
    #[serde(default)]
    pub quantiles: usize,
    /// For each critic, how many of the highest of their pooled quantiles are left out of the targets.
    #[serde(default)]
    pub dropped_quantiles: usize,
    /// CrossQ: put batch renormalisation in the networks, and in place of target critics, value the present and the next
    /// states in one batch.
    #[serde(default)]
    pub batch_norm: bool,
    /// XQC: put batch norm before each activation, and value the present and the next states in one batch, in the target critics too.
    #[serde(default)]
    pub pre_activation_norm: bool,
    /// XQC: after each update, scale the weights of each unit of a dense layer to a length of 1.
    #[serde(default)]
    pub weight_norm: bool,
    /// XQC: each critic learns a distribution over so many returns. 0 turns it off.
    #[serde(default)]
    pub atoms: usize,
    /// The lowest of those returns, in the units of the scaled rewards. `normalize_rewards` scales returns into their range.
    #[serde(default = "value_min")]
    pub value_min: f64,
    /// The highest of those returns.
    #[serde(default = "value_max")]
    pub value_max: f64,
}

fn value_min() -> f64 {
    -5.0
}

fn value_max() -> f64 {
    5.0
}

fn target_entropy_share() -> f64 {
    0.3
}

fn one() -> u64 {
    1
}

impl Algorithm for SacHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::AnyBounded
    }

    fn keeps_limits(&self) -> bool {
        true
    }

    fn largest_return(&self) -> Option<f64> {
        (self.atoms > 0).then(|| self.value_min.abs().max(self.value_max.abs()))
    }

    fn steps_before_learning(&self) -> u64 {
        self.off_policy.steps_before_learning()
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Sac::new(self, setup)?))
    }
}

impl SacHyperparameters {
    fn validate(&self) -> Result<()> {
        ensure_within("initial_temperature", self.initial_temperature, 1e-12..=1e6)?;
        ensure_within("target_entropy_per_axis", self.target_entropy_per_axis, -100.0..=std::f64::consts::LN_2)?;
        ensure_within("target_entropy_share", self.target_entropy_share, 0.0..=0.999)?;
        ensure_within("actor_period_updates", self.actor_period_updates, 1..=1_000_000)?;
        let widths = &self.critic_hidden_layers;
        ensure_within("the number of critic_hidden_layers", widths.len(), 0..=100)?;
        widths.iter().try_for_each(|&width| ensure_within("critic_hidden_layers", width, 1..=65_536))?;
        ensure_within("quantiles", self.quantiles, 0..=1000)?;
        ensure_within("dropped_quantiles", self.dropped_quantiles, 0..=self.quantiles.checked_sub(1).unwrap_or(1000))?;
        let norms =
            [("batch_norm", self.batch_norm), ("pre_activation_norm", self.pre_activation_norm), ("simba", self.simba)];
        match Vec::from_iter(norms.iter().filter(|(_, is_on)| *is_on))[..] {
            [(first, _), (second, _), ..] => {
                Err(Error::invalid(format!("`{first}` and `{second}` are two ways to normalise a network; choose one")))
            }
            _ => Ok(()),
        }
    }

    /// What the critics' outputs are.
    fn twin_critics(&self) -> Result<TwinCritics> {
        match (self.atoms, self.quantiles) {
            (0, 0) => Ok(TwinCritics::Mean),
            (0, count) => Ok(TwinCritics::Quantiles { count, dropped: self.dropped_quantiles }),
            (atoms, 0) => Ok(TwinCritics::Categorical(Support::new(self.value_min, self.value_max, atoms)?)),
            _ => Err(Error::invalid("`atoms` and `quantiles` are two forms of a distribution; choose one")),
        }
    }

    /// The actor, and the twin critics.
    fn networks(&self, setup: &Setup) -> Result<[Network; 2]> {
        let (space, actions) = (&setup.observation_space, &setup.action_space);
        let styled = |role| match self.architecture(setup, role) {
            parts if self.batch_norm => parts.with_style(HiddenStyle::BatchNorm),
            parts if self.pre_activation_norm => parts.with_style(HiddenStyle::PreActivationNorm),
            parts => parts,
        };
        let parts = styled(if self.shared_layers { Role::Both } else { Role::Critic });
        let shared = usize::from(self.shared_layers && parts.encoder().is_empty()).min(self.hidden_layers.len());
        let (shared, own) = self.hidden_layers.split_at(shared);
        let trunk = Network::new(space, [parts.encoder(), parts.dense(shared)].concat());
        let actor = match self.shared_layers {
            true => Network::new(&Space::vector(trunk.outputs()?), parts.dense(own)),
            false => Network::new(space, styled(Role::Actor).trunk()),
        };
        let widths = if self.critic_hidden_layers.is_empty() { own } else { &self.critic_hidden_layers };
        let picked = if setup.has_picks() { parts.picked_members(trunk.outputs()?) } else { Vec::new() };
        let each = self.twin_critics()?.outputs();
        let more = if actions.is_continuous() { each } else { 0 };
        let values = parts.action_outputs(each, more, |outputs| parts.critic_head(&[], outputs.len()))?;
        let head = [picked, parts.dense(widths), values].concat();
        let critic = trunk.with_actions(CriticActions::sizes(actions).0).head(head.clone()).head(head);
        let policy = parts
            .action_outputs(1, 2 * actions.axes(), |outputs| vec![parts.output(Layer::dense(outputs.len()), 0.01)])?;
        Ok([actor.head(policy), critic])
    }
}

/// Soft actor-critic (SAC), and as its settings TQC, CrossQ and XQC. It is off-policy, and maximises the return plus the policy's entropy.
///
/// The preset `tqc` has `quantiles`, `crossq` has `batch_norm`, and `xqc` has `pre_activation_norm`, `weight_norm` and `atoms`.
/// A step of `xqc` takes 0.04 GFLOP on Pendulum, 1.1 on Ant and 1.6 on Humanoid, counting two operations for each multiplication
/// in a dense layer.
///
/// With discrete or mixed actions, the actor draws each choice from a softmax of its legal options. The critics take the continuous axes
/// as inputs and have outputs for every option, so their cost grows with the number of options, and not with that of their combinations.
#[derive(Debug)]
#[doc(alias("TQC", "CrossQ", "XQC", "FlashSAC", "SimBa"))]
pub struct Sac {
    settings: SacHyperparameters,
    core: OffPolicyCore,
    actor: Approximation,
    critic: SoftCritic,
    constraints: Constraints,
    cost_critics: Vec<SoftCritic>,
    /// The temperature of the continuous axes and then that of the choices, or one alone if actions are of one kind. They are learned
    /// as logarithms, so that they stay positive.
    log_temperature: Approximation,
    actor_state: HiddenState,
    noise: ColoredNoise,
}

/// The actions that the policy has drawn for a batch of states.
struct Sample {
    axes: SquashedSample,
    choices: ChoiceSample,
    actions: CriticActions,
}

impl Sac {
    /// An untrained agent.
    pub fn new(mut settings: SacHyperparameters, setup: &Setup) -> Result<Self> {
        settings.validate()?;
        settings.shared_layers &= setup.privileged_parts().is_empty() && !setup.has_picks();
        let mut core = OffPolicyCore::recurrent(&settings, setup)?.with_priorities(&settings.priorities)?;
        let limits = setup.limits().len();
        if limits > 0 {
            core.replay.add_summed_column(EXCESSES, limits)?;
        }
        let builder =
            |name: &str, network| settings.approximation(setup, name, network).weight_norm(settings.weight_norm);
        let [actor, critic] = settings.networks(setup)?;
        let critic = |name: &str| {
            let (builder, target) = (builder(name, critic.clone()), Target::polyak(settings.polyak_rate));
            let (builder, next_values) = match (settings.batch_norm, settings.pre_activation_norm) {
                (true, _) => (builder, NextValues::SamePass),
                (false, true) => (builder.target(target), NextValues::JointTarget),
                (false, false) => (builder.target(target), NextValues::Target),
            };
            Ok(SoftCritic::new(builder.build()?, settings.twin_critics()?, next_values))
        };
        let is_mixed = setup.action_space.is_compound() && setup.action_space.axes() > 0;
        let temperatures = Layer::constant(1 + usize::from(is_mixed), settings.initial_temperature.ln() as f32);
        let temperature = builder("temperature", Network::new(&Space::vector(1), [temperatures])).weight_decay(0.0);
        Ok(Self {
            actor: builder("actor", actor).build()?,
            critic: critic("critic")?,
            constraints: Constraints::new(settings.constraints, settings.discount_factor, setup)?,
            cost_critics: (0..limits).map(|limit| critic(&format!("cost_critic{limit}"))).collect::<Result<_>>()?,
            log_temperature: temperature.device(Device::Cpu).build()?,
            actor_state: HiddenState::default(),
            noise: ColoredNoise::new(settings.noise_color)?,
            core,
            settings,
        })
    }

    /// Draws from the policy. Its outputs are remembered for a backward pass if they are for learning.
    fn sample<'a>(
        &mut self,
        mode: Mode,
        inputs: Inputs,
        legal: impl Fn(usize) -> Option<&'a [bool]>,
    ) -> Result<Sample> {
        let features = if self.settings.shared_layers { Some(self.critic.network.features(inputs)?) } else { None };
        let inputs = features.as_ref().map_or(inputs, Inputs::from);
        let outputs = if mode == Mode::Learning { self.actor.forward(inputs) } else { self.actor.predict(inputs) }?;
        let (space, random) = (&self.core.setup.action_space, &mut self.core.sampling);
        let axes = SquashedSample::draw(&outputs.slice(s![.., space.size() - space.axes()..]).to_owned(), random);
        let choices = ChoiceSample::draw(space, &outputs, legal, random);
        Ok(Sample { actions: CriticActions::new(space, &choices.choices, &axes.actions)?, axes, choices })
    }

    fn update(&mut self) -> Result<()> {
        let (batch, logs) = (self.core.sample()?, self.log_temperature.parameters()?);
        let temperatures = [logs[0].exp(), logs[logs.len() - 1].exp()];
        self.core.averages.add("train/temperature", temperatures[0]);
        self.update_critic(&batch, temperatures)?;
        if !self.critic.network.updates().is_multiple_of(self.settings.actor_period_updates) {
            return Ok(());
        }
        let Sample { axes, choices, .. } = self.update_actor(&batch, temperatures)?;
        let share = (batch.rewards.len() as f32).recip();
        let of_axes = -share * axes.log_probabilities.iter().sum::<f32>();
        let of_choices = share * choices.entropies.iter().sum::<f32>();
        self.core.averages.add("train/entropy", of_axes + of_choices);
        if !self.settings.learn_temperature {
            return Ok(());
        }
        let mut excess = vec![0.0; logs.len()];
        excess[0] = of_axes - self.settings.target_entropy_per_axis as f32 * axes.actions.ncols() as f32;
        excess[logs.len() - 1] += of_choices - self.settings.target_entropy_share as f32 * choices.largest_entropy;
        self.log_temperature.set_gradients(&excess)?;
        self.log_temperature.step()
    }

    fn update_critic(&mut self, batch: &Batch, [of_axes, of_choices]: [f32; 2]) -> Result<()> {
        let next = self.sample(Mode::Acting, batch.next_inputs(), |row| batch.next_legal_actions(row))?;
        let entropies = next.axes.log_probabilities.iter().zip(&next.choices.entropies);
        let bonuses = Vec::from_iter(entropies.map(|(log, entropy)| of_choices * entropy - of_axes * log));
        let taken = CriticActions::new(&self.core.setup.action_space, &batch.actions, &batch.continuous_actions)?;
        let actions = [&taken, &next.actions];
        for (limit, critic) in self.cost_critics.iter_mut().enumerate() {
            let rewards = batch.column(EXCESSES)?.column(limit).mapv(|excess| self.constraints.reward(limit, excess));
            critic.learn(&mut self.core, batch, actions, [&rewards.to_vec(), &bonuses])?;
        }
        // The reward's critic comes last, so that the priorities are its errors.
        let loss = self.critic.learn(&mut self.core, batch, actions, [&batch.rewards, &bonuses])?;
        self.core.averages.add("train/critic_loss", loss);
        Ok(())
    }

    /// The loss is the mean of −(value + temperature · entropy). Its gradient reaches the continuous axes through the critics, and is
    /// summed over the options of a choice. Under limits, the value is the weighted sum of the reward's and each limit's.
    fn update_actor(&mut self, batch: &Batch, [of_axes, of_choices]: [f32; 2]) -> Result<Sample> {
        let sample = self.sample(Mode::Learning, batch.inputs(), |row| batch.legal_actions(row))?;
        let (space, weights) = (&self.core.setup.action_space, self.constraints.weights());
        let (value, [mut slopes, mut values]) = self.critic.judge(batch, &sample.actions, space, weights[0])?;
        for (limit, (critic, &weight)) in self.cost_critics.iter_mut().zip(&weights[1..]).enumerate() {
            let (own, [own_slopes, own_values]) = critic.judge(batch, &sample.actions, space, weight)?;
            self.constraints.note_value(limit, own);
            (slopes, values) = (slopes + own_slopes, values + own_values);
        }
        self.core.averages.add("train/q_value", value);
        let mut gradient = sample.axes.gradient(&-slopes, (batch.rewards.len() as f32).recip() * of_axes);
        if !sample.choices.choices.is_empty() {
            let of_logits = sample.choices.gradient(&values, of_choices);
            gradient = concatenate![Axis(1), of_logits, gradient];
        }
        self.actor.backward(&gradient)?;
        self.actor.step().map(|()| sample)
    }
}

/// The actor's outputs. Each network comes with its hidden state.
fn policy_outputs(
    [(actor, actor_state), (critic, critic_state)]: [(&mut Approximation, &mut HiddenState); 2],
    shared_layers: bool,
    query: Query,
) -> Result<Array2<f32>> {
    let mut inputs = Observations::of(query.states())?;
    match shared_layers {
        true => inputs = critic_state.features(critic, query, &inputs)?,
        false => critic_state.follow(critic, query)?,
    }
    actor_state.step(actor, query, &inputs)
}

impl Agent for Sac {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.core.store_hidden_state(&self.actor, &mut self.actor_state, states)?;
        self.core.store_hidden_state(&self.critic.network, &mut self.critic.hidden_state, states)?;
        for SoftCritic { network, hidden_state, .. } in &mut self.cost_critics {
            self.core.store_hidden_state(network, hidden_state, states)?;
            hidden_state.follow(network, Query::act(states))?;
        }
        self.core.explore(states, Decision::Squashed, Exploration::Colored(&mut self.noise), || {
            let networks =
                [(&mut self.actor, &mut self.actor_state), (&mut self.critic.network, &mut self.critic.hidden_state)];
            policy_outputs(networks, self.settings.shared_layers, Query::act(states))
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        if !self.cost_critics.is_empty() {
            self.core.replay.set_column(EXCESSES, self.constraints.observe(transitions)?)?;
            if self.core.steps() % MULTIPLIER_PERIOD + self.core.setup.steps_in(transitions) >= MULTIPLIER_PERIOD {
                self.constraints.update(PROPORTIONAL_GAIN);
            }
        }
        let critics = self.cost_critics.iter_mut().chain([&mut self.critic]).map(|critic| &mut critic.network);
        let due = self.core.observe(transitions, critics.chain([&mut self.actor, &mut self.log_temperature]))?;
        (0..due).try_for_each(|_| self.update())
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        (!self.settings.shared_layers).then_some(&mut self.actor)
    }

    fn critic_network(&mut self) -> Option<&mut Approximation> {
        (self.core.setup.action_space.is_continuous() && self.settings.atoms == 0).then_some(&mut self.critic.network)
    }

    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        Some(&mut self.core.replay)
    }

    fn updates(&self) -> u64 {
        self.critic.network.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.core.averages.report(scalars);
        self.actor.report("train/actor_", scalars)?;
        self.constraints.report(scalars);
        self.critic.network.report("train/critic_", scalars)
    }

    fn exploring_actor(&self) -> Result<Actor> {
        Ok(self.core.unless_warming_up(self.actor()?, |actor| actor.with_colored_noise(self.noise.clone())))
    }

    fn actor(&self) -> Result<Actor> {
        let actor = Actor::new(&self.actor, Decision::Squashed)?.with_sampling(self.settings.test_sampling);
        let actor = actor.with_critic(&self.critic.network)?.with_critic_outputs(self.critic.twins.decision());
        if self.settings.shared_layers { actor.with_encoder(&self.critic.network) } else { Ok(actor) }
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let (space, query) = (&self.core.setup.action_space, Query::peek(states));
        let networks =
            [(&mut self.actor, &mut self.actor_state), (&mut self.critic.network, &mut self.critic.hidden_state)];
        let outputs = || policy_outputs(networks, self.settings.shared_layers, query);
        let best =
            Decision::Squashed.actions(states, space, Exploration::Greedy, &mut self.core.exploration, outputs)?;
        let (best, observations) = (CriticActions::of(space, &best)?, Observations::of(states)?);
        let outputs = self.critic.hidden_state.step(&mut self.critic.network, query, (&observations, &best.inputs))?;
        let values =
            self.critic.twins.decision().action_values(outputs.slice(s![.., ..outputs.ncols() / 2]).to_owned());
        Ok(if space.choices().is_some() { values } else { best.pick(values.view(), 1) })
    }
}

impl Checkpoint for Sac {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("actor", &mut self.actor)?;
        archive.child("critic", &mut self.critic.network)?;
        archive.child("log_temperature", &mut self.log_temperature)?;
        archive.child("noise", &mut self.noise)?;
        archive.child("actor_state", &mut self.actor_state)?;
        archive.child("critic_state", &mut self.critic.hidden_state)?;
        // A model that had no limits can start a run that has some.
        if archive.holds("constraints") {
            archive.child("constraints", &mut self.constraints)?;
            archive.child("cost_critics", &mut self.cost_critics[..])?;
        }
        self.core.checkpoint(archive)
    }
}
