//! What a search tries, and what it finds.

use std::cmp::Ordering;
use std::path::Path;

use serde::Serialize;

use crate::checkpoint::write_atomically;
use crate::logging::significant;
use crate::run_files::check_overwrite;
use crate::{Error, Result};

/// Some settings, and how they did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The settings, each as `key=value`.
    pub settings: Vec<String>,
    /// The seeds of its runs.
    pub seeds: Vec<u64>,
    /// The mean test return or the metric of each run, or `None` where it failed.
    pub scores: Vec<Option<f64>>,
    /// The mean of the scores, unless a run failed.
    pub mean: Option<f64>,
    /// How many of its runs broke a limit in their tests.
    #[serde(skip_serializing_if = "is_zero")]
    pub broken_limits: usize,
    /// The step at which its runs were stopped and tested, if it was pruned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned_at: Option<u64>,
    /// The mean training return of its runs at the step where candidates are pruned.
    #[serde(skip)]
    pub(super) early_mean: Option<f64>,
    /// The mean return at the end of training, which breaks the ties of a task with a highest score.
    #[serde(skip)]
    pub(super) training_mean: f64,
    /// Where each value lies within its list or its range, from 0 to 1.
    #[serde(skip)]
    pub(super) genes: Vec<f64>,
    /// Why the first of its failed runs failed.
    #[serde(skip)]
    pub(super) error: Option<Error>,
}

/// What a [`Search`](super::Search) found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SearchResult {
    /// Every candidate, the best first. The best one's score is biased upwards, since it was chosen by that score.
    pub candidates: Vec<Candidate>,
    /// The best candidate, run again on fresh seeds.
    pub winner: Candidate,
    /// The settings that the search started from, on those same seeds.
    pub start: Candidate,
    /// The text of a preset file with all the winner's settings.
    pub preset: String,
}

impl SearchResult {
    /// Writes [`preset`](Self::preset) to a file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        check_overwrite(path.as_ref(), None)?;
        write_atomically(path.as_ref(), self.preset.as_bytes())
    }
}

/// A score with two decimals, or with three digits if it is under 1, as a rate often is.
pub(crate) struct Score(pub f64);

impl std::fmt::Display for Score {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.abs() < 1.0 {
            write!(formatter, "{}", significant(self.0))
        } else {
            write!(formatter, "{:.2}", self.0)
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Candidate {
    /// Sorts the better candidate first. A pruned one comes after all that were not pruned, and one that broke limits after all that broke fewer.
    pub(super) fn order(&self, other: &Self, is_lowest_best: bool) -> Ordering {
        let sign = if is_lowest_best { -1.0 } else { 1.0 };
        let [own, theirs] = [self, other].map(|candidate| candidate.mean.map_or(f64::NEG_INFINITY, |mean| sign * mean));
        let standing =
            |candidate: &Self| (candidate.mean.is_none(), candidate.pruned_at.is_some(), candidate.broken_limits);
        let by_score = theirs.total_cmp(&own).then(other.training_mean.total_cmp(&self.training_mean));
        standing(self).cmp(&standing(other)).then(by_score)
    }
}
