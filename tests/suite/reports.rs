//! Statistics, tables and figures.

use approx::assert_abs_diff_eq;
use autodidact::random::Random;
use autodidact::studies::statistics::{interquartile_mean, interquartile_mean_interval, probability_of_improvement};
use autodidact::studies::{Report, Scoring};
use serde_json::json;

use crate::shell::Shell;
use crate::support::Python;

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
