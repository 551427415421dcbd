//! Learning curves: each run's returns smoothed onto one grid, then their mean over seeds, with its interval.

use super::Axis;
use super::groups::Group;
use super::runs::Run;
use crate::random::Random;
use crate::studies::statistics::{central_interval, mean};

const POINTS: usize = 100;
/// Each point is the mean of the episodes that ended in this many intervals of the grid before it.
const WINDOW: usize = 4;
const RESAMPLES: usize = 1000;

pub(super) struct Point {
    pub x: f64,
    pub mean: f64,
    /// The mean's 95% bootstrap interval.
    pub band: (f64, f64),
}

/// Of the group's finished runs, each held at its last value until the longest ends. If it has none, of its unfinished
/// ones for as far as they all have come.
pub(super) fn curve(group: &Group, axis: Axis) -> Vec<Point> {
    let runs = if group.finished.is_empty() { &group.unfinished } else { &group.finished };
    let runs: Vec<&Run> = runs.iter().filter(|run| !run.episodes.is_empty()).collect();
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

/// `None` until the first episode has ended.
fn smooth(run: &Run, axis: Axis, end: f64) -> Vec<Option<f64>> {
    let mut intervals = [(0.0, 0.0); POINTS];
    for episode in &run.episodes {
        let share = if axis == Axis::Steps { episode.step } else { episode.time } / end;
        if let Some((sum, count)) = intervals.get_mut(((share * POINTS as f64).ceil() as usize).saturating_sub(1)) {
            (*sum, *count) = (*sum + episode.total_reward, *count + 1.0);
        }
    }
    let mut latest = None;
    let value = |index: usize| {
        let window = &intervals[(index + 1).saturating_sub(WINDOW)..=index];
        let (sum, count) = window.iter().fold((0.0, 0.0), |all, interval| (all.0 + interval.0, all.1 + interval.1));
        latest = if count > 0.0 { Some(sum / count) } else { latest };
        latest
    };
    (0..POINTS).map(value).collect()
}
