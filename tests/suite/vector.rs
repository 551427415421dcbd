//! Parallel environments: episode ends, threads and failures.

use std::rc::Rc;

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State, VectorEnvironment};
use autodidact::experiments::evaluate;
use autodidact::policies::TestAgent;
use autodidact::{Error, ErrorKind, Result};

/// Counts its steps, and ends after as many as `length` gives for its seed.
struct Counter {
    count: u64,
    limit: u64,
    /// Not `Send`, as a simulator may not be.
    length: Rc<fn(u64) -> u64>,
}

impl Environment for Counter {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(1)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (self.count, self.limit) = (0, (self.length)(seed));
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.count += 1;
        Ok(if self.count == self.limit { State::terminal } else { State::running }([self.count as f32], 1.0))
    }
}

fn counter(length: fn(u64) -> u64) -> EnvironmentFactory {
    EnvironmentFactory::new("Counter", move || Ok(Counter { count: 0, limit: 0, length: Rc::new(length) })).unwrap()
}

#[test]
fn no_transition_joins_two_episodes() {
    let mut envs = VectorEnvironment::new(&counter(|_| 3), 1, 0).unwrap();
    let value = |state: &State| state.observation.to_vec()[0];
    let mut step = || envs.step([0.into()]).map(|step| (value(&step[0].state), value(&step[0].next))).unwrap();
    assert_eq!([(); 9].map(|()| step()), *[(0.0, 1.0), (1.0, 2.0), (2.0, 3.0)].repeat(3));
}

#[test]
fn every_episode_has_the_right_length_and_return() {
    let (mut envs, mut episodes) = (VectorEnvironment::with_threads(&counter(|_| 3), 2, 0, 2).unwrap(), Vec::new());
    for _ in 0..15 {
        envs.step([0.into(), 0.into()]).unwrap();
        episodes.extend(envs.finished().iter().map(|episode| (episode.length, episode.total_reward)));
    }
    assert_eq!(episodes, [(3, 3.0); 10]);
    let progress =
        crate::support::silent(autodidact::presets::classic_control::dqn(), &counter(|_| 3)).train(9).unwrap();
    assert_eq!((progress.steps, progress.episodes, progress.recent_return), (9, 3, Some(3.0)));
}

#[test]
fn the_number_of_threads_never_changes_a_trajectory() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let play = |threads| {
        let mut envs = VectorEnvironment::with_threads(&cartpole, 7, 3, threads).unwrap();
        let mut agent = TestAgent::random(&cartpole).unwrap();
        (0..200).flat_map(|_| envs.step(agent.act(envs.states()).unwrap()).unwrap().to_vec()).collect::<Vec<_>>()
    };
    let serial = play(1);
    assert!(serial.iter().filter(|transition| transition.next.done).count() > 20);
    assert!([2, 3, 7, 20].into_iter().all(|threads| play(threads) == serial));
}

#[test]
fn seeds_0_and_1_with_eight_environments_each_start_sixteen_different_episodes() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let states = [0, 1].map(|seed| VectorEnvironment::new(&cartpole, 8, seed).unwrap().states().to_vec()).concat();
    assert!((0..16).all(|one| (0..one).all(|other| states[one] != states[other])));
}

#[test]
fn testing_on_threads_favours_no_short_episodes() {
    let uneven = counter(|seed| if seed % 2 == 0 { 1 } else { 100 }).threaded(true);
    let test = |threads| evaluate(&TestAgent::random(&uneven).unwrap(), &uneven, 1000, 0, threads).unwrap();
    assert!((test(4).mean() - 50.5).abs() < 5.0, "{}", test(4));
    assert_eq!(test(4), test(1));
}

/// Fails in the way of its action, at its third step.
struct Fragile(u32);

impl Environment for Fragile {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(6)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        Ok(State::first([0.0]).with_info("seed_high", (seed >> 32) as u32).with_info("seed_low", seed as u32))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.0 += 1;
        match (self.0, action.discrete()?) {
            (3, 1) => Err(Error::environment("the motor burnt out")),
            (3, 2) => panic!("the floor gave way"),
            (3, 3) => Ok(State::running([f32::NAN], 0.0)),
            (3, 4) => Ok(State::running([0.0], f32::INFINITY)),
            (3, 5) => Ok(State::running([0.0, 0.0], 0.0)),
            _ => Ok(State::running([0.0], 0.0)),
        }
    }
}

#[test]
fn a_failure_in_one_environment_names_its_index_seed_and_step() {
    let fragile = EnvironmentFactory::new("Fragile", || Ok(Fragile(0))).unwrap();
    for (action, kind, cause) in [
        (1, ErrorKind::Environment, "the motor burnt out"),
        (2, ErrorKind::Environment, "it panicked: the floor gave way"),
        (3, ErrorKind::NonFinite, "value 0 of the observation is NaN"),
        (4, ErrorKind::NonFinite, "the reward is inf"),
        (5, ErrorKind::Environment, "the observation is f32 (2), but the observation space is f32 (1)"),
    ] {
        for (threads, index) in [(1, 2), (2, 0), (2, 3), (4, 2)] {
            let mut envs = VectorEnvironment::with_threads(&fragile, 4, 9, threads).unwrap();
            let half = |name| envs.states()[index].info.get(name).unwrap() as u64;
            let seed = half("seed_high") << 32 | half("seed_low");
            let actions: Vec<Action> =
                (0..4).map(|other| Action::Discrete(if other == index { action } else { 0 })).collect();
            let error = (0..3).find_map(|_| envs.step(&actions).err()).unwrap();
            assert_eq!(
                (error.kind(), error.to_string()),
                (kind, format!("environment {index} of Fragile (seed {seed}, step 3): {cause}"))
            );
            assert!(envs.step(&actions).unwrap_err().to_string().contains("has failed"));
        }
    }
}
