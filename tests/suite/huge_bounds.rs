//! A huge number in place of an infinite bound leaves its axis open.

use autodidact::environments::wrappers::{BoundActions, RescaleActions};
use autodidact::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, PresetFile};
use autodidact::{Policy, Preset, Result};

use crate::support::silent;

const HUGE: [f32; 4] = [f32::MAX, 1e30, i64::MAX as f32, i32::MAX as f32];

/// One step, which pays most for an action of 2.
#[derive(Clone)]
struct Dose {
    observations: Space,
    actions: Space,
}

impl Dose {
    fn within(low: f32, high: f32) -> Self {
        Self { observations: Space::vector(1), actions: Space::bounded([low], [high]) }
    }

    fn factory(self) -> EnvironmentFactory {
        EnvironmentFactory::new("Dose", move || Ok(self.clone())).unwrap()
    }

    fn seen(&self) -> Result<Observation> {
        Observation::from_floats(self.observations.shape(), vec![1.0; self.observations.size()])
    }
}

impl Environment for Dose {
    fn observation_space(&self) -> Space {
        self.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        Ok(State::first(self.seen()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        Ok(State::terminal(self.seen()?, -(action.continuous()?[0] - 2.0).abs()))
    }
}

/// What the model, its file and its exported policy's file each choose.
fn doses(preset: &Preset) -> [f32; 3] {
    let (folder, state) = (tempfile::tempdir().unwrap(), State::first([1.0]));
    preset.save(folder.path().join("model")).unwrap();
    let loaded = Preset::load(folder.path().join("model")).unwrap();
    let mut policy = Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
    let [own, stored] = [preset, &loaded].map(|preset| preset.test_agent().unwrap().act_one(&state).unwrap());
    [&own, &stored, policy.act(&[1.0]).unwrap()].map(|action| action.continuous().unwrap()[0])
}

#[test]
fn an_axis_with_a_huge_bound_is_learned_as_one_without() {
    let learned = |low, high| {
        let task = Dose::within(low, high).factory();
        let builder = presets::named("ppo", &task).unwrap().steps(8000).threads(1);
        let small = ["hidden_layers=8", "n_envs=8", "n_steps=16", "learning_rate=0.01", "epochs=4"];
        let mut experiment = silent(small.iter().fold(builder, |builder, setting| builder.set(setting)), &task);
        experiment.train(8000).unwrap();
        doses(experiment.preset())
    };
    let (above_zero, anywhere) = (learned(0.0, f32::INFINITY), learned(f32::NEG_INFINITY, f32::INFINITY));
    assert!(above_zero.iter().chain(&anywhere).all(|dose| (dose - 2.0).abs() < 0.2), "{above_zero:?} {anywhere:?}");
    for huge in HUGE {
        assert_eq!((learned(0.0, huge), learned(-huge, huge)), (above_zero, anywhere), "{huge}");
    }
}

#[test]
fn whatever_needs_bounds_takes_a_huge_one_for_none() {
    for huge in HUGE {
        let (dose, task) = (Dose::within(0.0, huge), Dose::within(0.0, huge).factory());
        let error = presets::named("sac", &task).unwrap().build().unwrap_err().to_string();
        assert!(error.contains("needs actions with bounds"), "{error}");
        assert!(RescaleActions::new(dose.clone()).is_err());
        assert_eq!(BoundActions::new(dose, -1.0, 5.0).unwrap().action_space(), Space::bounded([0.0], [5.0]));
        let random = TestAgent::random(&task).unwrap().act_one(&State::first([1.0])).unwrap();
        assert!((0.0..10.0).contains(&random.continuous().unwrap()[0]));

        let mut pictured = Dose { observations: Space::floats(&[1, 3, 3], 0.0, huge), ..Dose::within(0.0, 1.0) };
        let state = pictured.reset(0).unwrap();
        let preset = presets::named("ppo", &pictured.factory()).unwrap().set("normalize_observations=false").build();
        assert_eq!(preset.unwrap().test_agent().unwrap().input(&state).unwrap(), state.observation);
    }
}

#[test]
fn a_run_from_before_the_setting_scales_as_it_did() {
    let task = Dose::within(0.0, 1e30).factory();
    let builder = presets::named("ppo", &task).unwrap();
    let config = builder.clone().build().unwrap().config();
    let old = config.replace("open_huge_bounds = true\n", "");
    assert_ne!(old, config);
    let preset = builder.file(&PresetFile::parse("config.toml", &old).unwrap()).build().unwrap();
    assert!(doses(&preset).iter().all(|dose| (4e29..6e29).contains(dose)), "{:?}", doses(&preset));
}
