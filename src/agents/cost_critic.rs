use super::{Architecture, OnPolicyHyperparameters, Setup};
use crate::approximation::{Approximation, Layer, Network, Role};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{State, States, Transition, Transitions};
use crate::memory::Rollout;
use crate::policies::{HiddenState, Query};
use crate::random::Random;
use crate::{Result, losses};

/// An on-policy agent's critic for one limit. It keeps a rollout of its own, whose rewards come from
/// [`Constraints::reward`](super::Constraints::reward).
#[derive(Debug)]
pub struct CostCritic {
    /// The value network.
    pub network: Approximation,
    settings: OnPolicyHyperparameters,
    hidden_state: HiddenState,
    rollout: Rollout,
    shuffling: Random,
}

impl CostCritic {
    /// An untrained critic for the limit with this index.
    pub fn new(settings: &OnPolicyHyperparameters, setup: &Setup, limit: usize) -> Result<Self> {
        let (parts, name) = (Architecture::new(settings, setup, Role::Critic), format!("cost_critic{limit}"));
        let network = Network::new(&setup.observation_space, settings.trunk(parts));
        Ok(Self {
            network: settings
                .approximation(setup, &name, network.head([parts.output(Layer::dense(1), 1.0)]))
                .build()?,
            settings: settings.clone(),
            hidden_state: HiddenState::default(),
            rollout: Rollout::new(&setup.observation_space, settings.rollout_size()),
            shuffling: setup.random(&name),
        })
    }

    /// Takes the states that are acted on, which a recurrent network must see.
    pub fn follow(&mut self, states: &States) -> Result<()> {
        if self.network.memory_size() > 0 {
            self.rollout.remember_hidden_state(&self.hidden_state.rows(&self.network, states.len())?);
        }
        self.hidden_state.follow(&mut self.network, Query::act(states))
    }

    /// Stores the steps that followed, with these rewards in place of their own.
    pub fn store(&mut self, transitions: &Transitions, rewards: impl Iterator<Item = f32>) {
        let rewarded = |(step, reward): (&Transition, f32)| Transition {
            next: State { reward, ..step.next.clone() },
            ..step.clone()
        };
        self.rollout.store(&Vec::from_iter(transitions.iter().zip(rewards).map(rewarded)));
    }

    /// Gives the advantage of each step that was stored, then learns from those steps and forgets them.
    pub fn learn(&mut self, epochs: usize, minibatch_size: usize) -> Result<Vec<f32>> {
        let (rollout, columns) = (self.rollout.take(), 0..self.network.memory_size());
        let [values, next_values] = match columns.is_empty() {
            true => rollout.evaluate(|observations| self.network.predict(observations))?,
            false => rollout.unroll(&mut self.network, columns.clone())?,
        }
        .map(Vec::from_iter);
        let mut returns =
            losses::lambda_returns(&rollout, &next_values, self.settings.discount_factor, self.settings.gae_lambda)?;
        let idle = rollout.transitions().iter().enumerate().filter(|(_, step)| step.state.idle);
        idle.for_each(|(row, _)| returns[row] = values[row]);
        for rows in rollout.minibatches(epochs, minibatch_size, &mut self.shuffling) {
            let batch = rollout.minibatch(rows)?;
            let outputs = batch.with_inputs(columns.clone(), |inputs| self.network.forward(inputs))?;
            let loss = losses::regression(&outputs, &batch.pick(&returns), self.settings.value_coefficient)?;
            self.network.backward(&loss.gradient)?;
            self.network.step()?;
        }
        Ok(returns.iter().zip(values).map(|(target, value)| target - value).collect())
    }
}

impl Checkpoint for CostCritic {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("network", &mut self.network)?;
        archive.child("hidden_state", &mut self.hidden_state)?;
        archive.child("rollout", &mut self.rollout)?;
        archive.child("shuffling", &mut self.shuffling)
    }
}
