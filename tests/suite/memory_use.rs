//! Memory grows in proportion to the parallel environments, and within the estimate.

use std::process::Stdio;
use std::time::Duration;

use crate::shell::Shell;

/// The estimate of a run's memory, and its peak, in megabytes.
fn estimate_and_peak(run: &str, n_envs: usize, steps_each: usize) -> [f64; 2] {
    let (shell, steps) = (Shell::new(), n_envs * steps_each);
    let line = format!("autodidact train {run} n_envs={n_envs} --steps {steps} --threads 1 --test-episodes 1");
    let estimate = shell.json(&format!("{line} --dry-run"))["memory_bytes"].as_f64().unwrap();
    let (mut child, mut peak) =
        (shell.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        peak = kibibytes.map_or(peak, |text| 1024.0 * text.parse::<f64>().unwrap());
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success(), "{line}");
    [estimate, peak].map(|bytes| bytes / 1e6)
}

#[test]
fn the_estimate_covers_what_more_environments_take() {
    // Each run ends within a rollout, which its last checkpoint then holds.
    for (run, steps_each) in [
        ("CartPole-v1 ppo_lstm --hyperparameters epochs=1 n_steps=16", 31),
        ("CartPole-v1 a2c --hyperparameters n_steps=16", 31),
        ("ConnectFour ppo --hyperparameters epochs=1 convolutions=[[32,4,1]] opponent_pool_size=12", 15),
    ] {
        // The difference leaves out the program, whose size depends on its features.
        let [few, many] = [16, 4096].map(|n_envs| estimate_and_peak(run, n_envs, steps_each));
        let [estimated, taken] = [0, 1].map(|index| many[index] - few[index]);
        assert!((estimated / 3.0..estimated).contains(&taken), "{run}: {taken} MB more, for {estimated} MB estimated");
    }
}

#[test]
fn a_run_past_the_limit_on_address_space_is_refused() {
    let line = "autodidact train CartPole-v1 ppo_lstm --steps 2e6 --hyperparameters n_envs=16384";
    let output = Shell::new().run_after("ulimit -v 2000000", line);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("this run needs"), "{output:?}");
}
