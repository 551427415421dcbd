//! Wrappers, as types and as options of a named environment.

use autodidact::environments::wrappers::{ActionRepeat, ClipActions, MapObservations, RandomActions, RescaleActions};
use autodidact::environments::{self, Action, Environment, Space, State};
use autodidact::presets::classic_control;
use autodidact::{Experiment, Result};

/// Shows the action that reached it, and pays the number of the step. It ends after 1000 steps.
struct Mirror {
    actions: Space,
    steps: u16,
    legal: fn(u16) -> Option<Vec<bool>>,
}

fn mirror(actions: Space) -> Mirror {
    Mirror { actions, steps: 0, legal: |_| None }
}

impl Mirror {
    fn with_flags(&self, mut state: State) -> State {
        state.legal_actions = (self.legal)(self.steps);
        state.info.set_flag("life_lost", self.steps == 2);
        state.done = self.steps == 1000;
        state
    }
}

impl Environment for Mirror {
    fn observation_space(&self) -> Space {
        Space::vector(self.actions.shape().iter().product())
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.steps = 0;
        Ok(self.with_flags(State::first(vec![0.0; self.observation_space().size()])))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.steps += 1;
        let seen =
            action.discrete().map_or_else(|_| action.continuous().unwrap().to_vec(), |choice| vec![choice as f32]);
        Ok(self.with_flags(State::running(seen, self.steps.into())))
    }
}

fn play(task: &mut impl Environment, seed: u64, action: impl Into<Action>) -> Vec<State> {
    let (action, mut states) = (action.into(), vec![task.reset(seed).unwrap()]);
    while !states.last().unwrap().done {
        states.push(task.step(&action).unwrap());
    }
    states.split_off(1)
}

#[test]
fn actions_are_clipped_and_rescaled_on_each_axis() {
    let task = || mirror(Space::bounded([0.0, -10.0, 2.0], [1.0, 30.0, 4.0]));
    let clipped = play(&mut ClipActions::new(task()).unwrap(), 0, vec![-1.0, 5.0, 9.0]);
    assert_eq!(clipped[0].observation.to_vec(), [0.0, 5.0, 4.0]);
    let mut rescaled = RescaleActions::new(task()).unwrap();
    assert_eq!((rescaled.action_space().low(), rescaled.action_space().high()), (vec![-1.0; 3], vec![1.0; 3]));
    assert_eq!(play(&mut rescaled, 0, vec![-1.0, 0.5, 1.0])[0].observation.to_vec(), [0.0, 20.0, 4.0]);
    assert!(rescaled.step(&vec![0.0].into()).is_err());
    assert!(RescaleActions::new(mirror(Space::vector(1))).is_err());
}

#[test]
fn a_repeated_action_sums_rewards_keeps_flags_and_stops_when_it_must() {
    let states = play(&mut ActionRepeat::new(mirror(Space::discrete(2)), 3).unwrap(), 0, 0);
    assert_eq!((states.len(), states[0].reward, states[1].reward, states[333].reward), (334, 6.0, 15.0, 1000.0));
    assert!(states[0].info.flag("life_lost") && !states[1].info.flag("life_lost"));

    let forbidding = Mirror { legal: |step| Some(vec![step != 2, true]), ..mirror(Space::discrete(2)) };
    assert_eq!(play(&mut ActionRepeat::new(forbidding, 3).unwrap(), 0, 0)[0].reward, 3.0);
}

#[test]
fn random_actions_are_legal_follow_the_seed_and_come_with_their_chance() {
    let legal = |step| Some(vec![true, step % 2 == 0, step % 2 == 1]);
    let mut task = RandomActions::new(Mirror { legal, ..mirror(Space::discrete(3)) }, 0.4).unwrap();
    let states = play(&mut task, 1, 0);
    let taken = || states.iter().map(|state| state.observation.to_vec()[0] as usize);
    assert!(taken().enumerate().all(|(step, choice)| choice == 0 || choice == 1 + step % 2));
    // Half of the random actions are the agent's own, so 200 are expected, with a deviation of 13.
    assert!((150..=250).contains(&taken().filter(|&choice| choice != 0).count()));
    assert!(play(&mut task, 2, 0) != states && play(&mut task, 1, 0) == states);
}

#[test]
fn a_function_over_observations_reaches_every_environment_and_its_noise_follows_the_seed() {
    let noisy = environments::named("CartPole-v1").unwrap().wrap(|copy| {
        let noise =
            MapObservations::new(copy, |observation, random| Ok([observation.to_vec()[2], random.normal()].into()));
        Ok(noise.with_space(Space::vector(2)))
    });
    let noisy = noisy.unwrap();
    assert_eq!(noisy.observation_space(), &Space::vector(2));
    assert_eq!(noisy.make().unwrap().reset(42).unwrap().observation.to_vec()[0], 0.035_859_793);
    environments::check(&noisy).unwrap();

    let mut undeclared = MapObservations::new(mirror(Space::discrete(2)), |_, _| Ok([0.0; 5].into()));
    assert!(undeclared.reset(0).unwrap_err().to_string().contains("with_space"));
}

#[test]
fn each_option_has_its_effect() {
    let states = |options: &[&str], torque: f32| {
        play(&mut environments::named_with("Pendulum-v1", options).unwrap().make().unwrap(), 0, vec![torque])
    };
    let plain = states(&[], 2.0);
    assert_eq!((plain.len(), states(&["max_episode_steps=3e2"], 2.0).len()), (200, 300));
    assert_eq!(states(&["action_repeat=4"], 2.0)[49].observation, plain[199].observation);
    assert!(states(&["rescale_actions=true"], 1.0) == plain);
    assert!(states(&["random_action_chance=0.5"], 2.0) != plain);

    let mut car = environments::named_with("MountainCarContinuous-v0", ["clip_actions=true"]).unwrap().make().unwrap();
    assert_eq!(play(&mut car, 0, vec![10.0])[0].reward, -0.1);
}

#[test]
fn a_wrong_option_is_named() {
    for (name, option, message) in [
        ("CartPole-v1", "action_repet=2", "did you mean `action_repeat`?"),
        ("Breakout", "action_repet=2", "did you mean `action_repeat`?"),
        ("Breakout", "stiky=0.1", "did you mean `sticky`?"),
        ("CartPole-v1", "action_repeat=0", "`action_repeat` is 0"),
        ("CartPole-v1", "max_episode_steps=-1", "`max_episode_steps` cannot be -1"),
        ("CartPole-v1", "random_action_chance=nan", "`random_action_chance` is NaN"),
        ("CartPole-v1", "clip_actions=true", "`clip_actions` needs continuous actions"),
    ] {
        let error = environments::named_with(name, [option]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

/// The options in a run's `config.toml`.
fn recorded_options(name: &str, options: &[String]) -> toml::Table {
    let (env, folder) = (environments::named_with(name, options).unwrap(), tempfile::tempdir().unwrap());
    let preset = classic_control::dqn().env(&env).hyperparameters(|h| h.replay_buffer_size = 1000).build().unwrap();
    Experiment::builder(preset, &env).run_dir(folder.path().join("run")).quiet().build().unwrap();
    let config: toml::Table = std::fs::read_to_string(folder.path().join("run/config.toml")).unwrap().parse().unwrap();
    config["environments"][name]["options"].as_table().unwrap().clone()
}

#[test]
fn a_run_records_options_that_are_valid_when_given_back() {
    let mut cases = vec![("CartPole-v1", "random_action_chance=0.1", 500)];
    if cfg!(feature = "atari") {
        cases.push(("Pong", "sticky=0.25", 0));
    }
    if cfg!(unix) && crate::support::Python::with(&["gymnasium"]).is_some() {
        cases.push(("gymnasium:FrozenLake-v1", "map_name=8x8", 100));
    }
    for (name, option, limit) in cases {
        let recorded = recorded_options(name, &[option.to_owned(), "action_repeat=2".to_owned()]);
        assert_eq!((&recorded["max_episode_steps"], &recorded["action_repeat"]), (&limit.into(), &2.into()), "{name}");
        let given_back: Vec<String> = recorded.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert!(given_back.iter().any(|text| text.replace('"', "") == option), "{given_back:?}");
        assert_eq!(recorded_options(name, &given_back), recorded);
    }
}
