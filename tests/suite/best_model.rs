//! In self-play, evaluations go on telling models apart after random play is always beaten.

use std::path::Path;

use autodidact::environments::{Action, EnvironmentFactory, MultiAgentEnvironment, Observation, Space, State, Turn};
use autodidact::experiments::{ExperimentBuilder, SavedRun, evaluate};
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::{Experiment, Preset, Result};

use crate::support::timeless_logs;

const GATES: usize = 3;
const TURNS: usize = 15;
const MOVES: usize = 8;
const PERIOD: u64 = 8192;
const PATIENCE: u64 = 4;
const BUDGET: u64 = 400_000;

/// The higher score wins. Each of the first turns has a move that is worth more than all the later ones together, which is
/// soon learned and always beats random play. The later turns decide between players who both know that.
/// Points are paid as they are made, and the last turn brings each return to 1, 0 or −1.
#[derive(Default)]
struct Race {
    turn: usize,
    lead: f32,
}

impl Race {
    fn show(&self, reward: f32) -> Turn {
        let seen = Observation::one_hot(self.turn, TURNS + 1);
        let state = |sign: f32| match self.turn {
            TURNS => State::terminal(seen.clone(), sign * reward),
            _ => State::running(seen.clone(), sign * reward),
        };
        Turn::new().show(0, state(1.0)).show(1, state(-1.0))
    }
}

impl MultiAgentEnvironment for Race {
    fn players(&self) -> Vec<String> {
        vec!["a".into(), "b".into()]
    }

    fn observation_space(&self, _: usize) -> Space {
        Space::vector(TURNS + 1)
    }

    fn action_space(&self, _: usize) -> Space {
        Space::discrete(MOVES)
    }

    fn is_simultaneous(&self) -> bool {
        true
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn reset(&mut self, _: u64) -> Result<Turn> {
        *self = Self::default();
        Ok(self.show(0.0))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let points = |player: usize| f32::from(moves[player].1.choices() == [self.turn % MOVES]);
        let reward = if self.turn + 1 == TURNS {
            f32::from(self.lead > 0.0) - f32::from(self.lead < 0.0) - self.lead
        } else {
            (points(0) - points(1)) / if self.turn < GATES { 4.0 } else { 64.0 }
        };
        (self.turn, self.lead) = (self.turn + 1, self.lead + reward);
        Ok(self.show(reward))
    }
}

fn race() -> EnvironmentFactory {
    EnvironmentFactory::game("Race", || Ok(Race::default())).unwrap()
}

fn agent() -> PresetBuilder<AnyAlgorithm> {
    let settings =
        ["hidden_layers=32", "epochs=2", "learning_rate=3e-3", "discount_factor=0", "opponent_pool_period=1024"];
    settings.iter().fold(presets::named("ppo", &race()).unwrap(), |builder, setting| builder.set(setting)).threads(1)
}

fn start(folder: &Path) -> ExperimentBuilder {
    let builder = Experiment::builder(agent().steps(BUDGET).build().unwrap(), &race()).run_dir(folder).quiet();
    builder.eval_every(PERIOD, 40).save_every(PERIOD).stop_without_improvement(PATIENCE)
}

#[test]
fn the_best_model_improves_after_random_play_is_beaten_and_resumes_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, parts] = ["whole", "parts"].map(|name| folder.path().join(name));
    let end = start(&whole).build().unwrap().train(BUDGET).unwrap().steps;
    let [_, progress] = timeless_logs(&whole);
    let column = |name: &str| progress[0].iter().position(|known| known == name).unwrap();
    let (score, step) = (column("eval/mean_reward"), column("time/total_timesteps"));
    let is_perfect = |row: &&Vec<String>| row[score].parse() == Ok(1.0);
    let perfect_at: u64 = progress.iter().find(is_perfect).unwrap()[step].parse().unwrap();
    assert!(perfect_at + PATIENCE * PERIOD < end && end < BUDGET, "perfect at {perfect_at}, stopped at {end}");

    let load = |name: &str| Preset::load(whole.join(name)).unwrap().test_agent().unwrap();
    let pair = load("best.safetensors").against(load(&format!("model-{perfect_at}.safetensors")));
    assert_eq!(evaluate(&pair, &race(), 2, 0, 1).unwrap().wins(), Some(2));

    let first_part = perfect_at + PERIOD + 512;
    start(&parts).build().unwrap().train(first_part).unwrap();
    let resumed = SavedRun::open(&parts).unwrap().steps(BUDGET).resume_with(agent(), &race()).unwrap();
    assert_eq!(resumed.quiet().build().unwrap().train(BUDGET).unwrap().steps, end);
    let best = |folder: &Path| std::fs::read(folder.join("best.safetensors")).unwrap();
    assert!(best(&parts) == best(&whole));
    let matches = |folder: &Path| {
        let [_, rows] = timeless_logs(folder);
        let column = rows[0].iter().position(|name| name == "eval_against_best/mean_reward").unwrap();
        Vec::from_iter(rows.iter().map(|row| row[column].clone()).filter(|mean| !mean.is_empty()))
    };
    assert_eq!(matches(&parts), matches(&whole));
}
