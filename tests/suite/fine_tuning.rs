//! A run that starts from a model acts by it from the first step, changes it slowly at first, and can take along its replay.

use std::path::Path;

use autodidact::environments::{self, EnvironmentFactory};
use autodidact::experiments::{SavedRun, evaluate};
use autodidact::logging::Scalars;
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::{Experiment, Preset};

use crate::support::{model_bytes, quick, sample_states, silent};

fn builder(agent: &str, environment: &EnvironmentFactory) -> PresetBuilder<AnyAlgorithm> {
    presets::named(agent, environment).unwrap().threads(1)
}

fn in_folder(builder: PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory, folder: &Path) -> Experiment {
    Experiment::builder(builder.build().unwrap(), environment).run_dir(folder).quiet().build().unwrap()
}

/// The mean reward of the first steps that an agent takes in training.
fn first_rewards(mut preset: Preset, environment: &EnvironmentFactory) -> f32 {
    let (mut envs, mut total) = (environments::VectorEnvironment::new(environment, 1, 0).unwrap(), 0.0);
    for _ in 0..600 {
        let transitions = envs.step(preset.agent_mut().act(envs.states()).unwrap()).unwrap();
        total += transitions[0].next.reward;
        preset.agent_mut().observe(transitions).unwrap();
    }
    total / 600.0
}

#[test]
fn the_first_steps_are_the_models_and_not_random() {
    let (environment, model) = (environments::named("probe/Choices").unwrap(), tempfile::NamedTempFile::new().unwrap());
    for (agent, steps) in [("dqn", 6000), ("pqn", 100_000), ("sac", 6000)] {
        let mut experiment = silent(builder(agent, &environment).steps(steps), &environment);
        experiment.train(steps).unwrap();
        experiment.preset().save(&model).unwrap();
        let from_model = builder(agent, &environment).weights_from(&model);
        let [tuned, loaded, untuned] =
            [from_model.clone().build(), Preset::load(&model), from_model.set("fine_tuning_steps=0").build()]
                .map(|preset| first_rewards(preset.unwrap(), &environment));
        assert!(tuned.min(loaded) > 0.8 && untuned < 0.5, "{agent}: {tuned}, {loaded} and {untuned}");
    }
}

#[test]
fn the_learning_rate_rises_from_zero_and_batch_norm_keeps_its_statistics() {
    let (environment, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let mut first = in_folder(builder("crossq", &environment).steps(2000), &environment, folder.path());
    first.train(2000).unwrap();
    let states = sample_states(&environment, 50);
    let tuned = |changes: &[&str]| {
        let builder = builder("crossq", &environment).weights_from(folder.path()).set("replay_start_size=10");
        let mut experiment = silent(changes.iter().fold(builder, |builder, change| builder.set(change)), &environment);
        experiment.train(200).unwrap();
        experiment.into_preset()
    };
    let mut scalars = Scalars::default();
    tuned(&[]).agent_mut().diagnostics(&mut scalars).unwrap();
    approx::assert_relative_eq!(scalars.get("train/actor_learning_rate").unwrap(), 1e-3 * 200.0 / 20_000.0);
    // With no learning rate, only the running statistics can change what the actor gives.
    let [before, slowed, unslowed] =
        [first.into_preset(), tuned(&["learning_rate=0"]), tuned(&["learning_rate=0", "fine_tuning_steps=1"])]
            .map(|preset| preset.test_agent().unwrap().outputs(&states).unwrap());
    let [slowed, unslowed] = [slowed, unslowed].map(|outputs| (outputs - &before).abs().mean().unwrap());
    assert!(slowed < 0.3 * unslowed, "{slowed} and {unslowed}");
}

#[test]
fn a_trained_policy_is_no_worse_after_a_short_run() {
    let (environment, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let mut first = in_folder(builder("sac", &environment).steps(12_000), &environment, folder.path());
    first.train(12_000).unwrap();
    let score = |preset: &Preset| evaluate(&preset.test_agent().unwrap(), &environment, 50, 1, 1).unwrap().mean();
    let from_model = builder("sac", &environment).weights_from(folder.path()).steps(3000);
    for builder in [from_model.clone(), from_model.replay_from(folder.path())] {
        let mut experiment = silent(builder, &environment);
        experiment.train(3000).unwrap();
        let (before, after) = (score(first.preset()), score(experiment.preset()));
        assert!(before > -200.0 && after > before - 10.0, "from {before} to {after}");
    }
}

#[test]
fn the_replay_comes_along_and_the_run_resumes_without_its_source() {
    let (environment, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let [old, whole, broken] = ["old", "whole", "broken"].map(|name| folder.path().join(name));
    in_folder(quick(builder("xqc", &environment)).steps(60), &environment, &old).train(60).unwrap();
    let from_run = builder("xqc", &environment).weights_from(&old).replay_from(&old).steps(80);
    let mut unbroken = in_folder(from_run.clone(), &environment, &whole);
    unbroken.train(80).unwrap();
    in_folder(from_run, &environment, &broken).train(50).unwrap();
    std::fs::remove_dir_all(old).unwrap();
    let mut resumed = SavedRun::open(broken).unwrap().resume().unwrap().quiet().build().unwrap();
    resumed.train(80).unwrap();
    assert!(model_bytes(resumed.preset()) == model_bytes(unbroken.preset()));
    assert_eq!(resumed.into_preset().agent_mut().replay().unwrap().len(), 140);
}

#[test]
fn a_replay_that_does_not_fit_is_refused_with_the_difference() {
    let (pendulum, folder) = (environments::named("Pendulum-v1").unwrap(), tempfile::tempdir().unwrap());
    let [run, on_policy] = [("sac", "old"), ("ppo", "ppo")].map(|(agent, name)| {
        in_folder(builder(agent, &pendulum).steps(32), &pendulum, &folder.path().join(name)).train(32).unwrap();
        folder.path().join(name)
    });
    let repeating = environments::named_with("Pendulum-v1", ["action_repeat=2"]).unwrap();
    for (builder, source, cause) in [
        (builder("sac", &environments::named("CartPole-v1").unwrap()), &run, "is of Pendulum-v1, not of CartPole-v1"),
        (builder("sac", &repeating), &run, "is of another task: `action_repeat` is 1 there and 2 here"),
        (builder("sac", &pendulum).set("frame_stack=2"), &run, "`frame_stack` is 1 there and 2 here"),
        (builder("sac", &pendulum).set("n_envs=2"), &run, "`n_envs` is 1 there and 2 here"),
        (builder("ppo", &pendulum), &run, "this agent has no replay buffer"),
        (builder("sac", &pendulum), &on_policy, "is of continuous/ppo, which keeps no replay"),
        (builder("sac", &pendulum), &run.join("model.safetensors"), "is not a run's folder"),
    ] {
        let error = builder.replay_from(source).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(builder("td3", &pendulum).set("replay_buffer_size=1000000").replay_from(&run).build().is_ok());
}

#[test]
fn a_run_that_adds_limits_takes_the_defaults_for_those_and_narrows_the_models_noise() {
    let (folder, pendulum) = (tempfile::tempdir().unwrap(), environments::named("Pendulum-v1").unwrap());
    let model = folder.path().join("model");
    builder("ppo", &pendulum).set("n_steps=77").build().unwrap().save(&model).unwrap();
    let from_model = |setting: &str| {
        let mut preset = builder("ppo", &pendulum).weights_from(&model).set(setting).build().unwrap();
        let settings: toml::Table = preset.config().parse().unwrap();
        let log_std = *preset.agent_mut().acting_network().unwrap().parameters().unwrap().last().unwrap();
        (["gae_lambda", "n_steps", "layer_norm"].map(|key| settings[key].to_string()).join(" "), log_std)
    };
    assert_eq!(from_model("epochs=1"), ("0.98 77 false".into(), 0.0));
    assert_eq!(from_model("limits={cost=1}"), ("0.6 77 false".into(), -1.6));
    assert_eq!(from_model("initial_log_std=0.5").1, 0.5);
}
