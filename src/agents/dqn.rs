//! Deep Q-learning (Mnih et al. 2015), with the six switches that together make Rainbow (Hessel et al. 2018), those of QR-DQN and
//! IQN (Dabney et al. 2018), and Munchausen targets (Vieillard et al. 2020).

use std::sync::Arc;

use derive_more::{Deref, DerefMut};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::agents::{
    ActionSupport, Agent, Algorithm, CommonHyperparameters, OffPolicyCore, OffPolicyHyperparameters,
    PriorityHyperparameters, Setup,
};
use crate::approximation::{Approximation, Inputs, Layer, Network, Pending, PendingGradients, Role, Target};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, Observations, States, Transitions};
use crate::logging::Scalars;
use crate::losses::{self, Backup, Loss, Munchausen};
use crate::memory::{Batch, ReplayBuffer};
use crate::policies::{Actor, Decision, HiddenState, Query, Support};
use crate::random::Random;
use crate::schedule::Schedule;
use crate::{Error, Result, ensure_within};

/// The hyperparameters of [`Dqn`]. The switches, and `return_steps`, combine freely.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct DqnHyperparameters {
    /// The hyperparameters of every off-policy algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub off_policy: OffPolicyHyperparameters,
    /// The chance of a random action, once the warm-up is over.
    pub exploration: Schedule,
    /// Start the schedule `exploration` again at the first reward, since the agent could not tell actions apart before it.
    #[serde(default)]
    pub restart_exploration: bool,
    /// The chance of a random action in a test.
    pub test_exploration: f64,
    /// The updates from one copy to the target network to the next.
    pub target_period_updates: u64,
    /// Errors count squared up to this, and linearly beyond.
    pub huber_threshold: f64,
    /// Let the trained network choose the next action, and the target network value it (van Hasselt et al. 2016).
    pub double: bool,
    /// Split the last hidden layer into a value stream and an advantage stream (Wang et al. 2016).
    pub dueling: bool,
    /// Explore by noise on the last hidden layer and the output layer (Fortunato et al. 2018). Tests have no noise.
    pub noisy: bool,
    /// The deviation of the noise that `noisy` layers start with.
    pub noise_sigma: f64,
    // These three are not a `PriorityHyperparameters`, whose defaults would take them out of stored runs' identities.
    /// Replay transitions in proportion to their errors (Schaul et al. 2016).
    pub prioritized: bool,
    /// The power of the error that a priority is.
    pub priority_exponent: f64,
    /// How far importance weights make up for the priorities, from 0 to 1.
    pub importance_exponent: Schedule,
    /// Learn the distribution of returns, and not only their mean (Bellemare et al. 2017).
    pub categorical: bool,
    /// The number of returns that the distribution is over.
    pub atoms: usize,
    /// The lowest of those returns, in the units of the scaled rewards.
    pub value_min: f64,
    /// The highest of those returns.
    pub value_max: f64,
    /// QR-DQN: learn the distribution of returns as so many quantiles, which need no range. 0 turns it off.
    #[serde(default)]
    pub quantiles: usize,
    /// IQN: learn every quantile, by giving the network as many random fractions in each update. It acts on evenly spaced ones.
    #[serde(default)]
    pub implicit_quantiles: bool,
    /// Munchausen targets: the share of an action's scaled log-probability that is added to its reward. 0 turns them off.
    #[serde(default)]
    pub munchausen: f64,
    /// The temperature of Munchausen targets, in the units of the scaled rewards.
    #[serde(default = "munchausen_temperature")]
    pub munchausen_temperature: f64,
    /// Find each update's gradient on another thread while the environments step, and apply it when the next update is due. The agent
    /// then acts one update behind, whatever the number of threads.
    #[serde(default)]
    pub background_updates: bool,
}

fn munchausen_temperature() -> f64 {
    0.03
}

impl Algorithm for DqnHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Discrete
    }

    fn steps_before_learning(&self) -> u64 {
        let (first, n_envs) = (self.off_policy.steps_before_learning(), self.n_envs.max(1) as u64);
        let next = first.saturating_add(n_envs);
        if !self.background_updates || self.updates_due(first, next) > 1 {
            return first;
        }
        // The first update is applied when the second is due.
        let period = self.update_frequency.max(1);
        ((next / period + 1).saturating_mul(period) - 1) / n_envs * n_envs
    }

    fn largest_return(&self) -> Option<f64> {
        self.categorical.then(|| self.value_min.abs().max(self.value_max.abs()))
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Dqn::new(self, setup)?))
    }
}

impl DqnHyperparameters {
    /// The settings for [`OffPolicyCore::with_priorities`].
    pub fn priorities(&self) -> PriorityHyperparameters {
        PriorityHyperparameters::new(self.prioritized, self.priority_exponent, self.importance_exponent.clone())
    }

    /// What the network's outputs are.
    fn decision(&self) -> Result<Decision> {
        let support = Support::new(self.value_min, self.value_max, self.atoms)?;
        match (self.categorical, self.quantiles) {
            (_, 0) if self.implicit_quantiles => {
                Err(Error::invalid("`implicit_quantiles` needs a number of `quantiles`"))
            }
            (false, 0) => Ok(Decision::Values),
            (true, 0) => Ok(Decision::Returns(support)),
            (false, count) => Ok(Decision::Quantiles { count }),
            (true, _) => {
                Err(Error::invalid("`categorical` and `quantiles` are two forms of a distribution; choose one"))
            }
        }
    }

    fn network(&self, setup: &Setup) -> Result<Network> {
        let fixed_quantiles = if self.implicit_quantiles { 1 } else { self.quantiles.max(1) };
        let atoms = if self.categorical { self.atoms } else { fixed_quantiles };
        let parts = self.architecture(setup, Role::Both);
        // A pick has a hidden layer of its own, and another for each member would cost much.
        let in_streams = usize::from(!self.simba && !setup.has_picks());
        let (shared, own) = parts.hidden_widths().split_at(parts.hidden_widths().len().saturating_sub(in_streams));
        let linear =
            |width| if self.noisy { Layer::noisy(width, self.noise_sigma as f32) } else { Layer::dense(width) };
        let stream = |outputs| {
            own.iter().flat_map(|&width| parts.hidden(linear(width))).chain([parts.output(linear(outputs), 1.0)])
        };
        setup.discrete_actions()?;
        let advantage = parts.action_outputs(atoms, 0, |outputs| stream(outputs.len()).collect())?;
        let head = if self.dueling { vec![Layer::dueling(stream(atoms), advantage)] } else { advantage };
        let head = if self.implicit_quantiles { vec![Layer::implicit_quantiles(self.quantiles, head)] } else { head };
        Ok(Network::new(&setup.observation_space, [parts.encoder(), parts.dense(shared)].concat()).head(head))
    }
}

/// Deep Q-network (DQN), and as its settings DDQN, C51, Rainbow, QR-DQN and IQN. It is off-policy, with a target network.
///
/// | Preset | Is this with |
/// |---|---|
/// | `ddqn` | `double`, `dueling` and `prioritized` (PER) |
/// | `c51` | `categorical` |
/// | `rainbow` | all four, `noisy`, and three `return_steps` |
/// | `qrdqn`, `iqn` | `quantiles`; and `implicit_quantiles` |
///
/// Unlike its paper, IQN draws one fraction from each of `quantiles` equal parts of the range, chooses the next action by the same draws
/// that value it, and acts on the parts' midpoints. The quantile loss is not divided by `huber_threshold`.
#[derive(Debug)]
#[doc(alias("DDQN", "double DQN", "dueling DQN", "C51", "Rainbow", "QR-DQN", "QRDQN", "IQN"))]
#[doc(alias("Munchausen", "NoisyNet"))]
pub struct Dqn {
    settings: Arc<DqnHyperparameters>,
    core: OffPolicyCore,
    q: Approximation,
    hidden_state: HiddenState,
    decision: Decision,
    /// The steps before the first reward, once that has come, if exploration restarts there.
    unrewarded_steps: Option<u64>,
    /// With `background_updates`, the batch and the seed of the update that is yet to be applied.
    next_update: Option<(Arc<Batch>, u64)>,
    /// That update's work. After a checkpoint has been loaded, it has not begun.
    pending: Option<PendingGradients<(Loss, f32)>>,
}

impl Dqn {
    /// An untrained agent.
    pub fn new(settings: DqnHyperparameters, setup: &Setup) -> Result<Self> {
        settings.exploration.ensure_within("exploration", 0.0..=1.0)?;
        ensure_within("test_exploration", settings.test_exploration, 0.0..=1.0)?;
        ensure_within("huber_threshold", settings.huber_threshold, 1e-9..=f64::INFINITY)?;
        ensure_within("noise_sigma", settings.noise_sigma, 0.0..=100.0)?;
        ensure_within("quantiles", settings.quantiles, 0..=1000)?;
        ensure_within("munchausen", settings.munchausen, 0.0..=1.0)?;
        ensure_within("munchausen_temperature", settings.munchausen_temperature, 1e-6..=1e6)?;
        let decision = settings.decision()?;
        let core = OffPolicyCore::recurrent(&settings, setup)?.with_priorities(&settings.priorities())?;
        let q = settings.approximation(setup, "q", settings.network(setup)?);
        let q = q.target(Target::copy(settings.target_period_updates)).build()?;
        Ok(Self {
            q,
            hidden_state: HiddenState::default(),
            decision,
            core,
            settings: settings.into(),
            unrewarded_steps: None,
            next_update: None,
            pending: None,
        })
    }

    /// The present value of `exploration`.
    fn exploration(&self) -> Schedule {
        let steps = self.core.steps() - self.unrewarded_steps.unwrap_or(0);
        self.settings.exploration_at(&self.settings.exploration, steps, &self.core.setup).into()
    }

    fn update(&mut self) -> Result<()> {
        if self.settings.background_updates {
            return self.update_in_background();
        }
        let batch = self.core.sample()?;
        self.q.draw_noise()?;
        let outcome = self.settings.backward(&mut self.q, &batch, &mut self.core.sampling)?;
        self.step(&batch, outcome)
    }

    fn update_in_background(&mut self) -> Result<()> {
        if let Some((batch, seed)) = self.next_update.take() {
            let pending = self.pending.take().map_or_else(|| self.start_gradients(&batch, seed), Ok)?;
            let outcome = self.q.finish_gradients(pending)?;
            self.step(&batch, outcome)?;
        }
        let (batch, seed) = (self.core.sample()?, self.core.sampling.next_seed());
        self.pending = Some(self.start_gradients(&batch, seed)?);
        self.next_update = Some((batch, seed));
        Ok(())
    }

    fn start_gradients(&mut self, batch: &Arc<Batch>, seed: u64) -> Result<PendingGradients<(Loss, f32)>> {
        let (settings, batch, mut random) = (Arc::clone(&self.settings), Arc::clone(batch), Random::new(seed));
        self.q.start_gradients(move |q| {
            q.draw_noise_from(&mut random)?;
            settings.backward(q, &batch, &mut random)
        })
    }

    fn step(&mut self, batch: &Batch, (loss, q_value): (Loss, f32)) -> Result<()> {
        self.core.update_priorities(batch, &loss.errors)?;
        self.core.averages.add("train/q_value", q_value);
        self.core.averages.add("train/loss", loss.value);
        self.core.averages.add("train/td_error", loss.errors.iter().sum::<f32>() / loss.errors.len() as f32);
        self.q.step()
    }
}

impl DqnHyperparameters {
    /// For each row, a fraction in each of so many equal parts of the range: at random for IQN, and otherwise in the middle.
    fn fractions(&self, rows: usize, random: &mut Random) -> Array2<f32> {
        Array2::from_shape_fn((rows, self.quantiles), |(_, part)| {
            let offset = if self.implicit_quantiles { random.uniform(0.0, 1.0) } else { 0.5 };
            ((part as f64 + offset) / self.quantiles as f64) as f32
        })
    }

    /// Only IQN's network takes the fractions.
    fn at<'a>(&self, inputs: Inputs<'a>, fractions: &'a Array2<f32>) -> Inputs<'a> {
        if self.implicit_quantiles { inputs.with_fractions(fractions) } else { inputs }
    }

    /// Adds the gradient of a batch's loss to `q`. Returns that loss, and the mean value of the next states' actions.
    fn backward(&self, q: &mut Approximation, batch: &Batch, random: &mut Random) -> Result<(Loss, f32)> {
        let [fractions, next_fractions] = [(); 2].map(|()| self.fractions(batch.actions.len(), random));
        let DqnHyperparameters { double, munchausen, huber_threshold, .. } = *self;
        let decision = self.decision()?;
        let next = q.start_target(self.at(batch.next_inputs(), &next_fractions))?;
        let next_values = if double { q.start_predict(batch.next_inputs())? } else { next.clone() };
        let present = if munchausen > 0.0 { q.start_target(batch.inputs())? } else { next.clone() };
        let outputs = q.start_forward(self.at(batch.inputs(), &fractions))?;
        let [next, next_values, present, outputs] = Pending::read([next, next_values, present, outputs])?;
        let next_values = decision.action_values(next_values);

        let backup = if munchausen > 0.0 {
            let settings = Munchausen::new(munchausen, self.munchausen_temperature);
            Backup::munchausen(batch, &decision.action_values(present), &next_values, settings)?
        } else {
            Backup::greedy(batch, &next_values)?
        };
        let (actions, weights) = (&batch.actions, &batch.weights);
        let loss = if let Decision::Returns(support) = decision {
            losses::categorical_q_learning(&outputs, actions, &backup.distributions(support, &next)?, weights)?
        } else if self.quantiles == 0 {
            losses::q_learning(&outputs, actions, &Vec::from_iter(backup.targets(&next)?), weights, huber_threshold)?
        } else {
            losses::quantile_q_learning(
                &outputs,
                &fractions,
                actions,
                &backup.targets(&next)?,
                weights,
                huber_threshold,
            )?
        };
        q.backward(&loss.gradient)?;
        Ok((loss, next_values.mean().unwrap_or_default()))
    }
}

impl Agent for Dqn {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.core.store_hidden_state(&self.q, &mut self.hidden_state, states)?;
        self.core.epsilon_greedy(states, &self.exploration(), || {
            self.q.draw_noise()?;
            let outputs = self.hidden_state.step(&mut self.q, Query::act(states), &Observations::of(states)?)?;
            Ok(self.decision.action_values(outputs))
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        if self.settings.restart_exploration && transitions.iter().any(|step| step.next.reward != 0.0) {
            self.unrewarded_steps.get_or_insert(self.core.steps());
        }
        (0..self.core.observe(transitions, [&mut self.q])?).try_for_each(|_| self.update())
    }

    fn exploring_actor(&self) -> Result<Actor> {
        Ok(self.actor()?.with_epsilon(self.core.epsilon(&self.exploration())).with_noisy_layers())
    }

    fn actor(&self) -> Result<Actor> {
        Ok(Actor::new(&self.q, self.decision)?.with_epsilon(self.settings.test_exploration))
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.q)
    }

    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        Some(&mut self.core.replay)
    }

    fn updates(&self) -> u64 {
        self.q.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        scalars.set("rollout/exploration_rate", self.core.epsilon(&self.exploration()));
        self.core.averages.report(scalars);
        self.q.report("train/", scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        let outputs = self.hidden_state.step(&mut self.q.frozen()?, Query::peek(states), &Observations::of(states)?)?;
        Ok(self.decision.action_values(outputs))
    }
}

impl Checkpoint for Dqn {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(pending) = self.pending.take_if(|_| archive.is_loading()) {
            self.q.finish_gradients(pending)?;
            self.q.take_gradients()?;
        }
        archive.child("q", &mut self.q)?;
        archive.child("hidden_state", &mut self.hidden_state)?;
        if self.settings.background_updates && !archive.is_model() {
            let mut seed = self.next_update.as_ref().map(|&(_, seed)| seed);
            archive.value("next_seed", &mut seed)?;
            let batch =
                self.next_update.take().map_or_else(|| self.core.replay.empty_batch().into(), |(batch, _)| batch);
            self.next_update = seed.map(|seed| (batch, seed));
            if let Some((batch, _)) = &mut self.next_update {
                archive.child("next_batch", Arc::make_mut(batch))?;
            }
        }
        if self.settings.restart_exploration {
            archive.value("unrewarded_steps", &mut self.unrewarded_steps)?;
        }
        self.core.checkpoint(archive)
    }
}
