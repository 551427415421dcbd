//! The released command line: every command, option and JSON key. Lines may be added here, and none may change.

use std::collections::BTreeSet;
#[cfg(unix)]
use std::process::Command;

use serde_json::Value;

use crate::shell::Shell;

const AGENT: &str =
    "--device cpu --threads 1 --family classic_control --preset small.toml --hyperparameters epochs=1 --from run";
const TRAINING: &str = "--writer csv --test-episodes 2 --eval-every 100 --eval-episodes 1 --save-every 100 \
                        --checkpoint-every 100 --env-options max_episode_steps=50";
const STEERING: &str = "--dataset set --steps 3000 --eval-every 50 --eval-episodes 1 --test-episodes 1 --eval-env-options \
                        max_episode_steps=5 --stop-at-score 5 --stop-without-improvement 2 --hyperparameters hidden_layers=4";
const GAME: &str = "ConnectFour ppo --steps 10 --test-episodes 1 --player player_1=dqn";
const TEST: &str = "cut episodes info max mean mean_length min reward_per_step std success_rate";
const RUN: &str = "agent environment error finished run_dir seed settings test_mean";
const CANDIDATE: &str = "mean scores seeds settings";
const ROW: &str = "best_run best_score environment human_normalized interval iqm label mean runs seconds steps";

/// Each line, with the keys that its JSON has at some pointers.
fn working_lines() -> Vec<(String, Vec<(&'static str, &'static str)>)> {
    let search = "tune CartPole-v1 ppo --space gae_lambda=0.9,1 --method random --population 2 --generations 1 --jobs 1 \
                  --tournament-size 2 --crossover-rate 0.5 --mutation-rate 0.5 --scoring-seeds 1 --check-seeds 1 --seed 1";
    let sweep = "sweep --envs CartPole-v1 --agents ppo --seeds 1-2 --grid gae_lambda=0.9,1";
    let imitate = "imitate set ppo --out clone --epochs 1 --patience 1 --validation-share 0.5 --learning-rate 1e-3";
    let import = "import log.csv --observations a,a,a,a --actions a --rewards a";
    let play = "CartPole-v1 run --episodes 1 --seed 1 --epsilon 0.1 --device cpu --env-options action_repeat=2";
    vec![
        (
            "train CartPole-v1 ppo --steps 200 --seed 1 --run-dir run --preset small.toml --json".into(),
            vec![("", "run_dir seconds steps steps_per_second test updates"), ("/test", TEST)],
        ),
        (format!("train CartPole-v1 ppo --frames 200 --logdir logs {AGENT} {TRAINING}"), vec![]),
        ("train CartPole-v1 ppo --steps 200 --fresh --preset small.toml".into(), vec![]),
        ("train CartPole-v1 ppo --steps 200 --resume --preset small.toml".into(), vec![]),
        (
            "resume run --steps 300 --device cpu --threads 1 --test-episodes 2 --json".into(),
            vec![("", "run_dir seconds steps steps_per_second test updates"), ("/test", TEST)],
        ),
        ("train CartPole-v1 ppo --render --fps 10 --dry-run --json".into(), vec![("", "disk_bytes memory_bytes resumes run_dir settings")]),
        (format!("eval {play} --greedy --json"), vec![("", TEST)]),
        ("eval CartPole-v1 run --sample".into(), vec![]),
        (format!("watch {play} --greedy --record film.gif --fps 10 --steps 3 --show-input"), vec![]),
        ("watch CartPole-v1 run --sample --record film.gif --steps 1".into(), vec![]),
        (
            "rollout CartPole-v1 --policy run --sample --epsilon 0.1 --steps 8 --envs 2 --threads 2 --seed 1 --out set --png --json".into(),
            vec![("", "episodes mean_return seconds steps steps_per_second")],
        ),
        ("rollout CartPole-v1 --policy run --greedy --episodes 1 --env-options action_repeat=2".into(), vec![]),
        (
            "rollout CartPole-v1 --actions actions --trace".into(),
            vec![("", "action done env first info legal_actions mask observation reward")],
        ),
        (
            format!("{sweep} --steps 200 --jobs 2 --logdir study {AGENT} {TRAINING} --json"),
            vec![("", "failed finished job_id runs"), ("/runs/0", RUN)],
        ),
        (format!("{sweep} --frames 200 --slurm --sbatch time=1 --dry-run --json"), vec![("", "runs script")]),
        (
            format!("{search} --steps 200 --logdir search --out best.toml {AGENT} {TRAINING} --json"),
            vec![("", "candidates preset start winner"), ("/candidates/0", CANDIDATE), ("/winner", CANDIDATE)],
        ),
        (format!("{search} --frames 200 --dry-run --json"), vec![("", "folder most_runs")]),
        (format!("train CartPole-v1 iql {STEERING}"), vec![]),
        ("train dataset iql --dataset set --steps 5".into(), vec![]),
        (format!("sweep --envs CartPole-v1 --agents dqn {STEERING}"), vec![]),
        (format!("tune CartPole-v1 iql --space expectile=uniform(0.6,0.9) --no-pruning --dry-run {STEERING}"), vec![]),
        ("watch CartPole-v1 random --record film.gif --steps 2 --show-values".into(), vec![]),
        (
            "report study --metric train/entropy --lowest --out entropy.html --json".into(),
            vec![("", "comparisons metric overall rows scoring warnings")],
        ),
        (
            "report study --out table.csv --against time --score training --json".into(),
            vec![("", "comparisons overall rows scoring warnings"), ("/rows/0", ROW), ("/comparisons/0", "against label probability")],
        ),
        (
            format!("{imitate} --minibatch-size 4 --seed 1 {AGENT} --json"),
            vec![("", "best_epoch critic_loss epochs training_episodes training_loss validation_accuracy validation_episodes validation_loss")],
        ),
        (format!("train {GAME} --run-dir game"), vec![]),
        (format!("sweep --envs ConnectFour --agents {}", &GAME["ConnectFour ".len()..]), vec![]),
        (format!("tune {GAME} --space epochs=1,2 --dry-run"), vec![]),
        (
            "eval ConnectFour game --opponent lookahead --episodes 2 --json".into(),
            vec![("", "cut draws episodes info losses max mean mean_length min reward_per_step std success_rate wins")],
        ),
        ("watch ConnectFour game --opponent random --record film.gif --steps 2".into(), vec![]),
        ("train ConnectFour alphazero --steps 10 --test-episodes 1 --run-dir searched".into(), vec![]),
        ("eval ConnectFour searched --opponent uct:5 --simulations 4 --opening-moves 2 --episodes 2".into(), vec![]),
        ("watch ConnectFour searched --opponent uct:5 --simulations 0 --opening-moves 2 --record film.gif --show-values".into(), vec![]),
        ("export game --player player_1 --out policy.onnx".into(), vec![]),
        ("export run --out policy.onnx".into(), vec![]),
        ("export run --out policy.onnx --action-mask".into(), vec![]),
        ("export run --out policy.onnx --env CartPole-v1 --env-options max_episode_steps=50".into(), vec![]),
        ("train CartPole-v1 dqn --steps 100 --test-episodes 1 --run-dir replayed".into(), vec![]),
        ("train CartPole-v1 dqn --steps 100 --test-episodes 1 --replay-from replayed".into(), vec![]),
        ("sweep --envs CartPole-v1 --agents dqn --steps 100 --test-episodes 1 --replay-from replayed".into(), vec![]),
        ("tune CartPole-v1 dqn --space double=true,false --replay-from replayed --dry-run".into(), vec![]),
        ("train CartPole-v1 --minutes 1 --dry-run".into(), vec![]),
        ("sweep --envs CartPole-v1 --agents auto --minutes 1 --dry-run".into(), vec![]),
        ("tune CartPole-v1 auto --space n_envs=1,2 --minutes 1 --dry-run".into(), vec![]),
        ("train CartPole-v1 a2c --steps 10000 --test-episodes 1 --run-dir diagnosed".into(), vec![]),
        ("diagnose diagnosed --json".into(), vec![("", "diagnosis")]),
        (
            "eval CartPole-v1 run --seeds 1-3 --baseline random --compare length --envs 2 --out episodes.csv --json".into(),
            vec![("/baseline", TEST), ("/difference", "column episodes interval mean")],
        ),
        ("report study --baseline rule=100 --json".into(), vec![("/baselines/0", "environment label score")]),
        (format!("{search} --steps 200 --preset small.toml --metric ep_len_mean --lowest"), vec![]),
        (format!("{import} --terminated end --truncated end --episode end --choices 2 --out one --json"), vec![("", "episodes steps")]),
        (format!("{import} --next-observations a,a,a,a --action-bounds -1,1 --out two"), vec![]),
        (format!("{import} --env CartPole-v1 --env-options max_episode_steps=5 --out three"), vec![]),
        ("completions bash --atari-benchmark".into(), vec![]),
        ("list --json".into(), vec![("", "agents environments"), ("/agents", "any_family atari classic_control continuous pixels robotics")]),
        ("doctor --device cpu".into(), vec![]),
    ]
}

/// The stock program has no networks to name, so these get as far as saying so.
const NETWORK_LINES: [&str; 4] = [
    "train CartPole-v1 ppo --network mine",
    "sweep --envs CartPole-v1 --agents ppo --network mine",
    "tune CartPole-v1 ppo --space epochs=1,2 --network mine",
    "imitate set ppo --out clone --network mine",
];

fn keys(object: &Value) -> String {
    Vec::from_iter(BTreeSet::from_iter(object.as_object().unwrap().keys().cloned())).join(" ")
}

#[test]
fn every_pinned_line_works_and_has_its_keys() {
    let shell = Shell::new();
    std::fs::write(shell.path("small.toml"), "n_envs = 2\nn_steps = 50\nhidden_layers = [4]").unwrap();
    std::fs::write(shell.path("log.csv"), "a,end\n0,0\n1,0\n").unwrap();
    std::fs::write(shell.path("actions"), "1\n").unwrap();
    for (line, pinned) in working_lines() {
        let output = shell.output(&format!("autodidact {line}"));
        for (pointer, expected) in pinned {
            assert_eq!(
                keys(crate::support::last_json(output.as_bytes()).pointer(pointer).unwrap()),
                expected,
                "{line}"
            );
        }
    }
    for line in NETWORK_LINES {
        assert!(shell.error(&format!("autodidact {line}"), 2).contains("unknown network `mine`"));
    }
    let file = |name: &str| keys(&serde_json::from_slice(&shell.read(name)).unwrap());
    assert_eq!(
        file("run/status.json"),
        "agent budget environment fingerprint finished first_call options recent_return seconds seed settings started steps test"
    );
    assert_eq!(
        file("run/manifest.json"),
        "agent command commit device environment frames_per_step processor ranks seed system threads versions"
    );
}

fn options(text: &str) -> BTreeSet<&str> {
    let listed =
        text.lines().filter(|line| line.trim().starts_with("--")).flat_map(|line| line.split_whitespace().next());
    listed.collect()
}

#[test]
fn those_lines_have_every_option_and_each_command_has_an_example() {
    let (shell, lines) = (Shell::new(), working_lines());
    let (help, completions) = (shell.output("autodidact --help"), shell.output("autodidact completions bash"));
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|&command| command != "help") {
        let own = lines.iter().map(|(line, _)| &line[..]).chain(NETWORK_LINES).filter(|line| line.starts_with(command));
        let pinned = BTreeSet::from_iter(own.flat_map(|line| line.split(' ')).filter(|word| word.starts_with("--")));
        let help = shell.output(&format!("autodidact {command} --help"));
        assert_eq!(options(&help), pinned, "{command}");
        assert!(help.contains(&format!("Example:\n  autodidact {command} ")) && completions.contains(command));
    }
    assert_eq!(options(&shell.output("atari_benchmark --help")), options(&shell.output("autodidact train --help")));
}

#[test]
#[cfg(unix)]
fn bash_completes_options_and_names() {
    let script = Shell::new().output("autodidact completions bash");
    let typing = r#"COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; _autodidact "$0" "${@: -1}" "${@: -2:1}"; echo $COMPREPLY"#;
    for (typed, word) in [
        ("watch --rec", "--record"),
        ("train Acro", "Acrobot-v1"),
        ("train Pong rain", "rainbow"),
        ("sweep --envs Breako", "Breakout"),
    ] {
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", &format!("{script}\n{typing}"), "autodidact"]).args(typed.split(' ')).output();
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout).trim(), word);
    }
}

/// If this changes, the same command no longer finds the runs of an earlier release.
#[test]
fn a_runs_folder_keeps_its_name() {
    let shell = Shell::new();
    for (agent, task, name) in [
        ("rainbow", "Catch", "8757e559"),
        ("vsarsa", "CartPole-v1", "06f62fc5"),
        ("a2c", "CartPole-v1", "0df2a6c7"),
        ("trpo", "CartPole-v1", "6e6d7ac1"),
        ("ppo", "Pendulum-v1", "a5fe9311"),
        ("td3", "Pendulum-v1", "8792ae21"),
        ("sac", "Pendulum-v1", "7bfab066"),
    ] {
        let config = format!("{}/tests/fixtures/version-1/{agent}/config.toml", env!("CARGO_MANIFEST_DIR"));
        std::fs::copy(config, shell.path("config.toml")).unwrap();
        let family = if task == "Catch" { " --family atari" } else { "" };
        let plan = shell.json(&format!("autodidact train {task} {agent}{family} --preset config.toml --dry-run"));
        assert_eq!(plan["run_dir"], format!("runs{}{task}_{agent}_seed0_{name}", std::path::MAIN_SEPARATOR));
    }
}
