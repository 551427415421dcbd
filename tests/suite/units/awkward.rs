//! Sensors, rewards and actions that defeat a plain normaliser.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Observation, Space, State, Transition};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation};
use autodidact::presets::{self, Family, classic_control, continuous};
use autodidact::random::Random;
use autodidact::{Policy, Preset, Result};

use super::scores::score;
use crate::exports::Exports;
use crate::support::{NEED_BOUNDS, sample_states, silent};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    ConstantSensor,
    LateSensor,
    LateRewards,
    SensorOutlier,
    RewardOutlier,
}

/// A step pays up to 1 for an action near a target, which a thermometer shows. Random play gets a half or less.
struct Aim {
    trouble: Trouble,
    is_continuous: bool,
    /// The steps of all its instances, and the count at which the trouble comes or ends.
    steps: Arc<AtomicU64>,
    turning_point: u64,
    random: Random,
    target: f32,
}

impl Aim {
    fn look(&mut self, steps: u64) -> Observation {
        self.target = self.random.uniform(-1.0, 1.0) as f32;
        let kelvin = match self.trouble {
            Trouble::LateSensor if steps < self.turning_point => 300.0,
            Trouble::SensorOutlier if steps == self.turning_point => 3e8,
            _ => 300.0 + self.target,
        };
        [kelvin, if self.trouble == Trouble::ConstantSensor { 101_325.0 } else { self.random.normal() }].into()
    }
}

impl Environment for Aim {
    fn observation_space(&self) -> Space {
        Space::vector(2)
    }

    fn action_space(&self) -> Space {
        if self.is_continuous { Space::bounded([-1.0], [1.0]) } else { Space::discrete(2) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::new(seed);
        Ok(State::first(self.look(self.steps.load(Ordering::Relaxed).max(1) - 1)))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let steps = self.steps.fetch_add(1, Ordering::Relaxed) + 1;
        let reward = match (self.trouble, action) {
            (Trouble::LateRewards, _) if steps < self.turning_point => 0.0,
            (Trouble::RewardOutlier, _) if steps == self.turning_point => 1e6,
            (_, &Action::Discrete(side)) => f32::from((side == 1) == (self.target > 0.0)),
            _ => 1.0 - (action.axes()[0] - self.target).abs(),
        };
        let make = if self.random.chance(0.1) { State::terminal } else { State::running };
        Ok(make(self.look(steps), reward))
    }
}

/// An episode lasts ten steps on average, so a perfect agent scores about 10.
fn assert_learns_despite(trouble: Trouble, shares_of_run: &[f64]) {
    let agents = ["dqn", "ddqn", "c51", "qrdqn", "pqn", "a2c", "ppo", "trpo", "ddpg", "td3", "sac", "crossq"];
    let mut failures = Vec::new();
    for (agent, share) in agents.into_iter().flat_map(|agent| shares_of_run.iter().map(move |share| (agent, share))) {
        let is_continuous = NEED_BOUNDS.contains(&agent);
        let budget = if ["pqn", "a2c", "ppo", "trpo"].contains(&agent) { 100_000 } else { 12_000 };
        let (steps, turning_point) = (Arc::<AtomicU64>::default(), (share * budget as f64) as u64 + 1);
        let make = move || {
            Ok(Aim { trouble, is_continuous, steps: steps.clone(), turning_point, random: Random::new(0), target: 0.0 })
        };
        let environment = EnvironmentFactory::new("Aim", make).unwrap();
        let mut experiment =
            silent(presets::named(agent, &environment).unwrap().threads(1).steps(budget), &environment);
        experiment.train(budget).unwrap();
        let test = experiment.test(100).unwrap();
        let each_step = test.mean() / test.mean_length();
        failures.extend((each_step < 0.8).then(|| format!("{agent}, at {share} of its run: {each_step:.2} a step")));
    }
    assert_eq!(failures.join("\n"), "");
}

#[test]
fn a_constant_sensor_does_no_harm() {
    assert_learns_despite(Trouble::ConstantSensor, &[0.0]);
}

#[test]
fn a_sensor_that_first_moves_late_is_used() {
    assert_learns_despite(Trouble::LateSensor, &[0.3]);
}

#[test]
fn rewards_that_start_late_are_learned() {
    assert_learns_despite(Trouble::LateRewards, &[0.3]);
}

#[test]
fn one_reading_a_million_times_the_rest_does_no_harm() {
    assert_learns_despite(Trouble::SensorOutlier, &[0.0]);
}

#[test]
fn one_reward_a_million_times_the_rest_leaves_it_able_to_learn() {
    assert_learns_despite(Trouble::RewardOutlier, &[0.0, 0.3]);
}

/// A task whose observation is drawn anew at each step, and whose reward follows from that and the action.
struct Bandit {
    spaces: (Space, usize),
    look: fn(&mut Random) -> Observation,
    pay: fn(&[f32], usize, &mut Random) -> f32,
    random: Random,
    seen: Vec<f32>,
}

impl Bandit {
    fn factory(
        spaces: (Space, usize),
        length: u64,
        look: fn(&mut Random) -> Observation,
        pay: fn(&[f32], usize, &mut Random) -> f32,
    ) -> EnvironmentFactory {
        let make = move || {
            Ok(TimeLimit::new(
                Self { spaces: spaces.clone(), look, pay, random: Random::new(0), seen: Vec::new() },
                length,
            ))
        };
        EnvironmentFactory::new("Bandit", make).unwrap()
    }

    fn next(&mut self) -> Observation {
        let observation = (self.look)(&mut self.random);
        self.seen = observation.to_vec();
        observation
    }
}

impl Environment for Bandit {
    fn observation_space(&self) -> Space {
        self.spaces.0.clone()
    }

    fn action_space(&self) -> Space {
        Space::discrete(self.spaces.1)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::new(seed);
        Ok(State::first(self.next()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let reward = (self.pay)(&self.seen, action.discrete()?, &mut self.random);
        Ok(State::running(self.next(), reward))
    }
}

fn shop() -> EnvironmentFactory {
    let look = |random: &mut Random| Observation::one_hot(random.below(4), 4);
    Bandit::factory((Space::vector(4), 4), 50, look, |seen, action, _| 100.0 + 100.0 * seen[action])
}

#[test]
fn large_returns_lie_within_a_categorical_support_of_any_width() {
    assert_eq!(score("c51", &shop(), 1, None), 10_000.0);
    let wide = classic_control::c51().set("value_min=0").set("value_max=50000").threads(1).steps(20_000);
    let mut experiment = silent(wide, &shop());
    experiment.train(20_000).unwrap();
    assert_eq!(experiment.test(10).unwrap().mean(), 10_000.0);
}

#[test]
fn one_hot_observations_reach_the_network_as_they_are() {
    let mut experiment = silent(classic_control::ppo().steps(1024), &shop());
    experiment.train(1024).unwrap();
    let mut agent = experiment.preset().test_agent().unwrap();
    sample_states(&shop(), 20).iter().for_each(|state| assert_eq!(agent.input(state).unwrap(), state.observation));
}

#[test]
fn ppo_shuns_a_small_gain_that_risks_a_rare_disaster() {
    let pay = |_: &[f32], action, random: &mut Random| match action {
        0 => 0.0,
        _ if random.chance(0.002) => -1500.0,
        _ => 1.0,
    };
    let short_cut = Bandit::factory((Space::vector(1), 2), 20, |_| [0.0].into(), pay);
    assert_eq!([1, 2, 3].map(|seed| score("ppo", &short_cut, seed, None)), [0.0; 3]);
}

#[test]
fn a_policy_goes_on_exploring_while_there_is_no_reward() {
    let barren = Bandit::factory((Space::vector(1), 3), 20, |random| [random.normal()].into(), |_, _, _| 0.0);
    for agent in ["ppo", "trpo"] {
        let mut experiment = silent(presets::named(agent, &barren).unwrap().threads(1).steps(50_000), &barren);
        experiment.train(50_000).unwrap();
        let chances = experiment.preset().test_agent().unwrap().probabilities(&sample_states(&barren, 20)).unwrap();
        assert!(chances.iter().all(|chance| (chance - 1.0 / 3.0).abs() < 0.02), "{agent}: {chances}");
    }
}

#[test]
fn a_table_of_prices_near_one_is_read() {
    let look = |random: &mut Random| {
        Observation::from_floats(&[2, 3, 5], (0..30).map(|_| 1.0 + 0.01 * random.normal()).collect()).unwrap()
    };
    let pay = |table: &[f32], asset: usize, _: &mut Random| {
        f32::from((0..3).all(|other| table[5 * other + 4] <= table[5 * asset + 4]))
    };
    for bound in [f32::INFINITY, 1000.0] {
        let assets = Bandit::factory((Space::floats(&[2, 3, 5], -bound, bound), 3), 20, look, pay);
        assert_eq!(Family::of(&assets), Family::Pixels);
        // Chance gets 6.7.
        let mean = score("ppo", &assets, 1, Some(30_000));
        assert!(mean > 16.0, "{mean} within ±{bound}");
    }
}

#[test]
fn a_vector_of_bytes_is_taken_by_the_defaults() {
    let look = |random: &mut Random| Observation::from_bytes(&[1], vec![255 * random.below(2) as u8]).unwrap();
    let switch = Bandit::factory((Space::bytes(&[1]), 2), 10, look, |seen, action, _| {
        f32::from((seen[0] > 0.0) == (action == 1))
    });
    assert_eq!(score("ppo", &switch, 1, Some(20_000)), 10.0);
}

/// The best setting is 1,000 W and 800 more for each unit of the one sensor.
struct Heater {
    lowest: f32,
    random: Random,
    sensor: f32,
}

impl Environment for Heater {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::bounded([self.lowest], [f32::INFINITY])
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.random = Random::new(seed);
        self.sensor = self.random.uniform(-1.0, 1.0) as f32;
        Ok(State::first([self.sensor]))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        Ok(State::terminal([self.sensor], -(action.axes()[0] - 1000.0 - 800.0 * self.sensor).abs()))
    }
}

#[test]
fn actions_without_bounds_take_their_units_from_the_dataset_in_models_and_exports_too() {
    let mut exports = Exports::in_units_of(800.0 / 3_f32.sqrt());
    for (agent, lowest) in [("ppo", f32::NEG_INFINITY), ("ppo", 150.0), ("iql", 150.0)] {
        let heater =
            EnvironmentFactory::new("Heater", move || Ok(Heater { lowest, random: Random::new(0), sensor: 0.0 }))
                .unwrap();
        let (folder, mut task) = (tempfile::tempdir().unwrap(), heater.make().unwrap());
        let [data, model] = ["data", "model"].map(|name| folder.path().join(name));
        let mut writer = DatasetWriter::create(&data, &heater).unwrap();
        for seed in 0..2000 {
            let state = task.reset(seed).unwrap();
            let action = Action::from([1000.0 + 800.0 * state.observation.to_vec()[0]]);
            let next = task.step(&action).unwrap();
            writer.add(&[Transition::new(state, action, next)]).unwrap();
        }
        writer.finish().unwrap();
        if agent == "iql" {
            let mut experiment = silent(continuous::iql().dataset(&data).threads(1).steps(1000), &heater);
            experiment.train(1000).and_then(|_| experiment.preset().save(&model)).unwrap();
        } else {
            let mut preset = continuous::ppo().env(&heater).threads(1).build().unwrap();
            Imitation::new().quiet().run(&mut preset, &Dataset::load(&data).unwrap()).unwrap();
            preset.save(&model).unwrap();
        }
        let preset = Preset::load(&model).unwrap();
        let mut policy = Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
        for sensor in [-0.9, 0.0, 0.5] {
            let watts = policy.act(&[sensor]).unwrap().axes()[0];
            assert!((watts - 1000.0 - 800.0 * sensor).abs() < 20.0, "{agent} from {lowest}: {watts} at {sensor}");
        }
        assert!(exports.add(agent, &preset, &heater));
    }
    exports.assert_all_agree();
}

/// An actor that has been driven far into its tanh has no gradient from its critic.
#[test]
fn td3_leaves_a_bound_that_its_actor_is_saturated_at() {
    let probe = environments::probes::Probe::continuous(environments::probes::Kind::RewardByAction).unwrap();
    let environment = probe.environment().unwrap();
    let case = probe.cases(0.99).remove(0);
    let error_with = |setting: &str| {
        let mut preset = continuous::td3().set(setting).env(&environment).threads(1).steps(4000).build().unwrap();
        let actor = preset.agent_mut().acting_network().unwrap();
        let mut parameters = actor.parameters().unwrap();
        *parameters.last_mut().unwrap() = 7.0;
        actor.set_parameters(&parameters).unwrap();
        let mut experiment =
            autodidact::Experiment::builder(preset, &environment).without_files().quiet().build().unwrap();
        experiment.train(4000).unwrap();
        let action = experiment.preset().test_agent().unwrap().act_one(&case.state).unwrap();
        (action.axes()[0] - case.best_action.as_ref().unwrap().axes()[0]).abs()
    };
    let [by_default, without] = ["seed=0", "saturation_penalty=0"].map(error_with);
    assert!(by_default < 0.15 && without > 0.4, "{by_default}, and {without} without the penalty");
}
