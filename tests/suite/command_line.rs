//! The binaries, run as a user runs them.

use std::process::Command;

use serde_json::{Value, json};

use crate::shell::Shell;
use crate::support::{files_under, skip};

#[test]
fn train_fills_a_folder_whose_config_repeats_the_run_and_whose_model_repeats_the_test() {
    let shell = Shell::new();
    let result = shell
        .json("autodidact train cartpole-v1 DQN --steps 2e3 --seed 3 --test-episodes 5 --hyperparameters double=True");
    assert_eq!((&result["steps"], &result["test"]["episodes"]), (&json!(2000), &json!(5)));
    assert!(result["updates"].as_u64() > Some(0) && result["steps_per_second"].as_f64() > Some(0.0));
    let folder = result["run_dir"].as_str().unwrap();
    let mut files = shell.files(folder);
    assert!(
        folder.replace('\\', "/").starts_with("runs/CartPole-v1_dqn_seed3_")
            && files.remove(2).starts_with("events.out.tfevents.")
    );
    assert_eq!(
        files,
        [
            "checkpoint",
            "config.toml",
            "manifest.json",
            "model.safetensors",
            "monitor.csv",
            "progress.csv",
            "status.json"
        ]
    );
    assert_eq!(shell.json(&format!("autodidact eval CartPole-v1 {folder} --episodes 5 --seed 3")), result["test"]);

    let again = format!(
        "autodidact train CartPole-v1 dqn --preset {folder}/config.toml --run-dir again --writer none --test-episodes 0"
    );
    assert_eq!(shell.json(&again)["test"], Value::Null);
    assert_eq!(
        shell.files("again"),
        ["checkpoint", "config.toml", "manifest.json", "model.safetensors", "status.json"]
    );
    assert!(shell.read("again/model.safetensors") == shell.read(&format!("{folder}/model.safetensors")));
}

#[test]
fn the_manifest_names_the_commit_that_a_run_was_started_in() {
    let shell = Shell::new();
    let git = |line: &str| Command::new("git").args(line.split(' ')).current_dir(&shell.0).output();
    let commit_of = |folder: &str| {
        shell.output(&format!("autodidact train CartPole-v1 a2c --steps 10 --test-episodes 0 --run-dir {folder}"));
        serde_json::from_slice::<Value>(&shell.read(&format!("{folder}/manifest.json"))).unwrap()["commit"].clone()
    };
    if git("init").is_err() {
        return skip("it needs git");
    }
    assert_eq!(commit_of("before"), Value::Null);
    git("-c user.name=test -c user.email=test@localhost commit --allow-empty --no-gpg-sign --message first").unwrap();
    let logged = String::from_utf8(git("log --format=%H").unwrap().stdout).unwrap();
    assert_eq!(commit_of("after"), logged.trim());
}

#[test]
fn a_misspelt_name_gets_one_line_with_the_nearest() {
    let shell = Shell::new();
    for (line, nearest) in [
        ("atari_benchmark Brekout dqn", "Breakout"),
        ("atari_benchmark SpaceInvadrs dqn", "SpaceInvaders"),
        ("atari_benchmark Breakout dqn --env-options stiky=0", "sticky"),
        ("atari_benchmark Breakout dqn --frmes 100", "--frames"),
        ("autodidact train CartPol-v1 dqn", "CartPole-v1"),
        ("autodidact train ALE/Pnog-v5 dqn", "ALE/Pong-v5"),
        ("autodidact train CartPole-v1 dnq", "dqn"),
        ("autodidact train CartPole-v1 dqn --step 5", "--steps"),
        ("autodidact train CartPole-v1 dqn --hyperparameters learning_rat=1", "learning_rate"),
        ("autodidact train CartPole-v1 dqn --device cdua", "cuda"),
        ("autodidact train CartPole-v1 dqn --writer tensorbord", "tensorboard"),
        ("autodidact trian CartPole-v1 dqn", "train"),
        ("autodidact list enviroments", "environments"),
    ] {
        let message = shell.error(line, 2);
        assert!(message.contains(&format!("did you mean `{nearest}`?")), "{line}: {message}");
    }
    assert!(shell.error("autodidact train CartPole-v1 dqn --steps lots", 2).contains("is not a count"));
    assert!(
        shell.error("autodidact eval CartPole-v1 absent.safetensors", 1).contains("cannot read absent.safetensors")
    );
    assert_eq!(shell.files("."), [""; 0]);
}

#[test]
fn a_missing_device_or_feature_never_falls_back() {
    let shell = Shell::new();
    let message = shell.error("autodidact train CartPole-v1 dqn --device cuda:99", 1);
    assert!(message.contains(if cfg!(feature = "torch") { "libtorch" } else { "--features torch" }), "{message}");
    assert_eq!(shell.files("."), [""; 0]);
    let output = shell.run("autodidact train CartPole-v1 dqn --device auto --steps 10 --test-episodes 0");
    let taken = autodidact::Device::Auto.resolve().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("device {taken}")));
}

#[test]
fn atari_benchmark_needs_its_feature_and_counts_frames_and_records_its_protocol() {
    let shell = Shell::new();
    let line = "atari_benchmark ALE/Breakout-v5 dqn --frames 800 --run-dir run --test-episodes 0 --env-options noop_max=7 \
                --hyperparameters replay_start_size=160";
    if !cfg!(feature = "atari") {
        return assert!(shell.error(line, 1).contains("--features atari"));
    }
    let result = shell.json(line);
    // The tenth update has begun in the background, and would be applied four steps later.
    assert_eq!((&result["steps"], &result["updates"]), (&json!(200), &json!(9)));
    let config = String::from_utf8(shell.read("run/config.toml")).unwrap();
    assert!(
        config
            .contains("[environments.\"ALE/Breakout-v5\".options]\nnoop_max = 7\nfire_reset = false\nsticky = 0.25\n"),
        "{config}"
    );
    shell.output("atari_benchmark ALE/Breakout-v5 dqn --preset run/config.toml --run-dir again --test-episodes 0");
    assert!(shell.read("again/model.safetensors") == shell.read("run/model.safetensors"));
    let message = shell.error("autodidact eval CartPole-v1 run", 2);
    assert!(message.contains("u8 (1, 84, 84)") && message.contains("f32 (4)"), "{message}");
}

#[test]
fn rollout_traces_a_file_of_actions_to_the_first_end() {
    let shell = Shell::new();
    std::fs::write(shell.0.path().join("actions"), format!("\u{feff}1\r\n\r\n[1]\r\n{}", "1.0\n".repeat(50))).unwrap();
    let output = shell.output("autodidact rollout CartPole-v1 --actions actions --seed 42 --trace");
    let states: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        (states[0]["observation"][0].as_f64().unwrap() - 0.027_395_6).abs() < 1e-7 && states[0]["action"].is_null()
    );
    let last = states.last().unwrap();
    assert_eq!(
        (states.len(), &last["done"], &last["mask"], &last["action"]),
        (11, &json!(true), &json!(0.0), &json!(1))
    );

    std::fs::write(shell.0.path().join("actions"), "1\n2\n").unwrap();
    assert!(
        shell.error("autodidact rollout CartPole-v1 --actions actions", 2).contains("line 2: the action 2 is not in")
    );
    let random = shell.json("autodidact rollout CartPole-v1 --steps 2e4 --envs 4");
    assert!(random["steps"] == 20_000 && (20.0..25.0).contains(&random["mean_return"].as_f64().unwrap()), "{random}");
}

#[test]
fn list_names_environments_agents_and_settings() {
    let shell = Shell::new();
    let all = shell.json("autodidact list");
    assert_eq!(all["environments"]["atari"].as_array().unwrap().len(), 104);
    assert!(all["environments"]["built_in"].as_array().unwrap().contains(&json!("CartPole-v1")));
    assert_eq!(all["agents"]["classic_control"][0], "dqn");
    assert_eq!(shell.json("autodidact list dqn")["atari"]["frame_stack"], 4);
    assert!(shell.output("autodidact list DQN").contains("learning_rate = "));
}

#[test]
fn doctor_gives_the_command_for_each_missing_feature() {
    let report = Shell::new().output("autodidact doctor");
    let row = |name: &str| report.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("ALE").contains(if cfg!(feature = "atari") { "0.12.1, with 104 games" } else { "--features atari" }));
    assert!(row("libtorch").contains(if cfg!(feature = "torch") { "working" } else { "scripts/with-torch" }));
}

#[test]
fn out_never_replaces_a_file_of_another_kind() {
    let shell = Shell::new();
    shell.output("autodidact train CartPole-v1 ppo --steps 10 --test-episodes 1 --run-dir run");
    shell.output("autodidact rollout CartPole-v1 --out set");
    std::fs::copy(shell.path("run/model.safetensors"), shell.path("copy.safetensors")).unwrap();
    std::fs::write(shell.path("mine.toml"), "epochs = 2 # mine").unwrap();
    let before = files_under(shell.0.path());
    let tune = "tune CartPole-v1 ppo --space epochs=1,2 --preset mine.toml";
    for (command, out, cause) in [
        ("imitate set ppo", "set/episodes-000000.safetensors", "holds a dataset"),
        ("imitate set ppo", "run/model.safetensors", "part of a run's record"),
        ("imitate set ppo", "set", "is a folder"),
        ("imitate set ppo", "clone.onnx", "`export` makes ONNX"),
        ("export run", "copy.safetensors", "holds a model"),
        ("export run", "run/checkpoint/state.safetensors", "part of a run's record"),
        ("report run", "run/monitor.csv", "part of a run's record"),
        ("report run", "run/progress.csv", "part of a run's record"),
        (tune, "copy.safetensors", "holds a model"),
        (tune, "./mine.toml", "would replace the `--preset`"),
    ] {
        assert!(shell.error(&format!("autodidact {command} --out {out}"), 2).contains(cause), "{command} {out}");
    }
    assert!(shell.error(&format!("autodidact {tune} --out absent/best.toml"), 1).contains("cannot write"));
    assert!(files_under(shell.0.path()) == before);
    (0..2).for_each(|_| drop(shell.output("autodidact export run --out policy.safetensors")));
}

#[test]
fn what_would_silently_mislead_is_warned_of() {
    let shell = Shell::new();
    let messages = |line: &str| String::from_utf8(shell.run(&format!("autodidact {line}")).stderr).unwrap();
    let train = "train Pendulum-v1 ppo --env-options rescale_actions=true --hyperparameters n_envs=1 n_steps=4 --run-dir run --test-episodes 0 --steps";
    assert!(!messages(&format!("{train} 8")).contains("warning"));
    let fixed =
        "train Pendulum-v1 ppo --test-episodes 0 --hyperparameters n_envs=1 n_steps=4 steps=80 schedule_steps=8";
    assert!(messages(fixed).contains("warning: the learning rate falls to 0 at step 8"));
    shell.output("autodidact export run --out policy.safetensors");
    for model in ["run", "policy.safetensors"] {
        let eval = format!("eval Pendulum-v1 {model} --episodes 1");
        assert!(messages(&eval).ends_with("another environment: Pendulum-v1 --env-options rescale_actions=true\n"));
        assert_eq!(messages(&format!("{eval} --env-options rescale_actions=true")), "");
    }
    assert!(messages("watch run Pendulum-v1").contains("run is a model; the environment's name comes first"));
    shell.output("autodidact export run --out policy.onnx");
    assert!(messages("eval Pendulum-v1 policy.onnx").contains("ONNX is for other runtimes"));
    let search =
        "tune CartPole-v1 a2c --space gae_lambda=0.5,2 --steps 500 --test-episodes 1 --scoring-seeds 1 --check-seeds 1";
    assert!(messages(search).contains("1 of 2 candidates failed, the first of them so: `gae_lambda` is 2"));
}

#[test]
fn eval_has_a_baseline_and_three_manners_of_acting() {
    let shell = Shell::new();
    let random = shell.json("autodidact eval Pendulum-v1 random --episodes 3");
    assert_eq!(random["reward_per_step"].as_f64(), random["mean"].as_f64().map(|mean| mean / 200.0));
    shell.output("autodidact train CartPole-v1 ppo --steps 8 --run-dir run --test-episodes 0 --hyperparameters test_sampling=true");
    let eval = |options: &str| shell.json(&format!("autodidact eval CartPole-v1 run --episodes 300{options}"));
    // An untrained policy is nearly uniform, so drawing from it is random play.
    for options in ["", " --sample", " --greedy --epsilon 1"] {
        assert!((20.0..25.0).contains(&eval(options)["mean"].as_f64().unwrap()), "{options}");
    }
    assert!(eval(" --sample") == eval("") && eval(" --greedy") != eval(""));
    shell.output("autodidact train CartPole-v1 dqn --steps 8 --run-dir values --test-episodes 0");
    assert!(shell.error("autodidact eval CartPole-v1 values --sample", 2).contains("no distribution to sample"));
}
