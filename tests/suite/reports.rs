//! Statistics, tables and figures.

use std::process::Command;

use approx::assert_abs_diff_eq;
use autodidact::Experiment;
use autodidact::environments::{Action, Environment, EnvironmentFactory, Space, State};
use autodidact::presets::classic_control;
use autodidact::random::Random;
use autodidact::studies::statistics::{interquartile_mean, interquartile_mean_interval, probability_of_improvement};
use autodidact::studies::{Report, Row, Runner, Scoring, Sweep};
use serde_json::{Value, json};

use crate::shell::Shell;
use crate::support::{Python, quick};

#[test]
fn the_statistics_agree_with_rliable() {
    let Some(python) = Python::with(&["rliable"]) else { return };
    let mut random = Random::new(0);
    for (environments, runs) in [(1, 10), (7, 5), (3, 7)] {
        // Rounded, so that there are ties; and far apart, so that a bootstrap without strata would be much wider.
        let mut scores = |shift: f64| -> Vec<Vec<f64>> {
            let mut score =
                |environment: usize| (3.0 * (f64::from(random.normal()) + shift + 2.0 * environment as f64)).round();
            (0..environments).map(|environment| (0..runs).map(|_| score(environment)).collect()).collect()
        };
        let (first, second) = (scores(0.5), scores(0.0));
        let theirs = python.run("rliable_statistics.py", &json!([first, second]));
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        assert_abs_diff_eq!(interquartile_mean(&first), number(&theirs["iqm"]), epsilon = 1e-12);
        assert_abs_diff_eq!(
            probability_of_improvement(&first, &second),
            number(&theirs["probability"]),
            epsilon = 1e-12
        );
        // Both intervals are drawn at random, and whole scores make them move in steps.
        let (low, high) = interquartile_mean_interval(&first);
        let expected = [0, 1].map(|end| number(&theirs["interval"][end]));
        assert_abs_diff_eq!([low, high][..], expected[..], epsilon = 0.05 * (high - low));
    }
}

/// A run of `episodes` episodes, each with this return and a length of 40.
fn write_monitor(shell: &Shell, folder: &str, comment: &str, total_reward: f64, episodes: usize) {
    let rows: String = (1..=episodes).map(|episode| format!("{total_reward},40,{episode}\r\n")).collect();
    std::fs::create_dir_all(shell.path(folder)).unwrap();
    std::fs::write(shell.path(folder).join("0.monitor.csv"), format!("{comment}\nr,l,t\r\n{rows}")).unwrap();
}

#[test]
fn atari_scores_are_human_normalised_and_gaps_are_flagged() {
    let shell = Shell::new();
    for (game, random, human) in [("Pong", -20.7, 14.6), ("Breakout", 1.7, 30.5)] {
        let comment = format!("{{\"t_start\": 1.5, \"env_id\": \"{game}NoFrameskip-v4\"}}");
        for (seed, share) in [0.0, 1.0, 2.0, 9.0].into_iter().enumerate() {
            write_monitor(
                &shell,
                &format!("sb3/{game}_{seed}"),
                &format!("#{comment}"),
                random + share * (human - random),
                10,
            );
        }
        for (seed, episodes) in [10, 10, 3].into_iter().enumerate() {
            write_monitor(
                &shell,
                &format!("baselines/{game}-{seed}"),
                &format!("# {comment} "),
                random + 0.5 * (human - random),
                episodes,
            );
        }
    }
    let report = Report::load([shell.path("sb3"), shell.path("baselines")]).unwrap();
    let table = report.table();
    let rows: Vec<_> =
        table.rows.iter().map(|row| (&row.environment[..], &row.label[..], row.runs, row.steps)).collect();
    // Stable-Baselines3 counts Atari's frames, and Baselines its steps.
    assert_eq!(rows[..2], [("Breakout", "sb3", 4, 100.0), ("Breakout", "baselines", 2, 400.0)]);
    assert_abs_diff_eq!(table.rows[0].human_normalized.unwrap(), 1.5, epsilon = 1e-9);
    assert!(table.rows[0].best_run.ends_with("sb3/Breakout_3"));
    assert_abs_diff_eq!(
        [table.overall[0].iqm, table.overall[0].mean, table.overall[1].iqm][..],
        [1.5, 3.0, 0.5],
        epsilon = 1e-9
    );
    assert_eq!((&table.comparisons[0].label[..], table.comparisons[0].probability), ("sb3", 0.75));
    assert_eq!(table.warnings[0], "baselines on Breakout: missing: 1 of 4 runs");
    assert!(
        table.warnings[1].contains("unfinished, and left out") && table.warnings[1].ends_with("Breakout-2 at step 120")
    );
    assert!(report.scored_by(Scoring::Test).table().rows.is_empty());
}

#[test]
fn stable_baselines3s_runs_stand_beside_ours_labelled_by_what_differs() {
    let Some(python) = Python::with(&["stable_baselines3"]) else { return };
    let shell = Shell::new();
    let means = python.run("write_monitors.py", &json!([shell.path("sb3/seed_1"), shell.path("sb3/seed_2")]));
    shell.output("autodidact sweep --envs CartPole-v1 --agents a2c --grid gae_lambda=0.5,1 --seeds 1 2 --steps 2000");
    assert_eq!(shell.json("autodidact report runs")["scoring"], "test");
    let table = shell.json("autodidact report runs sb3");
    let row = |label: &str| table["rows"].as_array().unwrap().iter().find(|row| row["label"] == label).unwrap().clone();
    assert_eq!(
        json!([table["scoring"], row("a2c gae_lambda=0.5")["runs"], row("a2c gae_lambda=1.0")["runs"]]),
        json!(["training", 2, 2])
    );
    let expected = (means[0].as_f64().unwrap() + means[1].as_f64().unwrap()) / 2.0;
    assert_abs_diff_eq!(row("sb3")["mean"].as_f64().unwrap(), expected, epsilon = 1e-9);
}

#[test]
fn names_stay_text_in_every_output() {
    let shell = Shell::new();
    write_monitor(
        &shell,
        "=1+1<img src=x onerror=alert(1)>\n&",
        "#{\"t_start\": 1, \"env_id\": \"@A<script>\"}",
        3.0,
        20,
    );
    let folder = shell.files(".").remove(0);
    let mut command =
        shell.command("autodidact report --out a.csv --out a.HTML --out a.svg --out a.png --against time");
    assert!(command.arg(&folder).output().unwrap().status.success());
    let text = |name: &str| String::from_utf8(shell.read(name)).unwrap();
    assert!(
        text("a.csv")
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("'@A<script>,'=1+1<img src=x onerror=alert(1)> &,1,800,20,3,3,,,,3,'=1+1")
    );
    for markup in [text("a.HTML"), text("a.svg")] {
        assert!(!markup.contains("<script") && !markup.contains("<img") && !markup.contains("href"));
        assert!(markup.contains("@A&lt;script&gt;") && markup.contains("=1+1&lt;img"));
    }
    let mut picture = png::Decoder::new(std::io::Cursor::new(shell.read("a.png"))).read_info().unwrap();
    let mut pixels = vec![0; picture.output_buffer_size().unwrap()];
    picture.next_frame(&mut pixels).unwrap();
    assert!(pixels.chunks(3).filter(|pixel| *pixel == [0x00, 0x72, 0xb2]).count() > 2000, "the curve is not drawn");

    assert!(shell.error("autodidact report . --out a.pdf", 2).contains("must end in .png, .svg, .csv or .html"));
    std::fs::create_dir(shell.path("empty")).unwrap();
    assert!(shell.error("autodidact report empty", 2).contains("empty holds no run"));
}

/// A monitor of `episodes` episodes with this return, a second apart.
fn timed_monitor(shell: &Shell, path: &str, (environment, start): (&str, u64), total_reward: f64, episodes: usize) {
    let rows: String = (1..=episodes).map(|second| format!("{total_reward:e},10,{second}\n")).collect();
    let comment = json!({ "t_start": 1_700_000_000 + start, "env_id": environment });
    std::fs::create_dir_all(shell.path(path).parent().unwrap()).unwrap();
    std::fs::write(shell.path(path), format!("#{comment}\nr,l,t\n{rows}")).unwrap();
}

fn append(shell: &Shell, path: &str, text: &str) {
    std::fs::write(shell.path(path), [&shell.read(path), text.as_bytes()].concat()).unwrap();
}

/// Each row's label, runs, mean and steps.
fn summary(shell: &Shell, paths: &str) -> Value {
    let table = shell.json(&format!("autodidact report {paths}"));
    let rows = table["rows"].as_array().unwrap().iter();
    rows.map(|row| json!([row["label"], row["runs"], row["mean"], row["steps"]])).collect()
}

fn warnings(shell: &Shell, paths: &str) -> Vec<String> {
    serde_json::from_value(shell.json(&format!("autodidact report {paths}"))["warnings"].take()).unwrap()
}

#[test]
fn rows_that_a_second_process_appended_are_the_last() {
    let shell = Shell::new();
    timed_monitor(&shell, "appended/monitor.csv", ("CartPole-v1", 0), 20.0, 400);
    append(&shell, "appended/monitor.csv", &String::from_iter((1..=150).map(|second| format!("500,10,{second}\n"))));
    assert_eq!(summary(&shell, "appended"), json!([["appended", 1, 500.0, 5500.0]]));
    assert_eq!(shell.json("autodidact report appended")["rows"][0]["seconds"], 550.0);
}

#[test]
fn monitors_are_one_run_only_where_they_overlap_in_time() {
    let shell = Shell::new();
    let write = |path: String, start, score, episodes| {
        timed_monitor(&shell, &format!("{path}.monitor.csv"), ("CartPole-v1", start), score, episodes);
    };
    for (run, score) in [(0, 300.0), (1, 200.0), (2, 100.0)] {
        write(format!("in_turn/{run}"), 1000 * run, score, 200);
        write(format!("at_once/seed_{run}"), run, score, 200);
        write(format!("parallel/{run}"), run, 200.0, if run == 0 { 0 } else { 200 });
        (0..2).for_each(|copy| write(format!("pairs/{run}.{copy}"), 1000 * run + copy, score, 200));
        write(format!("named/{}_{run}", if run == 0 { "ppo" } else { "td3" }), 1000 * run, score, 200);
    }
    assert_eq!(summary(&shell, "in_turn"), json!([["in_turn", 3, 200.0, 2000.0]]));
    assert_eq!(summary(&shell, "at_once"), json!([["at_once", 3, 200.0, 2000.0]]));
    assert_eq!(summary(&shell, "parallel"), json!([["parallel", 1, 200.0, 6000.0]]));
    assert_eq!(summary(&shell, "pairs"), json!([["pairs", 3, 200.0, 4000.0]]));
    assert_eq!(summary(&shell, "named"), json!([["named/ppo", 1, 300.0, 2000.0], ["named/td3", 2, 150.0, 2000.0]]));
}

#[test]
fn runs_with_one_budget_of_episodes_are_finished_whatever_their_steps() {
    let shell = Shell::new();
    for (seed, score, episodes) in [(0, 300, 200), (1, 200, 200), (2, 100, 200), (3, 20, 199)] {
        let path = format!("study/seed_{seed}.monitor.csv");
        timed_monitor(&shell, &path, ("CartPole-v1", 1000 * seed), 0.0, 0);
        append(&shell, &path, &String::from_iter((1..=episodes).map(|second| format!("{score},{score},{second}\n"))));
    }
    assert_eq!(summary(&shell, "study"), json!([["study", 3, 200.0, 40000.0]]));
    assert!(warnings(&shell, "study")[0].ends_with("unfinished, and left out: study/seed_3.monitor.csv at step 3980"));
}

#[test]
fn tasks_are_scaled_by_fixed_references_or_else_ranked() {
    let shell = Shell::new();
    let write = |label: &str, task: &str, start, score| {
        timed_monitor(&shell, &format!("{label}/{task}/monitor.csv"), (task, start), score, 5);
    };
    for (label, start, cartpole, acrobot) in [("a", 0, 500.0, -81.0), ("b", 9, 499.9, -83.0)] {
        write(label, "CartPole-v1", start, cartpole);
        write(label, "Acrobot-v1", start, acrobot);
    }
    let overall = || Report::load([shell.path("a"), shell.path("b")]).unwrap().table().overall.clone();
    let means: Vec<f64> = overall().iter().map(|row| row.mean).collect();
    let expected = [(477.2 / 452.2 + 417.5 / 398.5) / 2.0, (477.1 / 452.2 + 415.5 / 398.5) / 2.0];
    assert_abs_diff_eq!(means[..], expected[..], epsilon = 1e-9);

    write("a", "Mine<b>", 0, 7.0);
    write("b", "Mine<b>", 9, 7.0);
    let table = shell.json("autodidact report a b --out page.html");
    assert_eq!(json!([table["overall"], table["without_reference"]]), json!([[], ["Mine<b>"]]));
    let rank = |label, mean_rank| json!({ "label": label, "environments": 3, "mean_rank": mean_rank });
    assert_eq!(table["ranks"], json!([rank("a", 3.5 / 3.0), rank("b", 5.5 / 3.0)]));
    assert_eq!(table["comparisons"], json!([{ "label": "a", "against": "b", "probability": 2.5 / 3.0 }]));
    assert!(String::from_utf8(shell.read("page.html")).unwrap().contains("reference scores on Mine&lt;b&gt;</h2>"));
}

#[test]
fn gymnasiums_random_play_scales_to_0_and_its_thresholds_to_1() {
    const TASKS: &str = "Acrobot-v1 CartPole-v0 CartPole-v1 LunarLander-v3 LunarLanderContinuous-v3 MountainCar-v0 \
        MountainCarContinuous-v0 Ant-v4 Ant-v5 BipedalWalker-v3 FrozenLake-v1 FrozenLake8x8-v1 \
        HalfCheetah-v4 HalfCheetah-v5 Hopper-v4 Hopper-v5 InvertedDoublePendulum-v4 \
        InvertedDoublePendulum-v5 InvertedPendulum-v4 InvertedPendulum-v5 Pusher-v5 Reacher-v4 \
        Reacher-v5 Swimmer-v4 Swimmer-v5 Taxi-v4";
    let Some(python) = Python::with(&["gymnasium", "Box2D", "mujoco"]) else { return };
    let tasks: Vec<&str> = TASKS.split(' ').collect();
    let measured: Vec<[f64; 2]> = serde_json::from_value(python.run("reference_scores.py", &json!(tasks))).unwrap();
    for (task, scores) in tasks.into_iter().zip(measured) {
        // Random play on Pong scales to 0, so twice a label's mean is its score on the task.
        let shell = Shell::new();
        for (label, start, score) in [("random", 0, scores[0]), ("solved", 9, scores[1])] {
            timed_monitor(&shell, &format!("{label}/1/monitor.csv"), (task, start), score, 1);
            timed_monitor(&shell, &format!("{label}/2/monitor.csv"), ("Pong", start), -20.7, 1);
        }
        let report = Report::load([&shell.0]).unwrap();
        let [solved, random] = [0, 1].map(|row| 2.0 * report.table().overall[row].mean);
        assert!((solved - 1.0).abs() < 1e-9 && random.abs() < 0.15, "{task}: {solved}, {random}");
    }
}

#[test]
fn a_damaged_row_or_run_is_left_out_with_a_warning() {
    let shell = Shell::new();
    for (run, score) in [(1, 200.0), (2, 7.0), (3, 1e308)] {
        timed_monitor(&shell, &format!("study/{run}/monitor.csv"), ("CartPole-v1", run), score, 150);
    }
    append(&shell, "study/1/monitor.csv", "20\n");
    std::fs::write(shell.path("study/2/status.json"), "").unwrap();
    assert_eq!(summary(&shell, "study --out curves.png"), json!([["study", 1, 200.0, 1500.0]]));
    let (warnings, huge) =
        (warnings(&shell, "study"), "study/3/monitor.csv: line 3: `r` is `1e308`, which is past the limit");
    assert_eq!(warnings[0], "study/1/monitor.csv: line 153: a row that lacks `r`, `l` or `t`, left out");
    assert!(warnings[1].contains("study/2/status.json is damaged") && warnings[2].contains(huge), "{warnings:?}");
    let alone = shell.run("autodidact report study/3 --out curves.svg");
    assert!(!alone.status.success() && String::from_utf8(alone.stderr).unwrap().contains(huge));
}

#[test]
fn the_largest_and_the_smallest_numbers_are_drawn() {
    let shell = Shell::new();
    for (task, rows) in [("large", "-1e15,1e15,1\n1e15,1e15,1e15\n"), ("small", "0,1,0\n5e-324,1,5e-324\n")] {
        timed_monitor(&shell, &format!("{task}/monitor.csv"), (task, 0), 0.0, 0);
        append(&shell, &format!("{task}/monitor.csv"), rows);
    }
    for axis in ["steps", "time"] {
        shell.output(&format!("autodidact report large small --against {axis} --out a.svg"));
        assert!(String::from_utf8(shell.read("a.svg")).unwrap().matches("stroke=\"#0072B2\"").count() > 1);
    }
}

#[test]
fn a_copied_run_counts_once_and_a_replaced_one_only_when_named() {
    let shell = Shell::new();
    let copy = |from: &str, to: &str| {
        assert!(Command::new("cp").args(["-R", from, to]).current_dir(&shell.0).status().unwrap().success());
    };
    let sweep = "autodidact sweep --envs CartPole-v1 --agents a2c --steps 1000 --test-episodes 2";
    shell.output(&format!("{sweep} --seeds 1 2"));
    (1..=2).for_each(|run| timed_monitor(&shell, &format!("runs/sb3_{run}/monitor.csv"), ("CartPole-v1", run), 9.0, 5));
    let once = summary(&shell, "runs");
    assert_eq!([&once[0][1], &once[1][1]], [2, 2]);
    copy("runs", "backup");
    assert_eq!(summary(&shell, "runs backup"), once);
    let warning = warnings(&shell, "runs backup").remove(0);
    assert!(
        warning.starts_with("counted once: backup/CartPole-v1_a2c_seed1") && warning.contains("3 more"),
        "{warning}"
    );

    let other = shell.json(&format!("{sweep} --seeds 3 --logdir other"));
    copy(other["runs"][0]["run_dir"].as_str().unwrap(), "runs/old.replaced-12");
    assert_eq!(summary(&shell, "runs"), once);
    assert_eq!(summary(&shell, "runs runs/old.replaced-12")[0][1], 3);
}

#[test]
fn labels_stay_short_and_still_tell_runs_apart() {
    let shell = Shell::new();
    let train = |options: &str| {
        shell.output(&format!("autodidact train CartPole-v1 a2c --steps 50 --test-episodes 1 {options}"))
    };
    let labels = |folder: &str| {
        let mut rows = Report::load([shell.path(folder)]).unwrap().table().rows.clone();
        rows.sort_by(|left, right| left.label.cmp(&right.label));
        Vec::from_iter(rows.into_iter().map(|row| (row.label, row.runs)))
    };
    let many = "--hyperparameters n_envs=3 discount_factor=0.5 entropy_coefficient=0.25 max_gradient_norm=7 optimizer_epsilon=0.125";
    for options in ["--hyperparameters n_envs=2", many, &format!("--seed 1 {many}")] {
        train(options);
    }
    assert_eq!(labels("runs"), [("a2c n_envs=2 (+4 more)".to_owned(), 1), ("a2c n_envs=3 (+4 more)".to_owned(), 2)]);

    let ones = ["1"; 40].join(",");
    for width in [2, 3] {
        train(&format!("--logdir deep --hyperparameters hidden_layers={ones},{width},{ones}"));
    }
    let [(first, 1), (second, 1)] = &labels("deep")[..] else { panic!("{:?}", labels("deep")) };
    assert!(
        first.starts_with("a2c hidden_layers=[1, ") && first.ends_with("1] #1") && second.ends_with("1] #2"),
        "{first}"
    );
    assert_eq!(first.chars().count(), 75);
}

/// Its four steps have these costs, and it succeeds at the last.
struct Costly {
    /// Of the last step.
    reward: f32,
    costs: [f64; 4],
    steps: usize,
}

impl Environment for Costly {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> autodidact::Result<State> {
        self.steps = 0;
        Ok(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> autodidact::Result<State> {
        self.steps += 1;
        let mut state = if self.steps == 4 { State::terminal([0.0], self.reward) } else { State::running([0.0], 0.0) };
        state.info.set("cost", self.costs[self.steps - 1]);
        state.info.set_flag("is_success", self.steps == 4);
        Ok(state)
    }
}

#[test]
fn a_cost_is_judged_by_every_step_and_success_by_the_last() {
    let folder = tempfile::tempdir().unwrap();
    for (costs, setting) in [([9.0, 9.0, 9.0, 0.0], "gae_lambda=0.1"), ([1.0; 4], "gae_lambda=0.2")] {
        let task = EnvironmentFactory::new("Costly", move || Ok(Costly { reward: 0.0, costs, steps: 0 })).unwrap();
        let preset = quick(classic_control::a2c()).set(setting).steps(96).env(&task).build().unwrap();
        let mut experiment = Experiment::builder(preset, &task).logdir(folder.path()).quiet().build().unwrap();
        experiment.train(96).and_then(|_| experiment.test(3)).unwrap();
    }
    for scoring in [Scoring::Test, Scoring::Training] {
        let ranked = |metric| {
            let report = Report::load([folder.path()]).unwrap().of_metric(metric).unwrap().lowest_first();
            assert_eq!(report.table().scoring, Scoring::Test);
            Vec::from_iter(report.scored_by(scoring).table().rows.iter().map(|row| (row.label.clone(), row.mean)))
        };
        let [reckless, careful] = ["a2c gae_lambda=0.1", "a2c gae_lambda=0.2"].map(str::to_owned);
        assert_eq!(ranked("cost"), [(careful.clone(), 1.0), (reckless.clone(), 6.75)]);
        assert_eq!(ranked("info/cost"), [(reckless, 0.0), (careful, 1.0)]);
        assert_eq!(ranked("is_success")[0].1, 1.0);
    }
}

#[test]
fn runs_on_an_edited_task_are_not_averaged_with_those_before() {
    let folder = tempfile::tempdir().unwrap();
    let task =
        |reward| EnvironmentFactory::new("Costly", move || Ok(Costly { reward, costs: [0.0; 4], steps: 0 })).unwrap();
    let table = |name| Report::load([folder.path().join(name)]).unwrap().table().clone();
    let agent = quick(classic_control::a2c()).steps(48);
    for reward in [5.0, 3.0] {
        let preset = agent.clone().env(&task(reward)).build().unwrap();
        let builder = Experiment::builder(preset, &task(reward)).logdir(folder.path().join("runs"));
        builder.quiet().build().unwrap().train(48).unwrap();
        let runner = Runner::new().logdir(folder.path().join(format!("sweeps/{reward}"))).test_episodes(1);
        Sweep::new().env(&task(reward)).agent(agent.clone()).seeds(1..=2).run(&runner).unwrap().check().unwrap();
    }
    let (runs, sweeps) = (table("runs"), table("sweeps"));
    let scores = |rows: &[Row]| Vec::from_iter(rows.iter().map(|row| (row.runs, row.mean)));
    assert_eq!(scores(&runs.rows), [(1, 3.0)]);
    assert!(runs.warnings[0].contains("began later with the same settings and seed"), "{:?}", runs.warnings);
    assert_eq!(scores(&sweeps.rows), [(2, 5.0), (2, 3.0)]);
    assert!(sweeps.rows.iter().all(|row| row.label.starts_with("a2c task=")), "{sweeps}");
}
