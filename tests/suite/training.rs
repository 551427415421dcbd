//! What training promises: it learns, and it is reproducible.

use std::ops::ControlFlow;

use autodidact::Experiment;
use autodidact::environments::{self, Transition};
use autodidact::experiments::Budget;
use autodidact::presets::{PresetFile, classic_control};

use crate::support::{model_bytes, silent};

#[test]
fn dqn_solves_cartpole() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let mut experiment = silent(classic_control::dqn(), &cartpole);
    experiment.train(50_000).unwrap();
    let test = experiment.test(100).unwrap();
    assert!(test.mean() >= 475.0, "{test}");
}

#[test]
fn a_seed_gives_the_same_weights_however_training_is_split_or_tested() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let train = |seed, parts: &[u64]| {
        let mut experiment = silent(classic_control::dqn().seed(seed).set("n_envs=4"), &cartpole);
        for &steps in parts {
            experiment.train(steps).unwrap();
            experiment.test(2).unwrap();
        }
        experiment.preset().test_agent().unwrap().outputs(&[environments::State::first([0.1; 4])]).unwrap()
    };
    assert_eq!(train(0, &[1201, 301, 498]), train(0, &[2000]));
    assert_ne!(train(1, &[2000]), train(0, &[2000]));
}

#[test]
fn budgets_and_a_callback_each_stop_training_where_they_say() {
    let repeated = environments::named_with("CartPole-v1", ["action_repeat=2"]).unwrap();
    let (mut experiment, go_on) = (silent(classic_control::dqn(), &repeated), |_: &_| ControlFlow::Continue(()));
    assert_eq!(experiment.train_with(Budget::Frames(6), go_on).unwrap().steps, 3);
    assert_eq!(experiment.train_with(Budget::Episodes(4), go_on).unwrap().episodes, 4);
    let stopped = experiment.train_with(Budget::Steps(9999), |progress| match progress.steps {
        200 => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert_eq!((stopped.unwrap().steps, experiment.train(10).unwrap().steps), (200, 210));
}

#[test]
fn evaluating_keeps_the_best_model_and_changes_no_weight() {
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let preset = classic_control::dqn().env(&cartpole).build().unwrap();
    let builder = Experiment::builder(preset, &cartpole).run_dir(folder.path()).quiet();
    let (mut evaluated, mut plain) =
        (builder.eval_every(500, 3).save_every(500).build().unwrap(), silent(classic_control::dqn(), &cartpole));
    evaluated.train(3000).and(plain.train(3000)).unwrap();
    assert!(model_bytes(evaluated.preset()) == model_bytes(plain.preset()));

    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    let log = String::from_utf8(read("progress.csv")).unwrap();
    let rows: Vec<Vec<&str>> = log.lines().map(|line| line.split(',').collect()).collect();
    let column = rows[0].iter().position(|&name| name == "eval/mean_reward").unwrap();
    let means: Vec<(f64, &str)> =
        rows[1..].iter().filter_map(|row| Some((row[column].parse().ok()?, row[0]))).collect();
    let (_, best_step) = means.iter().max_by(|left, right| left.0.total_cmp(&right.0)).unwrap();
    assert!(means.len() == 6 && read("best.safetensors") == read(&format!("model-{best_step}.safetensors")));
}

#[test]
fn the_number_of_environments_does_not_change_the_ratio_of_updates_to_data() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    for n_envs in [1, 3, 40] {
        let builder = classic_control::dqn().hyperparameters(|h| {
            (h.n_envs, h.replay_start_size, h.update_frequency, h.gradient_steps) = (n_envs, 600, 4, 2);
        });
        assert_eq!(silent(builder, &cartpole).train(1200).unwrap().updates, 300);
    }
}

#[test]
fn a_loop_of_the_users_own_must_alternate_act_and_observe() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let (mut preset, mut environment) =
        (classic_control::dqn().env(&cartpole).build().unwrap(), cartpole.make().unwrap());
    let (agent, state) = (preset.agent_mut(), environment.reset(0).unwrap());
    let action = agent.act_one(&state).unwrap();
    assert_eq!(agent.act_one(&state).unwrap_err().to_string(), "`act` was called twice; `observe` must come between");
    let transitions = [Transition::new(state, action.clone(), environment.step(&action).unwrap())];
    agent.observe(&transitions).unwrap();
    assert_eq!(agent.observe(&transitions).unwrap_err().to_string(), "`observe` must follow an `act`");
}

#[test]
fn edits_win_over_a_files_values_for_the_environment_in_any_order() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let text = "minibatch_size = 16\n[environments.cartpole-v1]\nminibatch_size = 17\natoms = 5\n[environments.Other]\natoms = 6";
    let builder = || classic_control::dqn().file(&PresetFile::parse("file", text).unwrap());
    let early = builder().hyperparameters(|h| h.minibatch_size = 16).env(&cartpole).build().unwrap();
    let late = builder().env(&cartpole).set("minibatch_size=16").build().unwrap();
    assert!(early.config().contains("minibatch_size = 16\n") && early.config().contains("atoms = 5\n"));
    assert!(model_bytes(&early) == model_bytes(&late));
    assert!(builder().env(&cartpole).build().unwrap().config().contains("minibatch_size = 17\n"));
}

#[test]
fn a_value_out_of_range_is_refused_by_name_with_its_range() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    for (assignment, expected) in [
        ("discount_factor=1.5", "`discount_factor` is 1.5; it must be from 0 to 1"),
        ("minibatch_size=0", "`minibatch_size` is 0; it must be from 1 to 65536"),
        ("replay_start_size=1e9", "`replay_start_size` is 1000000000; it must be from 0 to `replay_buffer_size`"),
        ("hidden_layers=[64, 0]", "`hidden_layers` is 0; it must be from 1 to 65536"),
        ("exploration=linear(2, 0)", "`exploration` is 2; it must be from 0 to 1"),
        ("learning_rate=fast", "`learning_rate` cannot be \"fast\""),
        ("convolutions=[[8, 3, 1]]", "a convolution needs images"),
    ] {
        let error = classic_control::dqn().env(&cartpole).set(assignment).build().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
