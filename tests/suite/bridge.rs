//! Python environments through the Gymnasium bridge.

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Observation, Space};
use autodidact::presets::classic_control;
use autodidact::random::Random;
use autodidact::{ErrorKind, Experiment, Result};

use crate::support::Python;

/// Tests run in the crate's folder, so this is also a module that is imported from the current folder.
fn task(id: &str, options: &[&str]) -> Result<EnvironmentFactory> {
    environments::named_with(&format!("gymnasium:tests.suite.python.tasks:{id}"), options)
}

fn echo(options: &[&str]) -> Box<dyn Environment> {
    task("Echo-v0", options).unwrap().make().unwrap()
}

#[test]
fn dqn_learns_cartpole_through_the_bridge() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let env = environments::named("gymnasium:CartPole-v1").unwrap();
    let preset = classic_control::dqn().env(&env).build().unwrap();
    let steps = preset.steps();
    let mut experiment = Experiment::builder(preset, &env).without_files().quiet().build().unwrap();
    experiment.train(steps).unwrap();
    let score = experiment.test(100).unwrap().mean();
    println!("DQN scores {score}");
    assert!(score >= 475.0, "{score}");
}

#[test]
fn a_bridged_task_gives_the_states_of_its_native_twin() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let options = ["max_episode_steps=250", "action_repeat=2", "rescale_actions=true"];
    let [mut bridged, mut native] = ["gymnasium:Pendulum-v1", "Pendulum-v1"]
        .map(|name| environments::named_with(name, options).unwrap().make().unwrap());
    assert_eq!(bridged.observation_space(), native.observation_space());
    assert_eq!(bridged.reset(7).unwrap(), native.reset(7).unwrap());
    let mut random = Random::new(0);
    for step in 1..=125 {
        let action = native.action_space().sample(&mut random);
        let (theirs, ours) = (bridged.step(&action).unwrap(), native.step(&action).unwrap());
        approx::assert_abs_diff_eq!(theirs.observation.to_vec()[..], ours.observation.to_vec()[..], epsilon = 1e-5);
        approx::assert_abs_diff_eq!(theirs.reward, ours.reward, epsilon = 1e-5);
        assert_eq!((theirs.done, theirs.mask), (step == 125, 1.0));
    }
}

fn steps_and_renders(name: &str, observations: &str, picture: (usize, usize)) {
    let factory = environments::named(name).unwrap();
    assert_eq!(factory.observation_space().to_string(), observations);
    let (mut task, mut random) = (factory.make().unwrap(), Random::new(0));
    let first = task.reset(0).unwrap();
    let before = task.render().unwrap();
    let states = (0..20).map(|_| task.step(&factory.action_space().sample(&mut random)).unwrap());
    let states: Vec<_> = states.collect();
    assert!(states[19].observation != first.observation && states.iter().any(|state| state.reward != 0.0));
    assert_eq!((before.width(), before.height()), picture);
    assert!(task.render().unwrap() != before);
}

#[test]
fn half_cheetah_steps_and_renders() {
    let Some(_) = Python::with(&["gymnasium", "mujoco"]) else { return };
    steps_and_renders("gymnasium:HalfCheetah-v5", "f32 (17)", (480, 480));
}

#[test]
fn car_racing_steps_and_renders() {
    let Some(_) = Python::with(&["gymnasium", "Box2D", "pygame"]) else { return };
    steps_and_renders("gymnasium:CarRacing-v3", "u8 (3, 96, 96)", (600, 400));
}

#[test]
fn observations_become_vectors_or_images_with_channels_first() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let planes: Vec<u8> = (0..3).flat_map(|channel| (0..20).map(move |pixel| 3 * pixel + channel)).collect();
    let image = Observation::from_bytes(&[3, 4, 5], planes.clone()).unwrap();
    for (sight, expected) in [
        ("discrete", Observation::one_hot(2, 3)),
        ("binary", [1.0, 0.0, 1.0].into()),
        ("matrix", [1.0, 2.0, 3.0, 4.0].into()),
        ("nested", [7.0, 8.0, 0.0, 1.0, 1.0].into()),
        ("float_image", Observation::from_floats(&[3, 4, 5], image.to_vec()).unwrap()),
        ("channels_last", image.clone()),
        ("channels_first", image),
        ("grey", Observation::from_bytes(&[1, 4, 5], planes[..20].to_vec()).unwrap()),
    ] {
        let mut task = echo(&[&format!("sight={sight}")]);
        assert_eq!(task.reset(0).unwrap().observation, expected, "{sight}");
        if sight == "matrix" {
            assert_eq!(task.observation_space(), Space::bounded([f32::NEG_INFINITY; 4], [9.0; 4]));
        }
    }
}

#[test]
fn actions_options_info_and_masks_get_across_whatever_the_task_prints() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let mut task = echo(&["mask=info", "Label=aBC", "Scale=None"]);
    assert_eq!(task.reset(u64::MAX).unwrap().legal_actions, Some(vec![true, false, true]));
    let state = task.step(&Action::Discrete(2)).unwrap();
    assert_eq!(state.reward, 12.0);
    assert_eq!(serde_json::to_string(&state.info).unwrap(), r#"{"capitals":2.0,"unscaled":true,"single":0.5}"#);
    let ends = [(); 2].map(|()| task.step(&Action::Discrete(0)).map(|state| (state.done, state.mask)).unwrap());
    assert_eq!(ends, [(false, 1.0), (true, 1.0)]);
    assert!(task.step(&Action::Discrete(0)).is_err());
    assert_eq!(task.render().unwrap_err().kind(), ErrorKind::Unavailable);

    assert_eq!(echo(&["mask=method"]).reset(0).unwrap().legal_actions, Some(vec![false, true, true]));

    let mut task = echo(&["actions=matrix", "max_episode_steps=0"]);
    assert_eq!(task.action_space(), Space::bounded([-2.0; 4], [2.0; 4]));
    task.reset(0).unwrap();
    for _ in 0..5 {
        let state = task.step(&vec![0.5, 1.0, 2.0, -0.25].into()).unwrap();
        assert_eq!((state.reward, state.done), (3.25, false));
    }
}

#[test]
fn what_cannot_be_made_is_refused_by_name_on_one_line() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for (result, message) in [
        (task("Echo-v0", &["sight=text"]), "the observation's part `mission` is a Text space"),
        (task("Echo-v0", &["actions=words"]), "the action's part `say` is a Text space, which no agent takes"),
        (task("Echo-v0", &["label=x"]), "unknown option `label`; did you mean `Label`?"),
        (task("Echo-v0", &["action_repet=2"]), "did you mean `action_repeat`?"),
        (environments::named("gymnasium:CartPol-v1"), "Did you mean: `CartPole`?"),
        (environments::named("gymnasium:no_such_module:Echo-v0"), "no module `no_such_module`"),
        (environments::named("gymnasium:"), "is not of the form"),
    ] {
        let error = result.unwrap_err();
        assert!(error.to_string().contains(message) && !error.to_string().contains('\n'), "{error}");
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    let error = echo(&["sight=misshapen"]).reset(0).unwrap_err().to_string();
    assert_eq!(error, "the observation has shape (2,), but its space has shape (3,)");
}

#[test]
fn an_exception_arrives_with_its_traceback_and_the_worker_goes_on() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let mut task = task("Trouble-v0", &["harm=raise"]).unwrap().make().unwrap();
    task.reset(0).unwrap();
    let error = task.step(&Action::Discrete(0)).unwrap_err().to_string();
    assert!(error.starts_with("Python raised ValueError: the reactor is too hot\nTraceback"), "{error}");
    assert!(error.contains("tasks.py\", line"), "{error}");
    assert!(error.contains("bridge/envs.py\", line") && error.contains("result = function(argument)"), "{error}");
    assert!(task.reset(1).unwrap().first);
}
