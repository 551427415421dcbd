//! Files that releases have written, which every later release must open.
//!
//! Each of [`FOLDERS`] holds a small run of each algorithm and each kind of task, with its exported policy and a dataset. They are
//! never edited. `cargo test --test suite -- --ignored write_fixtures` writes those that the last folder lacks.

use std::path::{Path, PathBuf};

use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::probes::Challenge;
use autodidact::environments::{
    self, EnvironmentFactory, Episode, Info, Observation, State, Transition, VectorEnvironment,
};
use autodidact::experiments::{Callback, Control, Dataset, DatasetWriter, ExperimentBuilder};
use autodidact::policies::random_action;
use autodidact::presets::{self, PresetFile};
use autodidact::random::Random;
use autodidact::{Device, Experiment, Policy, Preset, Result};

use crate::callbacks::levels;
use crate::support::{files_under, quick, sample_states, with_any};

/// Under `tests/fixtures`, oldest first.
const FOLDERS: [&str; 2] = ["version-1", "df129d9/rust"];
pub const STEPS: u64 = 110;
const SMALL_BOARD: &str = "convolutions=[[2, 4, 1]]";
/// A folder's name, which starts with its agent's; its task; and settings of its own.
const RUNS: [(&str, &str, &[&str]); 19] = [
    ("rainbow", "Catch", &["resize=18", "convolutions=[[2, 6, 6]]"]),
    ("vsarsa", "CartPole-v1", &[]),
    ("a2c", "CartPole-v1", &[]),
    ("trpo", "CartPole-v1", &[]),
    ("ppo", "Pendulum-v1", &[]),
    ("td3", "Pendulum-v1", &[]),
    ("sac", "Pendulum-v1", &[]),
    ("iqn", "CartPole-v1", &["munchausen=0.9"]),
    ("tqc", "Pendulum-v1", &["simba=true", "quantiles=4", "noise_color=1"]),
    ("crossq", "Pendulum-v1", &[]),
    ("iql", "Pendulum-v1", &[]),
    ("ppo_lstm", "probe/Recall", &["recurrent_width=3"]),
    ("a2c-gru", "probe/Recall", &["recurrent=gru", "recurrent_width=3"]),
    ("ppo-dictionary", "probe/Parts", &["convolutions=[[2, 8, 8]]"]),
    ("ppo-masked-mixed-actions", "probe/Mixed", &[]),
    ("qrdqn-hindsight", "probe/Goal", &["quantiles=3"]),
    ("ppo-self-play", "ConnectFour", &[SMALL_BOARD, "opponent_pool_size=2"]),
    ("dqn-agent-each", "ConnectFour", &[SMALL_BOARD, "opponent_pool_size=2", "share_agent=false"]),
    ("a2c-curriculum", "Levels", &[]),
];

/// Raises the level at every tenth episode, and fails if a checkpoint has lost its count or the level.
#[derive(Default)]
struct Curriculum {
    episodes: u64,
}

impl Callback for Curriculum {
    fn on_episode(&mut self, run: &mut Control, _: Episode, _: &Info) -> Result<()> {
        assert_eq!(run.parameter("level").unwrap_or(0.0), (self.episodes / 10) as f64);
        self.episodes += 1;
        run.set_parameter("level", (self.episodes / 10) as f64)
    }

    fn on_update(&mut self, run: &mut Control) -> Result<()> {
        assert_eq!(self.episodes, run.progress().episodes);
        Ok(())
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Some(self)
    }
}

impl Checkpoint for Curriculum {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("episodes", &mut self.episodes)
    }
}

fn run_in(folder: &Path, preset: Preset, environment: &EnvironmentFactory) -> ExperimentBuilder {
    let builder = Experiment::builder(preset, environment).run_dir(folder).quiet();
    if environment.name() == "Levels" { builder.callback("curriculum", Curriculum::default()) } else { builder }
}

fn stored(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

/// One of the first runs of a format version.
pub fn fixture(version: u32, name: &str) -> PathBuf {
    stored(&format!("version-{version}/{name}"))
}

/// Each stored run's folder, its agent and its task. A folder lacks the kinds of run that came after its release.
fn stored_runs() -> Vec<(PathBuf, &'static str, EnvironmentFactory)> {
    let mut runs = Vec::new();
    for (name, task, _) in RUNS {
        let folders =
            Vec::from_iter(FOLDERS.map(|folder| stored(folder).join(name)).into_iter().filter(|run| run.exists()));
        assert!(!folders.is_empty(), "`write_fixtures` has not written {name}");
        runs.extend(folders.into_iter().map(|folder| (folder, agent_of(name), task_named(task))));
    }
    runs
}

fn agent_of(name: &str) -> &str {
    name.split('-').next().unwrap()
}

fn task_named(name: &str) -> EnvironmentFactory {
    let challenges = Challenge::ALL.iter().map(|challenge| challenge.environment().unwrap());
    challenges
        .chain([levels(0.0)])
        .find(|task| task.name() == name)
        .unwrap_or_else(|| environments::named(name).unwrap())
}

fn is_game(environment: &EnvironmentFactory) -> bool {
    environment.players().next().is_some()
}

/// Catch's would be large, and a game cannot be recorded.
fn has_dataset(environment: &EnvironmentFactory) -> bool {
    environment.name() != "Catch" && !is_game(environment)
}

fn some_states(environment: &EnvironmentFactory) -> Vec<State> {
    if !is_game(environment) {
        return sample_states(environment, 2);
    }
    let space = environment.observation_space();
    let board = (0..space.size()).map(|cell| f32::from(cell % 5 == 0)).collect();
    vec![State::first(Observation::from_floats(space.shape(), board).unwrap())]
}

pub fn outputs(preset: &Preset, environment: &EnvironmentFactory) -> Vec<f32> {
    preset.test_agent().unwrap().outputs(&some_states(environment)).unwrap().into_iter().collect()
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
    let mut step = || {
        let action = random_action(environment.action_space(), &copies.states()[0], &mut random);
        copies.step([action]).unwrap()[0].clone()
    };
    (0..30).map(|_| step()).collect()
}

#[test]
#[ignore = "it writes the fixtures of a new release, or of a new kind of run"]
fn write_fixtures() {
    let latest = stored(FOLDERS[FOLDERS.len() - 1]);
    for (name, task, settings) in RUNS.into_iter().filter(|(name, ..)| !latest.join(name).exists()) {
        let (environment, folder) = (task_named(task), latest.join(name));
        let small =
            with_any(quick(presets::named(agent_of(name), &environment).unwrap()), &["hidden_layers=[3]", "atoms=3"]);
        let builder = settings.iter().fold(small, |builder, setting| builder.set(setting));
        let preset = builder.steps(2 * STEPS).build().unwrap();
        let mut experiment = run_in(&folder, preset, &environment).writers([]).build().unwrap();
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
        if has_dataset(&environment) {
            let mut writer = DatasetWriter::create(folder.join("dataset"), &environment).unwrap();
            some_steps(&environment).chunks(1).try_for_each(|step| writer.add(step)).unwrap();
            writer.finish().unwrap();
        }
        let both = serde_json::json!([now, outputs(experiment.preset(), &environment)]);
        std::fs::write(folder.join("outputs.json"), format!("{both}\n")).unwrap();
    }
}

#[test]
fn every_releases_models_act_and_its_checkpoints_learn_on_as_they_did() {
    for (source, agent, environment) in stored_runs() {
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
        let mut experiment = run_in(copy.path(), preset, &environment).build().unwrap();
        assert_gives(experiment.preset(), &saved);
        experiment.train(2 * STEPS).unwrap();
        assert_gives(experiment.preset(), &later);
    }
}

#[test]
fn every_releases_policies_and_datasets_open_whole() {
    for (source, _, environment) in stored_runs() {
        let mut exported = Policy::load(source.join("policy.safetensors")).unwrap().test_agent(Device::Cpu).unwrap();
        let found = exported.outputs(&some_states(&environment)[..1]).unwrap();
        let expected = outputs(&Preset::load(&source).unwrap(), &environment);
        approx::assert_abs_diff_eq!(found.as_slice().unwrap(), &expected[..found.len()], epsilon = 1e-5);
        if has_dataset(&environment) {
            let dataset = Dataset::load(source.join("dataset")).unwrap();
            let numbers = |Transition { state, action, next, .. }| {
                let choices = action.choices().iter().map(|&choice| choice as f32).collect();
                let legal = state.legal_actions.iter().flatten().map(|&is_legal| f32::from(is_legal)).collect();
                [next.observation.to_vec(), vec![next.reward, next.mask], choices, action.axes().to_vec(), legal]
                    .concat()
            };
            let found =
                (0..dataset.episodes().len()).flat_map(|episode| dataset.transitions(episode)).flat_map(numbers);
            let expected = some_steps(&environment).into_iter().flat_map(numbers);
            approx::assert_abs_diff_eq!(&Vec::from_iter(found)[..], &Vec::from_iter(expected)[..], epsilon = 1e-4);
        }
    }
}
