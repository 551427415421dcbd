//! What a study lacks: the runs that are missing, unfinished or without a score.

use std::collections::{BTreeMap, BTreeSet};

use super::Scoring;
use super::groups::{self, Group, one_line};
use super::runs::ReportedRun;

pub(super) fn warnings(groups: &[Group], scoring: Scoring) -> Vec<String> {
    let fullest = groups.iter().max_by_key(|group| group.runs().count());
    let expected: Vec<&ReportedRun> = fullest.into_iter().flat_map(Group::runs).collect();
    let mut warnings = Vec::new();
    for (group, counted) in groups::counted(groups) {
        let mut warn = |problem: &str, names: Vec<String>| {
            let sentence = format!("{} on {}: {problem}: {}", group.label, group.environment, names.join(", "));
            warnings.extend((!names.is_empty()).then_some(sentence));
        };
        let (unstarted, begun): (Vec<&ReportedRun>, _) = group.unfinished.iter().partition(|run| run.steps == 0.0);
        let mut missing: Vec<String> = unstarted.into_iter().map(name).collect();
        if let lacking @ 1.. = expected.len() - group.runs().count() {
            let absent = expected.iter().filter(|other| group.runs().all(|run| run.seed != other.seed));
            let seeds: Vec<String> = absent.filter(|other| other.seed.is_some()).map(|other| name(other)).collect();
            let share = format!("{lacking} of {} runs", expected.len());
            missing.extend(if seeds.len() == lacking { seeds } else { vec![share] });
        }
        warn("missing", missing);
        let is_left_out = !group.finished.is_empty() || counted.is_empty();
        let so_far = begun.iter().map(|run| format!("{} at step {:.0}", name(run), run.steps));
        warn(if is_left_out { "unfinished, and left out" } else { "unfinished" }, so_far.collect());

        let those = |is_so: &dyn Fn(&ReportedRun) -> bool| counted.iter().filter(|run| is_so(run)).map(name).collect();
        warn("without a curve, for want of logged episodes", those(&|run| run.steps > 0.0 && run.episodes.is_empty()));
        let latest = counted.iter().max_by(|left, right| left.started.total_cmp(&right.started));
        let of_other_code = those(&|run| latest.is_some_and(|latest| run.code != latest.code));
        warn("trained by other code than the latest run, so perhaps on another task", of_other_code);
        warn("broke a limit in the test", those(&|run| run.breaks_limits));
        warn("without a score", those(&|run| run.steps > 0.0 && run.score(scoring).is_none()));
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

fn name(run: &ReportedRun) -> String {
    run.seed.map_or_else(|| one_line(&run.path.to_string_lossy()), |seed| format!("seed {seed}"))
}
