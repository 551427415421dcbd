//! Sorts runs into those that differ only in their seeds.

use std::collections::BTreeMap;

use super::labels;
use super::runs::ReportedRun;

/// Other libraries' runs do not say whether they are finished. One is taken to be if it has this share of the steps of its
/// group's longest, or exactly as many episodes, which is what a budget of episodes gives.
const FINISHED_SHARE: f64 = 0.9;

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub environment: String,
    pub label: String,
    pub finished: Vec<ReportedRun>,
    pub unfinished: Vec<ReportedRun>,
}

impl Group {
    pub fn runs(&self) -> impl Iterator<Item = &ReportedRun> {
        self.finished.iter().chain(&self.unfinished)
    }
}

/// Groups the runs, in order of environment and then of label.
pub(super) fn of(runs: Vec<ReportedRun>) -> Vec<Group> {
    let mut sorted = BTreeMap::<(String, String), Vec<ReportedRun>>::new();
    for (label, run) in labels::of(&runs).into_iter().zip(runs) {
        sorted.entry((one_line(&run.environment), label)).or_default().push(run);
    }
    let group = |((environment, label), runs): (_, Vec<ReportedRun>)| {
        let longest = runs.iter().max_by(|left, right| left.steps.total_cmp(&right.steps));
        let (steps, episodes) = longest.map_or((0.0, 0), |run| (run.steps, run.episodes.len()));
        let is_as_long = |run: &ReportedRun| run.steps >= FINISHED_SHARE * steps || run.episodes.len() == episodes;
        let is_finished = |run: &ReportedRun| run.is_finished.unwrap_or(run.steps > 0.0 && is_as_long(run));
        let (finished, unfinished) = runs.into_iter().partition(is_finished);
        Group { environment, label, finished, unfinished }
    };
    sorted.into_iter().map(group).collect()
}

/// Replaces control characters, which would break a table's row, a terminal or an SVG.
pub(super) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Each group with the runs that count in the table: the finished ones, or all if no run at all is finished.
pub(super) fn counted(groups: &[Group]) -> impl Iterator<Item = (&Group, &[ReportedRun])> {
    let any_finished = groups.iter().any(|group| !group.finished.is_empty());
    groups.iter().map(move |group| (group, if any_finished { &group.finished[..] } else { &group.unfinished[..] }))
}
