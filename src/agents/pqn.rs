//! Q-learning with no replay and no target network: PQN (Gallici et al. 2024). With one-step rollouts and one pass it
//! is online Q-learning (Watkins 1989) or, by a switch, SARSA (Rummery and Niranjan 1994).

use derive_more::{Deref, DerefMut};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::agents::{ActionSupport, Agent, Algorithm, Architecture, CommonHyperparameters, Recurrent, Setup};
use crate::approximation::{Approximation, Layer, Network, Role};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Actions, Observations, State, States, Transitions};
use crate::logging::{Averages, Scalars};
use crate::memory::Rollout;
use crate::policies::{Actor, Decision, HiddenState, Query, best_action, epsilon_greedy};
use crate::random::Random;
use crate::schedule::Schedule;
use crate::{Result, ensure_within, losses};

/// The hyperparameters of [`Pqn`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct PqnHyperparameters {
    /// The hyperparameters of every algorithm.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub common: CommonHyperparameters,
    /// The steps of each parallel environment in one rollout.
    pub n_steps: usize,
    /// The λ of Q(λ): from 0, for one-step targets, to 1, for all the rewards of the rollout.
    pub q_lambda: f64,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The transitions in one update.
    pub minibatch_size: usize,
    /// Bootstrap from the action that is taken next, and not from the best.
    pub sarsa: bool,
    /// The chance of a random action.
    pub exploration: Schedule,
    /// The chance of a random action in a test.
    pub test_exploration: f64,
    /// The recurrent layer before the hidden layers. It learns from sequences of `n_steps`.
    #[serde(default)]
    pub recurrent: Recurrent,
    /// The width of the recurrent layer.
    #[serde(default = "Recurrent::default_width")]
    pub recurrent_width: usize,
}

impl Algorithm for PqnHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn suits_several_ranks(&self) -> bool {
        true
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Discrete
    }

    fn steps_before_learning(&self) -> u64 {
        (self.n_steps.saturating_sub(1) * self.n_envs) as u64
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(Pqn::new(self, setup)?))
    }
}

/// Parallelised Q-network (PQN), and as its settings VQN and VSARSA. It learns Q(λ) from rollouts, with no replay or target network.
///
/// The preset `vqn`, vanilla Q-network, has `n_steps = 1`, and `vsarsa` has `sarsa` too.
#[derive(Debug)]
#[doc(alias("VQN", "VSARSA", "SARSA"))]
pub struct Pqn {
    settings: PqnHyperparameters,
    setup: Setup,
    q: Approximation,
    hidden_state: HiddenState,
    rollout: Rollout,
    /// For each environment, the action that SARSA has already bootstrapped from and so must take.
    promised: Actions,
    exploration: Random,
    shuffling: Random,
    steps: u64,
    averages: Averages,
    /// Whether the rollout that ends the schedule is learned from. A run that began without that goes on so.
    learns_last_rollout: bool,
}

impl Pqn {
    /// An untrained agent.
    pub fn new(settings: PqnHyperparameters, setup: &Setup) -> Result<Self> {
        ensure_within("n_steps", settings.n_steps, 1..=1_000_000)?;
        ensure_within("q_lambda", settings.q_lambda, 0.0..=1.0)?;
        ensure_within("epochs", settings.epochs, 1..=10_000)?;
        ensure_within("minibatch_size", settings.minibatch_size, 1..=1_000_000)?;
        ensure_within("test_exploration", settings.test_exploration, 0.0..=1.0)?;
        settings.exploration.ensure_within("exploration", 0.0..=1.0)?;
        ensure_within("recurrent_width", settings.recurrent_width, 1..=4096)?;
        let parts = Architecture::new(&settings, setup, Role::Both)
            .with_recurrent(settings.recurrent, settings.recurrent_width);
        setup.discrete_actions()?;
        let head = parts.action_outputs(1, 0, |outputs| vec![parts.output(Layer::dense(outputs.len()), 1.0)])?;
        let network = Network::new(&setup.observation_space, parts.trunk()).head(head);
        Ok(Self {
            q: settings.approximation(setup, "q", network).build()?,
            rollout: Rollout::new(&setup.observation_space, settings.n_steps * settings.n_envs),
            hidden_state: HiddenState::default(),
            promised: Vec::new(),
            exploration: setup.random("exploration"),
            shuffling: setup.random("minibatches"),
            steps: 0,
            averages: Averages::default(),
            learns_last_rollout: true,
            setup: setup.clone(),
            settings,
        })
    }

    fn epsilon(&self) -> f64 {
        self.settings.exploration_at(&self.settings.exploration, self.steps, &self.setup)
    }

    /// The action whose value each transition bootstraps from.
    fn next_actions(&mut self, rollout: &Rollout, next_values: &Array2<f32>) -> Result<Actions> {
        let nexts = rollout.transitions().iter().map(|step| &step.next);
        if !self.settings.sarsa {
            let best = |(next, values): (&State, _)| best_action(values, next.legal_actions.as_deref()).into();
            return Ok(nexts.zip(next_values.outer_iter()).map(best).collect());
        }
        let (nexts, epsilon): (Vec<State>, _) = (nexts.cloned().collect(), self.epsilon());
        let values = || Ok(next_values.clone());
        let drawn = epsilon_greedy(&nexts, &self.setup.action_space, epsilon, &mut self.exploration, values)?;
        let taken = |(drawn, successor): (Action, &Option<usize>)| {
            successor.map_or(drawn, |next| rollout.transitions()[next].action.clone())
        };
        Ok(drawn.into_iter().zip(rollout.successors()).map(taken).collect())
    }

    fn update(&mut self, rollout: &Rollout, n_envs: usize) -> Result<()> {
        let columns = 0..self.q.memory_size();
        let [values, next_values] = match columns.is_empty() {
            true => rollout.recall(|observations| self.q.predict(observations))?,
            false => rollout.unroll(&mut self.q, columns.clone())?,
        };
        let next_actions = self.next_actions(rollout, &next_values)?;
        if self.settings.sarsa {
            self.promised = next_actions[rollout.len() - n_envs..].to_vec();
        }
        let value = |(row, action): (usize, &Action)| Ok(next_values[[row, action.discrete()?]]);
        let next_values = next_actions.iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
        let returns =
            losses::lambda_returns(rollout, &next_values, self.settings.discount_factor, self.settings.q_lambda)?;
        self.averages.add("train/q_value", values.mean().unwrap_or_default());

        for rows in rollout.minibatches(self.settings.epochs, self.settings.minibatch_size, &mut self.shuffling) {
            let batch = rollout.minibatch(rows)?;
            let actions = batch.steps.iter().map(|step| step.action.discrete()).collect::<Result<Vec<_>>>()?;
            let weights = Vec::from_iter(batch.steps.iter().map(|step| f32::from(!step.state.idle)));
            let values = batch.with_inputs(columns.clone(), |inputs| self.q.forward(inputs))?;
            let loss = losses::q_learning(&values, &actions, &batch.pick(&returns), &weights, f64::INFINITY)?;
            self.averages.add("train/loss", loss.value);
            self.q.backward(&loss.gradient)?;
            self.q.step()?;
        }
        Ok(())
    }
}

impl Agent for Pqn {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let epsilon = self.epsilon();
        // A recurrent network must see every state, even one whose action is random.
        let mut recurrent_values = None;
        if self.q.memory_size() > 0 {
            self.rollout.remember_hidden_state(&self.hidden_state.rows(&self.q, states.len())?);
            recurrent_values =
                Some(self.hidden_state.step(&mut self.q, Query::act(states), &Observations::of(states)?)?);
        }
        let predict = || self.q.predict(&Observations::of(states)?).inspect(|values| self.rollout.remember(values));
        let values = || recurrent_values.map_or_else(predict, Ok);
        let mut actions = epsilon_greedy(states, &self.setup.action_space, epsilon, &mut self.exploration, values)?;
        for ((action, state), promised) in actions.iter_mut().zip(states).zip(self.promised.drain(..)) {
            if !state.first {
                *action = promised;
            }
        }
        Ok(actions)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.rollout.store(transitions);
        self.steps += self.setup.steps_in(transitions);
        let Some(rollout) = self.rollout.take_if_full() else { return Ok(()) };
        let gathered = if self.learns_last_rollout { rollout.len() } else { 0 };
        self.q.set_learning_rate(self.settings.learning_rate_for(self.steps, gathered, &self.setup));
        self.update(&rollout, transitions.len())
    }

    fn exploring_actor(&self) -> Result<Actor> {
        Ok(self.actor()?.with_epsilon(self.epsilon()))
    }

    fn actor(&self) -> Result<Actor> {
        Ok(Actor::new(&self.q, Decision::Values)?.with_epsilon(self.settings.test_exploration))
    }

    fn acting_network(&mut self) -> Option<&mut Approximation> {
        Some(&mut self.q)
    }

    fn updates(&self) -> u64 {
        self.q.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        scalars.set("rollout/exploration_rate", self.epsilon());
        self.averages.report(scalars);
        self.q.report("train/", scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.hidden_state.step(&mut self.q, Query::peek(states), &Observations::of(states)?)
    }
}

impl Checkpoint for Pqn {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.note_update_rows(self.settings.minibatch_size.min(self.settings.n_steps * self.settings.n_envs));
        archive.child("q", &mut self.q)?;
        archive.child("hidden_state", &mut self.hidden_state)?;
        archive.child("rollout", &mut self.rollout)?;
        archive.value("promised", &mut self.promised)?;
        archive.child("exploration", &mut self.exploration)?;
        archive.child("shuffling", &mut self.shuffling)?;
        archive.child("averages", &mut self.averages)?;
        self.learns_last_rollout &= archive.is_model() || archive.holds("learns_last_rollout");
        if self.learns_last_rollout {
            archive.value("learns_last_rollout", &mut self.learns_last_rollout)?;
        }
        archive.value("steps", &mut self.steps)
    }
}
