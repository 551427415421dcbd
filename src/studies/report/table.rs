//! A report's numbers.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;

use super::groups::{self, one_line};
use super::runs::ReportedRun;
use super::warnings::warnings;
use super::{Baseline, Report, Scoring};
use crate::studies::references::{human_scale, reference_scale};
use crate::studies::statistics::{interquartile_mean, interquartile_mean_interval, mean, probability_of_improvement};

/// With more labels than this, only the best is compared with the others.
const MOST_PAIRED: usize = 6;

/// The scores and statistics of a [`Report`]. It prints as a table for a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Table {
    /// What a run's score is.
    pub scoring: Scoring,
    /// The column of the logs that runs are scored by, if it is not the return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    /// A row for each environment and label, the best of each environment first.
    pub rows: Vec<Row>,
    /// Where there are several environments, a row for each label that has them all, the best first. On its scale
    /// random play is 0, and 1 is a human on a standard Atari game, or else the task's reward threshold in Gymnasium.
    /// It is empty if an environment has no such references.
    pub overall: Vec<Row>,
    /// The environments that have no reference scores.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_reference: Vec<String>,
    /// Where there are several environments and labels, each label's mean rank, the best first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// The baselines that were added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub baselines: Vec<Baseline>,
    /// Pairs of labels, on the environments that both have, and then each label against each baseline.
    pub comparisons: Vec<Comparison>,
    /// The runs that are missing, unfinished or without a score, a sentence for each kind and group. Then the rows and
    /// runs that could not be read, and the runs that repeat others.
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
    /// The 95% stratified bootstrap interval of `iqm`. One run for each environment gives none.
    pub interval: Option<(f64, f64)>,
    /// On standard Atari games, the interquartile mean where random play is 0 and a human 1.
    pub human_normalized: Option<f64>,
    /// The best score.
    pub best_score: f64,
    /// The folder of the run with the best score.
    pub best_run: String,
}

/// Where a label stands among the others, by their interquartile means.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rank {
    /// As in [`Row::label`].
    pub label: String,
    /// How many environments it has a score on.
    pub environments: usize,
    /// The label's mean rank on those environments, from 1. Labels that tie share their places.
    pub mean_rank: f64,
}

/// The chance that a run of one label beats a run of another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The label with the higher mean rank, or any label if the other is a baseline.
    pub label: String,
    /// The label that it is compared with.
    pub against: String,
    /// The probability of improvement.
    pub probability: f64,
}

/// The runs of one environment and label that have a score, each with it.
type Scored<'a> = Vec<(&'a ReportedRun, f64)>;
/// The scored runs by label, then by environment.
type Cells<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Scored<'a>>>;

impl Table {
    pub(super) fn of(report: &Report) -> Self {
        let Report { ref groups, ref metric, scoring, is_lowest_best, .. } = *report;
        // Scores are ranked with the highest first, so those of a cost are negated until the rows are sorted.
        let (sign, is_of_returns) = if is_lowest_best { (-1.0, false) } else { (1.0, metric.is_none()) };
        let mut cells = Cells::new();
        for (group, runs) in groups::counted(groups) {
            let scored: Scored = runs.iter().filter_map(|run| Some((run, sign * run.score(scoring)?))).collect();
            if !scored.is_empty() {
                cells.entry(&group.label).or_default().insert(&group.environment, scored);
            }
        }
        let each = cells.par_iter().flat_map(|(label, cells)| cells.par_iter().map(move |cell| (label, cell)));
        let each = each.map(|(label, (environment, scored))| {
            let row = Row::of(environment, label, std::slice::from_ref(scored));
            let scale = human_scale(environment).filter(|_| is_of_returns);
            Row { human_normalized: scale.map(|scale| rescale(row.iqm, scale)), ..row }
        });
        let mut rows: Vec<Row> = each.collect();
        rows.sort_by(|left, right| {
            let by_score = right.iqm.total_cmp(&left.iqm).then(right.mean.total_cmp(&left.mean));
            left.environment.cmp(&right.environment).then(by_score)
        });
        let (environments, ranks) = (BTreeSet::from_iter(rows.iter().map(|row| &row.environment[..])), ranks(&rows));
        let without_reference = environments.iter().filter(|name| is_of_returns && reference_scale(name).is_none());
        Self {
            scoring,
            metric: metric.as_deref().map(one_line),
            overall: overall(&cells, &environments).filter(|_| is_of_returns).unwrap_or_default(),
            without_reference: without_reference.map(|&name| name.to_owned()).collect(),
            baselines: report.baselines.clone(),
            comparisons: [comparisons(&cells, &ranks), against_baselines(&cells, &ranks, &report.baselines, sign)]
                .concat(),
            ranks: if environments.len() > 1 && ranks.len() > 1 { ranks } else { Vec::new() },
            warnings: [warnings(groups, scoring), report.warnings.clone()].concat(),
            rows: rows.into_iter().map(|row| if is_lowest_best { row.negated() } else { row }).collect(),
        }
    }
}

impl Row {
    fn negated(self) -> Self {
        let interval = self.interval.map(|(low, high)| (-high, -low));
        Self { mean: -self.mean, iqm: -self.iqm, best_score: -self.best_score, interval, ..self }
    }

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

/// The scores, sorted so that an interval does not depend on what the folders are called.
fn scores(scored: &Scored) -> Vec<f64> {
    let mut scores: Vec<f64> = scored.iter().map(|&(_, score)| score).collect();
    scores.sort_by(f64::total_cmp);
    scores
}

fn rescale(score: f64, (zero, one): (f64, f64)) -> f64 {
    (score - zero) / (one - zero)
}

fn overall(cells: &Cells, environments: &BTreeSet<&str>) -> Option<Vec<Row>> {
    let scales: BTreeMap<_, _> =
        environments.iter().map(|&name| Some((name, reference_scale(name)?))).collect::<Option<_>>()?;
    let is_human = environments.iter().all(|name| human_scale(name).is_some());
    let complete = cells.par_iter().filter(|(_, cells)| scales.len() > 1 && cells.len() == scales.len());
    let rows = complete.map(|(label, cells)| {
        let normalized = cells.iter().map(|(environment, scored)| {
            scored.iter().map(|&(run, score)| (run, rescale(score, scales[environment]))).collect()
        });
        let row = Row::of("all", label, &normalized.collect::<Vec<Scored>>());
        Row { human_normalized: is_human.then_some(row.iqm), ..row }
    });
    let mut rows: Vec<Row> = rows.collect();
    rows.sort_by(|left, right| right.iqm.total_cmp(&left.iqm));
    Some(rows)
}

/// The rank of every label, the best first. `rows` are in a table's order.
pub(super) fn ranks(rows: &[Row]) -> Vec<Rank> {
    let mut places = BTreeMap::<String, Vec<f64>>::new();
    for environment in rows.chunk_by(|left, right| left.environment == right.environment) {
        for row in environment {
            let tied = environment.iter().zip(1..).filter(|(other, _)| other.iqm == row.iqm);
            places.entry(row.label.clone()).or_default().push(mean(tied.map(|(_, place)| f64::from(place))));
        }
    }
    let rank =
        |(label, places): (String, Vec<f64>)| Rank { label, environments: places.len(), mean_rank: mean(places) };
    let mut ranks: Vec<Rank> = places.into_iter().map(rank).collect();
    ranks.sort_by(|left, right| left.mean_rank.total_cmp(&right.mean_rank));
    ranks
}

fn comparisons(cells: &Cells, ranks: &[Rank]) -> Vec<Comparison> {
    let ranking: Vec<&str> = ranks.iter().map(|rank| &rank.label[..]).collect();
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

/// A baseline counts as one run. `sign` is what the scores in `cells` have been multiplied by.
fn against_baselines(cells: &Cells, ranks: &[Rank], baselines: &[Baseline], sign: f64) -> Vec<Comparison> {
    let compare = |label: &String, against: &String| {
        let named = baselines.iter().filter(|baseline| baseline.label == *against);
        let shared =
            named.filter_map(|own| Some((scores(cells[&label[..]].get(&own.environment[..])?), [sign * own.score])));
        let (ours, theirs): (Vec<_>, Vec<_>) = shared.unzip();
        let probability = probability_of_improvement(&ours, &theirs);
        (!ours.is_empty()).then(|| Comparison { label: label.clone(), against: against.clone(), probability })
    };
    let names = BTreeSet::from_iter(baselines.iter().map(|baseline| &baseline.label));
    names.into_iter().flat_map(|name| ranks.iter().filter_map(|rank| compare(&rank.label, name))).collect()
}
