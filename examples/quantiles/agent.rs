//! QR-DQN (Dabney et al. 2018) written from the start, with its loss on the tape and no derivative in it.

use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, Setup};
use autodidact::approximation::{Approximation, Layer, Network, Role, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{Actions, Observations, States, Transitions};
use autodidact::policies::{Actor, Decision, epsilon_greedy};
use autodidact::{Result, losses, memory::ReplayBuffer, ndarray::Array2, random::Random};

const COUNT: usize = 8;
const DECISION: Decision = Decision::Quantiles { count: COUNT };

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Settings(pub DqnHyperparameters);

impl Algorithm for Settings {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (dqn, head) = (self.0, Layer::dense(setup.discrete_actions()? * COUNT));
        let network = Network::new(&setup.observation_space, dqn.architecture(setup, Role::Both).trunk()).head([head]);
        let q = dqn.approximation(setup, "q", network).target(Target::copy(dqn.target_period_updates)).build()?;
        let (replay, random) = (dqn.replay_buffer(setup)?, setup.random("agent"));
        Ok(Box::new(Quantiles { dqn, setup: setup.clone(), q, replay, random, steps: 0 }))
    }
}

struct Quantiles {
    dqn: DqnHyperparameters,
    setup: Setup,
    q: Approximation,
    replay: ReplayBuffer,
    random: Random,
    steps: u64,
}

impl Agent for Quantiles {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let epsilon = self.dqn.exploration.at(self.steps, self.setup.schedule_steps);
        let values = || Ok(DECISION.action_values(self.q.predict(&Observations::of(states)?)?));
        epsilon_greedy(states, &self.setup.action_space, epsilon, &mut self.random, values)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.replay.store(transitions)?;
        self.steps += transitions.len() as u64;
        self.q.set_learning_rate(self.dqn.learning_rate_at(self.steps, &self.setup));
        (0..self.dqn.updates_due(self.steps - transitions.len() as u64, self.steps)).try_for_each(|_| {
            let batch = self.replay.sample(self.dqn.minibatch_size, &mut self.random)?;
            let next = self.q.target(&batch.next_states)?;
            let targets = losses::Backup::greedy(&batch, &DECISION.action_values(next.clone()))?.targets(&next)?;
            let fractions = Array2::from_shape_fn((1, COUNT), |(_, place)| (place as f32 + 0.5) / COUNT as f32);
            let loss = losses::differentiate(&self.q.forward(&batch.states)?, |z| {
                let errors = z.lift(&targets).tile(COUNT) - z.pick_groups(&batch.actions, COUNT).repeat(COUNT);
                ((z.lift(&fractions).repeat(COUNT) - errors.is_negative()).abs() * errors.huber(0.05)).mean()
            })?;
            self.q.backward(&loss.gradient).and_then(|()| self.q.step())
        })
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.q, DECISION)
    }

    fn updates(&self) -> u64 {
        self.q.updates()
    }
}

impl Checkpoint for Quantiles {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("q", &mut self.q)?;
        archive.child("replay", &mut self.replay)?;
        archive.child("random", &mut self.random)?;
        archive.value("steps", &mut self.steps)
    }
}
