//! Files of each format version, which every later release must open.
//!
//! `tests/fixtures/version-N` holds a small run of each algorithm, with its exported policy and a dataset. They are never edited. A new format version adds
//! a folder, by `cargo test --test suite -- --ignored write_fixtures`.

use std::path::{Path, PathBuf};

use autodidact::environments::{self, EnvironmentFactory, Transition, VectorEnvironment};
use autodidact::experiments::{Dataset, DatasetWriter};
use autodidact::presets::{self, PresetFile};
use autodidact::random::Random;
use autodidact::{Device, Experiment, Policy, Preset};

use crate::support::{files_under, quick, sample_states, with_any};

const LATEST_VERSION: u32 = 1;
pub const STEPS: u64 = 110;
const RUNS: [(&str, &str); 7] = [
    ("rainbow", "Catch"),
    ("vsarsa", "CartPole-v1"),
    ("a2c", "CartPole-v1"),
    ("trpo", "CartPole-v1"),
    ("ppo", "Pendulum-v1"),
    ("td3", "Pendulum-v1"),
    ("sac", "Pendulum-v1"),
];

pub fn fixture(version: u32, agent: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/version-{version}/{agent}"))
}

pub fn outputs(preset: &Preset, environment: &EnvironmentFactory) -> Vec<f32> {
    preset.test_agent().unwrap().outputs(&sample_states(environment, 2)).unwrap().into_iter().collect()
}

/// What the agent gave when it was stored, and after as many steps again.
pub fn stored_outputs(source: &Path) -> [Vec<f32>; 2] {
    serde_json::from_slice(&std::fs::read(source.join("outputs.json")).unwrap()).unwrap()
}

pub fn copy_run(source: &Path, folder: &Path) {
    std::fs::create_dir_all(folder.join("checkpoint")).unwrap();
    for (path, bytes) in files_under(source).into_iter().filter(|(path, _)| !path.starts_with(source.join("dataset"))) {
        std::fs::write(folder.join(path.strip_prefix(source).unwrap()), bytes).unwrap();
    }
}

fn some_steps(environment: &EnvironmentFactory) -> Vec<Transition> {
    let (mut copies, mut random) = (VectorEnvironment::new(environment, 1, 0).unwrap(), Random::new(0));
    (0..30).map(|_| copies.step([environment.action_space().sample(&mut random)]).unwrap()[0].clone()).collect()
}

#[test]
#[ignore = "it writes the fixtures of a new format version"]
fn write_fixtures() {
    for (agent, task) in RUNS {
        let (environment, folder) = (environments::named(task).unwrap(), fixture(LATEST_VERSION, agent));
        assert!(!folder.exists(), "the fixtures of a version are never written again");
        let mut builder =
            with_any(quick(presets::named(agent, &environment).unwrap()), &["hidden_layers=[3]", "atoms=3"]);
        if task == "Catch" {
            builder = builder.set("resize=18").set("convolutions=[[2, 6, 6]]");
        }
        let builder = Experiment::builder(builder.steps(2 * STEPS).build().unwrap(), &environment);
        let mut experiment = builder.run_dir(&folder).writers([]).quiet().build().unwrap();
        experiment.train(STEPS).unwrap();
        let policy = experiment.preset().policy().unwrap();
        let (files, now) = (files_under(&folder), outputs(experiment.preset(), &environment));
        experiment.train(STEPS).unwrap();
        std::fs::remove_dir_all(&folder).unwrap();
        std::fs::create_dir_all(folder.join("checkpoint")).unwrap();
        for (path, bytes) in
            files.iter().filter(|(path, _)| !path.ends_with("manifest.json") && !path.ends_with("lock"))
        {
            std::fs::write(path, bytes).unwrap();
        }
        policy.save(folder.join("policy.safetensors")).unwrap();
        if task != "Catch" {
            let mut writer = DatasetWriter::create(folder.join("dataset"), &environment).unwrap();
            some_steps(&environment).chunks(1).try_for_each(|step| writer.add(step)).unwrap();
            writer.finish().unwrap();
        }
        let both = serde_json::json!([now, outputs(experiment.preset(), &environment)]);
        std::fs::write(folder.join("outputs.json"), format!("{both}\n")).unwrap();
    }
}

#[test]
fn every_versions_models_act_and_its_checkpoints_learn_on_as_they_did() {
    for (version, (agent, task)) in (1..=LATEST_VERSION).flat_map(|version| RUNS.map(|run| (version, run))) {
        let (environment, source) = (environments::named(task).unwrap(), fixture(version, agent));
        let [saved, later] = stored_outputs(&source);
        // Another CPU rounds otherwise.
        let assert_gives = |preset: &Preset, expected: &[f32]| {
            approx::assert_abs_diff_eq!(outputs(preset, &environment).as_slice(), expected, epsilon = 1e-3);
        };
        assert_gives(&Preset::load(&source).unwrap(), &saved);

        let copy = tempfile::tempdir().unwrap();
        copy_run(&source, copy.path());
        let config = PresetFile::load(source.join("config.toml")).unwrap();
        let preset = presets::named(agent, &environment).unwrap().file(&config).build().unwrap();
        let mut experiment = Experiment::builder(preset, &environment).run_dir(copy.path()).quiet().build().unwrap();
        assert_gives(experiment.preset(), &saved);
        experiment.train(2 * STEPS).unwrap();
        assert_gives(experiment.preset(), &later);
    }
}

#[test]
fn every_versions_policies_and_datasets_open_whole() {
    for (version, (agent, task)) in (1..=LATEST_VERSION).flat_map(|version| RUNS.map(|run| (version, run))) {
        let (environment, source) = (environments::named(task).unwrap(), fixture(version, agent));
        let mut exported = Policy::load(source.join("policy.safetensors")).unwrap().test_agent(Device::Cpu).unwrap();
        let found = exported.outputs(&sample_states(&environment, 2)[..1]).unwrap();
        let expected = outputs(&Preset::load(&source).unwrap(), &environment);
        approx::assert_abs_diff_eq!(found.as_slice().unwrap(), &expected[..found.len()], epsilon = 1e-5);
        if task != "Catch" {
            let dataset = Dataset::load(source.join("dataset")).unwrap();
            let numbers =
                |step: Transition| [step.next.observation.to_vec(), vec![step.next.reward, step.next.mask]].concat();
            let found =
                (0..dataset.episodes().len()).flat_map(|episode| dataset.transitions(episode)).flat_map(numbers);
            let expected = some_steps(&environment).into_iter().flat_map(numbers);
            approx::assert_abs_diff_eq!(&Vec::from_iter(found)[..], &Vec::from_iter(expected)[..], epsilon = 1e-4);
        }
    }
}
