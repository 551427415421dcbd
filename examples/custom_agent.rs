//! A new agent on the public API: a DQN whose network also learns to predict how the observation will change.
//! The stock runner trains it beside the stock DQN.

use autodidact::agents::{
    Agent, Algorithm, Architecture, CommonHyperparameters, DqnHyperparameters, OffPolicyCore, Setup,
};
use autodidact::approximation::{Approximation, Layer, Network, Role, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{self, Actions, Observations, States, Transitions};
use autodidact::logging::Scalars;
use autodidact::memory::{Batch, ReplayBuffer};
use autodidact::ndarray::{Array2, s};
use autodidact::policies::{Actor, Decision, best_action};
use autodidact::presets::classic_control;
use autodidact::{Error, Experiment, Result, losses};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Hyperparameters {
    #[serde(flatten)]
    dqn: DqnHyperparameters,
    /// The weight of the prediction's squared error.
    prediction_coefficient: f64,
}

impl Algorithm for Hyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        &self.dqn
    }

    /// DQN's other switches, such as `dueling`, are not listed, so setting one is refused.
    fn borrowed_settings(&self) -> Option<&[&str]> {
        Some(&[
            "exploration",
            "target_period_updates",
            "huber_threshold",
            "prioritized",
            "priority_exponent",
            "importance_exponent",
        ])
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (dqn, actions) = (&self.dqn, setup.discrete_actions()?);
        // The outputs are a value for each action, and then a predicted change for each action.
        let network = Network::new(&setup.observation_space, Architecture::new(dqn, setup, Role::Both).trunk())
            .head([Layer::dense(actions)])
            .head([Layer::dense(actions * setup.observation_space.size())]);
        Ok(Box::new(PredictiveDqn {
            network: dqn.approximation(setup, "q", network).target(Target::copy(dqn.target_period_updates)).build()?,
            core: OffPolicyCore::new(dqn, setup)?.with_priorities(&dqn.priorities())?,
            settings: self,
        }))
    }
}

struct PredictiveDqn {
    settings: Hyperparameters,
    core: OffPolicyCore,
    network: Approximation,
}

impl PredictiveDqn {
    fn update(&mut self) -> Result<()> {
        let (dqn, actions) = (&self.settings.dqn, self.core.setup.discrete_actions()?);
        let batch = self.core.sample()?;
        let next = self.network.target(&batch.next_states)?;
        let best = |row| next[[row, best_action(next.slice(s![row, ..actions]), batch.next_legal_actions(row))]];
        let targets =
            losses::bootstrap(&batch.rewards, &batch.discounts, &Vec::from_iter((0..next.nrows()).map(best)))?;

        let outputs = self.network.forward(&batch.states)?;
        let mut loss = losses::q_learning(&outputs, &batch.actions, &targets, &batch.weights, dqn.huber_threshold)?;
        self.core.update_priorities(&batch, &loss.errors)?;
        let prediction_loss = self.add_prediction_gradient(&batch, &outputs, &mut loss.gradient)?;
        self.core.averages.add("train/loss", loss.value);
        self.core.averages.add("train/prediction_loss", prediction_loss);
        self.network.backward(&loss.gradient)?;
        self.network.step()
    }

    /// Returns the mean squared error of the changes that were predicted for the actions taken.
    fn add_prediction_gradient(&self, batch: &Batch, outputs: &Array2<f32>, gradient: &mut Array2<f32>) -> Result<f32> {
        let floats = batch.states.as_floats().zip(batch.next_states.as_floats());
        let (before, after) = floats.ok_or_else(|| Error::invalid("this agent needs observations of floats"))?;
        let (actions, size) = (self.core.setup.discrete_actions()?, self.core.setup.observation_space.size());
        let (share, mut loss) = ((before.len() as f32).recip(), 0.0);
        for (index, (before, after)) in before.iter().zip(after).enumerate() {
            let row = index / size;
            let place = [row, actions + batch.actions[row] * size + index % size];
            let error = outputs[place] - (after - before);
            loss += share * error * error;
            gradient[place] = self.settings.prediction_coefficient as f32 * share * 2.0 * error;
        }
        Ok(loss)
    }
}

impl Agent for PredictiveDqn {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let actions = self.core.setup.discrete_actions()?;
        self.core.epsilon_greedy(states, &self.settings.dqn.exploration, || {
            Ok(self.network.predict(&Observations::of(states)?)?.slice_move(s![.., ..actions]))
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        (0..self.core.observe(transitions, [&mut self.network])?).try_for_each(|_| self.update())
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.network, Decision::Values)
    }

    fn replay(&mut self) -> Option<&mut ReplayBuffer> {
        Some(&mut self.core.replay)
    }

    fn updates(&self) -> u64 {
        self.network.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.core.averages.report(scalars);
        self.network.report("train/", scalars)
    }
}

impl Checkpoint for PredictiveDqn {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("network", &mut self.network)?;
        archive.child("core", &mut self.core)
    }
}

fn main() -> Result<()> {
    let env = environments::named("CartPole-v1")?;
    // With one-step transitions, the next state is the very next observation.
    let stock = classic_control::dqn().env(&env).set("return_steps=1");
    let predictive =
        stock.clone().with_algorithm("predictive_dqn", |dqn| Hyperparameters { dqn, prediction_coefficient: 1.0 });
    for builder in [stock.erase(), predictive.erase()] {
        let mut experiment = Experiment::new(builder.build()?, &env)?;
        experiment.train(50_000)?;
        let test = experiment.test(100)?;
        println!("{}: {test}", experiment.preset().name());
    }
    Ok(())
}
