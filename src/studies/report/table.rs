//! A report's numbers.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;

use super::Scoring;
use super::groups::{self, Group, one_line};
use super::runs::Run;
use crate::studies::human_scores::human_scale;
use crate::studies::statistics::{interquartile_mean, interquartile_mean_interval, mean, probability_of_improvement};

/// With more labels than this, only the best is compared with the others.
const MOST_PAIRED: usize = 6;

/// The scores and statistics of a [`Report`](super::Report). It prints as a table for a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Table {
    /// What a run's score is.
    pub scoring: Scoring,
    /// A row for each environment and label, the best of each environment first.
    pub rows: Vec<Row>,
    /// Where there are several environments, a row for each label that has them all, the best first. Its scores are
    /// human-normalised if all are standard Atari games. Otherwise each environment's worst run is 0 and its best 1.
    pub overall: Vec<Row>,
    /// Pairs of labels, on the environments that both have.
    pub comparisons: Vec<Comparison>,
    /// The runs that are missing, unfinished or without a score, a sentence for each kind and group.
    pub warnings: Vec<String>,
}

/// The runs of one label, summed up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The environment, or `all`.
    pub environment: String,
    /// The agent, with the settings that set these runs apart from its others.
    pub label: String,
    /// How many runs have a score.
    pub runs: usize,
    /// The mean steps of a run.
    pub steps: f64,
    /// The mean seconds of a run.
    pub seconds: f64,
    /// The mean score.
    pub mean: f64,
    /// The interquartile mean.
    pub iqm: f64,
    /// Its 95% stratified bootstrap interval. One run for each environment gives none.
    pub interval: Option<(f64, f64)>,
    /// On standard Atari games, the interquartile mean where random play is 0 and a human 1.
    pub human_normalized: Option<f64>,
    /// The highest score.
    pub best_score: f64,
    /// The folder of the run that has it.
    pub best_run: String,
}

/// The chance that a run of one label beats a run of another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The label with the higher mean rank.
    pub label: String,
    /// The other.
    pub against: String,
    /// The probability of improvement.
    pub probability: f64,
}

/// The runs of one environment and label that have a score, each with it.
type Scored<'a> = Vec<(&'a Run, f64)>;
/// Those by label, then by environment.
type Cells<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Scored<'a>>>;

impl Table {
    pub(super) fn of(groups: &[Group], scoring: Scoring) -> Self {
        let mut cells = Cells::new();
        for (group, runs) in groups::counted(groups) {
            let scored: Scored = runs.iter().filter_map(|run| Some((run, run.score(scoring)?))).collect();
            if !scored.is_empty() {
                cells.entry(&group.label).or_default().insert(&group.environment, scored);
            }
        }
        let each = cells.par_iter().flat_map(|(label, cells)| cells.par_iter().map(move |cell| (label, cell)));
        let mut rows: Vec<Row> = each
            .map(|(label, (environment, scored))| {
                let row = Row::of(environment, label, std::slice::from_ref(scored));
                Row { human_normalized: human_scale(environment).map(|scale| rescale(row.iqm, scale)), ..row }
            })
            .collect();
        rows.sort_by(|left, right| {
            let by_score = right.iqm.total_cmp(&left.iqm).then(right.mean.total_cmp(&left.mean));
            left.environment.cmp(&right.environment).then(by_score)
        });
        let comparisons = comparisons(&cells, &ranking(&rows));
        Self { scoring, overall: overall(&cells), comparisons, warnings: warnings(groups, scoring), rows }
    }
}

impl Row {
    fn of(environment: &str, label: &str, strata: &[Scored]) -> Self {
        let (all, scores) = (strata.concat(), strata.iter().map(scores).collect::<Vec<_>>());
        let best = all.iter().copied().reduce(|best, other| if other.1 > best.1 { other } else { best });
        Self {
            environment: environment.to_owned(),
            label: label.to_owned(),
            runs: all.len(),
            steps: mean(all.iter().map(|(run, _)| run.steps)),
            seconds: mean(all.iter().map(|(run, _)| run.seconds)),
            mean: mean(scores.iter().map(|scores| mean(scores.iter().copied()))),
            iqm: interquartile_mean(&scores),
            interval: (all.len() > strata.len()).then(|| interquartile_mean_interval(&scores)),
            human_normalized: None,
            best_score: best.map_or(f64::NAN, |(_, score)| score),
            best_run: best.map(|(run, _)| one_line(&run.path.to_string_lossy())).unwrap_or_default(),
        }
    }
}

/// In order, so that an interval does not depend on what the folders are called.
fn scores(scored: &Scored) -> Vec<f64> {
    let mut scores: Vec<f64> = scored.iter().map(|&(_, score)| score).collect();
    scores.sort_by(f64::total_cmp);
    scores
}

fn rescale(score: f64, (zero, one): (f64, f64)) -> f64 {
    if one == zero { 1.0 } else { (score - zero) / (one - zero) }
}

fn overall(cells: &Cells) -> Vec<Row> {
    let mut scales = BTreeMap::new();
    for (&environment, scored) in cells.values().flatten() {
        let (worst, best) = scales.entry(environment).or_insert((f64::INFINITY, f64::NEG_INFINITY));
        scored.iter().for_each(|&(_, score)| (*worst, *best) = (worst.min(score), best.max(score)));
    }
    let human: Option<BTreeMap<_, _>> = scales.keys().map(|&name| Some((name, human_scale(name)?))).collect();
    let (is_human, scales) = (human.is_some(), human.unwrap_or(scales));
    let complete = cells.par_iter().filter(|(_, cells)| scales.len() > 1 && cells.len() == scales.len());
    let mut rows: Vec<Row> = complete
        .map(|(label, cells)| {
            let normalized = cells.iter().map(|(environment, scored)| {
                scored.iter().map(|&(run, score)| (run, rescale(score, scales[environment]))).collect()
            });
            let row = Row::of("all", label, &normalized.collect::<Vec<Scored>>());
            Row { human_normalized: is_human.then_some(row.iqm), ..row }
        })
        .collect();
    rows.sort_by(|left, right| right.iqm.total_cmp(&left.iqm));
    rows
}

/// The labels by their mean rank within an environment, the best first. `rows` are in a table's order.
pub(super) fn ranking(rows: &[Row]) -> Vec<&str> {
    let mut ranks = BTreeMap::<&str, Vec<f64>>::new();
    for environment in rows.chunk_by(|left, right| left.environment == right.environment) {
        for row in environment {
            ranks.entry(&row.label).or_default().push(environment.partition_point(|other| other.iqm > row.iqm) as f64);
        }
    }
    let mut labels: Vec<(&str, f64)> = ranks.into_iter().map(|(label, ranks)| (label, mean(ranks))).collect();
    labels.sort_by(|left, right| left.1.total_cmp(&right.1));
    labels.into_iter().map(|(label, _)| label).collect()
}

fn comparisons(cells: &Cells, ranking: &[&str]) -> Vec<Comparison> {
    let compare = |label: &str, against: &str| {
        let shared =
            cells[label].iter().filter_map(|(name, ours)| Some((scores(ours), scores(cells[against].get(name)?))));
        let (ours, theirs): (Vec<_>, Vec<_>) = shared.unzip();
        let probability = probability_of_improvement(&ours, &theirs);
        (!ours.is_empty()).then(|| Comparison { label: label.to_owned(), against: against.to_owned(), probability })
    };
    let firsts = ranking.iter().enumerate().take(if ranking.len() > MOST_PAIRED { 1 } else { MOST_PAIRED });
    firsts.flat_map(|(rank, label)| ranking[rank + 1..].iter().filter_map(|against| compare(label, against))).collect()
}

fn warnings(groups: &[Group], scoring: Scoring) -> Vec<String> {
    fn runs(group: &Group) -> impl Iterator<Item = &Run> {
        group.finished.iter().chain(&group.unfinished)
    }
    let fullest = groups.iter().max_by_key(|group| runs(group).count());
    let expected: Vec<&Run> = fullest.into_iter().flat_map(runs).collect();
    let mut warnings = Vec::new();
    for (group, counted) in groups::counted(groups) {
        let mut warn = |problem: &str, names: Vec<String>| {
            let sentence = format!("{} on {}: {problem}: {}", group.label, group.environment, names.join(", "));
            warnings.extend((!names.is_empty()).then_some(sentence));
        };
        let name =
            |run: &Run| run.seed.map_or_else(|| one_line(&run.path.to_string_lossy()), |seed| format!("seed {seed}"));
        let (unstarted, begun): (Vec<&Run>, _) = group.unfinished.iter().partition(|run| run.steps == 0.0);
        let mut missing: Vec<String> = unstarted.into_iter().map(name).collect();
        if let lacking @ 1.. = expected.len() - runs(group).count() {
            let absent = expected.iter().filter(|other| runs(group).all(|run| run.seed != other.seed));
            let seeds: Vec<String> = absent.filter(|other| other.seed.is_some()).map(|other| name(other)).collect();
            missing.extend(if seeds.len() == lacking {
                seeds
            } else {
                vec![format!("{lacking} of {} runs", expected.len())]
            });
        }
        warn("missing", missing);
        let so_far = begun.iter().map(|run| format!("{} at step {:.0}", name(run), run.steps));
        warn(
            if group.finished.is_empty() && !counted.is_empty() { "unfinished" } else { "unfinished, and left out" },
            so_far.collect(),
        );
        warn(
            "without a curve, for want of logged episodes",
            counted.iter().filter(|run| run.steps > 0.0 && run.episodes.is_empty()).map(name).collect(),
        );
        warn(
            "without a score",
            counted.iter().filter(|run| run.steps > 0.0 && run.score(scoring).is_none()).map(name).collect(),
        );
    }
    let environments: BTreeSet<&str> = groups.iter().map(|group| group.environment.as_str()).collect();
    let mut lacking = BTreeMap::<&str, BTreeSet<&str>>::new();
    for group in groups {
        lacking.entry(&group.label).or_insert_with(|| environments.clone()).remove(group.environment.as_str());
    }
    for (label, names) in lacking.into_iter().filter(|(_, names)| !names.is_empty()) {
        warnings.push(format!("{label}: missing: every run on {}", Vec::from_iter(names).join(", ")));
    }
    warnings
}
