//! A `Policy` builds for `wasm32`, and acts under Node as it does here.

use std::path::{Path, PathBuf};
use std::process::Command;

use autodidact::environments::{self, Action, EnvironmentFactory};
use autodidact::presets;

use crate::exports::assert_close;
use crate::support::{quick, sample_states, silent, skip};

#[path = "../../examples/othello/game.rs"]
mod othello;

const TARGET: &str = "wasm32-unknown-unknown";

/// A command of the toolchain in `AUTODIDACT_WASM_RUST`, or else of the usual one.
fn tool(name: &str) -> PathBuf {
    std::env::var_os("AUTODIDACT_WASM_RUST").map_or(name.into(), |root| Path::new(&root).join("bin").join(name))
}

fn module(example: &str) -> Option<PathBuf> {
    let library = Command::new(tool("rustc")).args(["--print", "target-libdir", "--target", TARGET]).output().ok()?;
    Path::new(String::from_utf8_lossy(&library.stdout).trim()).read_dir().ok()?;
    Command::new("node").arg("--version").output().ok()?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasm");
    let mut cargo = Command::new(tool("cargo"));
    cargo.args(["build", "--locked", "--example", example, "--no-default-features", "--target", TARGET]);
    // Optimising would take three times as long.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("RUSTC", tool("rustc")).arg("--target-dir").arg(&folder);
    let built = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    Some(folder.join(TARGET).join(format!("debug/examples/{example}.wasm")))
}

#[test]
fn a_policy_acts_the_same_under_node() {
    let Some(module) = module("wasm_policy") else {
        return skip("it needs Node, and Rust's wasm32-unknown-unknown target");
    };
    let folder = tempfile::tempdir().unwrap();
    let [file, trace] = ["policy", "trace"].map(|name| folder.path().join(name));
    let run = |lines: String| {
        std::fs::write(&trace, lines).unwrap();
        let mut node = Command::new("node");
        node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/wasm/run.mjs")).args([&module, &file]);
        node.stdin(std::fs::File::open(&trace).unwrap()).output().unwrap()
    };
    for (task, agent) in [("CartPole-v1", "ppo"), ("LunarLanderContinuous-v3", "sac")] {
        let environment = environments::named(task).unwrap();
        let builder = quick(presets::named(agent, &environment).unwrap()).set("normalize_observations=true");
        let mut experiment = silent(builder.set("frame_stack=2"), &environment);
        experiment.train(200).unwrap();
        let (mut policy, mut states) = (experiment.preset().policy().unwrap(), sample_states(&environment, 200));
        states.iter_mut().enumerate().for_each(|(step, state)| state.first = step % 50 == 0);
        policy.save(&file).unwrap();
        let line = |state: &environments::State| serde_json::json!({ "observation": state.observation.to_vec(), "first": state.first });
        let output = run(states.iter().map(|state| format!("{}\n", line(state))).collect());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let found = Vec::from_iter(
            str::from_utf8(&output.stdout)
                .unwrap()
                .lines()
                .map(|line| serde_json::from_str::<Vec<f32>>(line).unwrap().into()),
        );
        let as_floats = |action: &Action| action.discrete().map_or(action.clone(), |choice| [choice as f32].into());
        let expected = Vec::from_iter(states.iter().map(|state| as_floats(policy.act_on(state).unwrap())));
        assert!(expected.iter().any(|action| *action != expected[0]));
        assert_close(agent, &found, &expected);
    }
    let refused = run(r#"{"observation": [1], "first": true}"#.to_owned());
    assert!(
        String::from_utf8_lossy(&refused.stderr)
            .contains("the observation is f32 (1), but the observation space is f32 (8)")
    );
}

#[test]
fn a_search_plays_the_same_game_under_node() {
    let Some(module) = module("wasm_search") else {
        return skip("it needs Node, and Rust's wasm32-unknown-unknown target");
    };
    let factory = EnvironmentFactory::game("Othello", || Ok(othello::Othello::default())).unwrap();
    let factory = factory.with_opponent("alpha_beta", othello::alpha_beta);
    let mut experiment =
        silent(presets::alphazero().set("hidden_layers=16").set("simulations=4").steps(12_000), &factory);
    experiment.train(12_000).unwrap();
    let (mut policy, file) = (experiment.preset().policy().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, policy.to_bytes().unwrap()).unwrap();
    let (mut game, mut expected) = (factory.make_game().unwrap(), Vec::new());
    let (mut player, mut state) = game.reset(0).unwrap().states.remove(0);
    while !state.done {
        let action = policy.search(&state, 16).unwrap();
        expected.push(action.discrete().unwrap());
        (player, state) = game.step(&[(player, action)]).unwrap().states.remove(0);
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/wasm/search.mjs");
    let output = Command::new("node").args([&script, &module, file.path()]).arg("16").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(serde_json::from_slice::<Vec<usize>>(&output.stdout).unwrap(), expected);
}
