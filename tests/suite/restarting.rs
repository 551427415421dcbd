//! `resume` and `--fresh`, and what a run says when it has nothing to do or its simulator has changed.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Output, Stdio};

use autodidact::environments::{self, wrappers::TimeLimit};
use autodidact::environments::{Action, Environment, EnvironmentFactory, Space, State};
use autodidact::{Experiment, Result, presets::classic_control};

use crate::shell::Shell;
use crate::support::{files_under, own_program, status, timeless_logs, wait_for};

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("kill").args(["-s", name, &child.id().to_string()]).status().unwrap().success());
}

/// A child inherits an ignored SIGHUP, and the tests themselves may be run under `nohup`.
#[allow(unsafe_code)]
fn heeding_hang_ups(mut command: Command) -> Command {
    // SAFETY: `signal` is among the calls that are allowed between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        });
    }
    command
}

const LONG: &str = "autodidact train CartPole-v1 ppo --seed 2 --steps 150000 --hyperparameters gae_lambda=0.9 \
                    --env-options action_repeat=2 --eval-every 50000 --eval-episodes 2 --test-episodes 3 --writer csv";

#[test]
fn a_hang_up_saves_the_run_and_resume_ends_it_as_an_unbroken_one() {
    let shell = Shell::new();
    let mut train = heeding_hang_ups(shell.command(&format!("{LONG} --run-dir broken")));
    let child = train.stderr(Stdio::piped()).spawn().unwrap();
    wait_for("training", || {
        std::fs::read_to_string(shell.path("broken/progress.csv")).is_ok_and(|rows| rows.lines().count() > 2)
    });
    signal(&child, "HUP");
    let stopped = child.wait_with_output().unwrap();
    assert!(stopped.status.code() == Some(129) && stderr(&stopped).contains("and saved at step"), "{stopped:?}");
    assert_eq!(status(&shell.path("broken"))["finished"], false);

    let (resumed, whole) = (shell.json("autodidact resume broken"), shell.json(&format!("{LONG} --run-dir whole")));
    assert_eq!((&resumed["steps"], &resumed["test"]), (&whole["steps"], &whole["test"]));
    for file in ["model.safetensors", "best.safetensors", "config.toml"] {
        assert!(shell.read(&format!("broken/{file}")) == shell.read(&format!("whole/{file}")), "{file}");
    }
    assert_eq!(
        (shell.files("broken"), timeless_logs(&shell.path("broken"))),
        (shell.files("whole"), timeless_logs(&shell.path("whole")))
    );
    assert_eq!(shell.json(&format!("{LONG} --run-dir broken"))["test"], whole["test"]);
    assert_eq!(shell.json("autodidact resume broken --steps 160000")["steps"], 160_000);

    assert!(shell.error("autodidact resume nowhere", 2).contains("nowhere is not a folder"));
    assert!(shell.error("autodidact resume .", 2).contains("holds no checkpoint"));
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let shell = Shell::new();
    let train = shell.command(&format!("{LONG} --run-dir run"));
    let mut nohup = Command::new("nohup");
    nohup.arg(train.get_program()).args(train.get_args()).current_dir(&shell.0);
    let mut child = nohup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("training", || {
        std::fs::read_to_string(shell.path("run/progress.csv")).is_ok_and(|rows| rows.lines().count() > 2)
    });
    signal(&child, "HUP");
    assert!(child.wait().unwrap().success() && status(&shell.path("run"))["finished"] == true);
}

#[test]
fn fresh_moves_each_earlier_run_aside_whole_and_leaves_other_folders() {
    let (shell, line) = (Shell::new(), "autodidact train CartPole-v1 a2c --steps 400 --test-episodes 1 --run-dir run");
    let contents = |folder: &str| Vec::from_iter(files_under(&shell.path(folder)).into_values());
    shell.output(&format!("{line} --fresh"));
    let (first, again) = (contents("run"), stderr(&shell.run(line)));
    assert!(again.contains("nothing was trained now") && again.contains("--fresh"), "{again}");
    assert_eq!(shell.json(&format!("{line} --seed 1 --fresh --dry-run"))["resumes"], false);
    assert_eq!(shell.files("."), ["run"]);

    assert!(stderr(&shell.run(&format!("{line} --seed 1 --fresh"))).contains("run.replaced-1"));
    let second = contents("run");
    shell.output(&format!("{line} --fresh --from run"));
    assert!(contents("run.replaced-1") == first && contents("run.replaced-2") == second && first != second);
    assert_eq!(shell.json("autodidact resume run.replaced-2 --steps 800")["steps"], 800);

    let cartpole = environments::named("CartPole-v1").unwrap();
    let going_on = Experiment::resume(shell.path("run")).unwrap();
    assert!(shell.error(&format!("{line} --fresh"), 1).contains("in use by another run"));
    drop(going_on);
    let inside =
        shell.command(&line.replace("dir run", "dir . --fresh")).current_dir(shell.path("run")).output().unwrap();
    assert!(stderr(&inside).contains("this program is working in it"));
    let builder = Experiment::builder(classic_control::ppo().env(&cartpole).build().unwrap(), &cartpole);
    assert_eq!(builder.run_dir(shell.path("run")).fresh().quiet().build().unwrap().train(16).unwrap().steps, 16);
    assert_eq!(shell.files("."), ["run", "run.replaced-1", "run.replaced-2", "run.replaced-3"]);
}

/// Pays what the variable `PAY` says, or never answers.
struct Simulator;

impl Environment for Simulator {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        let pay = std::env::var("PAY").unwrap().parse().unwrap_or_else(|_| {
            std::fs::write("stuck", "").unwrap();
            loop {
                std::thread::park();
            }
        });
        Ok(State::running([0.0], pay))
    }
}

#[test]
#[ignore = "it is the program that other tests start"]
fn program_with_a_simulator() {
    let number = |name| std::env::var(name).unwrap().parse().unwrap();
    let length = number("LENGTH");
    let environment = EnvironmentFactory::new("Simulator", move || Ok(TimeLimit::new(Simulator, length))).unwrap();
    let preset = classic_control::a2c().env(&environment).build().unwrap();
    let mut experiment = Experiment::builder(preset, &environment).run_dir("run").handle_signals().build().unwrap();
    experiment.train(number("STEPS")).unwrap();
    println!("{}", experiment.test(2).unwrap());
}

fn simulate(shell: &Shell, [pay, length, steps]: [&str; 3]) -> Command {
    let [program, arguments @ ..] = own_program("restarting::program_with_a_simulator");
    let mut command = Command::new(program);
    command.args(arguments).envs([("PAY", pay), ("LENGTH", length), ("STEPS", steps)]).current_dir(&shell.0);
    command
}

#[test]
fn a_simulator_whose_rewards_have_changed_is_tested_as_it_is_now() {
    // With episodes of one step, none is under way to be replayed.
    for (length, mean) in [("1", "mean return 3.00"), ("7", "mean return 21.00")] {
        let shell = Shell::new();
        let [_, same, changed] = ["1", "1", "3"].map(|pay| simulate(&shell, [pay, length, "160"]).output().unwrap());
        assert!(stderr(&same).contains("nothing was trained now") && !stderr(&same).contains("warning"));
        assert_eq!(stderr(&changed).contains("of Simulator could not be brought back"), length == "7", "{changed:?}");
        assert!(!stderr(&changed).contains("has changed"), "{changed:?}");
        assert!(String::from_utf8_lossy(&changed.stdout).contains(mean), "{changed:?}");
    }
}

#[test]
fn a_signal_ends_a_run_whose_simulator_is_stuck_and_its_checkpoint_is_whole() {
    let shell = Shell::new();
    assert!(simulate(&shell, ["1", "1", "160"]).output().unwrap().status.success());
    let child = simulate(&shell, ["never", "1", "320"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_for("the simulator to stick", || shell.path("stuck").exists());
    signal(&child, "TERM");
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.status.signal()), (Some(143), None));
    assert!(stderr(&ended).contains("the environment has not answered for 5 s"), "{ended:?}");
    assert!(stderr(&simulate(&shell, ["1", "1", "320"]).output().unwrap()).contains("from its checkpoint at step 160"));
}

#[test]
fn with_nobody_reading_files_are_finished_and_the_status_is_true() {
    let shell = Shell::new();
    let unread = |line: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        shell.command(line).stdout(writer).stderr(Stdio::null()).status().unwrap().code()
    };
    assert_eq!(unread("autodidact rollout CartPole-v1 --steps 500 --trace --out set"), Some(0));
    assert_eq!(autodidact::experiments::Dataset::load(shell.path("set")).unwrap().steps(), 500);
    assert_eq!(unread("autodidact rollout CartPole-v1 --steps 1e15 --trace"), Some(0));
    assert_eq!(unread("autodidact sweep --envs CartPole-v1 --agents ppo td3 --steps 100 --test-episodes 1"), Some(1));
}

#[test]
fn none_of_a_runs_files_is_overwritten_by_out() {
    let shell = Shell::new();
    shell.output("autodidact train CartPole-v1 a2c --steps 160 --save-every 80 --test-episodes 0 --run-dir run");
    shell.output("autodidact rollout CartPole-v1 --steps 100 --out set");
    let before = files_under(&shell.path("run"));
    assert!(before.keys().any(|path| path.ends_with("model-80.safetensors")));
    for path in before.keys() {
        let message = shell.error(&format!("autodidact imitate set a2c --epochs 1 --out {}", path.display()), 2);
        assert!(message.contains("is part of a run's record"), "{message}");
    }
    assert!(files_under(&shell.path("run")) == before);
    shell.output("autodidact export run --out run/policy.safetensors");
}

#[test]
fn a_file_of_actions_may_end_its_lines_in_any_way() {
    let shell = Shell::new();
    let traces = ["1\n0\n1\n", "1\r\n0\r\n1", "1\r0\r\r1\r"].map(|text| {
        std::fs::write(shell.path("actions"), text).unwrap();
        shell.output("autodidact rollout CartPole-v1 --actions actions --trace")
    });
    assert!(traces[0].lines().count() == 4 && traces.iter().all(|trace| *trace == traces[0]));
}

#[test]
fn an_agent_that_does_not_fit_says_what_it_needs_and_which_do() {
    let shell = Shell::new();
    let message = shell.error("autodidact train CartPole-v1 td3", 2);
    assert!(
        message.contains("`td3` needs continuous actions") && message.contains("these agents fit it: dqn, "),
        "{message}"
    );
    let message = shell.error("autodidact train Pendulum-v1 dqn", 2);
    assert!(message.contains("`dqn` needs discrete actions") && message.contains("sac"), "{message}");
}
