//! Callbacks, stopping rules, metrics and the evaluation environment: what they see, what they do, and that it all resumes.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use autodidact::checkpoint::Snapshot;
use autodidact::environments::VectorEnvironment;
use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{
    self, Action, BatchEnvironment, Environment, EnvironmentFactory, Episode, Info, Space, State,
};
use autodidact::experiments::{Callback, Control, Evaluation, ExperimentBuilder, SavedRun};
use autodidact::presets::classic_control;
use autodidact::studies::Report;
use autodidact::{Error, Experiment, Result};

use crate::support::{model_bytes, quick, timeless_logs};

/// Shows and pays its `level`, for from one to four steps. Its `info` gains a name at level 2.
#[derive(Default)]
struct Levels {
    level: f32,
    left: u64,
}

impl Environment for Levels {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        self.level = if name == "level" { value as f32 } else { return Err(Error::invalid(format!("no `{name}`"))) };
        Ok(())
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.left = 1 + seed % 4;
        Ok(State::first([self.level]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.left -= 1;
        let state =
            if self.left == 0 { State::terminal([self.level], self.level) } else { State::running([self.level], 0.0) };
        let state = state.with_info("level", self.level).with_info("left", self.left as f64);
        Ok(if self.level >= 2.0 { state.with_info("=late,\n\"name\"", 7.0) } else { state })
    }
}

pub fn levels(level: f32) -> EnvironmentFactory {
    EnvironmentFactory::new("Levels", move || Ok(TimeLimit::new(Levels { level, left: 0 }, 10))).unwrap()
}

struct Together(Vec<Levels>);

impl BatchEnvironment for Together {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn set_parameter(&mut self, copy: usize, name: &str, value: f64) -> Result<()> {
        self.0[copy].set_parameter(name, value)
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        seeds.iter().try_for_each(|&(copy, seed)| self.0[copy].reset(seed).map(|state| states.push(state)))
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        self.0.iter_mut().zip(actions).try_for_each(|(copy, action)| copy.step(action).map(|state| states.push(state)))
    }
}

/// The level that each environment shows at each step, while a new one is sent at every step and the environments are restored at `break_at`.
fn levels_seen(factory: &EnvironmentFactory, threads: usize, break_at: usize) -> Vec<Vec<(bool, f32)>> {
    let fresh = || VectorEnvironment::with_threads(factory, 3, 0, threads).unwrap();
    let mut envs = fresh();
    let step = |step: usize| {
        envs.set_parameter("level", 1.0 + step as f64).unwrap();
        if step == break_at {
            let snapshot = Snapshot::of(&mut envs).unwrap();
            envs = fresh();
            snapshot.restore(&mut envs).unwrap();
            assert_eq!(envs.restarted(), 0);
        }
        let steps = envs.step(vec![Action::Discrete(0); 3]).unwrap();
        steps.iter().map(|step| (step.state.first, step.next.observation.to_vec()[0])).collect()
    };
    (0..20).map(step).collect()
}

#[test]
fn a_parameter_holds_for_whole_episodes_and_is_restored_alike_in_separate_environments_and_in_a_batch() {
    let batch =
        EnvironmentFactory::batched("Levels", |envs| Ok(Together((0..envs).map(|_| Levels::default()).collect())));
    let seen = levels_seen(&levels(0.0), 1, usize::MAX);
    assert_eq!(seen[0], [(true, 1.0); 3]);
    for (step, pair) in seen.windows(2).enumerate() {
        let all_start = pair[1].iter().all(|(first, _)| *first);
        for (before, (first, level)) in pair[0].iter().zip(&pair[1]) {
            assert_eq!(*level, if *first { 1.0 + step as f32 + f32::from(all_start) } else { before.1 });
        }
    }
    for factory in [levels(0.0), batch.unwrap()] {
        (5..9).for_each(|break_at| assert_eq!(levels_seen(&factory, 2, break_at), seen));
    }
}

#[test]
#[cfg(unix)]
fn a_python_task_takes_a_parameter_as_an_attribute_or_by_a_method() {
    let Some(_) = crate::support::Python::with(&["gymnasium"]) else { return };
    let task = environments::named("gymnasium:tests.suite.python.batches:Levels-v0").unwrap();
    assert_eq!(levels_seen(&task, 2, 7), levels_seen(&levels(0.0), 1, usize::MAX));
    let mut copy = task.make().unwrap();
    copy.set_parameter("set_level", 4.0).unwrap();
    assert_eq!(copy.reset(0).unwrap().observation.to_vec(), [4.0]);
    let refusal = copy.set_parameter("levle", 1.0).unwrap_err().to_string();
    assert_eq!(refusal, "this environment takes no parameter `levle`; give it an attribute or a method of that name");
}

type Step = Rc<dyn Fn(&mut Control) -> Result<()>>;

/// Does something at each update, and counts each kind of event.
#[derive(Clone)]
struct Hook(Step, Rc<RefCell<[u64; 4]>>);

fn hook(step: impl Fn(&mut Control) -> Result<()> + 'static) -> Hook {
    Hook(Rc::new(step), Rc::default())
}

impl Callback for Hook {
    fn on_start(&mut self, _: &mut Control) -> Result<()> {
        self.1.borrow_mut()[0] += 1;
        Ok(())
    }

    fn on_episode(&mut self, _: &mut Control, episode: Episode, info: &Info) -> Result<()> {
        assert_eq!((Some(episode.total_reward), Some(0.0)), (info.get("level"), info.get("left")));
        self.1.borrow_mut()[1] += 1;
        Ok(())
    }

    fn on_update(&mut self, run: &mut Control) -> Result<()> {
        self.1.borrow_mut()[2] += 1;
        self.0(run)
    }

    fn on_evaluation(&mut self, run: &mut Control, evaluation: &Evaluation) -> Result<()> {
        assert_eq!(run.logged("eval/mean_reward"), Some(evaluation.mean()));
        self.1.borrow_mut()[3] += 1;
        Ok(())
    }
}

fn run_in(folder: &Path, environment: &EnvironmentFactory) -> ExperimentBuilder {
    let preset = quick(classic_control::a2c()).env(environment).steps(6000).build().unwrap();
    Experiment::builder(preset, environment).run_dir(folder).quiet()
}

fn rising() -> Hook {
    hook(|run| {
        run.log("twice", 2.0 * run.metric("level").unwrap_or(0.0));
        run.set_parameter("level", (run.progress().steps / 1500) as f64)
    })
}

fn last_logged(folder: &Path, name: &str) -> f64 {
    let mut table = csv::Reader::from_path(folder.join("progress.csv")).unwrap();
    let column = table.headers().unwrap().iter().position(|known| known == name).expect(name);
    table.records().filter_map(|row| row.unwrap()[column].parse().ok()).last().unwrap()
}

#[test]
fn a_callback_sees_every_event_and_its_values_and_the_environments_reach_the_logs_and_never_an_evaluation() {
    let (folder, callback) = (tempfile::tempdir().unwrap(), rising());
    let mut experiment =
        run_in(folder.path(), &levels(0.5)).callback("rising", callback.clone()).eval_every(1000, 2).build().unwrap();
    let progress = experiment.train(5000).unwrap();
    assert_eq!(*callback.1.borrow(), [1, progress.episodes, progress.updates, 5]);
    assert_eq!(experiment.test(2).unwrap().mean(), 0.5);
    let names = [
        "rollout/info/level",
        "rollout/info/left",
        "parameters/level",
        "eval/info/level",
        "rollout/info/=late, \"name\"",
    ];
    assert_eq!(names.map(|name| last_logged(folder.path(), name)), [3.0, 0.0, 3.0, 0.5, 7.0]);
    // Episodes of one to four steps leave 3, 2, 1 and 0 steps in the proportions 1 : 2 : 3 : 4.
    assert!((last_logged(folder.path(), "rollout/step_info/left") - 1.0).abs() < 0.1);
    assert!((4.0..=6.0).contains(&last_logged(folder.path(), "custom/twice")));
    let monitor = std::fs::read_to_string(folder.path().join("monitor.csv")).unwrap();
    let lines = Vec::from_iter(monitor.lines());
    assert_eq!(lines[1], r#"r,l,t,info/level,info/left,"info/=late, ""name""""#);
    assert!(lines[2].ends_with(",0.5,0,") && lines[lines.len() - 1].ends_with(",3,0,7"));
}

#[test]
fn a_callbacks_error_stops_the_run_with_its_message_and_a_checkpoint_from_which_it_ends_as_an_unbroken_one() {
    let (folder, task) = (tempfile::tempdir().unwrap(), levels(0.5));
    let [broken, whole] = ["broken", "whole"].map(|name| folder.path().join(name));
    let finish = |folder| {
        let mut experiment = run_in(folder, &task).callback("rising", rising()).build().unwrap();
        experiment.train(6000).map(|_| model_bytes(experiment.preset())).unwrap()
    };
    let faults: [(Step, &str); 3] = [
        (Rc::new(|_| Err(Error::invalid("the disk is on fire"))), "the disk is on fire"),
        (Rc::new(|_| panic!("oh")), "it panicked: oh"),
        (Rc::new(|run| run.set_parameter("levle", 1.0)), "Levels: no `levle`"),
    ];
    for ((fault, message), step) in faults.into_iter().zip([1200, 2400, 3600]) {
        let failing = hook(move |run| if run.progress().steps >= step { fault(run) } else { Ok(()) });
        let mut experiment =
            run_in(&broken, &task).callback("failing", failing).callback("rising", rising()).build().unwrap();
        assert_eq!(experiment.train(6000).unwrap_err().to_string(), format!("the callback `failing`: {message}"));
        assert_eq!(
            autodidact::Preset::load(&broken).map(|model| model_bytes(&model)).unwrap(),
            model_bytes(experiment.preset())
        );
    }
    let refusal = run_in(&broken, &task).build().unwrap_err().to_string();
    assert!(
        refusal.contains("the run has the callback `rising`, so only a program that adds it can go on"),
        "{refusal}"
    );
    assert!(finish(&broken) == finish(&whole));
    assert_eq!(timeless_logs(&broken), timeless_logs(&whole));
}

#[test]
fn a_column_that_was_added_after_the_checkpoint_is_taken_back_with_its_rows() {
    let (folder, task) = (tempfile::tempdir().unwrap(), levels(0.5));
    let [broken, whole] = ["broken", "whole"].map(|name| folder.path().join(name));
    let start = |folder| run_in(folder, &task).callback("rising", rising()).build().unwrap();
    let (mut experiment, checkpoint) = (start(&broken), broken.join("checkpoint/state.safetensors"));
    experiment.train(2000).unwrap();
    let saved = crate::support::files_under(checkpoint.parent().unwrap());
    experiment.train(2000).map(|_| drop(experiment)).unwrap();
    saved.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    let mut experiment = start(&broken);
    assert!(!std::fs::read_to_string(broken.join("monitor.csv")).unwrap().contains("late"));
    experiment.train(6000).and_then(|_| start(&whole).train(6000)).unwrap();
    assert_eq!(timeless_logs(&broken), timeless_logs(&whole));
}

#[test]
fn a_run_that_has_stopped_early_stays_finished_until_its_rule_changes() {
    let (folder, task) = (tempfile::tempdir().unwrap(), levels(0.5));
    let steps = |name: &str, rule: &dyn Fn(ExperimentBuilder) -> ExperimentBuilder| {
        rule(run_in(&folder.path().join(name), &task)).build().unwrap().train(6000).unwrap().steps
    };
    let stopping = |run: &mut Control| {
        (run.progress().steps >= 480).then(|| run.stop());
        run.save_model("kept")
    };
    for _ in 0..2 {
        assert_eq!(steps("own", &|run| run.callback("stop", hook(stopping))), 480);
        assert_eq!(steps("stale", &|run| run.eval_every(100, 1).stop_without_improvement(3)), 400);
        assert_eq!(steps("evaluated", &|run| run.eval_every(100, 1).stop_at_score(0.5)), 100);
        assert!((3000..3300).contains(&steps("trained", &|run| run.callback("rising", rising()).stop_at_score(1.9))));
    }
    assert!(folder.path().join("own/kept.safetensors").exists());
    let resumed =
        SavedRun::open(folder.path().join("stale")).unwrap().resume_with(classic_control::a2c(), &task).unwrap();
    assert_eq!(resumed.quiet().build().unwrap().train(6000).unwrap().steps, 400);
    assert_eq!(steps("evaluated", &|run| run.eval_every(100, 1).stop_at_score(0.6)), 6000);
}

#[test]
fn evaluations_and_tests_use_their_own_environment_and_a_resumed_run_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    let [long, short] =
        [500, 5].map(|steps| environments::named_with("CartPole-v1", [format!("max_episode_steps={steps}")]).unwrap());
    let test = |builder: ExperimentBuilder| {
        let mut experiment = builder.build().unwrap();
        experiment.train(200).and_then(|_| experiment.test(3)).unwrap().mean_length()
    };
    assert!(test(run_in(folder.path(), &long)) > 5.0);
    assert_eq!(test(run_in(folder.path(), &long).eval_env(&short)), 5.0);
    assert_eq!(test(SavedRun::open(folder.path()).unwrap().resume().unwrap().quiet()), 5.0);
    test(run_in(folder.path(), &long).eval_env(&short.renamed("Mine")));
    let refusal = SavedRun::open(folder.path()).unwrap().resume().unwrap().build().unwrap_err().to_string();
    assert!(refusal.starts_with("this run is evaluated on an environment of its own, `Mine`"), "{refusal}");
    assert!(
        run_in(folder.path(), &long)
            .eval_env(&levels(0.0))
            .build()
            .unwrap_err()
            .to_string()
            .starts_with("the evaluation")
    );
}

#[test]
fn a_report_ranks_by_any_metric_either_way_and_past_the_limit_metrics_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    for level in [1, 3] {
        let (task, builder) =
            (levels(level as f32), quick(classic_control::a2c()).set(&format!("gae_lambda=0.{level}")));
        let builder = Experiment::builder(builder.env(&task).build().unwrap(), &task).logdir(folder.path()).quiet();
        let many = hook(|run| {
            (0..150).for_each(|name| run.log(&format!("n{name}"), name));
            Ok(())
        });
        builder.callback("many", many).build().unwrap().train(1000).unwrap();
    }
    let report = |name| Report::load([folder.path()]).unwrap().of_metric(name);
    let means = |report: Report| Vec::from_iter(report.table().rows.iter().map(|row| row.mean));
    assert_eq!(means(report("level").unwrap()), [3.0, 1.0]);
    assert_eq!(means(report("level").unwrap().lowest_first()), [1.0, 3.0]);
    assert_eq!(
        [report("n99"), report("time/total_timesteps")].map(|report| means(report.unwrap())),
        [[99.0; 2], [1000.0; 2]]
    );
    assert_eq!(report("levle").unwrap_err().to_string(), "no run has logged `levle`; did you mean `level`?");
    assert!(report("n100").is_err());
}

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/curriculum.rs"]
mod curriculum;

#[cfg(all(unix, feature = "cli"))]
mod example {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::support::{own_program, status, wait_for};

    const STEPS: u64 = 300_000;

    fn run(folder: &Path) -> Evaluation {
        let builder = curriculum::experiment(STEPS).unwrap().run_dir(folder).checkpoint_every(7000).quiet();
        let mut experiment = builder.build().unwrap();
        experiment.train(STEPS).and_then(|_| experiment.test(100)).unwrap()
    }

    #[test]
    #[ignore = "another test runs it as a program"]
    fn program() {
        run(Path::new("broken"));
    }

    #[test]
    fn the_curriculum_killed_and_resumed_ends_with_the_same_bits_and_is_evaluated_at_full_difficulty() {
        let (folder, [program, arguments @ ..]) =
            (tempfile::tempdir().unwrap(), own_program("callbacks::example::program"));
        let [broken, whole] = ["broken", "whole"].map(|name| folder.path().join(name));
        for step in [10_000, 40_000] {
            let mut child =
                Command::new(&program).args(&arguments).current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
            wait_for("a checkpoint", || status(&broken)["steps"].as_u64() > Some(step));
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        let test = run(&broken);
        assert!(test == run(&whole) && test.success_rate() > Some(0.9) && test.info()["difficulty"] == 1.0, "{test}");
        let ending = |run: &Path| (std::fs::read(run.join("model.safetensors")).unwrap(), timeless_logs(run));
        assert!(ending(&broken) == ending(&whole));
        let [_, rows] = timeless_logs(&whole);
        let column = |name: &str| {
            let place = rows[0].iter().position(|known| known == name).unwrap();
            Vec::from_iter(rows.iter().filter_map(|row| row[place].parse::<f64>().ok()))
        };
        assert!(column("parameters/difficulty")[0] < 0.1 && column("eval/info/difficulty") == [1.0; 15]);
    }
}
