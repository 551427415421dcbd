//! Going on from a checkpoint, from Rust.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use autodidact::checkpoint::{Archive, Checkpoint, Snapshot};
use autodidact::environments::wrappers::{RandomActions, TimeLimit};
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State, VectorEnvironment};
use autodidact::experiments::{Budget, ExperimentBuilder};
use autodidact::presets::{self, PresetBuilder, classic_control};
use autodidact::{ErrorKind, Experiment, Preset, Result};

use crate::support::{model_bytes, quick, silent, timeless_logs};

fn in_folder<H: Clone>(
    builder: PresetBuilder<H>,
    environment: &EnvironmentFactory,
    folder: &Path,
) -> ExperimentBuilder {
    Experiment::builder(quick(builder).env(environment).build().unwrap(), environment).run_dir(folder).quiet()
}

/// Unwinding stands in for a crash: nothing more is saved.
fn crash(at: u64) -> impl FnMut(&autodidact::experiments::Progress) -> ControlFlow<()> {
    move |progress| {
        if progress.steps == at { std::panic::resume_unwind(Box::new(())) } else { ControlFlow::Continue(()) }
    }
}

#[test]
fn a_program_of_several_calls_that_is_started_again_ends_as_an_unbroken_one() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let program = |folder: &Path, crash_at: u64| {
        let mut experiment = in_folder(classic_control::ppo(), &cartpole, folder).checkpoint_every(50).build().unwrap();
        for budget in [Budget::Steps(301), Budget::Episodes(9), Budget::Frames(200), Budget::Episodes(5)] {
            experiment.train_with(budget, crash(crash_at)).and_then(|_| experiment.test(2)).unwrap();
        }
        (model_bytes(experiment.preset()), timeless_logs(folder))
    };
    let (whole, broken) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for crash_at in [20, 180, 380, 620] {
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| program(broken.path(), crash_at))).is_err());
    }
    let unbroken = program(whole.path(), 0);
    assert!(program(broken.path(), 0) == unbroken && program(broken.path(), 0) == unbroken);
}

#[test]
fn no_period_and_no_count_of_threads_changes_the_weights() {
    let cartpole = environments::named("CartPole-v1").unwrap().threaded(true);
    for [agent, setting] in [
        ["rainbow", "background_updates=false"],
        ["rainbow", "background_updates=true"],
        ["iqn", "background_updates=true"],
        ["ppo", "shared_layers=false"],
    ] {
        let train = |threads, options: fn(ExperimentBuilder) -> ExperimentBuilder| {
            let (folder, builder) =
                (tempfile::tempdir().unwrap(), presets::named(agent, &cartpole).unwrap().set(setting));
            let mut experiment =
                options(in_folder(builder.threads(threads), &cartpole, folder.path())).build().unwrap();
            experiment.train(400).unwrap();
            model_bytes(experiment.preset())
        };
        let plain = train(1, |builder| builder);
        assert!(train(2, |builder| builder.eval_every(30, 2).checkpoint_every(170)) == plain, "{agent}, {setting}");
        let often =
            |builder: ExperimentBuilder| builder.eval_every(110, 1).checkpoint_period(std::time::Duration::ZERO);
        assert!(train(1, often) == plain, "{agent}, {setting}");
    }
}

/// The layers are large enough to keep their gradients as factors, and each crash finds an update under way.
#[test]
fn a_run_that_updates_in_the_background_resumes_to_the_same_bits() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    for threads in [1, 2] {
        let builder = classic_control::rainbow().set("background_updates=true").set("hidden_layers=[512, 512]");
        let program = |folder: &Path, crash_at: u64| {
            let builder = in_folder(builder.clone().threads(threads), &cartpole, folder);
            let mut experiment = builder.checkpoint_every(22).build().unwrap();
            experiment.train_with(Budget::Steps(120), crash(crash_at)).unwrap();
            (model_bytes(experiment.preset()), timeless_logs(folder))
        };
        let (whole, broken) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for crash_at in [50, 96] {
            assert!(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| program(broken.path(), crash_at))).is_err()
            );
        }
        assert!(program(broken.path(), 0) == program(whole.path(), 0), "on {threads} threads");
    }
}

#[test]
fn saving_and_loading_five_times_changes_no_setting() {
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let (builder, path) =
        (classic_control::dqn().set("n_envs=4").set("target_period_updates=2500"), folder.path().join("model"));
    let mut preset = builder.env(&cartpole).build().unwrap();
    let config = preset.config();
    for _ in 0..5 {
        preset = preset.save(&path).and_then(|()| Preset::load(&path)).unwrap();
    }
    assert!(preset.config() == config && config.contains("target_period_updates = 2500\n"));
}

/// Shows a sum of its actions, plus a count that it shares with every other environment if it is not repeatable.
#[derive(Default)]
struct Tally {
    sum: f32,
    shared: Option<Arc<AtomicU64>>,
    saves_itself: bool,
    /// The reward is NaN once the shared count reaches this.
    breaks_at: Option<u64>,
}

impl Environment for Tally {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(3)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.sum = 0.0;
        Ok(State::first([0.0]))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.sum += action.discrete()? as f32;
        let count = self.shared.as_ref().map_or(0, |count| count.fetch_add(1, Ordering::Relaxed));
        let drift = if self.saves_itself || self.breaks_at.is_some() { 0.0 } else { count as f32 };
        Ok(State::running([self.sum + drift], if self.breaks_at == Some(count) { f32::NAN } else { 1.0 }))
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        if self.saves_itself { Some(self) } else { None }
    }
}

impl Checkpoint for Tally {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("sum", &mut self.sum)
    }
}

fn tally(saves_itself: bool, breaks_at: Option<u64>) -> (EnvironmentFactory, Arc<AtomicU64>) {
    let steps = Arc::new(AtomicU64::new(0));
    let shared = Some(Arc::clone(&steps));
    let make = move || {
        RandomActions::new(TimeLimit::new(Tally { shared: shared.clone(), saves_itself, breaks_at, sum: 0.0 }, 60), 0.5)
    };
    (EnvironmentFactory::new("Tally", make).unwrap(), steps)
}

/// Environments that have played some steps, and new ones that were restored from them.
fn played_and_restored(environment: &EnvironmentFactory, steps: usize) -> [VectorEnvironment; 2] {
    let [mut played, mut restored] =
        [1, 2].map(|threads| VectorEnvironment::with_threads(environment, 2, 5, threads).unwrap());
    play(&mut played, steps);
    Snapshot::of(&mut played).unwrap().restore(&mut restored).unwrap();
    [played, restored]
}

fn play(envs: &mut VectorEnvironment, steps: usize) -> Vec<impl PartialEq + use<>> {
    let step = |step: usize| {
        let nexts: Vec<State> =
            envs.step([(step % 3).into(), 2.into()]).unwrap().iter().map(|step| step.next.clone()).collect();
        (nexts, envs.finished().to_vec())
    };
    (0..steps).map(step).collect()
}

#[test]
fn an_environment_that_saves_its_own_state_is_not_replayed_even_inside_wrappers() {
    let (environment, steps) = tally(true, None);
    let [mut played, mut restored] = played_and_restored(&environment, 100);
    assert_eq!((steps.load(Ordering::Relaxed), restored.restarted()), (200, 0));
    assert!(play(&mut played, 100) == play(&mut restored, 100));
}

#[test]
fn an_environment_that_cannot_be_replayed_starts_a_new_episode_and_training_goes_on() {
    let (environment, folder) = (tally(false, None).0, tempfile::tempdir().unwrap());
    let [_, restored] = played_and_restored(&environment, 10);
    assert!(restored.restarted() == 2 && restored.states().iter().all(|state| state.first));
    for steps in [50, 400] {
        let mut experiment = in_folder(classic_control::dqn(), &environment, folder.path()).build().unwrap();
        assert_eq!(experiment.train(steps).unwrap().steps, steps);
    }
    let [episodes, _] = timeless_logs(folder.path());
    assert!(episodes.len() == 5 && episodes[1..].iter().all(|row| row[1] == "60"), "{episodes:?}");
}

#[test]
#[cfg(feature = "atari")]
fn an_emulator_with_sticky_actions_comes_back_to_the_same_frames_from_any_step() {
    let breakout = environments::named("ALE/Breakout-v5").unwrap();
    for steps in [1, 2, 17, 60, 133, 290] {
        let [mut played, mut restored] = played_and_restored(&breakout, steps);
        assert!(restored.restarted() == 0 && play(&mut played, 100) == play(&mut restored, 100), "{steps}");
    }
}

#[test]
fn a_bad_number_stops_the_run_with_its_source_and_step_and_leaves_a_checkpoint() {
    let (folder, (broken, _)) = (tempfile::tempdir().unwrap(), tally(false, Some(250)));
    let start = || in_folder(classic_control::dqn(), &broken, folder.path()).checkpoint_every(100).build().unwrap();
    let mut experiment = start();
    let error = experiment.train(1000).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NonFinite);
    let message = error.to_string();
    assert!(
        message.starts_with("after 250 steps of training: environment 0 of Tally")
            && message.ends_with("the reward is NaN"),
        "{error}"
    );
    assert!(experiment.test(1).is_ok() && experiment.train(1).unwrap_err().to_string().contains("training has failed"));
    drop(experiment);
    assert_eq!(start().train(0).unwrap().steps, 252);

    let huge = |copy| Ok(environments::wrappers::MapObservations::new(copy, |_, _| Ok([1e30].into())));
    let builder = quick(classic_control::dqn()).set("layer_norm=false").set("normalize_observations=false");
    let error = silent(builder, &tally(true, None).0.wrap(huge).unwrap()).train(100).unwrap_err();
    assert!(error.to_string().starts_with("after 36 steps of training: the gradient of `q` is not finite"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_library_installs_no_signal_handler_unless_asked() {
    silent(classic_control::dqn(), &environments::named("CartPole-v1").unwrap()).train(10).unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    assert!([2, 10, 15].iter().all(|signal| caught.unwrap() & 1 << (signal - 1) == 0));
}
