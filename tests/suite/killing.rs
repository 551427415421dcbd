//! A run that is killed or signalled, and started again with the same command, ends as an unbroken one does.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use autodidact::presets::Family;
use autodidact::random::Random;
use serde_json::json;

use crate::shell::Shell;
use crate::support::{Python, files_under, timeless_logs};

fn start(shell: &Shell, line: &str) -> Child {
    shell.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Waits until `is_so`, and returns false if the child ends first.
fn wait_until(child: &mut Child, mut is_so: impl FnMut() -> bool) -> bool {
    while child.try_wait().unwrap().is_none() {
        if is_so() {
            return true;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    false
}

fn is_saving(run: &Path) -> bool {
    let names = std::fs::read_dir(run.join("checkpoint")).into_iter().flatten().flatten();
    names.map(|entry| entry.file_name()).any(|name| name.to_string_lossy().contains("unfinished"))
}

/// Lets the run write a checkpoint or two, and kills it: in the middle of the next, or at a random moment.
fn kill_once(shell: &Shell, line: &str, in_mid_save: bool, random: &mut Random) -> bool {
    let saved_at =
        || shell.path("broken/checkpoint/state.safetensors").metadata().and_then(|file| file.modified()).ok();
    let (mut child, mut since) = (start(shell, line), Instant::now());
    for _ in 0..2 + random.below(2) {
        let before = saved_at();
        since = Instant::now();
        wait_until(&mut child, || saved_at() != before);
    }
    if in_mid_save {
        wait_until(&mut child, || is_saving(&shell.path("broken")));
    } else {
        std::thread::sleep(since.elapsed().mul_f64(random.uniform(0.0, 1.0)));
    }
    child.kill().unwrap();
    child.wait().unwrap().signal().is_some()
}

/// Leaves the two runs in `whole` and `broken`. Only the broken one writes periodic checkpoints.
fn assert_survives(line: &str, steps: u64, random: &mut Random) -> Shell {
    let (shell, line) =
        (Shell::new(), format!("{line} --steps {steps} --threads 2 --eval-every {} --eval-episodes 1", steps / 3));
    let broken = format!("{line} --run-dir broken --checkpoint-every {}", steps / 23);
    // On a busy machine, a short run can end before this thread has its turn.
    let is_killed = (0..10).any(|_| {
        std::fs::remove_dir_all(shell.path("broken")).ok();
        [true, false, false].into_iter().filter(|&mid| kill_once(&shell, &broken, mid, random)).count() > 0
    });
    assert!(is_killed, "{line}");
    assert_eq!(shell.json(&broken)["test"], shell.json(&format!("{line} --run-dir whole"))["test"], "{line}");
    for file in ["model.safetensors", "best.safetensors", "config.toml"] {
        assert!(shell.read(&format!("broken/{file}")) == shell.read(&format!("whole/{file}")), "{line}: {file}");
    }
    assert_eq!(timeless_logs(&shell.path("broken")), timeless_logs(&shell.path("whole")), "{line}");
    assert!(!files_under(shell.0.path()).keys().any(|path| path.to_string_lossy().contains("unfinished")), "{line}");
    shell
}

/// The preset's own algorithm, made small. Its replay buffer wraps round, and its rollouts straddle checkpoints.
fn small(family: Family, agent: &str) -> String {
    let config = family.preset(agent).unwrap().config().unwrap();
    let all = [
        "n_envs=3",
        "n_steps=50",
        "minibatch_size=16",
        "replay_start_size=200",
        "replay_buffer_size=700",
        "epochs=1",
        "offline=false",
    ];
    let own = all.into_iter().filter(|setting| config.contains(&format!("\n{} ", setting.split('=').next().unwrap())));
    let network = if family == Family::Atari {
        "resize=12 convolutions=[[4,3,3]] hidden_layers=16"
    } else {
        "hidden_layers=16,16"
    };
    format!("{agent} --hyperparameters {network} {}", own.collect::<Vec<_>>().join(" "))
}

#[test]
fn every_preset_survives_sigkill() {
    let mut random = Random::new(0);
    for (family, task) in
        [(Family::Atari, "Catch"), (Family::ClassicControl, "CartPole-v1"), (Family::Continuous, "Pendulum-v1")]
    {
        for agent in family.agents() {
            assert_survives(
                &format!("autodidact train {task} {} --family {family} --test-episodes 3", small(family, agent)),
                3000,
                &mut random,
            );
        }
    }
}

#[test]
fn each_kind_of_task_survives_sigkill() {
    let mut random = Random::new(3);
    for (task, family, agent, more) in [
        ("Parts", Family::Pixels, "dqn", "frame_stack=2"),
        ("Parts", Family::Pixels, "ppo_lstm", "normalize_observations=true"),
        ("Grid", Family::Pixels, "pqn", ""),
        ("Steering", Family::Pixels, "sac", ""),
        ("Steering", Family::Pixels, "tqc", "simba=true weight_decay=0.01 noise_color=1"),
        ("Mixed", Family::ClassicControl, "a2c", "noise_color=0.5"),
        ("Choices", Family::ClassicControl, "rainbow", ""),
        ("Mixed", Family::ClassicControl, "ppo", ""),
        ("Recall", Family::ClassicControl, "vpg", "recurrent=gru"),
        ("Goal", Family::ClassicControl, "dqn", ""),
    ] {
        let line = format!("autodidact train probe/{task} --test-episodes 3 {} {more}", small(family, agent));
        assert_survives(line.trim_end(), 3000, &mut random);
    }
}

#[test]
#[cfg(feature = "atari")]
fn breakout_with_sticky_actions_survives_sigkill() {
    for agent in ["rainbow", "ppo"] {
        let options = "--env-options max_episode_frames=1000 --test-episodes 1";
        let line = format!("atari_benchmark ALE/Breakout-v5 {} {options}", small(Family::Atari, agent));
        assert_survives(&line, 1500, &mut Random::new(1));
    }
}

#[test]
fn a_gymnasium_task_survives_sigkill_and_tensorboard_reads_each_row_once() {
    let Some(python) = Python::with(&["gymnasium", "mujoco", "tensorboard", "stable_baselines3", "pandas"]) else {
        return;
    };
    for (task, family, agent) in
        [("CartPole-v1", Family::ClassicControl, "dqn"), ("Hopper-v5", Family::Robotics, "sac")]
    {
        let line = format!("autodidact train gymnasium:{task} {} --test-episodes 2", small(family, agent));
        let shell = assert_survives(&line, 6000, &mut Random::new(2));
        if agent == "dqn" {
            let [mut broken, mut whole] =
                ["broken", "whole"].map(|run| python.run("read_logs.py", &json!(shell.path(run))));
            for (logs, time) in
                [&mut broken, &mut whole].into_iter().map(|logs| (logs, ["time/fps", "time/time_elapsed"]))
            {
                time.into_iter()
                    .for_each(|name| logs["scalars"][name] = json!(logs["scalars"][name].as_array().unwrap().len()));
            }
            assert_eq!(broken, whole);
        }
    }
}

fn send(child: &Child, signal: &str) {
    assert!(Command::new("kill").args(["-s", signal, &child.id().to_string()]).status().unwrap().success());
}

fn rows_logged(shell: &Shell, run: &str) -> usize {
    std::fs::read_to_string(shell.path(&format!("{run}/progress.csv"))).map_or(0, |text| text.lines().count())
}

#[test]
fn a_signal_saves_the_run_where_it_is_and_sets_the_exit_status() {
    let shell = Shell::new();
    let line = |run: &str, steps: u64| {
        format!(
            "autodidact train CartPole-v1 a2c --run-dir {run} --hyperparameters steps={steps} schedule_steps=1e6 --test-episodes 0"
        )
    };
    let mut steps = 0;
    for (signal, status) in [("INT", 130), ("TERM", 143), ("USR1", if cfg!(target_os = "linux") { 138 } else { 158 })] {
        let (rows, mut child) = (rows_logged(&shell, "run"), start(&shell, &line("run", 1 << 40)));
        assert!(wait_until(&mut child, || rows_logged(&shell, "run") > rows + 1));
        assert!(shell.error(&line("run", 1 << 40), 1).contains("is in use by another run"));
        send(&child, signal);
        assert_eq!(child.wait().unwrap().code(), Some(status));
        let saved = crate::support::status(&shell.path("run"))["steps"].as_u64().unwrap();
        assert!(saved > std::mem::replace(&mut steps, saved));
    }
    ["run", "whole"].into_iter().for_each(|run| drop(shell.output(&line(run, steps + 500))));
    assert!(shell.read("run/model.safetensors") == shell.read("whole/model.safetensors"));
    assert_eq!(timeless_logs(&shell.path("run")), timeless_logs(&shell.path("whole")));
}

#[test]
fn a_second_interrupt_leaves_at_once() {
    let shell = Shell::new();
    // The first is not acted on until this run's one enormous round of updates is over.
    let options = "--hyperparameters replay_start_size=1000 gradient_steps=1e6 minibatch_size=65536";
    let mut child = start(&shell, &format!("autodidact train CartPole-v1 dqn --run-dir run {options}"));
    assert!(wait_until(&mut child, || rows_logged(&shell, "run") > 1));
    while child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(200));
        send(&child, "INT");
    }
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn two_seeds_started_together_and_killed_each_resume_their_own_run() {
    let (shell, whole) = (Shell::new(), Shell::new());
    let line = |seed| {
        format!("autodidact train CartPole-v1 a2c --seed {seed} --steps 4e4 --checkpoint-every 500 --test-episodes 0")
    };
    let folder = |seed| shell.json(&format!("{} --dry-run", line(seed)))["run_dir"].as_str().unwrap().to_owned();
    let folders = [0, 1].map(folder);
    for (mut child, folder) in [0, 1].map(|seed| start(&shell, &line(seed))).into_iter().zip(&folders) {
        wait_until(&mut child, || rows_logged(&shell, folder) > 2 && is_saving(&shell.path(folder)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    for seed in [1, 0] {
        assert_eq!(shell.json(&line(seed))["run_dir"], whole.json(&line(seed))["run_dir"]);
        assert_eq!(timeless_logs(&shell.path(&folders[seed])), timeless_logs(&whole.path(&folders[seed])));
    }
    assert_ne!(timeless_logs(&shell.path(&folders[0])), timeless_logs(&shell.path(&folders[1])));
}

#[test]
fn self_play_survives_sigkill_with_its_pool() {
    let line = format!("autodidact train ConnectFour {} opponent_pool_size=4", small(Family::Pixels, "ppo"));
    assert_survives(&format!("{line} --test-episodes 3"), 12_000, &mut Random::new(5));
}

#[test]
fn alphazero_survives_sigkill_with_its_games_under_way() {
    let settings =
        "n_envs=70 simulations=4 test_simulations=4 hidden_layers=16 replay_start_size=500 replay_buffer_size=3000";
    let line = format!("autodidact train ConnectFour alphazero --test-episodes 3 --hyperparameters {settings}");
    assert_survives(&line, 14_000, &mut Random::new(5));
}

#[test]
fn auto_survives_sigkill_in_its_race_too() {
    let shell =
        assert_survives("autodidact train CartPoleNoVel-v1 auto --test-episodes 3", 12_000, &mut Random::new(0));
    assert!(shell.read("broken/winner.toml") == shell.read("whole/winner.toml"));
}
