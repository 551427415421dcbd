//! A task that never ends, and a budget that ends before learning begins.

use autodidact::Result;
use autodidact::environments::{Action, Environment, EnvironmentFactory, Space, State};
use autodidact::experiments::evaluate;
use autodidact::policies::TestAgent;
use autodidact::presets::classic_control;

use crate::support::silent;

/// Pays 1 a step. An episode whose seed is a multiple of `one_in` never ends, and any other ends at once.
struct Treadmill {
    one_in: u64,
    ends: bool,
}

impl Environment for Treadmill {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.ends = !seed.is_multiple_of(self.one_in);
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        Ok(if self.ends { State::terminal([0.0], 1.0) } else { State::running([0.0], 1.0) })
    }
}

fn treadmill(one_in: u64) -> EnvironmentFactory {
    EnvironmentFactory::new("Treadmill", move || Ok(Treadmill { one_in, ends: false })).unwrap().threaded(true)
}

#[test]
fn a_test_ends_at_the_first_episode_that_is_cut_on_any_number_of_threads() {
    let test = |environment: &EnvironmentFactory, threads| {
        evaluate(&TestAgent::random(environment).unwrap(), environment, 100, 0, threads).unwrap()
    };
    let endless = test(&treadmill(1), 2);
    assert_eq!((endless.is_cut(), endless.episodes().len(), endless.mean()), (true, 1, 100_000.0));
    assert!(endless.to_string().ends_with("the last was cut short"));
    let sometimes = treadmill(7).with_longest_episode(5000);
    let alone = test(&sometimes, 1);
    let (last, earlier) = alone.episodes().split_last().unwrap();
    assert!(last.length == 5000 && !earlier.is_empty() && earlier.iter().all(|episode| episode.length == 1));
    assert_eq!(test(&sometimes, 3), alone);
    assert!(!test(&treadmill(u64::MAX), 2).is_cut());
}

#[test]
fn reinforce_learns_from_an_endless_episode_and_does_not_keep_it() {
    let mut experiment = silent(classic_control::vpg().set("hidden_layers=2"), &treadmill(1));
    assert_eq!(experiment.train(100_499).unwrap().updates, 0);
    assert_eq!(experiment.train(1).unwrap().updates, 1);
    assert_eq!(experiment.train(100_500).unwrap().updates, 2);
}

#[test]
#[cfg(feature = "cli")]
fn a_budget_with_no_update_is_warned_of_and_one_step_more_is_not() {
    let shell = crate::shell::Shell::new();
    for (options, idle) in [
        ("dqn", 1001),
        ("dqn --hyperparameters n_envs=3 update_frequency=5", 1002),
        ("dqn --hyperparameters background_updates=true", 1003),
        ("dqn --hyperparameters background_updates=true n_envs=3 update_frequency=5", 1008),
        ("dqn --hyperparameters background_updates=true gradient_steps=2", 1001),
        ("ppo", 1008),
        ("pqn", 480),
    ] {
        for steps in [idle, idle + 1] {
            let output = shell.run(&format!(
                "autodidact train CartPole-v1 {options} --steps {steps} --test-episodes 0 --json --fresh"
            ));
            let is_warned =
                String::from_utf8_lossy(&output.stderr).contains(&format!("first updates after step {idle}"));
            let is_idle = crate::support::last_json(&output.stdout)["updates"] == 0;
            assert_eq!([is_warned, is_idle], [steps == idle; 2], "{options}, {steps}");
        }
    }
}
