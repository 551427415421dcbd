//! Python tasks that are unusual, careless or wrong.

use std::process::{Command, Output, Stdio};

use autodidact::environments::{self, Action, EnvironmentFactory, Space, VectorEnvironment};
use autodidact::presets::{self, Family};
use autodidact::{Experiment, Preset};

use crate::support::{Python, model_bytes, silent};

pub fn name(task: &str) -> String {
    format!("gymnasium:tests.suite.python.oddities:{task}-v0")
}

pub fn task(task: &str, options: &[&str]) -> EnvironmentFactory {
    environments::named_with(&name(task), options).unwrap()
}

/// Tests run in the crate's folder, where the tasks' module is found.
pub fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_autodidact"));
    command.args(line.split(' '));
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn small_ppo(environment: &EnvironmentFactory, steps: u64) -> presets::PresetBuilder<presets::AnyAlgorithm> {
    presets::named("ppo", environment).unwrap().steps(steps).set("n_envs=1").set("n_steps=128").set("minibatch_size=32")
}

#[test]
fn a_task_that_draws_from_global_generators_repeats_itself_and_each_environment_has_its_own() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let (environment, folder) = (task("Careless", &[]), tempfile::tempdir().unwrap());
    let train = |run: &str, steps| {
        let preset = small_ppo(&environment, 600).set("n_envs=2").build().unwrap();
        let mut experiment =
            Experiment::builder(preset, &environment).run_dir(folder.path().join(run)).build().unwrap();
        experiment.train(steps).map(|_| model_bytes(experiment.preset())).unwrap()
    };
    train("broken", 334);
    assert!(train("broken", 600) == train("whole", 600));
    let copies = VectorEnvironment::new(&environment, 2, 0).unwrap();
    let [one, other] = [0, 1].map(|copy| copies.states()[copy].observation.to_vec());
    assert_eq!(Vec::from_iter(one.iter().zip(other).map(|(&a, b)| a == b)), [true, false, false, false, true]);
}

#[test]
fn an_agent_that_needs_bounds_asks_for_them_and_ppo_needs_none() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let best_action = |preset: &Preset| preset.policy().unwrap().act(&[1.0]).unwrap().axes()[0];
    for (options, best) in [(&[][..], 3.0), (&["low=5", "best=7"], 7.0)] {
        let environment = task("Open", options);
        for agent in ["sac", "td3", "ddpg"] {
            let error = presets::named(agent, &environment).unwrap().build().unwrap_err().to_string();
            assert!(
                error.contains("needs actions with bounds") && error.contains("action_bounds=[LOW,HIGH]"),
                "{error}"
            );
        }
        let mut experiment = silent(small_ppo(&environment, 6000), &environment);
        experiment.train(6000).unwrap();
        approx::assert_abs_diff_eq!(best_action(experiment.preset()), best, epsilon = 0.15);
    }
    let bounded = task("Open", &["low=5", "best=7", "action_bounds=[-10,10]"]);
    assert_eq!(*bounded.action_space(), Space::bounded([5.0], [10.0]));
    let mut experiment = silent(presets::named("sac", &bounded).unwrap().set("initial_temperature=0.05"), &bounded);
    experiment.train(2500).unwrap();
    approx::assert_abs_diff_eq!(best_action(experiment.preset()), 7.0, epsilon = 0.15);
}

#[test]
fn an_action_at_a_bound_that_a_float_cannot_hold_is_within_its_space() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let environment = task("Tenth", &[]);
    let (mut copy, high) = (environment.make().unwrap(), environment.action_space().high()[0]);
    assert!(f64::from(high) <= 0.1 && high.next_up() == 0.1);
    for action in [high, -high, 0.1, -0.1] {
        copy.reset(0).unwrap();
        approx::assert_abs_diff_eq!(copy.step(&[action].into()).unwrap().reward, action.signum(), epsilon = 1e-6);
    }
}

#[test]
fn atari_through_the_bridge_loses_lives_and_takes_a_range_of_frames() {
    let Some(_) = Python::with(&["gymnasium", "ale_py"]) else { return };
    let environment = environments::named_with("gymnasium:ALE/Breakout-v5", ["frameskip=[2,5]"]).unwrap();
    assert_eq!(Family::of(&environment), Family::Atari);
    let mut game = environment.make().unwrap();
    let (mut state, mut lost) = (game.reset(0).unwrap(), 0);
    while !state.done {
        state = game.step(&Action::Discrete(1)).unwrap();
        lost += u32::from(state.info.flag("life_lost"));
    }
    assert_eq!(lost, 5);
}

#[test]
fn observations_outside_their_space_get_one_warning_that_names_the_part() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let run = |part| {
        command(&format!("rollout {} --envs 2 --steps 20 --env-options part={part}", name("Stray"))).output().unwrap()
    };
    for (part, excess) in
        [("speed", "value 1 of the observation's part `speed` is 7"), ("camera", "part `camera` has values from 300")]
    {
        let output = run(part);
        assert!(
            output.status.success() && stderr(&output).lines().count() == 1 && stderr(&output).contains(excess),
            "{output:?}"
        );
    }
    assert!(stderr(&run("gear")).contains("the observation's part `gear` is -1, which is outside its space"));
}

#[test]
fn a_test_of_a_task_with_no_time_limit_ends_and_says_why() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let (environment, folder) =
        (environments::named("gymnasium:CliffWalking-v1").unwrap(), tempfile::tempdir().unwrap());
    let model = folder.path().join("untrained");
    presets::named("dqn", &environment).unwrap().build().unwrap().save(&model).unwrap();
    let output = command(&format!("eval gymnasium:CliffWalking-v1 {} --json", model.display())).output().unwrap();
    let test = crate::support::last_json(&output.stdout);
    assert!(test["cut"] == true && test["mean_length"] == 100_000.0, "{test}");
    assert!(
        stderr(&output).contains("had not ended after 100000 steps") && stderr(&output).contains("max_episode_steps")
    );
}

#[test]
fn a_space_past_the_limit_is_refused_by_it() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let error = environments::named(&name("Vast")).unwrap_err().to_string();
    assert!(error.ends_with("the observation has 70000000 values, and the limit is 67108864"), "{error}");
}

#[test]
fn a_wrong_result_is_explained_without_a_traceback() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let old = "must return (observation, reward, terminated, truncated, info). If it was written for the old Gym API";
    for (options, cause) in [
        (&["fault=four"][..], &*format!("`step` returned 4 values, and {old}")),
        (&["fault=four", "max_episode_steps=5"], &format!("`step` returned 4 values, and {old}")),
        (&["fault=reset"], "and must return (observation, info). If it was written for the old Gym API"),
        (&["fault=rewards"], "`step` returned [1.0, 0.0] as `reward`, which must be one number"),
        (&["fault=info"], "`step` returned None as its `info`"),
    ] {
        let mut copy = task("Outdated", options).make().unwrap();
        let error = copy.reset(0).and_then(|_| copy.step(&0.into())).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn a_task_may_print_when_nobody_reads() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(&format!("eval {} random --json", name("Talkative")))
        .stderr(writer)
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    let test = crate::support::last_json(&output.stdout);
    assert!(test["episodes"] == 100 && test["success_rate"] == test["mean"], "{test}");
    assert!((0.3..0.7).contains(&test["info"]["side"].as_f64().unwrap()));
}

#[test]
fn nested_actions_get_across_with_their_starts_and_their_masks() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for mask in ["info", "nested", "part", "method"] {
        let mut panel = task("Panel", &[&format!("mask={mask}")]).make().unwrap();
        let parts = "{arm.0: f32 (2), arm.1: discrete (2), dials.0: discrete (2), dials.1: discrete (3), lights.0: discrete (2)}";
        assert_eq!(panel.action_space().to_string(), parts);
        let flags = panel.reset(0).unwrap().legal_actions.unwrap();
        assert_eq!(flags, [0, 1, 1, 1, 1, 0, 1, 1, 1].map(|flag| flag == 1), "{mask}");
        assert_eq!(
            panel.step(&Action::compound([0, 1, 2, 1], [0.25, 4.0])).unwrap().reward,
            4.25 - 1.0 + 11.0 + 102.0 + 1000.0
        );
    }
    let closed = VectorEnvironment::new(&task("Panel", &["mask=closed"]), 1, 0).unwrap_err().to_string();
    assert!(closed.contains("no action is legal in the part `arm.1`"), "{closed}");
}

#[test]
fn images_and_grids_are_learned_at_their_own_size() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for (kind, seen) in [("floats", "f32 (1, 40, 40)"), ("board", "f32 (12, 3, 3)"), ("stack", "u8 (12, 40, 40)")] {
        let environment = task("Picture", &[&format!("kind={kind}")]);
        assert_eq!(
            (environment.observation_space().to_string(), Family::of(&environment)),
            (seen.to_owned(), Family::Pixels)
        );
        let mut experiment = silent(small_ppo(&environment, 1500).set("test_sampling=false"), &environment);
        experiment.train(1500).unwrap();
        assert_eq!(experiment.test(50).unwrap().success_rate(), Some(1.0), "{kind}");
        let first = environment.make().unwrap().reset(0).unwrap();
        let input = experiment.preset().test_agent().unwrap().input(&first).unwrap();
        assert_eq!(input.shape(), environment.observation_space().shape());
        assert!(input.as_floats().is_none_or(|values| values.iter().all(|value| value.abs() < 1.01)));
    }
}

#[test]
fn goals_are_rewarded_by_pythons_compute_reward() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let environment = task("Walk", &[]);
    for agent in ["sac", "td3"] {
        let mut experiment =
            silent(presets::named(agent, &environment).unwrap().steps(4000).set("hidden_layers=32,32"), &environment);
        assert!(experiment.preset().config().contains("hindsight_goals = 4"));
        experiment.train(4000).unwrap();
        let success = experiment.test(50).unwrap().success_rate().unwrap();
        assert!(success >= 0.9, "{agent}: {success}");
    }
}

#[test]
fn the_well_known_packages_train_with_no_wrapper() {
    let Some(_) = Python::with(&["minigrid", "popgym", "minatar", "highway_env", "gymnasium_robotics"]) else { return };
    for (id, agent, observations, actions) in [
        ("MiniGrid-DoorKey-5x5-v0", "ppo", "{direction: discrete (4), image: u8 (3, 7, 7)}", "discrete (7)"),
        ("popgym-BattleshipEasy-v0", "ppo_lstm", "f32 (2)", "multi-discrete [8, 8]"),
        ("MinAtar/Breakout-v1", "dqn", "f32 (4, 10, 10)", "discrete (3)"),
        (
            "PointMaze_UMaze-v3",
            "sac",
            "{achieved_goal: f32 (2), desired_goal: f32 (2), observation: f32 (4)}",
            "f32 (2)",
        ),
        ("parking-v0", "sac", "{achieved_goal: f32 (6), desired_goal: f32 (6), observation: f32 (6)}", "f32 (2)"),
    ] {
        let environment = environments::named(&format!("gymnasium:{id}")).unwrap();
        assert_eq!(
            [environment.observation_space(), environment.action_space()].map(Space::to_string),
            [observations, actions]
        );
        let mut experiment =
            silent(crate::support::quick(presets::named(agent, &environment).unwrap()).set("n_envs=1"), &environment);
        assert!(experiment.train(48).unwrap().updates > 0, "{id}");
        assert_eq!(experiment.preset().config().contains("hindsight_goals = 4"), agent == "sac");
    }
}

/// Each folder holds a run of release 0.1.0, and what that release's `eval --json` printed of it.
#[test]
fn models_and_runs_of_the_first_release_score_as_they_did() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    for (run, task, option) in [
        ("dictionary", "Board", "masked=false"),
        ("dictionary-with-mask", "Board", "masked=true"),
        ("dictionary-with-image", "Camera", "action_repeat=1"),
        ("board", "Picture", "kind=board"),
        ("greyed-image", "Picture", "kind=colour"),
    ] {
        let (source, copy) = (format!("tests/fixtures/version-1-python/{run}"), tempfile::tempdir().unwrap());
        let before = crate::support::last_json(&std::fs::read(format!("{source}/eval.json")).unwrap());
        crate::fixtures::copy_run(source.as_ref(), copy.path());
        let evaluated =
            command(&format!("eval {} {source} --env-options {option} --json", name(task))).output().unwrap();
        let resumed = command(&format!("resume {} --json", copy.path().display())).output().unwrap();
        assert!(!stderr(&resumed).contains("warning"), "{run}: {}", stderr(&resumed));
        let [now, again] = [evaluated, resumed].map(|output| crate::support::last_json(&output.stdout));
        assert_eq!([&now["mean"], &again["test"]["mean"]], [&before["mean"]; 2], "{run}");
        assert_eq!(before["mean"], 1.0, "{run}");
    }
}
