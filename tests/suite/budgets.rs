//! A run has the budget that was asked for: another is another run, an extension learns, and a finished stage stays as it was.

use std::ops::ControlFlow;
use std::path::Path;

use autodidact::environments::{self, EnvironmentFactory};
use autodidact::experiments::{Budget, ExperimentBuilder, SavedRun};
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::{Experiment, Preset};

use crate::shell::Shell;
use crate::support::{files_under, model_bytes, quick, silent, status};

fn cartpole() -> EnvironmentFactory {
    environments::named("CartPole-v1").unwrap()
}

/// Its learning rate falls to 0 over its budget.
fn ppo() -> PresetBuilder<AnyAlgorithm> {
    presets::named("ppo", &cartpole()).unwrap().threads(1).set("learning_rate_schedule=linear")
}

fn under(folder: &Path, preset: PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory) -> ExperimentBuilder {
    Experiment::builder(preset.env(environment).build().unwrap(), environment).logdir(folder).quiet()
}

fn start(folder: &Path, preset: PresetBuilder<AnyAlgorithm>) -> Experiment {
    under(folder, preset, &cartpole()).build().unwrap()
}

fn parameters(path: impl AsRef<Path>) -> Vec<f32> {
    Preset::load(path).unwrap().agent_mut().acting_network().unwrap().parameters().unwrap()
}

#[test]
fn another_budget_gives_what_an_empty_folder_gives_in_either_order() {
    let train = |shell: &Shell, steps: u64| {
        let run = shell.json(&format!("autodidact train MountainCar-v0 dqn --steps {steps} --test-episodes 1"));
        let folder = run["run_dir"].as_str().unwrap().to_owned();
        (shell.read(&format!("{folder}/model.safetensors")), folder, run["steps_per_second"] == 0.0)
    };
    let (rising, falling) = (Shell::new(), Shell::new());
    let ([short, long], [long_first, short_second]) =
        ([1500, 2500].map(|steps| train(&rising, steps)), [2500, 1500].map(|steps| train(&falling, steps)));
    assert!(long.0 == long_first.0 && short.0 == short_second.0 && short.0 != long.0);
    assert_eq!((&long.1, &short_second.1), (&format!("{}_2500steps", short.1), &format!("{}_1500steps", short.1)));
    assert!(train(&rising, 1500) == (short.0, short.1, true) && train(&rising, 2500) == (long.0, long.1, true));
}

#[test]
fn a_named_folder_refuses_another_budget_unless_no_schedule_depends_on_it() {
    let shell = Shell::new();
    let line = "autodidact train CartPole-v1 ppo --test-episodes 0 --hyperparameters learning_rate_schedule=";
    shell.output(&format!("{line}linear --steps 512 --run-dir falling"));
    let message = shell.error(&format!("{line}linear --steps 1024 --run-dir falling"), 2);
    assert!(
        message.contains("`steps` is 512 there and 1024 here") && message.contains("`--steps` extends it"),
        "{message}"
    );

    for options in ["--steps 512 --run-dir level", "--steps 1024 --run-dir level", "--steps 1024 --run-dir whole"] {
        shell.output(&format!("{line}constant clip_range=0.2 {options}"));
    }
    assert!(shell.read("level/model.safetensors") == shell.read("whole/model.safetensors"));
}

#[test]
fn a_first_call_past_the_presets_budget_sets_the_budget() {
    let mut stated = silent(ppo().steps(2048), &cartpole());
    let mut passed = silent(ppo().steps(512), &cartpole());
    stated.train(2048).and(passed.train(2048)).unwrap();
    assert_eq!((passed.preset().steps(), passed.preset().schedule_steps()), (2048, 2048));
    assert!(model_bytes(stated.preset()) == model_bytes(passed.preset()));
}

#[test]
fn another_first_call_is_another_run_for_every_kind_of_agent() {
    for (agent, task) in
        [("dqn", "CartPole-v1"), ("ppo_lstm", "CartPole-v1"), ("sac", "Pendulum-v1"), ("ppo", "ConnectFour")]
    {
        let (folder, environment) = (tempfile::tempdir().unwrap(), environments::named(task).unwrap());
        let preset = quick(presets::named(agent, &environment).unwrap()).threads(1).steps(100);
        let train = |steps| {
            let mut experiment = under(folder.path(), preset.clone(), &environment).build().unwrap();
            let is_new = experiment.train(steps).unwrap().steps_per_second > 0.0;
            let mut alone = silent(preset.clone(), &environment);
            alone.train(steps).unwrap();
            assert!(model_bytes(experiment.preset()) == model_bytes(alone.preset()), "{agent} for {steps} steps");
            is_new
        };
        assert_eq!([100, 200, 60, 200, 100, 60].map(train), [true, true, true, false, false, false], "{agent}");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 3);
    }
}

#[test]
fn an_extended_run_learns_keeps_its_finished_model_and_resumes_to_the_same_bits() {
    let [whole, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut experiment = start(whole.path(), ppo().steps(1024));
    experiment.train(1024).unwrap();
    let folder = experiment.run_dir().unwrap().to_owned();
    let finished = std::fs::read(folder.join("model.safetensors")).unwrap();
    experiment.train(1024).unwrap();
    assert!(std::fs::read(folder.join("model-1024.safetensors")).unwrap() == finished);
    assert_ne!(parameters(&folder), parameters(folder.join("model-1024.safetensors")));
    assert_eq!((experiment.preset().schedule_steps(), &status(&folder)["budget"]), (2048, &2048.into()));

    let mut first = start(broken.path(), ppo().steps(1024));
    first.train(1024).unwrap();
    let other = first.run_dir().unwrap().to_owned();
    drop(first);
    let mut extended = SavedRun::open(&other).unwrap().steps(2048).resume().unwrap().quiet().build().unwrap();
    let stop = |steps| if steps < 1500 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    extended.train_with(Budget::Steps(2048), |progress| stop(progress.steps)).unwrap();
    drop(extended);
    let mut resumed = Experiment::resume(&other).unwrap();
    resumed.train(resumed.preset().steps()).unwrap();
    assert!(model_bytes(resumed.preset()) == model_bytes(experiment.preset()));
    assert!(std::fs::read(other.join("model-1024.safetensors")).unwrap() == finished);
}

#[test]
fn stretching_schedules_keeps_the_replay_and_all_other_state() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    let preset = quick(presets::named("td3", &pendulum).unwrap()).set("exploration=0.1").threads(1);
    let (mut whole, mut extended) =
        (silent(preset.clone().steps(300), &pendulum), silent(preset.steps(100), &pendulum));
    whole.train(300).and(extended.train(100)).and(extended.train(200)).unwrap();
    assert!(model_bytes(whole.preset()) == model_bytes(extended.preset()));
}

#[test]
fn a_loop_of_short_calls_past_the_budget_doubles_its_schedules_and_a_stated_end_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let mut experiment = start(folder.path(), ppo().steps(1024));
    let lengths = [1024, 128, 128, 128, 896, 128].map(|steps| {
        experiment.train(steps).unwrap();
        experiment.preset().schedule_steps()
    });
    assert_eq!(lengths, [1024, 1152, 2304, 2304, 2304, 4608]);
    let run = experiment.run_dir().unwrap().to_owned();
    assert_eq!((&status(&run)["budget"], &status(&run)["finished"]), (&2432.into(), &true.into()));
    drop(experiment);
    let mut resumed = SavedRun::open(&run).unwrap().steps(8000).resume().unwrap().quiet().build().unwrap();
    resumed.train(4800).unwrap();
    assert_eq!(resumed.preset().schedule_steps(), 8000);
}

#[test]
fn a_budget_of_episodes_never_runs_out_of_schedule() {
    let mut experiment = silent(ppo().steps(256), &cartpole());
    let steps = experiment.train_with(Budget::Episodes(40), |_| ControlFlow::Continue(())).unwrap().steps;
    assert!(steps > 512 && (steps..2 * steps).contains(&experiment.preset().schedule_steps()), "{steps}");
}

#[test]
fn a_resumed_program_has_each_stages_own_model_and_replaces_no_file() {
    let [whole, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let stages = |folder: &Path, is_broken: bool| {
        let mut experiment = start(&folder.join("runs"), ppo().steps(3072));
        let mut results = vec![(0, None, experiment.test(3).unwrap().mean())];
        for stage in 0..3 {
            let stop =
                |steps| if is_broken && steps > 2500 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
            let progress = experiment.train_with(Budget::Steps(1024), |progress| stop(progress.steps)).unwrap();
            results.push((progress.steps, progress.recent_return, experiment.test(3).unwrap().mean()));
            experiment.preset().save(folder.join(format!("stage{stage}"))).unwrap();
            experiment.preset().policy().unwrap().save(folder.join(format!("policy{stage}"))).unwrap();
        }
        results
    };
    let expected = stages(whole.path(), false);
    assert_eq!(stages(broken.path(), true)[..3], expected[..3]);
    let written = || std::fs::metadata(broken.path().join("stage0")).unwrap().modified().unwrap();
    let before = written();
    assert_eq!((stages(broken.path(), false), written()), (expected.clone(), before));
    assert!(expected.windows(2).all(|pair| pair[0].2 != pair[1].2), "{expected:?}");
    for name in ["stage0", "stage1", "stage2", "policy0", "policy1", "policy2"] {
        assert!(std::fs::read(whole.path().join(name)).unwrap() == std::fs::read(broken.path().join(name)).unwrap());
    }
}

#[test]
fn a_point_of_a_run_whose_model_is_gone_is_refused_and_not_answered_with_a_later_one() {
    let folder = tempfile::tempdir().unwrap();
    let open =
        || under(folder.path(), ppo().steps(1024), &cartpole()).run_dir(folder.path().join("run")).build().unwrap();
    let mut experiment = open();
    experiment.train(512).and(experiment.train(512)).unwrap();
    drop(experiment);
    let mut again = open();
    assert!(again.train(300).unwrap_err().to_string().contains("kept no model from step 300"));
    assert_eq!(again.train(512).unwrap().steps, 512);
    for error in [again.test(1).unwrap_err(), again.preset().save(folder.path().join("model")).unwrap_err()] {
        assert!(error.to_string().contains("kept no model from step 512"), "{error}");
    }
    again.train(512).and(again.test(1)).unwrap();
}

#[test]
fn a_call_short_of_a_stated_budget_leaves_the_run_unfinished_and_resume_finishes_it() {
    let shell = Shell::new();
    for (preset, name, budget) in [(ppo().steps(2048), "stated", 2048), (ppo(), "unstated", 512)] {
        under(shell.0.path(), preset, &cartpole()).run_dir(shell.path(name)).build().unwrap().train(512).unwrap();
        let found = status(&shell.path(name));
        assert_eq!((&found["budget"], &found["finished"]), (&budget.into(), &(budget == 512).into()));
        assert_eq!(shell.json(&format!("autodidact resume {name} --test-episodes 0"))["steps"], budget);
        assert_eq!(status(&shell.path(name))["finished"], true);
    }
}

#[test]
fn saving_refuses_to_replace_a_runs_files_or_a_policy() {
    let folder = tempfile::tempdir().unwrap();
    let mut experiment = start(folder.path(), ppo().steps(256));
    experiment.train(256).unwrap();
    let policy = folder.path().join("policy.safetensors");
    experiment.preset().policy().unwrap().save(&policy).unwrap();
    let before = files_under(folder.path());
    assert!(before.len() > 6 && before.keys().all(|path| experiment.preset().save(path).is_err()));
    assert!(files_under(folder.path()) == before);
}

#[test]
fn a_models_settings_come_with_its_weights_but_for_those_that_are_stated() {
    let folder = tempfile::tempdir().unwrap();
    let (model, dqn) = (folder.path().join("model"), || presets::named("dqn", &cartpole()).unwrap());
    let trained = dqn().set("frame_stack=3").set("discount_factor=0.5").set("minibatch_size=7").seed(4).steps(99);
    trained.build().unwrap().save(&model).unwrap();
    let settings = |builder: PresetBuilder<AnyAlgorithm>| {
        let settings: toml::Table = builder.build().unwrap().config().parse().unwrap();
        ["frame_stack", "discount_factor", "minibatch_size", "seed"].map(|key| settings[key].to_string())
    };
    assert_eq!(settings(dqn().weights_from(&model)), ["3", "0.5", "7", "0"]);
    assert_eq!(dqn().weights_from(&model).build().unwrap().steps(), dqn().build().unwrap().steps());
    for builder in
        [dqn().set("discount_factor=0.9").weights_from(&model), dqn().weights_from(&model).set("discount_factor=0.9")]
    {
        assert_eq!(settings(builder), ["3", "0.9", "7", "0"]);
    }
    let other_agent = presets::named("ddqn", &cartpole()).unwrap().set("dueling=false");
    assert_eq!(settings(other_agent.clone().weights_from(&model)), ["3", "0.5", &settings(other_agent)[2], "0"]);
    let error = dqn().set("frame_stack=2").weights_from(&model).build().unwrap_err().to_string();
    assert!(error.contains("`frame_stack` is 3 there and 2 here"), "{error}");
}
