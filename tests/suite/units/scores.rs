//! The learning table's thresholds, in a stranger's units.

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State};
use autodidact::{Result, presets};

use crate::support::silent;

/// What the rewards are multiplied by. The sensors take the factors and the offsets in turn.
#[derive(Clone, Copy)]
struct Units {
    reward: f32,
    sensors: [(f32, f32); 3],
}

/// A run's seed is one more than its place here.
const UNITS: [Units; 3] = [
    Units { reward: 100.0, sensors: [(10.0, 293.15), (0.003, 0.0), (1500.0, 101_325.0)] },
    Units { reward: 0.003, sensors: [(-0.01, 1.0), (57.3, -180.0), (3e4, 0.0)] },
    Units { reward: 7e4, sensors: [(1e-6, 0.0), (1.8, 32.0), (0.3, -40.0)] },
];

struct InUnits(Box<dyn Environment>, Units);

impl InUnits {
    fn converted(&self, mut state: State) -> State {
        for (value, (factor, offset)) in
            state.observation.as_floats_mut().unwrap().iter_mut().zip(self.1.sensors.iter().cycle())
        {
            *value = *value * factor + offset;
        }
        state.reward *= self.1.reward;
        state
    }
}

impl Environment for InUnits {
    fn observation_space(&self) -> Space {
        Space::vector(self.0.observation_space().size())
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.0.reset(seed).map(|state| self.converted(state))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.0.step(action).map(|state| self.converted(state))
    }
}

/// The mean return of a default preset, after so many steps or else its own budget.
pub fn score(agent: &str, environment: &EnvironmentFactory, seed: u64, steps: Option<u64>) -> f64 {
    let builder = presets::named(agent, environment).unwrap().threads(1).seed(seed);
    let mut experiment = silent(if let Some(steps) = steps { builder.steps(steps) } else { builder }, environment);
    experiment.train(experiment.preset().steps()).unwrap();
    experiment.test(100).unwrap().mean()
}

/// With `--nocapture` it prints each seed's score for "Units" in docs/results.md.
fn assert_reach(task: &str, needed: f64, agents: &[&str]) {
    let is_short = |agent: &&&str| {
        let of_seed = |(units, seed): (Units, u64)| {
            let environment = environments::named(task).unwrap().wrap(move |env| Ok(InUnits(env, units))).unwrap();
            score(agent, &environment.renamed("Mine"), seed, None) / f64::from(units.reward)
        };
        let scores = Vec::from_iter(UNITS.into_iter().zip(1..).map(of_seed));
        println!("| {task} | {needed} | `{agent}` | {scores:.0?} |");
        scores.iter().filter(|&&score| score >= needed).count() < 2
    };
    assert_eq!(Vec::from_iter(agents.iter().filter(is_short)), [&""; 0]);
}

const DISCRETE: [&str; 6] = ["dqn", "c51", "rainbow", "iqn", "pqn", "ppo"];

#[test]
fn on_cartpole() {
    assert_reach("CartPole-v1", 475.0, &DISCRETE);
}

#[test]
fn on_acrobot() {
    assert_reach("Acrobot-v1", -100.0, &DISCRETE);
}

#[test]
fn on_pendulum() {
    assert_reach("Pendulum-v1", -200.0, &["sac", "td3", "crossq", "ppo"]);
}
