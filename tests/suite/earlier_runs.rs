//! Nothing is reused unless it is known to be the same, or the user asks for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State};
use autodidact::experiments::{ExperimentBuilder, SavedRun};
use autodidact::presets::{self, classic_control};
use autodidact::studies::{Runner, Search, Sweep};
use autodidact::{Error, Experiment, Result};

use crate::shell::Shell;
use crate::support::{Python, model_bytes, quick, status};

/// Pays the same at each of five steps, and fails when `steps_left` runs out.
struct Wage {
    pay: f32,
    steps: u32,
    steps_left: Arc<AtomicI64>,
}

impl Environment for Wage {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.steps = 0;
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        if self.steps_left.fetch_sub(1, Relaxed) == 0 {
            return Err(Error::environment("the cable has come loose"));
        }
        self.steps += 1;
        let observation = [self.steps as f32];
        Ok(if self.steps == 5 { State::terminal(observation, self.pay) } else { State::running(observation, self.pay) })
    }
}

fn failing_wage(pay: f32, steps_left: i64) -> EnvironmentFactory {
    let steps_left = Arc::new(AtomicI64::new(steps_left));
    EnvironmentFactory::new("Wage", move || Ok(Wage { pay, steps: 0, steps_left: Arc::clone(&steps_left) })).unwrap()
}

fn wage(pay: f32) -> EnvironmentFactory {
    failing_wage(pay, i64::MAX)
}

fn builder(logdir: &Path, agent: &str, environment: &EnvironmentFactory) -> ExperimentBuilder {
    let preset = quick(presets::named(agent, environment).unwrap()).threads(1).steps(400).build().unwrap();
    Experiment::builder(preset, environment).logdir(logdir).quiet()
}

#[test]
fn a_simulator_of_ones_own_starts_a_new_run_unless_resume_is_asked_for() {
    let logdir = tempfile::tempdir().unwrap();
    let train = |builder: ExperimentBuilder, steps| {
        let mut experiment = builder.build().unwrap();
        let progress = experiment.train(steps).unwrap();
        let trained = (progress.steps_per_second * progress.seconds).round() as u64;
        (experiment.run_dir().unwrap().to_owned(), trained, progress.recent_return.unwrap())
    };
    let with_pay = |pay| builder(logdir.path(), "a2c", &wage(pay));
    let (first, ..) = train(with_pay(1.0), 400);
    let numbered = |number: u32| PathBuf::from(format!("{}_{number}", first.display()));
    assert_eq!(train(with_pay(3.0), 100), (numbered(2), 100, 15.0));
    assert_eq!(train(with_pay(3.0).resume(), 400), (numbered(2), 300, 15.0));
    assert_eq!(train(with_pay(3.0).resume(), 400), (numbered(2), 0, 15.0));
    assert_eq!(train(with_pay(2.0).fresh(), 400), (numbered(3), 400, 10.0));
    assert_eq!(status(&first)["recent_return"], 5.0);
    assert!(with_pay(1.0).fresh().resume().build().unwrap_err().to_string().contains("choose one"));
}

#[test]
fn a_program_that_always_resumes_keeps_apart_two_tasks_that_look_alike() {
    let logdir = tempfile::tempdir().unwrap();
    let train = |pay| {
        let progress = builder(logdir.path(), "a2c", &wage(pay)).resume().build().unwrap().train(400).unwrap();
        (progress.steps_per_second > 0.0, progress.recent_return.unwrap())
    };
    assert_eq!([1.0, 2.0, 1.0, 2.0].map(train), [(true, 5.0), (true, 10.0), (false, 5.0), (false, 10.0)]);
}

#[test]
fn a_test_always_plays() {
    let logdir = tempfile::tempdir().unwrap();
    for pay in [1.0, -2.0] {
        let mut experiment = builder(logdir.path(), "a2c", &wage(pay)).run_dir(logdir.path()).build().unwrap();
        experiment.train(400).unwrap();
        assert_eq!(experiment.test(3).unwrap().mean(), 5.0 * f64::from(pay));
        assert_eq!(status(experiment.run_dir().unwrap())["test"]["mean"], 5.0 * pay);
    }
}

#[test]
fn a_finished_run_is_not_given_to_one_who_asks_for_more_of_its_training() {
    let (shell, line) = (Shell::new(), "autodidact train CartPole-v1 a2c --steps 400 --test-episodes 1");
    let folder = |options: &str| shell.json(format!("{line} {options}").trim())["run_dir"].as_str().unwrap().to_owned();
    let (plain, evaluated) = (folder(""), folder("--eval-every 200"));
    assert!(plain != evaluated && shell.path(&evaluated).join("best.safetensors").exists());
    assert_eq!((folder("--eval-every 200"), shell.files("runs").len()), (evaluated, 2));
}

#[test]
fn on_the_command_line_a_python_task_goes_on_by_resume_or_by_slurms_requeue() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let shell = Shell::new();
    let line = "autodidact train gymnasium:CartPole-v1 a2c --steps 160 --threads 1 --test-episodes 0";
    let stderr = |options: &str, variables: &[(&str, &str)]| {
        let output =
            shell.command(format!("{line} {options}").trim()).envs(variables.iter().copied()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    stderr("", &[("SLURM_JOB_ID", "7")]);
    let file = shell.path(&format!("runs/{}/status.json", shell.files("runs")[0]));
    let unfinished = std::fs::read_to_string(&file).unwrap().replace("\"finished\": true", "\"finished\": false");
    std::fs::write(&file, unfinished).unwrap();
    let second = stderr("", &[]);
    assert!(
        second.contains("holds an unfinished run with the same settings") && second.contains("`--resume`"),
        "{second}"
    );
    assert!(stderr("--resume", &[]).contains("_2, from its checkpoint at step 160"));
    let requeued = stderr("", &[("SLURM_JOB_ID", "7"), ("SLURM_RESTART_COUNT", "1")]);
    assert!(requeued.contains("from its checkpoint at step 160") && !requeued.contains("_2,"), "{requeued}");
    assert_eq!(shell.files("runs").len(), 2);
}

#[test]
fn a_study_runs_again_what_has_changed_and_only_that() {
    let logdir = tempfile::tempdir().unwrap();
    let runner = Runner::new().logdir(logdir.path()).jobs(1).test_episodes(2).quiet();
    let sweep = |pay| Sweep::new().env(&wage(pay)).agent(quick(classic_control::a2c()).steps(100));
    let mean = |pay| sweep(pay).run(&runner).unwrap()[0].test_mean.unwrap();
    assert_eq!((mean(1.0), sweep(1.0).dry_run(&runner).unwrap()[0].finished), (5.0, true));
    assert!(!sweep(-3.0).dry_run(&runner).unwrap()[0].finished);
    assert_eq!((mean(-3.0), mean(-3.0), std::fs::read_dir(logdir.path()).unwrap().count()), (-15.0, -15.0, 2));

    for pay in [1.0, 2.0] {
        let search = Search::new(quick(classic_control::a2c()).steps(100), &wage(pay));
        let search = search.vary("learning_rate", "1e-3,1e-4".parse().unwrap()).population(2).generations(1);
        let found = search.scoring_seeds(1).check_seeds(1).run(&runner).unwrap();
        assert_eq!([found.winner.mean, found.candidates[1].mean], [Some(5.0 * f64::from(pay)); 2]);
    }
    let error = sweep(1.0).env(&wage(2.0)).run(&runner).unwrap_err().to_string();
    assert!(error.contains("two environments of this sweep are called Wage"), "{error}");
}

#[test]
fn a_sweep_sees_an_edit_of_a_python_task_that_random_play_does_not_show() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let shell = Shell::new();
    let mean = |late_reward: i32| {
        let source = format!(
            "import gymnasium, numpy\n\
             class Late(gymnasium.Env):\n\
             \x20   observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)\n\
             \x20   def reset(self, seed=None, options=None):\n\
             \x20       self.steps = 0\n\
             \x20       return numpy.zeros(1, 'float32'), {{}}\n\
             \x20   def step(self, action):\n\
             \x20       self.steps += 1\n\
             \x20       ends = self.steps == 1001\n\
             \x20       return numpy.zeros(1, 'float32'), ends * {late_reward}, ends, False, {{}}\n\
             gymnasium.register('Late-v0', Late)\n"
        );
        std::fs::write(shell.path("late.py"), source).unwrap();
        let line = "autodidact sweep --envs gymnasium:late:Late-v0 --agents a2c --steps 80 --test-episodes 1 --json";
        let output = shell.command(line).env("PYTHONPATH", shell.0.path()).output().unwrap();
        (crate::support::last_json(&output.stdout)["runs"][0]["test_mean"].as_f64().unwrap(), shell.files("runs").len())
    };
    assert_eq!([1, 1, -189].map(mean), [(1.0, 1), (1.0, 1), (-189.0, 2)]);
}

#[test]
fn a_simulator_that_fails_leaves_a_checkpoint_of_that_step_from_which_the_run_goes_on() {
    for agent in ["dqn", "ppo", "ppo_lstm", "pqn"] {
        let logdir = tempfile::tempdir().unwrap();
        let mut experiment = builder(logdir.path(), agent, &failing_wage(1.0, 301)).build().unwrap();
        assert!(experiment.train(400).unwrap_err().to_string().contains("the cable has come loose"));
        let folder = experiment.run_dir().unwrap().to_owned();
        assert_eq!((&status(&folder)["steps"], &status(&folder)["finished"]), (&302.into(), &false.into()), "{agent}");
        drop(experiment);
        let progress = builder(logdir.path(), agent, &wage(1.0)).resume().build().unwrap().train(400).unwrap();
        assert_eq!((progress.steps, progress.recent_return), (400, Some(5.0)), "{agent}");
        assert_eq!((progress.steps_per_second * progress.seconds).round(), 98.0, "{agent}");
    }
}

#[test]
fn a_failure_in_an_evaluation_loses_nothing() {
    let [broken, whole] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let open = |logdir: &Path, tested: &EnvironmentFactory| {
        builder(logdir, "dqn", &wage(1.0)).eval_every(200, 1).eval_env(tested).resume().build().unwrap()
    };
    open(broken.path(), &failing_wage(1.0, 2)).train(400).unwrap_err();
    let [mut resumed, mut unbroken] = [&broken, &whole].map(|logdir| open(logdir.path(), &wage(1.0)));
    assert_eq!(status(resumed.run_dir().unwrap())["steps"], 200);
    resumed.train(400).and(unbroken.train(400)).unwrap();
    assert!(model_bytes(resumed.preset()) == model_bytes(unbroken.preset()));
}

#[test]
fn a_run_that_is_killed_before_it_has_read_its_dataset_resumes() {
    let shell = Shell::new();
    shell.output("autodidact rollout CartPole-v1 --steps 300 --out set");
    let dataset = autodidact::experiments::Dataset::load(shell.path("set")).unwrap();
    for (agent, environment) in [("dqn", environments::named("CartPole-v1").unwrap()), ("iql", dataset.environment())] {
        let preset = || presets::named(agent, &environment).unwrap().threads(1).dataset(shell.path("set")).steps(40);
        let mut whole = crate::support::silent(preset(), &environment);
        whole.train(40).unwrap();
        Experiment::builder(preset().build().unwrap(), &environment)
            .run_dir(shell.path(agent))
            .quiet()
            .build()
            .unwrap();
        assert_eq!(shell.json(&format!("autodidact resume {agent} --test-episodes 0"))["steps"], 40);
        assert!(shell.read(&format!("{agent}/model.safetensors")) == model_bytes(whole.preset()), "{agent}");
    }
    std::fs::remove_dir_all(shell.path("set")).unwrap();
    let mut extended = SavedRun::open(shell.path("iql")).unwrap().steps(60).resume().unwrap().quiet().build().unwrap();
    assert_eq!(extended.train(60).unwrap().steps, 60);
}

#[test]
fn first_weights_that_a_program_has_set_make_another_run() {
    let (logdir, cartpole) = (tempfile::tempdir().unwrap(), environments::named("CartPole-v1").unwrap());
    let folder = |weight: f32| {
        let mut preset = classic_control::a2c().env(&cartpole).steps(80).build().unwrap();
        let network = preset.agent_mut().acting_network().unwrap();
        let count = network.parameters().unwrap().len();
        network.set_parameters(&vec![weight; count]).unwrap();
        let mut experiment = Experiment::builder(preset, &cartpole).logdir(logdir.path()).quiet().build().unwrap();
        experiment.train(80).map(|_| experiment.run_dir().unwrap().to_owned()).unwrap()
    };
    let [first, other, again] = [0.1, 0.2, 0.1].map(folder);
    assert!(first != other && first == again);
}

#[test]
fn an_edit_of_a_python_task_is_named_when_its_run_goes_on_is_tested_or_is_reported() {
    let Some(_) = Python::with(&["gymnasium"]) else { return };
    let shell = Shell::new();
    let write = |gravity: f64| {
        let source = format!(
            "import gymnasium\n\
             from gymnasium.envs.classic_control import PendulumEnv\n\
             gymnasium.register('Swing-v0', lambda g={gravity}: PendulumEnv(g=g), max_episode_steps=5)\n"
        );
        std::fs::write(shell.path("swing.py"), source).unwrap();
    };
    let stderr = |line: &str| {
        let output = shell.command(line).env("PYTHONPATH", shell.0.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let train = "autodidact train gymnasium:swing:Swing-v0 a2c --steps 80 --threads 1 --test-episodes 1";
    write(10.0);
    stderr(&format!("{train} --run-dir runs/first --seed 1"));
    assert!(!stderr("autodidact resume runs/first").contains("warning"));
    let tested = stderr("autodidact eval gymnasium:swing:Swing-v0 runs/first --episodes 1 --env-options g=2");
    assert!(tested.contains("was trained on another environment") && tested.contains("`g` is"), "{tested}");
    write(1.62);
    assert!(stderr("autodidact resume runs/first").contains("warning: the code has changed since this run began"));
    stderr(&format!("{train} --seed 2"));
    let warnings = shell.json("autodidact report runs")["warnings"].to_string();
    assert!(warnings.contains("other code than the latest run, so perhaps on another task: seed 1"), "{warnings}");
}
