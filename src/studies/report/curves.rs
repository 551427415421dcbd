//! Learning curves: each run's returns smoothed onto one grid, then their mean over seeds, with its interval.

use super::Axis;
use super::groups::Group;
use super::monitor::Episode;
use super::runs::ReportedRun;
use crate::random::Random;
use crate::studies::statistics::{central_interval, mean};

const POINTS: usize = 100;
/// Each point is the mean of the episodes that ended in this many intervals of the grid before it, and of at least as many as
/// the run has parallel environments.
const WINDOW: usize = 4;
const RESAMPLES: usize = 1000;

pub(super) struct Point {
    pub x: f64,
    pub mean: f64,
    /// The mean's 95% bootstrap interval.
    pub band: (f64, f64),
}

/// The curve of a group's finished runs, each held at its last value until the longest ends. A group with none gets the
/// curve of its unfinished runs, for as far as they all have come.
pub(super) fn curve(group: &Group, axis: Axis) -> Vec<Point> {
    let runs = if group.finished.is_empty() { &group.unfinished } else { &group.finished };
    let runs: Vec<&ReportedRun> = runs.iter().filter(|run| !run.episodes.is_empty()).collect();
    let ends = runs.iter().map(|run| match axis {
        Axis::Steps => run.steps,
        Axis::Time => run.episodes.last().map_or(0.0, |last| last.time),
    });
    let Some(end) = ends.reduce(if group.finished.is_empty() { f64::min } else { f64::max }) else { return Vec::new() };
    let smoothed: Vec<_> = runs.iter().map(|run| smooth(run, axis, end)).collect();
    let mut random = Random::named(0, "band");
    let draws: Vec<usize> = (0..RESAMPLES * runs.len()).map(|_| random.below(runs.len())).collect();
    let point = |index: usize| {
        let values = smoothed.iter().map(|run| run[index]).collect::<Option<Vec<f64>>>()?;
        let means = draws.chunks(values.len()).map(|drawn| mean(drawn.iter().map(|&run| values[run])));
        let band = central_interval(means.collect());
        Some(Point { x: end * (index + 1) as f64 / POINTS as f64, mean: mean(values), band })
    };
    (0..POINTS).filter_map(point).collect()
}

/// A run's value at each point of the grid. It is `None` until the first episode has ended, and then stands until another episode ends.
fn smooth(run: &ReportedRun, axis: Axis, end: f64) -> Vec<Option<f64>> {
    let interval = |episode: &Episode| {
        let share = if axis == Axis::Steps { episode.step } else { episode.time } / end;
        ((share * POINTS as f64).ceil() as usize).saturating_sub(1)
    };
    let mut returns = Vec::from_iter(run.episodes.iter().map(|episode| (interval(episode), episode.total_reward)));
    returns.sort_by_key(|&(interval, _)| interval);
    let ended_before = |index: usize| returns.partition_point(|&(interval, _)| interval < index);
    let mut latest = None;
    let value = |index: usize| {
        let last = ended_before(index + 1);
        if last > ended_before(index) {
            // Parallel environments reach their time limits together, and in between only the episodes that fail end.
            let first = ended_before((index + 1).saturating_sub(WINDOW)).min(last.saturating_sub(run.n_envs));
            latest = Some(mean(returns[first..last].iter().map(|&(_, total_reward)| total_reward)));
        }
        latest
    };
    (0..POINTS).map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::super::runs;
    use super::*;

    #[test]
    fn one_failure_between_episodes_that_end_together_counts_as_one_of_sixteen() {
        let folder = tempfile::tempdir().unwrap();
        for environment in 0..16 {
            let failure = if environment == 0 { "20,20,5.7\n" } else { "" };
            let rows =
                |seconds: std::ops::RangeInclusive<u32>| String::from_iter(seconds.map(|t| format!("500,500,{t}\n")));
            let text = format!("r,l,t\n{}{failure}{}", rows(1..=5), rows(6..=10));
            std::fs::write(folder.path().join(format!("{environment}.monitor.csv")), text).unwrap();
        }
        let run = runs::read([folder.path()]).unwrap().0.remove(0);
        let lowest = smooth(&run, Axis::Time, 10.0).into_iter().flatten().fold(f64::INFINITY, f64::min);
        assert_eq!(lowest, (15.0 * 500.0 + 20.0) / 16.0);
    }
}
