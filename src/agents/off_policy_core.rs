use std::sync::Arc;

use ndarray::{Array2, Axis, aview1};

use super::{OffPolicyHyperparameters, PriorityHyperparameters, Setup};
use crate::Result;
use crate::approximation::Approximation;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, States, Transitions};
use crate::error::{ensure, ensure_within};
use crate::logging::Averages;
use crate::losses::{self, Loss};
use crate::memory::{Batch, ReplayBuffer, Sequences};
use crate::policies::{Actor, Decision, Exploration, HiddenState, epsilon_greedy, random_action};
use crate::random::Random;
use crate::schedule::Schedule;

/// What every off-policy agent has beside its networks: the replay buffer with its priorities and hindsight, the warm-up, the
/// schedule of updates, the random streams and the logged means. It is one child of the agent's [`Checkpoint`].
///
/// ```
/// use autodidact::agents::OffPolicyCore;
/// use autodidact::losses::{self, Backup};
/// use autodidact::{Result, approximation::Approximation, environments::Transitions};
///
/// /// Q-learning on every step of sequences of five.
/// fn observe(core: &mut OffPolicyCore, q: &mut Approximation, transitions: &Transitions) -> Result<()> {
///     for _ in 0..core.observe(transitions, [&mut *q])? {
///         let sequences = core.sample_sequences(5)?;
///         for (time, step) in sequences.steps.iter().enumerate() {
///             let next = q.target(&step.next_states)?;
///             let targets = Vec::from_iter(Backup::greedy(step, &next)?.targets(&next)?);
///             // The weights are 0 past an episode's end.
///             let loss = losses::q_learning(&q.forward(&step.states)?, &step.actions, &targets, &step.weights, 1.0)?;
///             q.backward(&loss.gradient)?;
///             if time == 0 {
///                 core.update_priorities(&sequences.start, &loss.errors)?;
///                 core.averages.add("train/loss", loss.value);
///             }
///         }
///         q.step()?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct OffPolicyCore {
    /// What the agent was made for.
    pub setup: Setup,
    /// The buffer, for [`Agent::replay`](super::Agent::replay) and for [extra columns](ReplayBuffer::add_column).
    pub replay: ReplayBuffer,
    /// The random stream for acting.
    pub exploration: Random,
    /// The random stream for updates.
    pub sampling: Random,
    /// The means to report in [`Agent::diagnostics`](super::Agent::diagnostics).
    pub averages: Averages,
    settings: OffPolicyHyperparameters,
    steps: u64,
    /// `None` unless replay is prioritised.
    importance_exponent: Option<Schedule>,
    /// The sequences in an update. It is `None` unless the networks are recurrent.
    sequences: Option<usize>,
}

impl OffPolicyCore {
    /// Checks the hyperparameters, and starts with an empty buffer.
    pub fn new(settings: &OffPolicyHyperparameters, setup: &Setup) -> Result<Self> {
        Ok(Self::of(settings, setup, settings.replay_buffer(setup)?, None))
    }

    /// As [`new`](Self::new), for an agent whose networks may be recurrent. It must give them [`Batch::inputs`] and
    /// [`Batch::next_inputs`] in its updates, and act through a [`HiddenState`], which it [stores](Self::store_hidden_state).
    pub fn recurrent(settings: &OffPolicyHyperparameters, setup: &Setup) -> Result<Self> {
        let (replay, sequences) = (settings.empty_buffer(setup)?, settings.sequences(setup)?);
        if sequences.is_some() {
            replay.ensure_no_hindsight().map_err(|error| error.context("a recurrent agent learns from sequences"))?;
        }
        Ok(Self::of(settings, setup, replay, sequences))
    }

    fn of(settings: &OffPolicyHyperparameters, setup: &Setup, replay: ReplayBuffer, sequences: Option<usize>) -> Self {
        Self {
            setup: setup.clone(),
            replay,
            exploration: setup.random("exploration"),
            sampling: setup.random("replay"),
            averages: Averages::default(),
            settings: settings.clone(),
            steps: 0,
            importance_exponent: None,
            sequences,
        }
    }

    /// Prioritises replay if `prioritized` is on. The agent must then weight its loss by [`Batch::weights`] and call
    /// [`update_priorities`](Self::update_priorities), or let [`prioritize`](Self::prioritize) do both.
    /// If it has [`borrowed_settings`](super::Algorithm::borrowed_settings), those must name the three settings of priorities.
    pub fn with_priorities(mut self, settings: &PriorityHyperparameters) -> Result<Self> {
        ensure_within("priority_exponent", settings.priority_exponent, 0.0..=2.0)?;
        settings.importance_exponent.ensure_within("importance_exponent", 0.0..=1.0)?;
        if settings.prioritized {
            self.replay = self.replay.with_priorities(settings.priority_exponent);
            self.importance_exponent = Some(settings.importance_exponent.clone());
        }
        Ok(self)
    }

    /// Whether [`with_priorities`](Self::with_priorities) has turned priorities on.
    pub fn is_prioritized(&self) -> bool {
        self.importance_exponent.is_some()
    }

    /// The steps so far, over all parallel environments.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// A schedule's present value.
    pub fn scheduled(&self, schedule: &Schedule) -> f64 {
        schedule.at(self.steps, self.setup.schedule_steps)
    }

    /// Keeps a network's hidden state with the transitions that will follow from these states, so that a replayed sequence can start
    /// from it. Call it in `act`, before the hidden state moves on. It does nothing for a network that is not recurrent.
    pub fn store_hidden_state(
        &mut self,
        network: &Approximation,
        hidden_state: &mut HiddenState,
        states: &States,
    ) -> Result<()> {
        if network.memory_size() > 0 {
            let mut rows = hidden_state.rows(network, states.len())?;
            rows.outer_iter_mut().zip(states).filter(|(_, state)| state.first).for_each(|(mut row, _)| row.fill(0.0));
            self.replay.set_hidden_state(network.name(), rows);
        }
        Ok(())
    }

    fn is_warming_up(&self) -> bool {
        self.steps < self.settings.replay_start_size as u64 && !self.settings.is_fine_tuning(&self.setup)
    }

    /// Acts at random until `replay_start_size` steps have been taken, unless the run starts from a model, and then by
    /// [`Decision::actions`]. If the networks are
    /// recurrent, `outputs` is called at every step, so that their hidden states move on.
    pub fn explore(
        &mut self,
        states: &States,
        decision: Decision,
        exploration: Exploration,
        outputs: impl FnOnce() -> Result<Array2<f32>>,
    ) -> Result<Actions> {
        let (space, outputs) = (&self.setup.action_space, self.early_if_recurrent(outputs)?);
        if self.is_warming_up() {
            return Ok(states.iter().map(|state| random_action(space, state, &mut self.exploration)).collect());
        }
        decision.actions(states, space, exploration, &mut self.exploration, outputs)
    }

    /// An [exploring actor](super::Agent::exploring_actor): one that acts at random in the warm-up, and after it what `explore` makes.
    pub fn unless_warming_up(&self, actor: Actor, explore: impl FnOnce(Actor) -> Actor) -> Actor {
        if self.is_warming_up() { actor.with_epsilon(1.0) } else { explore(actor) }
    }

    /// Calls `outputs` at once if the networks are recurrent, and otherwise leaves that to whoever needs them.
    fn early_if_recurrent<F>(&self, outputs: F) -> Result<impl FnOnce() -> Result<Array2<f32>> + use<F>>
    where
        F: FnOnce() -> Result<Array2<f32>>,
    {
        let early = if self.sequences.is_some() { Ok(outputs()?) } else { Err(outputs) };
        Ok(|| early.or_else(|outputs| outputs()))
    }

    /// The chance of a random action: 1 in the warm-up, and then the schedule's value.
    pub fn epsilon(&self, exploration: &Schedule) -> f64 {
        if self.is_warming_up() { 1.0 } else { self.settings.exploration_at(exploration, self.steps, &self.setup) }
    }

    /// Acts by [`epsilon_greedy`], with the chance that [`epsilon`](Self::epsilon) gives.
    pub fn epsilon_greedy(
        &mut self,
        states: &States,
        exploration: &Schedule,
        values: impl FnOnce() -> Result<Array2<f32>>,
    ) -> Result<Actions> {
        let values = self.early_if_recurrent(values)?;
        epsilon_greedy(states, &self.setup.action_space, self.epsilon(exploration), &mut self.exploration, values)
    }

    /// Stores one step of each parallel environment, gives the networks their scheduled learning rate, and returns the number of
    /// updates that are now due.
    pub fn observe<'a>(
        &mut self,
        transitions: &Transitions,
        networks: impl IntoIterator<Item = &'a mut Approximation>,
    ) -> Result<u64> {
        self.replay.store(transitions)?;
        let before = self.steps;
        self.advance(self.setup.steps_in(transitions), networks);
        Ok(self.settings.updates_due(before, self.steps))
    }

    /// Takes the place of [`observe`](Self::observe) in [`Agent::learn_offline`](super::Agent::learn_offline): it counts one step,
    /// for which `gradient_steps` updates are due.
    pub fn step_offline<'a>(&mut self, networks: impl IntoIterator<Item = &'a mut Approximation>) -> u64 {
        self.advance(1, networks);
        self.settings.gradient_steps
    }

    fn advance<'a>(&mut self, steps: u64, networks: impl IntoIterator<Item = &'a mut Approximation>) {
        self.steps += steps;
        if let Some(exponent) = &self.importance_exponent {
            self.replay.set_importance_exponent(self.scheduled(exponent));
        }
        let learning_rate = self.settings.learning_rate_at(self.steps, &self.setup);
        for network in networks {
            network.set_learning_rate(learning_rate);
            network.set_statistics_share(self.settings.fine_tuning_share(self.steps, &self.setup));
        }
    }

    /// Draws `minibatch_size` transitions. For recurrent networks they come [in sequences](ReplayBuffer::sample_with_history), and
    /// their number varies.
    pub fn sample(&mut self) -> Result<Arc<Batch>> {
        let OffPolicyHyperparameters { minibatch_size, sequence_length, burn_in_steps, .. } = self.settings;
        match self.sequences {
            Some(count) => self.replay.sample_with_history(count, sequence_length, burn_in_steps, &mut self.sampling),
            None => self.replay.sample(minibatch_size, &mut self.sampling),
        }
    }

    /// Draws `minibatch_size` [`Sequences`] of `length` steps.
    pub fn sample_sequences(&mut self, length: usize) -> Result<Arc<Sequences>> {
        self.replay.sample_sequences(self.settings.minibatch_size, length, &mut self.sampling)
    }

    /// Sets the priorities of a batch's transitions from their errors. Without priorities it does nothing.
    pub fn update_priorities(&mut self, batch: &Batch, errors: &[f32]) -> Result<()> {
        let (rows, given) = (batch.weights.len(), errors.len());
        let fits = given == rows || !self.is_prioritized();
        ensure!(fits, "`prioritized` needs an error for each of a batch's {rows} rows, and was given {given}");
        self.replay.update_priorities(batch, errors);
        Ok(())
    }

    /// Applies prioritised replay to a loss that took no weights: it updates the priorities from the loss's errors, and multiplies
    /// each row of its gradient by that row's importance weight. Without priorities it does nothing.
    pub fn prioritize(&mut self, batch: &Batch, mut loss: Loss) -> Result<Loss> {
        if self.is_prioritized() {
            let (rows, shape) = (batch.weights.len(), loss.gradient.dim());
            ensure!(shape.0 == rows, "a batch of {rows} rows was given a gradient of the shape {shape:?}");
            self.update_priorities(batch, &loss.errors)?;
            loss.gradient *= &aview1(&batch.weights).insert_axis(Axis(1));
        }
        Ok(loss)
    }

    /// [`losses::regression`] of each critic's column of `values`, [prioritised](Self::prioritize) by the critics' mean absolute error.
    pub fn critic_loss(&mut self, batch: &Batch, values: &Array2<f32>, targets: &[f32], weight: f64) -> Result<Loss> {
        let mut loss = losses::regression(values, targets, weight)?;
        if self.is_prioritized() {
            let rows = values.outer_iter().zip(targets);
            loss.errors = rows.map(|(values, &target)| (&values - target).abs().mean().unwrap_or_default()).collect();
        }
        self.prioritize(batch, loss)
    }
}

impl Checkpoint for OffPolicyCore {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let states = self.settings.burn_in_steps + self.settings.sequence_length + self.settings.return_steps;
        archive.note_update_rows(self.sequences.map_or(self.settings.minibatch_size, |count| count * states));
        if self.sequences.is_some() {
            // That is the most that an actor's and a critic's LSTM store.
            archive.estimates_growth(4 * self.settings.recurrent_width * size_of::<f32>(), self.replay.capacity());
        }
        archive.child("replay", &mut self.replay)?;
        archive.child("exploration", &mut self.exploration)?;
        archive.child("sampling", &mut self.sampling)?;
        archive.child("averages", &mut self.averages)?;
        archive.value("steps", &mut self.steps)
    }
}
