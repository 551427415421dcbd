//! Sweeps and searches on one machine.

use std::path::Path;
use std::process::Stdio;

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State};
use autodidact::presets::classic_control;
use autodidact::studies::{Runner, Sweep};
use autodidact::{ErrorKind, Result};
use serde_json::{Value, json};

use crate::shell::Shell;
use crate::support::{files_under, last_json, status, wait_for};

fn run_dirs(summary: &Value) -> Vec<&str> {
    summary["runs"].as_array().unwrap().iter().filter_map(|run| run["run_dir"].as_str()).collect()
}

#[test]
fn a_sweep_does_the_product_and_each_run_equals_that_of_train() {
    let shell = Shell::new();
    let sweep = "autodidact sweep --envs CartPole-v1,Pendulum-v1 --agents ppo A2C --seeds 1-2 --steps 2048 \
                 --grid hidden_layers=[8],[8,8] --test-episodes 3 --jobs 2";
    assert_eq!(shell.output(&format!("{sweep} --dry-run")).matches(": to do").count(), 16);
    assert!(!shell.path("runs").exists());
    let summary = shell.json(sweep);
    assert_eq!((&summary["finished"], shell.files("runs").len()), (&json!(16), 16));

    let last = &summary["runs"][15];
    assert_eq!(json!([last["environment"], last["agent"], last["seed"]]), json!(["Pendulum-v1", "a2c", 2]));
    let alone = shell.json(
        "autodidact train Pendulum-v1 a2c --seed 2 --steps 2048 --hyperparameters hidden_layers=8,8 --test-episodes 3 --run-dir alone",
    );
    assert_eq!(alone["test"]["mean"], last["test_mean"]);
    assert!(
        shell.read("alone/model.safetensors") == shell.read(&format!("{}/model.safetensors", run_dirs(&summary)[15]))
    );

    // A finished run needs no checkpoint to be passed over.
    std::fs::remove_dir_all(shell.path(run_dirs(&summary)[0]).join("checkpoint")).unwrap();
    let before = files_under(&shell.path("runs"));
    assert_eq!(shell.json(sweep), summary);
    assert!(files_under(&shell.path("runs")) == before);
}

#[test]
fn another_length_of_schedule_is_another_configuration() {
    let shell = Shell::new();
    let sweep = |steps: u64, logdir: &str| {
        let options = format!("--seeds 1 --test-episodes 10 --steps {steps} --logdir {logdir}");
        shell.json(&format!("autodidact sweep --envs CartPole-v1 --agents ppo {options}"))
    };
    let model = |summary: &Value| shell.read(&format!("{}/model.safetensors", run_dirs(summary)[0]));
    let (short, then_long) = (sweep(2000, "up"), sweep(50_000, "up"));
    let (long, then_short) = (sweep(50_000, "down"), sweep(2000, "down"));
    assert!(model(&then_long) == model(&long) && model(&then_short) == model(&short));
    let score = |summary: &Value| summary["runs"][0]["test_mean"].as_f64().unwrap();
    assert_eq!([score(&then_long), score(&then_short)], [score(&long), score(&short)]);
    let name = run_dirs(&short)[0].to_owned();
    assert_eq!(run_dirs(&then_long)[0], format!("{name}_50000steps"));
    let before = files_under(&shell.path("up"));
    assert_eq!([sweep(2000, "up"), sweep(50_000, "up")], [short.clone(), then_long]);
    assert!(files_under(&shell.path("up")) == before);

    // A run that has been extended is neither of the two.
    assert_eq!(shell.json(&format!("autodidact resume {name} --steps 50000"))["steps"], 50_000);
    assert!(model(&sweep(2000, "up")) == model(&then_short));
    let table = shell.json("autodidact report up");
    let mut labels: Vec<&str> =
        table["rows"].as_array().unwrap().iter().flat_map(|row| row["label"].as_str()).collect();
    labels.sort();
    assert_eq!(labels, ["ppo extended_from=2000 steps=50000", "ppo steps=2000", "ppo steps=50000"]);
}

#[test]
fn under_one_schedule_a_sweep_extends_a_shorter_run_and_never_reports_a_longer_one() {
    let shell = Shell::new();
    let sweep = |steps: u64| {
        let options = format!("--test-episodes 2 --hyperparameters steps={steps} schedule_steps=4000");
        run_dirs(&shell.json(&format!("autodidact sweep --envs CartPole-v1 --agents a2c {options}")))[0].to_owned()
    };
    let (first, longer, shorter) = (sweep(2000), sweep(4000), sweep(2000));
    assert_eq!([&longer, &shorter], [&first, &format!("{first}_2000steps")]);
    let steps = || [&longer, &shorter].map(|run| status(&shell.path(run))["steps"].clone());
    assert_eq!(steps(), [4000, 2000]);

    std::fs::write(shell.path(&longer).join("status.json"), "").unwrap();
    assert_eq!((sweep(4000), steps()), (first, [json!(4000), json!(2000)]));
}

#[test]
fn a_search_at_another_budget_is_as_in_an_empty_folder() {
    let shell = Shell::new();
    let tune = "autodidact tune CartPole-v1 ppo --space epochs=1,2 --test-episodes 5 --scoring-seeds 1 --check-seeds 1";
    let found = |options: &str| shell.json(&format!("{tune} --out best.toml {options}"));
    let (short, then_long) = (found("--steps 1500 --logdir up"), found("--steps 3000 --logdir up"));
    assert_ne!(short, then_long);
    assert_eq!([found("--steps 3000 --logdir down"), found("--steps 1500 --logdir down")], [then_long, short]);
}

#[test]
fn a_failed_run_is_listed_and_stops_no_other() {
    let shell = Shell::new();
    let output = shell
        .run("autodidact sweep --envs CartPole-v1 --agents td3 a2c --grid learning_rate=1e-3,-1 --steps 500 --json");
    let (summary, errors) = (last_json(&output.stdout), String::from_utf8(output.stderr).unwrap());
    assert_eq!((output.status.code(), &summary["finished"], &summary["failed"]), (Some(1), &json!(1), &json!(3)));
    let listed = errors.split_once("error: 3 of 4 runs failed:\n").unwrap().1;
    assert!(listed.contains("CartPole-v1 a2c learning_rate=-1 seed 0: `learning_rate` is -1"), "{listed}");
    assert!(listed.contains("CartPole-v1 td3 learning_rate=1e-3 seed 0: `td3` needs continuous actions"), "{listed}");

    for (options, cause) in [
        ("--agents dqm", "did you mean `dqn`"),
        ("--agents dqn --grid learning_rat=1,2", "did you mean `learning_rate`"),
        ("--agents dqn --grid seed=1,2", "sets the seed itself"),
        ("--agents dqn --seeds 5-1", "several as 1-5"),
        ("--agents dqn --seeds 1-1e15", "more than 100000 runs"),
        ("--agents dqn --jobs 0", "`jobs` is 0"),
    ] {
        let error = shell.error(&format!("autodidact sweep --envs CartPole-v1 {options}"), 2);
        assert!(error.contains(cause), "{error}");
    }
}

struct Breaking;

impl Environment for Breaking {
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
        panic!("the gearbox")
    }
}

#[test]
fn a_sweep_from_rust_takes_own_agents_and_outlives_an_own_environment() {
    let folder = tempfile::tempdir().unwrap();
    let own = classic_control::a2c().with_algorithm("mine", |settings| settings).steps(500);
    let sweep =
        Sweep::new().env(&EnvironmentFactory::new("Breaking", || Ok(Breaking)).unwrap()).agent(own).seeds([4, 5]);
    let sweep = sweep.env(&environments::named("CartPole-v1").unwrap());
    let outcomes = sweep.run(&Runner::new().logdir(folder.path()).quiet().test_episodes(2)).unwrap();
    assert_eq!(outcomes.iter().map(|run| run.test_mean.is_some()).collect::<Vec<_>>(), [false, true, false, true]);
    let error = outcomes.check().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RunsFailed);
    assert!(
        error.to_string().contains("Breaking mine seed 5: ") && error.to_string().contains("the gearbox"),
        "{error}"
    );
}

/// Starts a command, and signals it once a run under `logdir` has a checkpoint in mid-training.
fn interrupt(shell: &Shell, line: &str, logdir: &Path, signal: &str) -> Option<i32> {
    let mut child = shell.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let is_under_way = |folder: &Path| status(folder)["finished"] == false && status(folder)["steps"] != 0;
    wait_for("a run", || std::fs::read_dir(logdir).into_iter().flatten().any(|run| is_under_way(&run.unwrap().path())));
    assert!(std::process::Command::new("kill").args([signal, &child.id().to_string()]).status().unwrap().success());
    child.wait().unwrap().code()
}

#[test]
fn an_interrupted_sweep_ends_as_an_unbroken_one() {
    let shell = Shell::new();
    let sweep =
        "autodidact sweep --envs CartPole-v1 --agents ppo --seeds 1-4 --steps 30000 --checkpoint-every 2000 --jobs 2";
    assert_eq!(interrupt(&shell, sweep, &shell.path("runs"), "-TERM"), Some(143));
    let warnings = shell.json("autodidact report runs")["warnings"].to_string();
    assert!(
        warnings.contains("unfinished") && warnings.contains("missing: ") && warnings.contains("seed 4"),
        "{warnings}"
    );
    assert_eq!(interrupt(&shell, sweep, &shell.path("runs"), "-KILL"), None);
    let (resumed, unbroken) = (shell.json(sweep), shell.json(&format!("{sweep} --logdir unbroken")));
    for (resumed, unbroken) in run_dirs(&resumed).into_iter().zip(run_dirs(&unbroken)) {
        assert!(
            shell.read(&format!("{resumed}/model.safetensors")) == shell.read(&format!("{unbroken}/model.safetensors"))
        );
    }
}

#[test]
fn from_a_poor_start_a_search_solves_cartpole_and_resumes() {
    let shell = Shell::new();
    let tune = "autodidact tune CartPole-v1 ppo --steps 60000 --test-episodes 20 --hyperparameters learning_rate=1e-6 epochs=1 \
                --space learning_rate=1e-6..1e-2:log epochs=1..6 hidden_layers=[4],[32,32] --population 8 --scoring-seeds 3 \
                --check-seeds 3 --no-pruning --out found.toml";
    let (first, result) =
        (shell.json(&format!("{tune} --generations 1")), shell.json(&format!("{tune} --generations 3")));
    assert!(result["start"]["mean"].as_f64().unwrap() < 200.0, "{result}");
    assert!(result["winner"]["mean"].as_f64().unwrap() >= 475.0, "{result}");
    assert_eq!(json!([result["candidates"][0]["seeds"], result["winner"]["seeds"]]), json!([[1, 2, 3], [4, 5, 6]]));
    let all = result["candidates"].as_array().unwrap();
    assert!(all.len() == 24 && first["candidates"].as_array().unwrap().iter().all(|candidate| all.contains(candidate)));

    let before = files_under(&shell.path("runs"));
    assert_eq!(shell.json(&format!("{tune} --generations 3")), result);
    assert!(files_under(&shell.path("runs")) == before);
    let trained =
        shell.json("autodidact train CartPole-v1 ppo --preset found.toml --seed 4 --test-episodes 20 --run-dir again");
    assert_eq!(trained["test"]["mean"], result["winner"]["scores"][0]);
}

#[test]
fn a_search_ranks_failures_last_and_refuses_mistakes() {
    let shell = Shell::new();
    let tune = "autodidact tune CartPole-v1 a2c --steps 200 --test-episodes 2 --scoring-seeds 1 --check-seeds 1 --method random";
    let result = shell.json(&format!("{tune} --space discount_factor=2,0.9"));
    assert_eq!(
        (&result["winner"]["settings"], &result["candidates"][1]["mean"]),
        (&json!(["discount_factor=0.9"]), &Value::Null)
    );
    for (space, cause) in [
        ("gae=0..1", "did you mean `gae_lambda`"),
        ("gae_lambda=1..0", "must rise"),
        ("gae_lambda=a..b", "not a range"),
    ] {
        let error = shell.error(&format!("{tune} --space {space}"), 2);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_search_refuses_a_budget_without_an_update_and_no_untrained_candidate_wins() {
    let shell = Shell::new();
    let tune = "autodidact tune CartPole-v1 --test-episodes 5 --scoring-seeds 1 --check-seeds 1 --steps 400";
    for options in [
        "dqn --space learning_rate=1e-4,1e-3 --hyperparameters replay_start_size=1000",
        "dqn --space replay_start_size=500..900",
        "ppo --space epochs=1,2 --hyperparameters n_envs=4 n_steps=101",
    ] {
        let error = shell.error(&format!("{tune} {options}"), 2);
        assert!(error.contains("in a budget of 400 steps it would learn nothing; raise `steps`"), "{error}");
        let warning = String::from_utf8(shell.run(&format!("{tune} {options} --dry-run")).stderr).unwrap();
        assert_eq!(warning, error.replace("error:", "warning: this search would be refused:"));
    }
    assert!(shell.files(".").is_empty());

    // One rollout of 100 steps just fits. The start does not, and is scored all the same.
    let result = shell.json(&format!("{tune} ppo --space n_steps=200,100,101 --hyperparameters n_envs=4 n_steps=200"));
    let means = Vec::from_iter(result["candidates"].as_array().unwrap().iter().map(|tried| tried["mean"].is_number()));
    assert_eq!((&result["winner"]["settings"], means), (&json!(["n_steps=100"]), vec![true, false, false]));
    assert!(result["start"]["mean"].is_number());
}

#[test]
fn a_search_stops_the_worse_half_early_and_the_rest_end_as_without_that() {
    let shell = Shell::new();
    let line = |logdir: &str| {
        let search =
            "--method random --population 6 --generations 1 --scoring-seeds 1 --check-seeds 1 --test-episodes 5";
        format!(
            "autodidact tune CartPole-v1 ppo --space learning_rate=log(1e-6,1e-2) --steps 21000 {search} --logdir {logdir}"
        )
    };
    let [pruned, whole] = [line("pruned"), line("whole") + " --no-pruning"].map(|line| shell.json(&line));
    let candidates = pruned["candidates"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(candidates.iter().map(|own| own["pruned_at"].as_u64())),
        [[None; 3], [Some(7000); 3]].concat()
    );
    assert!(candidates[..3].iter().all(|own| whole["candidates"].as_array().unwrap().contains(own)));
    assert_eq!(pruned["winner"], whole["winner"]);
    assert_eq!(shell.json(&line("pruned")), pruned);
}

#[test]
fn a_sweep_tests_again_when_its_evaluation_environment_changes() {
    let shell = Shell::new();
    let mean = |options: &str| {
        let line = format!("autodidact sweep --envs CartPole-v1 --agents a2c --steps 200 --test-episodes 2{options}");
        shell.json(&line)["runs"][0]["test_mean"].as_f64().unwrap()
    };
    assert_eq!([5, 3].map(|steps| mean(&format!(" --eval-env-options max_episode_steps={steps}"))), [5.0, 3.0]);
    assert!(mean("") > 5.0);
}
