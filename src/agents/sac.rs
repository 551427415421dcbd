//! Soft actor-critic, with a learned temperature (Haarnoja et al. 2018), and the switches that make TQC (Kuznetsov et
//! al. 2020) and CrossQ (Bhatt et al. 2024).

use derive_more::{Deref, DerefMut};
use ndarray::{Array2, Axis, concatenate, s};
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, Agent, Algorithm, CommonHyperparameters, HiddenStyle, OffPolicyCore, OffPolicyHyperparameters,
    PriorityHyperparameters, Setup,
};
use crate::approximation::{Approximation, Layer, Mode, Network, Pending, Role, Target};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, Space, States, Transitions};
use crate::logging::Scalars;
use crate::memory::{Batch, ReplayBuffer};
use crate::policies::{Actor, ColoredNoise, Decision, Exploration, SquashedSample};
use crate::{Device, Error, Result, ensure_within, losses};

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
    /// The share of the way that the target critics move with each update.
    pub polyak_rate: f64,
    /// What entropy is worth at the start, in units of reward.
    pub initial_temperature: f64,
    /// Learn the temperature, so that the entropy comes to its target.
    pub learn_temperature: bool,
    /// The target entropy, for each axis of actions from −1 to 1.
    pub target_entropy_per_axis: f64,
    /// Let the actor use the critics' trunk, which only they train. It is the convolutions or the custom trunk, and
    /// failing those, the first hidden layer.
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
}

fn one() -> u64 {
    1
}

impl Algorithm for SacHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Bounded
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
        ensure_within("actor_period_updates", self.actor_period_updates, 1..=1_000_000)?;
        let widths = &self.critic_hidden_layers;
        ensure_within("the number of critic_hidden_layers", widths.len(), 0..=100)?;
        widths.iter().try_for_each(|&width| ensure_within("critic_hidden_layers", width, 1..=65_536))?;
        ensure_within("quantiles", self.quantiles, 0..=1000)?;
        ensure_within("dropped_quantiles", self.dropped_quantiles, 0..=self.quantiles.checked_sub(1).unwrap_or(1000))?;
        match self.batch_norm && self.simba {
            true => Err(Error::invalid("`batch_norm` and `simba` are two ways to normalise a network; choose one")),
            false => Ok(()),
        }
    }

    /// The actor, and the twin critics.
    fn networks(&self, setup: &Setup) -> Result<[Network; 2]> {
        let (axes, space) = (setup.continuous_actions()?, &setup.observation_space);
        let plain = |role| self.architecture(setup, role);
        let styled = |role| if self.batch_norm { plain(role).with_style(HiddenStyle::BatchNorm) } else { plain(role) };
        let parts = styled(if self.shared_layers { Role::Both } else { Role::Critic });
        let shared = usize::from(self.shared_layers && parts.encoder().is_empty()).min(self.hidden_layers.len());
        let (shared, own) = self.hidden_layers.split_at(shared);
        let trunk = Network::new(space, [parts.encoder(), parts.dense(shared)].concat());
        let actor = match self.shared_layers {
            true => Network::new(&Space::vector(trunk.outputs()?), parts.dense(own)),
            false => Network::new(space, styled(Role::Actor).trunk()),
        };
        let widths = if self.critic_hidden_layers.is_empty() { own } else { &self.critic_hidden_layers };
        let head = parts.critic_head(widths, self.quantiles.max(1));
        let critic = trunk.with_actions(axes).head(head.clone()).head(head);
        Ok([actor.head([parts.output(Layer::dense(2 * axes), 0.01)]), critic])
    }
}

/// Soft actor-critic (SAC), and as its settings TQC and CrossQ. It is off-policy, and maximises the return plus the policy's entropy.
///
/// The preset `tqc` has `quantiles`, and `crossq` has `batch_norm`.
#[derive(Debug)]
#[doc(alias("TQC", "CrossQ", "SimBa"))]
pub struct Sac {
    settings: SacHyperparameters,
    core: OffPolicyCore,
    actor: Approximation,
    critic: Approximation,
    /// The temperature is learned as a logarithm, so that it stays positive.
    log_temperature: Approximation,
    noise: ColoredNoise,
}

impl Sac {
    /// An untrained agent.
    pub fn new(settings: SacHyperparameters, setup: &Setup) -> Result<Self> {
        settings.validate()?;
        let core = OffPolicyCore::new(&settings, setup)?.with_priorities(&settings.priorities)?;
        let [actor, critic] = settings.networks(setup)?;
        let temperature =
            Network::new(&Space::vector(1), [Layer::constant(1, settings.initial_temperature.ln() as f32)]);
        let critic = settings.approximation(setup, "critic", critic);
        let critic = if settings.batch_norm { critic } else { critic.target(Target::polyak(settings.polyak_rate)) };
        let temperature = settings.approximation(setup, "temperature", temperature).weight_decay(0.0);
        Ok(Self {
            actor: settings.approximation(setup, "actor", actor).build()?,
            critic: critic.build()?,
            log_temperature: temperature.device(Device::Cpu).build()?,
            noise: ColoredNoise::new(settings.noise_color)?,
            core,
            settings,
        })
    }

    /// The actor's outputs, remembered for a backward pass if they are for learning.
    fn policy(&mut self, mode: Mode, observations: &Observations) -> Result<Array2<f32>> {
        let features = if self.settings.shared_layers { Some(self.critic.features(observations)?) } else { None };
        let inputs = features.as_ref().unwrap_or(observations);
        match mode {
            Mode::Learning => self.actor.forward(inputs),
            _ => self.actor.predict(inputs),
        }
    }

    fn update(&mut self) -> Result<()> {
        let batch = self.core.sample()?;
        let temperature = self.log_temperature.parameters()?[0].exp();
        self.core.averages.add("train/temperature", temperature);
        self.update_critic(&batch, temperature)?;
        if !self.critic.updates().is_multiple_of(self.settings.actor_period_updates) {
            return Ok(());
        }
        let entropy = self.update_actor(&batch, temperature)?;
        self.core.averages.add("train/entropy", entropy);
        if !self.settings.learn_temperature {
            return Ok(());
        }
        let target = self.settings.target_entropy_per_axis as f32 * self.core.setup.action_space.size() as f32;
        self.log_temperature.set_gradients(&[entropy - target])?;
        self.log_temperature.step()
    }

    /// The critics' outputs for the next states, and their remembered outputs, which begin with those for the present ones.
    fn critic_outputs(&mut self, batch: &Batch, next_actions: &Array2<f32>) -> Result<[Array2<f32>; 2]> {
        if !self.settings.batch_norm {
            let next = self.critic.start_target((&batch.next_states, next_actions))?;
            return Pending::read([next, self.critic.start_forward((&batch.states, &batch.continuous_actions))?]);
        }
        let actions = concatenate![Axis(0), batch.continuous_actions, *next_actions];
        let outputs = self.critic.forward((&batch.states.followed_by(&batch.next_states)?, &actions))?;
        Ok([outputs.slice(s![next_actions.nrows().., ..]).to_owned(), outputs])
    }

    fn update_critic(&mut self, batch: &Batch, temperature: f32) -> Result<()> {
        let next = SquashedSample::draw(&self.policy(Mode::Acting, &batch.next_states)?, &mut self.core.sampling);
        let [next_outputs, outputs] = self.critic_outputs(batch, &next.actions)?;
        let present = s![..next_outputs.nrows(), ..];
        let target = |row: usize, value: f32| {
            batch.rewards[row] + batch.discounts[row] * (value - temperature * next.log_probabilities[row])
        };
        let values = outputs.slice(present).to_owned();
        let loss = if self.settings.quantiles == 0 {
            let lowest = losses::lowest(&next_outputs).0.into_iter().enumerate();
            let targets = Vec::from_iter(lowest.map(|(row, value)| target(row, value)));
            self.core.critic_loss(batch, &values, &targets, 0.5)?
        } else {
            let mut targets = losses::truncated_quantiles(&next_outputs, 2 * self.settings.dropped_quantiles)?;
            for (row, mut quantiles) in targets.outer_iter_mut().enumerate() {
                quantiles.mapv_inplace(|value| target(row, value));
            }
            self.core.prioritize(batch, losses::quantile_regression(&values, self.settings.quantiles, &targets)?)?
        };
        self.core.averages.add("train/critic_loss", loss.value);
        let mut gradient = Array2::zeros(outputs.dim());
        gradient.slice_mut(present).assign(&loss.gradient);
        self.critic.backward(&gradient)?;
        self.critic.step()
    }

    /// The loss is the mean of temperature · log-probability − the value, which is the lower critic's, or the mean of all the
    /// quantiles. Returns the entropy.
    fn update_actor(&mut self, batch: &Batch, temperature: f32) -> Result<f32> {
        let sample = SquashedSample::draw(&self.policy(Mode::Learning, &batch.states)?, &mut self.core.sampling);
        let outputs = self.critic.forward_as(Mode::Acting, (&batch.states, &sample.actions))?;
        let weights = match self.settings.quantiles {
            0 => losses::lowest(&outputs).1,
            _ => Array2::from_elem(outputs.dim(), (outputs.ncols() as f32).recip()),
        };
        let share = (outputs.nrows() as f32).recip();
        self.core.averages.add("train/q_value", share * (outputs * &weights).sum());
        let action_gradient = self.critic.input_gradient(&(weights * -share))?;
        self.actor.backward(&sample.gradient(&action_gradient, share * temperature))?;
        self.actor.step()?;
        Ok(-share * sample.log_probabilities.iter().sum::<f32>())
    }
}

impl Agent for Sac {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.core.explore(states, Decision::Squashed, Exploration::Colored(&mut self.noise), || {
            let observations = Observations::of(states)?;
            let features = if self.settings.shared_layers { Some(self.critic.features(&observations)?) } else { None };
            self.actor.predict(features.as_ref().unwrap_or(&observations))
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        (0..self.core.observe(transitions, [&mut self.actor, &mut self.critic, &mut self.log_temperature])?)
            .try_for_each(|_| self.update())
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        (!self.settings.shared_layers).then_some(&mut self.actor)
    }

    fn critic_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.critic)
    }

    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        Some(&mut self.core.replay)
    }

    fn updates(&self) -> u64 {
        self.critic.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.core.averages.report(scalars);
        self.actor.report("train/actor_", scalars)?;
        self.critic.report("train/critic_", scalars)
    }

    fn actor(&self) -> Result<Actor> {
        let actor = Actor::new(&self.actor, Decision::Squashed)?.with_sampling(self.settings.test_sampling);
        let actor = actor.with_critic(&self.critic)?;
        if self.settings.shared_layers { actor.with_encoder(&self.critic) } else { Ok(actor) }
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let (observations, no_noise) =
            (Observations::of(states)?, Array2::zeros((states.len(), self.core.setup.action_space.size())));
        let centre = SquashedSample::with_noise(&self.policy(Mode::Acting, &observations)?, &no_noise).actions;
        let (outputs, count) = (self.critic.predict((&observations, &centre))?, self.settings.quantiles.max(1));
        Ok(outputs.slice(s![.., ..count]).sum_axis(Axis(1)).insert_axis(Axis(1)) / count as f32)
    }
}

impl Checkpoint for Sac {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("actor", &mut self.actor)?;
        archive.child("critic", &mut self.critic)?;
        archive.child("log_temperature", &mut self.log_temperature)?;
        archive.child("noise", &mut self.noise)?;
        self.core.checkpoint(archive)
    }
}
