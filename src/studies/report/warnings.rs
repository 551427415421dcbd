//! What a study lacks: the runs that are missing, unfinished or without a score.

use std::collections::{BTreeMap, BTreeSet};

use super::Scoring;
use super::groups::{self, Group, one_line};
use super::runs::ReportedRun;

pub(super) fn warnings(groups: &[Group], scoring: Scoring) -> Vec<String> {
    fn runs(group: &Group) -> impl Iterator<Item = &ReportedRun> {
        group.finished.iter().chain(&group.unfinished)
    }
    let fullest = groups.iter().max_by_key(|group| runs(group).count());
    let expected: Vec<&ReportedRun> = fullest.into_iter().flat_map(runs).collect();
    let mut warnings = Vec::new();
    for (group, counted) in groups::counted(groups) {
        let mut warn = |problem: &str, names: Vec<String>| {
            let sentence = format!("{} on {}: {problem}: {}", group.label, group.environment, names.join(", "));
            warnings.extend((!names.is_empty()).then_some(sentence));
        };
        let name = |run: &ReportedRun| {
            run.seed.map_or_else(|| one_line(&run.path.to_string_lossy()), |seed| format!("seed {seed}"))
        };
        let (unstarted, begun): (Vec<&ReportedRun>, _) = group.unfinished.iter().partition(|run| run.steps == 0.0);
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
        let latest =
            counted.iter().max_by(|left, right| left.started.unwrap_or(0.0).total_cmp(&right.started.unwrap_or(0.0)));
        warn(
            "trained by other code than the latest run, so perhaps on another task",
            counted.iter().filter(|run| latest.is_some_and(|latest| run.code != latest.code)).map(name).collect(),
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
