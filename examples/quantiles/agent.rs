//! QR-DQN (Dabney et al. 2018) written from the start, with its loss on the tape and no derivative in it.

use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, OffPolicyCore, Setup};
use autodidact::approximation::{Approximation, Layer, Network, Role, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{Actions, Observations, States, Transitions};
use autodidact::policies::{Actor, Decision};
use autodidact::{Result, losses, ndarray::Array2};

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
        Ok(Box::new(Quantiles { core: OffPolicyCore::new(&dqn, setup)?, q, dqn }))
    }
}

struct Quantiles {
    dqn: DqnHyperparameters,
    core: OffPolicyCore,
    q: Approximation,
}

impl Agent for Quantiles {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let values = || Ok(DECISION.action_values(self.q.predict(&Observations::of(states)?)?));
        self.core.epsilon_greedy(states, &self.dqn.exploration, values)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        for _ in 0..self.core.observe(transitions, [&mut self.q])? {
            let batch = self.core.sample()?;
            let next = self.q.target(&batch.next_states)?;
            let targets = losses::Backup::greedy(&batch, &DECISION.action_values(next.clone()))?.targets(&next)?;
            let fractions = Array2::from_shape_fn((1, COUNT), |(_, place)| (place as f32 + 0.5) / COUNT as f32);
            let loss = losses::differentiate(&self.q.forward(&batch.states)?, |z| {
                let errors = z.lift(&targets).tile(COUNT) - z.pick_groups(&batch.actions, COUNT).repeat(COUNT);
                ((z.lift(&fractions).repeat(COUNT) - errors.is_negative()).abs() * errors.huber(0.05)).mean()
            })?;
            self.q.backward(&loss.gradient)?;
            self.q.step()?;
        }
        Ok(())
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
        archive.child("core", &mut self.core)
    }
}
