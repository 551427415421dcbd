//! `auto` chooses well, keeps to its budget, gives an ordinary model, and refuses what it cannot do.

use std::sync::atomic::Ordering;

use autodidact::checkpoint::Snapshot;
use autodidact::environments::probes::Fact;
use autodidact::environments::{self, EnvironmentFactory, VectorEnvironment};
use autodidact::experiments::SavedRun;
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder, PresetFile};
use autodidact::{Device, Experiment, Preset};

use crate::exports::Exports;
use crate::support::{model_bytes, silent};
use crate::toy_tasks::{corridor, futile, lock};

fn auto(steps: u64) -> PresetBuilder<AnyAlgorithm> {
    presets::auto().steps(steps).threads(1)
}

/// The test's mean return, and the explanation.
fn outcome(builder: PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory) -> (f64, String) {
    let mut experiment = silent(builder, environment);
    experiment.train(experiment.preset().steps()).unwrap();
    (experiment.test(50).unwrap().mean(), experiment.preset().explanation().unwrap())
}

#[test]
fn with_no_budget_it_solves_cart_pole_and_stops() {
    let environment = environments::named("CartPole-v1").unwrap();
    let mut experiment = silent(presets::auto().threads(1), &environment);
    assert!(experiment.train(experiment.preset().steps()).unwrap().steps < 400_000);
    assert!(experiment.test(50).unwrap().mean() >= 475.0);
}

#[test]
fn it_finds_out_that_a_task_needs_memory_or_novelty() {
    let (score, explanation) = outcome(auto(20_000), &environments::named("probe/Recall").unwrap());
    assert!(score > 0.95 && explanation.lines().next().unwrap().contains("recurrent=gru"), "{score}: {explanation}");
    let (score, explanation) = outcome(auto(150_000), &lock(1.0));
    assert!(score == 1.0 && explanation.lines().next().unwrap().contains("novelty"), "{score}: {explanation}");
}

#[test]
fn every_step_counts_against_the_budget_and_a_greedy_policy_that_loops_is_tested_by_sampling() {
    let (environment, steps) = corridor();
    let mut experiment = silent(auto(60_000).set("candidates=['ppo n_steps=256']"), &environment);
    assert_eq!((experiment.train(60_000).unwrap().steps, steps.load(Ordering::Relaxed)), (60_000, 60_000));
    assert!(experiment.test(100).unwrap().mean() > -20.0);
    assert!(experiment.preset().explanation().unwrap().contains("`test_sampling`"));
}

#[test]
fn it_says_when_nothing_beats_random_play() {
    assert!(outcome(auto(5000), &futile()).1.contains("Nothing clearly beat random play, whose return was 0."));
}

#[test]
fn a_candidate_that_diverges_is_dropped_and_the_run_goes_on() {
    let environment = environments::named("CartPole-v1").unwrap();
    let diverging = "'dqn learning_rate=10 learning_rate_schedule=1000 layer_norm=false hidden_layers=9,9,9,9,9,9,9,9'";
    let (score, explanation) = outcome(auto(30_000).set(&format!("candidates=[{diverging}, 'dqn']")), &environment);
    assert!(score > 200.0 && explanation.contains("was dropped"), "{score}: {explanation}");
    let error = silent(auto(30_000).set(&format!("candidates=[{diverging}]")), &environment).train(30_000).unwrap_err();
    assert!(error.to_string().contains("every candidate has diverged"), "{error}");
}

#[test]
fn its_model_is_an_ordinary_one_and_its_preset_file_makes_the_winner() {
    let (environment, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let preset = auto(5000).env(&environment).build().unwrap();
    let mut experiment = Experiment::builder(preset, &environment).run_dir(folder.path()).quiet().build().unwrap();
    experiment.train(5000).unwrap();
    let mut exports = Exports::default();
    assert!(exports.add("auto", experiment.preset(), &environment));
    exports.assert_all_agree();
    let (model, file) =
        (Preset::load(folder.path()).unwrap(), PresetFile::load(folder.path().join("winner.toml")).unwrap());
    assert_eq!(model.name(), "xqc");
    assert_eq!(presets::named("xqc", &environment).unwrap().file(&file).build().unwrap().config(), model.config());
    assert_eq!(auto(5000).env(&environment).weights_from(folder.path()).build().unwrap().name(), "xqc");
}

#[test]
fn it_takes_every_kind_of_task_on_every_back_end() {
    for device in [Device::Cpu, Device::TorchCpu].into_iter().filter(|device| device.resolve().is_ok()) {
        for &fact in Fact::ALL.iter().filter(|&&fact| device == Device::Cpu || fact == Fact::Pick) {
            let (score, explanation) =
                outcome(auto(6000).device(device).set(fact.setting()), &fact.environment().unwrap());
            assert!(fact == Fact::Limit || score > 0.8, "{fact:?} scores {score}: {explanation}");
        }
    }
    for (task, agent) in [("ConnectFour", "alphazero"), ("BitFlipping", "dqn"), ("Catch", "auto")] {
        assert_eq!(auto(5000).env(&environments::named(task).unwrap()).build().unwrap().name(), agent);
    }
}

#[test]
fn it_resumes_to_the_same_bits_in_every_phase() {
    let environment = lock(1.0);
    let candidates = "candidates=['dqn', 'ppo n_steps=32 novelty=1', 'ppo_lstm n_steps=32']";
    let model = |period: usize| {
        let fresh = || auto(30_000).env(&environment).set(candidates).set("n_envs=4").build().unwrap();
        let (mut preset, mut envs) = (fresh(), VectorEnvironment::new(&environment, 4, 0).unwrap());
        for step in 1..=7500 {
            let actions = preset.agent_mut().act(envs.states()).unwrap();
            preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
            if step % period == 0 {
                let snapshot = Snapshot::of(preset.agent_mut()).unwrap();
                preset = fresh();
                snapshot.restore(preset.agent_mut()).unwrap();
            }
        }
        (model_bytes(&preset), preset.explanation().unwrap())
    };
    let (whole, broken) = (model(usize::MAX), model(61));
    assert!(whole == broken && whole.1.lines().count() >= 3, "{}\n{}", whole.1, broken.1);
}

#[test]
fn a_first_call_of_train_is_the_budget_where_none_was_stated() {
    let mut experiment = silent(presets::auto().threads(1), &environments::named("CartPole-v1").unwrap());
    assert!(experiment.train(100).unwrap_err().to_string().contains("it needs at least 5000"));
    assert_eq!(experiment.train(8000).unwrap().steps, 8000);
    assert_eq!(experiment.train(4000).unwrap().steps, 12_000);
}

#[test]
fn what_it_cannot_do_is_refused() {
    let environment = environments::named("CartPole-v1").unwrap();
    for (builder, cause) in [
        (auto(4999), "cannot learn from 4999 steps; it needs at least 5000"),
        (presets::auto().set("minutes=0.001"), "it needs at least 0.05"),
        (auto(5000).set("minutes=1"), "both budgets"),
        (auto(5000).set("frame_stack=4"), "has no setting `frame_stack`; to set one, name an agent"),
        (auto(5000).set("learning_rate=1"), "has no setting `learning_rate`; to set one, name an agent"),
        (presets::auto().set("minutes=0"), "it needs at least 0.05"),
        (presets::classic_control::dqn().erase().set("minutes=1"), "is a setting of `auto` alone"),
        (auto(5000).set("candidates=[ppo,dnq]"), "the candidate `dnq`"),
        (auto(5000).set("candidates=['ppo', 'dqn learning_rat=1']"), "the candidate `dqn learning_rat=1`: unknown"),
        (auto(5000).set("candidates=['auto']"), "must begin with a stock agent's name"),
    ] {
        let error = builder.env(&environment).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_stored_run_goes_on_and_is_extended_whatever_its_kind_of_budget() {
    let environment = environments::named("CartPole-v1").unwrap();
    for builder in [auto(5000), presets::auto().threads(1), presets::auto().threads(1).set("minutes=0.05")] {
        let (folder, preset) =
            (tempfile::tempdir().unwrap(), builder.env(&environment).set("candidates=a2c").build().unwrap());
        let mut first = Experiment::builder(preset, &environment).run_dir(folder.path()).quiet().build().unwrap();
        let steps = first.train(first.preset().steps()).unwrap().steps;
        drop(first);
        let go_on = |run: SavedRun| {
            let mut experiment = run.resume().unwrap().quiet().build().unwrap();
            experiment.train(experiment.preset().steps()).unwrap().steps
        };
        assert_eq!(go_on(SavedRun::open(folder.path()).unwrap()), steps);
        assert_eq!(go_on(SavedRun::open(folder.path()).unwrap().steps(steps + 4000)), steps + 4000);
    }
}
