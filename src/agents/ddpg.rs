//! Deep deterministic policy gradient (Lillicrap et al. 2016), with the three switches that make TD3 (Fujimoto et al. 2018).

use derive_more::{Deref, DerefMut};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, Agent, Algorithm, CommonHyperparameters, OffPolicyCore, OffPolicyHyperparameters,
    PriorityHyperparameters, Setup,
};
use crate::approximation::{Approximation, Layer, Network, Pending, Role, Target};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, States, Transitions};
use crate::logging::Scalars;
use crate::memory::{Batch, ReplayBuffer};
use crate::policies::{ActionNoise, Actor, Decision, Exploration, HiddenState, Query, smoothed};
use crate::schedule::Schedule;
use crate::{Result, ensure_within, losses};

/// The slope of a tanh whose output is 0.99.
const LEAST_FREE_SLOPE: f32 = 0.02;

/// The hyperparameters of [`Ddpg`]. Noise is in units of half an action's range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct DdpgHyperparameters {
    /// The hyperparameters of every off-policy algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub off_policy: OffPolicyHyperparameters,
    /// Prioritised experience replay, by the critics' errors.
    #[serde(flatten)]
    pub priorities: PriorityHyperparameters,
    /// The share of the way that target networks move with each update of the actor.
    pub polyak_rate: f64,
    /// The deviation of the noise that is added to actions at each step.
    pub exploration: Schedule,
    /// The share of the exploration noise that is gone by the next step: 1 for Gaussian noise, about 0.15 for Ornstein-Uhlenbeck.
    pub noise_decay: f64,
    /// Keep two critics, and bootstrap from the lower.
    pub twin_critics: bool,
    /// The critic's updates for each of the actor's.
    pub actor_period_updates: u64,
    /// The deviation of the noise on the target's action.
    pub target_noise: f64,
    /// The noise on the target's action is clipped to ± this.
    pub target_noise_clip: f64,
    /// The weight of a penalty on actions past 99% of their range. There the tanh has almost no slope, so without it an actor
    /// can stay at a bound whatever its critic says.
    #[serde(default)]
    pub saturation_penalty: f64,
}

impl Algorithm for DdpgHyperparameters {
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
        Ok(Box::new(Ddpg::new(self, setup)?))
    }
}

/// Deep deterministic policy gradient (DDPG), and as its settings TD3. It is off-policy, with a policy that climbs a Q-function.
///
/// The preset `td3` has `twin_critics`, `actor_period_updates` and `target_noise`.
#[derive(Debug)]
#[doc(alias("TD3"))]
pub struct Ddpg {
    settings: DdpgHyperparameters,
    core: OffPolicyCore,
    actor: Approximation,
    critic: Approximation,
    actor_state: HiddenState,
    critic_state: HiddenState,
    noise: ActionNoise,
}

impl Ddpg {
    /// An untrained agent.
    pub fn new(settings: DdpgHyperparameters, setup: &Setup) -> Result<Self> {
        settings.exploration.ensure_within("exploration", 0.0..=100.0)?;
        ensure_within("noise_decay", settings.noise_decay, 0.0..=1.0)?;
        ensure_within("actor_period_updates", settings.actor_period_updates, 1..=1_000_000)?;
        ensure_within("target_noise", settings.target_noise, 0.0..=100.0)?;
        ensure_within("target_noise_clip", settings.target_noise_clip, 0.0..=f64::INFINITY)?;
        ensure_within("saturation_penalty", settings.saturation_penalty, 0.0..=1000.0)?;
        let core = OffPolicyCore::recurrent(&settings, setup)?.with_priorities(&settings.priorities)?;
        let (axes, space, target) =
            (setup.continuous_actions()?, &setup.observation_space, Target::polyak(settings.polyak_rate));
        let parts = settings.architecture(setup, Role::Actor);
        let actor = Network::new(space, parts.trunk()).head([parts.output(Layer::dense(axes), 0.01), Layer::tanh()]);
        let parts = settings.architecture(setup, Role::Critic);
        let heads = vec![parts.critic_head(&settings.hidden_layers, 1); 1 + usize::from(settings.twin_critics)];
        let critic = heads.into_iter().fold(Network::new(space, parts.encoder()).with_actions(axes), Network::head);
        let critic_target = target.every(settings.actor_period_updates);
        Ok(Self {
            actor: settings.approximation(setup, "actor", actor).target(target).build()?,
            critic: settings.approximation(setup, "critic", critic).target(critic_target).build()?,
            noise: ActionNoise::new(settings.noise_decay),
            actor_state: HiddenState::default(),
            critic_state: HiddenState::default(),
            core,
            settings,
        })
    }

    /// The standard deviation of the action noise.
    fn deviation(&self) -> f64 {
        self.settings.exploration_at(&self.settings.exploration, self.core.steps(), &self.core.setup)
    }

    fn update(&mut self) -> Result<()> {
        let batch = self.core.sample()?;
        self.update_critic(&batch)?;
        if self.critic.updates().is_multiple_of(self.settings.actor_period_updates) {
            self.update_actor(&batch)?;
        }
        Ok(())
    }

    fn update_critic(&mut self, batch: &Batch) -> Result<()> {
        let (deviation, limit) = (self.settings.target_noise, self.settings.target_noise_clip);
        let next_actions = smoothed(self.actor.target(batch.next_inputs())?, deviation, limit, &mut self.core.sampling);
        let [next_values, values] = Pending::read([
            self.critic.start_target((batch.next_inputs(), &next_actions))?,
            self.critic.start_forward((batch.inputs(), &batch.continuous_actions))?,
        ])?;
        let (next_values, _) = losses::lowest(&next_values);
        let targets = losses::bootstrap(&batch.rewards, &batch.discounts, &next_values)?;
        let loss = self.core.critic_loss(batch, &values, &targets, 1.0)?;
        self.core.averages.add("train/critic_loss", loss.value);
        self.critic.backward(&loss.gradient)?;
        self.critic.step()
    }

    /// The loss is minus the first critic's mean value, plus the penalty.
    fn update_actor(&mut self, batch: &Batch) -> Result<()> {
        let (weight, mut value) = (self.settings.saturation_penalty, 0.0);
        losses::backpropagate([&mut self.actor, &mut self.critic], |[actor, critic]| {
            let actions = actor.apply(batch.inputs());
            let values = critic.frozen().apply((batch.inputs(), actions)).columns(0..1);
            value = values.to_array().mean().unwrap_or_default();
            if weight == 0.0 {
                return -values;
            }
            // The logarithm of the tanh's slope falls in step with the tanh's input, so its gradient does not vanish.
            let slopes = (1.0 - actions.square()).max(f32::EPSILON);
            (LEAST_FREE_SLOPE.ln() - slopes.ln()).relu().square().row_sums() * weight - values
        })?;
        self.core.averages.add("train/q_value", value);
        self.actor.step()
    }
}

impl Agent for Ddpg {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.core.store_hidden_state(&self.actor, &mut self.actor_state, states)?;
        self.core.store_hidden_state(&self.critic, &mut self.critic_state, states)?;
        let deviation = self.deviation();
        let exploration = Exploration::Perturbed(&mut self.noise, deviation);
        self.core.explore(states, Decision::Action, exploration, || {
            self.critic_state.follow(&mut self.critic, Query::act(states))?;
            self.actor_state.step(&mut self.actor, Query::act(states), &Observations::of(states)?)
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        (0..self.core.observe(transitions, [&mut self.actor, &mut self.critic])?).try_for_each(|_| self.update())
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.actor)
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

    fn exploring_actor(&self) -> Result<Actor> {
        Ok(self
            .core
            .unless_warming_up(self.actor()?, |actor| actor.with_action_noise(self.noise.clone(), self.deviation())))
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.actor, Decision::Action)?.with_critic(&self.critic)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let (observations, query) = (Observations::of(states)?, Query::peek(states));
        let actions = self.actor_state.step(&mut self.actor, query, &observations)?;
        Ok(self.critic_state.step(&mut self.critic, query, (&observations, &actions))?.select(ndarray::Axis(1), &[0]))
    }
}

impl Checkpoint for Ddpg {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("actor", &mut self.actor)?;
        archive.child("critic", &mut self.critic)?;
        archive.child("noise", &mut self.noise)?;
        archive.child("actor_state", &mut self.actor_state)?;
        archive.child("critic_state", &mut self.critic_state)?;
        self.core.checkpoint(archive)
    }
}
