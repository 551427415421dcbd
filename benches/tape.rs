//! The speed of a DQN whose loss is on the tape, as a ratio to the stock one on the workload `dqn-cartpole` in the same run.
//!
//!     cargo bench --bench tape

use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, Setup};
use autodidact::approximation::{Approximation, Layer, Network, Role, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{self, Actions, Observations, States, Transitions};
use autodidact::policies::{Actor, Decision, epsilon_greedy};
use autodidact::presets::{PresetFile, classic_control};
use autodidact::{Experiment, Result, losses, memory::ReplayBuffer, random::Random};

const ROUNDS: usize = 5;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Settings(DqnHyperparameters);

impl Algorithm for Settings {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (dqn, head) = (self.0, Layer::dense(setup.discrete_actions()?));
        let network = Network::new(&setup.observation_space, dqn.architecture(setup, Role::Both).trunk()).head([head]);
        let q = dqn.approximation(setup, "q", network).target(Target::copy(dqn.target_period_updates)).build()?;
        let (replay, random) = (dqn.replay_buffer(setup)?, setup.random("agent"));
        Ok(Box::new(Taped { dqn, setup: setup.clone(), q, replay, random, steps: 0 }))
    }
}

struct Taped {
    dqn: DqnHyperparameters,
    setup: Setup,
    q: Approximation,
    replay: ReplayBuffer,
    random: Random,
    steps: u64,
}

impl Agent for Taped {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let scheduled = self.dqn.exploration.at(self.steps, self.setup.schedule_steps);
        let epsilon = if self.dqn.is_warming_up(self.steps) { 1.0 } else { scheduled };
        epsilon_greedy(states, &self.setup.action_space, epsilon, &mut self.random, || {
            self.q.predict(&Observations::of(states)?)
        })
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.replay.store(transitions)?;
        self.steps += 1;
        for _ in 0..self.dqn.updates_due(self.steps - 1, self.steps) {
            let batch = self.replay.sample(self.dqn.minibatch_size, &mut self.random)?;
            let next = self.q.target(&batch.next_states)?;
            let loss = losses::differentiate(&self.q.forward(&batch.states)?, |q| {
                let targets = q.lift(&next).row_maxima() * &batch.discounts + &batch.rewards;
                (q.pick(&batch.actions) - targets).huber(1.0) * &batch.weights
            })?;
            self.q.backward(&loss.gradient).and_then(|()| self.q.step())?;
        }
        Ok(())
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.q, Decision::Values)
    }

    fn updates(&self) -> u64 {
        self.q.updates()
    }
}

impl Checkpoint for Taped {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("q", &mut self.q)
    }
}

fn main() -> Result<()> {
    let env = environments::named("CartPole-v1")?;
    let workload = PresetFile::load(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/dqn-cartpole.toml"))?;
    let stock = classic_control::dqn().file(&workload).env(&env).threads(1);
    let builders = [stock.clone().with_algorithm("taped", Settings).erase(), stock.erase()];
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let [taped, fused] = builders.clone().map(|builder| {
            let mut experiment = Experiment::builder(builder.build()?, &env).without_files().quiet().build()?;
            experiment.train(experiment.preset().steps()).map(|progress| progress.steps_per_second)
        });
        ratios.push(taped? / fused?);
    }
    ratios.sort_by(f64::total_cmp);
    println!(
        "on the tape: {:.2} of the fused speed ({:.2} to {:.2})",
        ratios[ROUNDS / 2],
        ratios[0],
        ratios[ROUNDS - 1]
    );
    Ok(())
}
