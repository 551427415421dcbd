//! What `train` does with a folder that is finished, taken, full or too small for it.

use std::process::Output;

use crate::shell::Shell;
use crate::support::files_under;

const TRAIN: &str = "autodidact train CartPole-v1 dqn --test-episodes 3";

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_finished_run_is_left_as_it_is_and_a_larger_budget_under_fixed_schedules_extends_it() {
    let (shell, line) = (Shell::new(), format!("{TRAIN} --hyperparameters schedule_steps=4000"));
    let (first, before) = (shell.json(&format!("{line} --steps 2000")), files_under(shell.0.path()));
    let again = shell.run(&format!("{line} --steps 2000 --json"));
    assert!(stderr(&again).contains("the run is at step 2000 already"));
    assert_eq!(crate::support::last_json(&again.stdout)["test"], first["test"]);
    assert!(files_under(shell.0.path()) == before);

    assert_eq!(shell.json(&format!("{line} --steps 3000"))["run_dir"], first["run_dir"]);
    shell.output(&format!("{line} --steps 3000 --run-dir whole"));
    let folder = first["run_dir"].as_str().unwrap();
    for file in ["model.safetensors", "config.toml"] {
        assert!(shell.read(&format!("{folder}/{file}")) == shell.read(&format!("whole/{file}")));
    }
    let shorter = shell.json(&format!("{line} --steps 2000"));
    assert_eq!(
        ["run_dir", "steps", "test"].map(|key| &shorter[key]),
        ["run_dir", "steps", "test"].map(|key| &first[key])
    );
    assert_eq!(shell.json(&format!("{line} --steps 1500"))["steps"], 1500);
}

#[test]
fn a_folder_with_another_run_or_no_checkpoint_is_refused_and_left_alone() {
    let (shell, line) = (Shell::new(), format!("{TRAIN} --steps 100 --run-dir run"));
    shell.output(&line);
    let before = files_under(shell.0.path());
    for (other, difference) in [
        (format!("{line} --seed 4"), "`seed` is 0 there and 4 here;"),
        (
            format!("{line} --hyperparameters double=true n_envs=2"),
            "`double` is false there and true here, `n_envs` is 1",
        ),
        (format!("{line} --hyperparameters schedule_steps=7"), "`schedule_steps` is 100 there and 7 here"),
        (format!("{line} --env-options action_repeat=2"), "`options.action_repeat` is 1 there and 2 here"),
        (line.replace("dqn", "ppo"), "`preset` is \"classic_control/dqn\" there and \"classic_control/ppo\" here;"),
        (line.replace("CartPole", "Acrobot") + " --dry-run", "`environment` is CartPole-v1 there and Acrobot-v1 here;"),
    ] {
        let message = shell.error(&other, 2);
        assert!(message.contains(difference), "{message}");
    }
    shell.output(&format!("{TRAIN} --run-dir run --preset run/config.toml"));
    assert!(files_under(shell.0.path()) == before);

    std::fs::remove_dir_all(shell.path("run/checkpoint")).unwrap();
    let before = files_under(shell.0.path());
    assert!(shell.error(&line, 2).contains("no checkpoint to go on from") && files_under(shell.0.path()) == before);
}

#[test]
fn a_write_that_fails_is_an_error_and_the_checkpoint_before_still_loads() {
    let shell = Shell::new();
    let line = |run: &str| format!("{TRAIN} --steps 6000 --checkpoint-every 1000 --run-dir {run}");
    // The replay buffer outgrows this limit on the size of a file part of the way through.
    let failed = shell.run_after("ulimit -f 200", &line("run"));
    assert!(
        failed.status.code() == Some(1) && stderr(&failed).contains("cannot write run/checkpoint/part-"),
        "{failed:?}"
    );
    let resumed = stderr(&shell.run(&line("run")));
    assert!(resumed.contains("from its checkpoint at step"), "{resumed}");
    shell.output(&line("whole"));
    assert!(shell.read("run/model.safetensors") == shell.read("whole/model.safetensors"));
    assert!(shell.error(&line("run/config.toml/inner"), 1).contains("cannot create run/config.toml/inner"));
}

#[test]
fn a_dry_run_prints_a_preset_file_and_the_needs_and_writes_nothing() {
    let shell = Shell::new();
    let plan = |options: &str| shell.json(&format!("autodidact train Catch dqn --family atari --dry-run {options}"));
    let (full, short) = (plan("--seed 2"), plan("--steps 1000"));
    // A million frames of 84 × 84 are 7.056 GB, where two stacks of four for each transition would be 56.4.
    let gigabytes = |plan: &serde_json::Value, key: &str| plan[key].as_f64().unwrap() / 1e9;
    assert!(["memory_bytes", "disk_bytes"].iter().all(|key| (7.056..7.16).contains(&gigabytes(&full, key))), "{full}");
    assert!(gigabytes(&short, "memory_bytes") < 0.1 && full["settings"]["seed"] == 2 && shell.files(".").is_empty());

    let text = shell.output("autodidact train Catch dqn --family atari --dry-run --seed 2");
    assert!(text.contains("# It needs about 7.15 GB of memory"), "{text}");
    std::fs::write(shell.path("plan.toml"), text).unwrap();
    assert_eq!(plan("--preset plan.toml")["settings"], full["settings"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_cannot_fit_in_memory_is_refused_before_it_starts() {
    let shell = Shell::new();
    for (line, cause) in [
        ("autodidact train Catch dqn --family atari", "this run needs 7.15 GB of memory, and there is 4.10 GB"),
        ("autodidact train Catch ppo --family atari --hyperparameters n_steps=1e5", "this run needs 91."),
        ("autodidact train CartPole-v1 dqn --hyperparameters hidden_layers=3e4,3e4", "the network `q` needs 21."),
    ] {
        let output = shell.run_after("ulimit -d 4000000", line);
        assert!(output.status.code() == Some(1) && stderr(&output).contains(cause), "{output:?}");
    }
    assert!(shell.files(".").is_empty());
}

#[test]
fn a_preset_file_as_people_save_it_trains_the_same_model_from_any_path() {
    let shell = Shell::new();
    let clean = "steps = 1200\nreplay_buffer_size = 1000000\nreward_scale = 1.0\ndouble = true\nlayer_norm = false\n";
    let typed = "\u{feff}Steps = 1_200\r\n\r\nreplay_buffer_size=1e6\r\nreward_scale = 1\r\ndouble = True\r\nlayer_norm = False";
    for (name, agent, text) in [("clean", "dqn", clean), ("réglages à moi", "DQN", typed)] {
        std::fs::write(shell.path(&format!("{name}.toml")), text).unwrap();
        let mut command = shell.command(&format!("autodidact train CartPole-v1 {agent} --test-episodes 0"));
        assert!(
            command.args(["--preset", &format!("{name}.toml"), "--run-dir", name]).output().unwrap().status.success()
        );
    }
    assert!(shell.read("clean/model.safetensors") == shell.read("réglages à moi/model.safetensors"));
}

#[test]
fn a_normaliser_travels_with_the_model_to_a_new_process() {
    use autodidact::environments::{self, wrappers::MapObservations};

    let shell = Shell::new();
    let far = |copy| {
        Ok(MapObservations::new(copy, |seen, _| Ok(Vec::from_iter(seen.to_vec().iter().map(|x| x + 1000.0)).into())))
    };
    let (cartpole, ppo) = (environments::named("CartPole-v1").unwrap(), autodidact::presets::classic_control::ppo());
    // Without its statistics, or with statistics that moved, a policy for observations around 1000 would act otherwise.
    for environment in [cartpole.clone(), cartpole.clone().wrap(far).unwrap()] {
        let mut experiment = crate::support::silent(ppo.clone(), &environment);
        experiment.train(20_000).and(experiment.preset().save(shell.path("model"))).unwrap();
        let loaded = autodidact::Preset::load(shell.path("model")).unwrap().test_agent().unwrap();
        let test = experiment.test(10).unwrap();
        assert!(
            test.mean() > 50.0 && autodidact::experiments::evaluate(&loaded, &environment, 10, 0, 1).unwrap() == test
        );
        let here = autodidact::experiments::evaluate(&experiment.preset().test_agent().unwrap(), &cartpole, 10, 0, 1);
        assert_eq!(shell.json("autodidact eval CartPole-v1 model --episodes 10")["mean"], here.unwrap().mean());
    }
}

#[test]
fn the_estimate_of_memory_holds_for_any_number_of_environments() {
    use autodidact::{Experiment, environments, experiments::Needs, presets::classic_control};

    let environment = environments::named("Acrobot-v1").unwrap();
    for copies in [1, 100, 1000, 4000] {
        let builder = classic_control::dqn().env(&environment).threads(1).set("update_frequency=10000");
        let (preset, folder) =
            (builder.set(&format!("n_envs={copies}")).build().unwrap(), tempfile::tempdir().unwrap());
        let estimate = Needs::of(&preset, 200_000).unwrap().memory as f64;
        let builder = Experiment::builder(preset, &environment).run_dir(folder.path()).quiet();
        let peak = allocation_counter::measure(|| _ = builder.build().unwrap().train(200_000).unwrap()).bytes_max;
        assert!((0.25 * estimate..estimate).contains(&(peak as f64)), "{copies}: {peak} bytes, against {estimate}");
    }
}
