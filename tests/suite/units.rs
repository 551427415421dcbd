//! A task's units and its name make no difference to the defaults.

mod awkward;
mod replay;
mod scores;

use autodidact::environments::{
    self, Action, Environment, EnvironmentFactory, MultiAgentEnvironment, Observation, Space, State, Turn,
    VectorEnvironment, wrappers::TimeLimit,
};
use autodidact::experiments::{Dataset, Imitation};
use autodidact::ndarray::{ArrayView2, Axis};
use autodidact::presets::{self, AnyAlgorithm, Family, PresetBuilder};
use autodidact::random::Random;
use autodidact::{Device, Preset, Result};

use crate::logged_data::record;
use crate::support::{acts_continuously, quick, silent, with_any};

/// The powers of two that a task's rewards and sensors are multiplied by.
#[derive(Clone, Copy, Debug)]
struct Powers {
    reward: i32,
    /// The sensors take these in turn.
    sensors: [i32; 3],
}

const PLAIN: Powers = Powers { reward: 0, sensors: [0; 3] };
const OTHERS: [Powers; 3] = [
    Powers { reward: -20, sensors: [20, -20, 7] },
    Powers { reward: 20, sensors: [-20, -13, 20] },
    Powers { reward: 1, sensors: [-1, 20, -20] },
];

#[derive(Clone, Copy, Debug)]
enum Sensors {
    Vector,
    /// A camera of bytes, a depth image, a table of prices and a vector.
    Parts,
    Goals,
}

/// A drifting point with sensors of every awkward kind. Its first rewards are 0.
struct Drift {
    sensors: Sensors,
    is_continuous: bool,
    powers: Powers,
    random: Random,
    place: f32,
    time: u32,
}

impl Drift {
    fn new(sensors: Sensors, is_continuous: bool, powers: Powers) -> Self {
        Self { sensors, is_continuous, powers, random: Random::new(0), place: 0.0, time: 0 }
    }

    fn factory(sensors: Sensors, is_continuous: bool, powers: Powers) -> EnvironmentFactory {
        EnvironmentFactory::new("Drift", move || Ok(TimeLimit::new(Self::new(sensors, is_continuous, powers), 15)))
            .unwrap()
    }

    fn factor(&self, sensor: usize) -> f32 {
        2_f32.powi(self.powers.sensors[sensor % 3])
    }

    /// Each `area` values in a row have one unit.
    fn in_units(&self, values: impl IntoIterator<Item = f32>, area: usize) -> Vec<f32> {
        values.into_iter().enumerate().map(|(index, value)| value * self.factor(index / area)).collect()
    }

    fn look(&mut self) -> Result<Observation> {
        let noise = Vec::from_iter((0..18).map(|_| self.place + self.random.normal()));
        let (flag, late) = (f32::from(self.place > 0.0), if self.time > 9 { noise[1] } else { 0.0 });
        let vector = self.in_units([self.place, 300.0 + noise[0], flag, 1.0, late], 1).into();
        let space = self.observation_space();
        match self.sensors {
            Sensors::Vector => Ok(vector),
            Sensors::Parts => space.observation([
                ("camera", Observation::from_bytes(&[1, 3, 3], noise[..9].iter().map(|&own| own as u8).collect())?),
                ("depth", Observation::from_floats(&[2, 3, 3], self.in_units(noise.iter().map(|own| own.tanh()), 9))?),
                ("prices", Observation::from_floats(&[2, 3, 3], self.in_units(noise, 1))?),
                ("vector", vector),
            ]),
            Sensors::Goals => {
                let [achieved, desired] = [self.place, 9.0].map(|goal| [goal * self.factor(0)].into());
                space.observation([("vector", vector), ("achieved_goal", achieved), ("desired_goal", desired)])
            }
        }
    }
}

impl Environment for Drift {
    fn observation_space(&self) -> Space {
        let (vector, most) = (("vector", Space::vector(5)), self.factor(0).max(self.factor(1)));
        match self.sensors {
            Sensors::Vector => vector.1,
            Sensors::Parts => Space::dictionary([
                ("camera", Space::bytes(&[1, 3, 3])),
                ("depth", Space::floats(&[2, 3, 3], -most, most)),
                ("prices", Space::floats(&[2, 3, 3], f32::NEG_INFINITY, f32::INFINITY)),
                vector,
            ]),
            Sensors::Goals => {
                Space::dictionary([vector, ("achieved_goal", Space::vector(1)), ("desired_goal", Space::vector(1))])
            }
        }
    }

    fn action_space(&self) -> Space {
        if self.is_continuous { Space::bounded([-1.0], [1.0]) } else { Space::discrete(3) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (self.random, self.time) = (Random::new(seed), 0);
        self.place = self.random.normal();
        Ok(State::first(self.look()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let push = if self.is_continuous { action.axes()[0] } else { action.discrete()? as f32 - 1.0 };
        (self.place, self.time) = (self.place + 0.3 * push, self.time + 1);
        // The goal is out of reach, so only hindsight ever pays.
        let reward = if self.time < 4 || matches!(self.sensors, Sensors::Goals) { 0.0 } else { 0.5 - self.place.abs() };
        let make = if self.random.chance(0.03) { State::terminal } else { State::running };
        Ok(make(self.look()?, reward * 2_f32.powi(self.powers.reward)))
    }

    fn goal_rewards(&mut self, achieved: ArrayView2<f32>, desired: ArrayView2<f32>) -> Result<Vec<f32>> {
        let is_near = |gap: &f32| gap.abs() < 0.2 * self.factor(0);
        let gaps = (&achieved - &desired).sum_axis(Axis(1));
        Ok(gaps.iter().map(|gap| f32::from(is_near(gap)) * 2_f32.powi(self.powers.reward)).collect())
    }
}

/// Two players push one point. In a duel they take turns, and what one gains the other loses.
struct Pushing {
    drift: TimeLimit<Drift>,
    is_duel: bool,
}

impl Pushing {
    fn shown(&self, state: &State, next_player: usize) -> Turn {
        let players = (0..2).filter(|&player| state.done || !self.is_duel || player == next_player);
        let mut state = state.clone();
        state.reward = 0.0;
        players.fold(Turn::new(), |turn, player| turn.show(player, state.clone()))
    }
}

impl MultiAgentEnvironment for Pushing {
    fn players(&self) -> Vec<String> {
        vec!["left".into(), "right".into()]
    }

    fn observation_space(&self, _: usize) -> Space {
        self.drift.observation_space()
    }

    fn action_space(&self, _: usize) -> Space {
        self.drift.action_space()
    }

    fn is_simultaneous(&self) -> bool {
        !self.is_duel
    }

    fn is_zero_sum(&self) -> bool {
        self.is_duel
    }

    fn reset(&mut self, seed: u64) -> Result<Turn> {
        self.drift.reset(seed).map(|state| self.shown(&state, 0))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let state = self.drift.step(&moves[0].1)?;
        let second = if self.is_duel { -state.reward } else { state.reward };
        Ok(self.shown(&state, 1 - moves[0].0).reward(0, state.reward).reward(1, second))
    }
}

/// Each preset outside `atari`, with the sensors of its family and whether its actions are continuous.
fn presets() -> impl Iterator<Item = (String, PresetBuilder<AnyAlgorithm>, Sensors, bool)> {
    let families = Family::ALL.iter().copied().filter(|&family| family != Family::Atari);
    families.flat_map(|family| {
        family.agents().map(move |agent| {
            let is_continuous = acts_continuously(family, agent);
            let sensors = if family == Family::Pixels { Sensors::Parts } else { Sensors::Vector };
            (format!("{family}/{agent}"), family.preset(agent).unwrap().threads(1), sensors, is_continuous)
        })
    })
}

/// The bits of each action of some episodes in which the agent learns, and then of its network's outputs and its export's actions.
fn trace(mut preset: Preset, environment: &EnvironmentFactory, learning_steps: usize) -> Vec<u32> {
    let (mut envs, mut bits) = (VectorEnvironment::new(environment, 2, 0).unwrap(), Vec::new());
    let of_action = |action: &Action| {
        Vec::from_iter(
            action.choices().iter().map(|&own| own as u32).chain(action.axes().iter().map(|own| own.to_bits())),
        )
    };
    for _ in 0..learning_steps {
        let actions = preset.agent_mut().act(envs.states()).unwrap();
        bits.extend(actions.iter().flat_map(of_action));
        preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
    }
    assert!(learning_steps == 0 || preset.agent_mut().updates() > 0);
    let (mut agent, mut policy) = (preset.test_agent().unwrap(), preset.policy().unwrap());
    for _ in 0..20 {
        bits.extend(agent.outputs(envs.states()).unwrap().iter().map(|output| output.to_bits()));
        bits.extend(of_action(policy.act_on(&envs.states()[0]).unwrap()));
        envs.step(agent.act(envs.states()).unwrap()).unwrap();
    }
    bits
}

fn assert_same_in_any_units(name: &str, trace: impl Fn(Powers) -> Vec<u32>) {
    let plain = trace(PLAIN);
    OTHERS.into_iter().for_each(|powers| assert!(trace(powers) == plain, "{name} differs with {powers:?}"));
}

#[test]
fn with_rewards_and_sensors_times_powers_of_two_every_preset_takes_the_same_actions_to_the_bit() {
    for device in [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch"))) {
        for (name, builder, sensors, is_continuous) in presets() {
            assert_same_in_any_units(&format!("{name} on {device}"), |powers| {
                let environment = Drift::factory(sensors, is_continuous, powers);
                trace(quick(builder.clone()).device(device).env(&environment).build().unwrap(), &environment, 50)
            });
        }
    }
}

#[test]
fn so_it_does_with_stacked_frames_and_with_goals() {
    for (name, builder, sensors, is_continuous) in presets().filter(|(name, ..)| !name.starts_with("robotics")) {
        let with_goals = (!name.starts_with("pixels")).then_some((Sensors::Goals, "frame_stack=1"));
        for (sensors, setting) in [(sensors, "frame_stack=2")].into_iter().chain(with_goals) {
            assert_same_in_any_units(&format!("{name} on {sensors:?}"), |powers| {
                let environment = Drift::factory(sensors, is_continuous, powers);
                trace(quick(builder.clone()).set(setting).env(&environment).build().unwrap(), &environment, 40)
            });
        }
    }
}

#[test]
fn so_it_does_from_a_dataset_by_imitation_offline_or_with_demonstrations() {
    for (name, builder, sensors, is_continuous) in presets() {
        let run = |powers, imitates: bool| {
            let (folder, environment) = (tempfile::tempdir().unwrap(), Drift::factory(sensors, is_continuous, powers));
            record(folder.path(), &environment, 100);
            if imitates {
                let mut preset = with_any(builder.clone(), &["shared_layers=false"]).env(&environment).build().unwrap();
                Imitation::new().epochs(2).quiet().run(&mut preset, &Dataset::load(&folder).unwrap()).unwrap();
                return trace(preset, &environment, 0);
            }
            let builder =
                if name.ends_with("iql") { builder.clone().set("minibatch_size=8") } else { quick(builder.clone()) };
            let mut experiment = silent(builder.dataset(&folder).steps(48), &environment);
            assert!(experiment.train(48).unwrap().updates > 0, "{name}");
            trace(experiment.into_preset(), &environment, 0)
        };
        if !name.ends_with("lstm") {
            assert_same_in_any_units(&format!("a clone by {name}"), |powers| run(powers, true));
        }
        if builder.clone().config().unwrap().contains("replay_buffer_size") {
            assert_same_in_any_units(&format!("{name} from a dataset"), |powers| run(powers, false));
        }
    }
}

#[test]
fn so_it_does_in_games() {
    for (name, builder, sensors, _) in presets()
        .filter(|(name, .., is_continuous)| !is_continuous && (name.ends_with("/ppo") || name.ends_with("/dqn")))
    {
        for is_duel in [false, true] {
            assert_same_in_any_units(&name, |powers| {
                let make =
                    move || Ok(Pushing { drift: TimeLimit::new(Drift::new(sensors, false, powers), 15), is_duel });
                let game = EnvironmentFactory::game("Pushing", make).unwrap();
                let mut experiment = silent(quick(builder.clone()).steps(200), &game);
                assert!(experiment.train(200).unwrap().updates > 0, "{name}");
                let mut preset = experiment.into_preset();
                preset
                    .agent_mut()
                    .acting_network()
                    .unwrap()
                    .parameters()
                    .unwrap()
                    .iter()
                    .map(|own| own.to_bits())
                    .collect()
            });
        }
    }
}

#[test]
fn no_setting_and_no_family_follows_from_a_name() {
    for name in environments::names().chain(environments::game_names()) {
        let original = environments::named(name).unwrap();
        for other in ["Mine", "Breakout"] {
            let renamed = original.clone().renamed(other);
            assert_eq!(Family::of(&renamed), Family::of(&original), "{name} as {other}");
            for agent in Family::of(&original).agents() {
                let config = |environment| Some(presets::named(agent, environment).ok()?.build().ok()?.config());
                assert_eq!(config(&renamed), config(&original), "{agent} on {name} as {other}");
            }
        }
    }
    for family in Family::ALL {
        for file in std::fs::read_dir(format!("{}/presets/{family}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let (path, tables) = (file.unwrap().path(), "[environments");
            assert!(!std::fs::read_to_string(&path).unwrap().contains(tables), "{path:?} has {tables}");
        }
    }
}
