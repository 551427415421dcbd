//! Labels runs by their agent and by the settings that set them apart, briefly enough for a table or a legend.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::one_line;
use super::runs::ReportedRun;

/// The most characters of a label, not counting the number that tells apart two which were cut to the same text.
const LONGEST_LABEL: usize = 72;

/// A label for each run. Two runs share one only if their agent and their differing settings are the same.
pub(super) fn of(runs: &[ReportedRun]) -> Vec<String> {
    let mut labels = vec![String::new(); runs.len()];
    for agent in BTreeSet::from_iter(runs.iter().map(|run| &run.agent)) {
        let (indices, own): (Vec<usize>, Vec<&ReportedRun>) =
            runs.iter().enumerate().filter(|(_, run)| run.agent == *agent).unzip();
        let differing = differing_keys(&own);
        let fits = |run: &&ReportedRun| label(run, &differing).chars().count() <= LONGEST_LABEL;
        let shown = if own.iter().all(fits) { differing.clone() } else { distinguishing_keys(&own, &differing) };
        let others = match differing.len() - shown.len() {
            0 => String::new(),
            count => format!(" (+{count} more)"),
        };
        for (index, run) in indices.into_iter().zip(own) {
            labels[index] = one_line(&(label(run, &shown) + &others));
        }
    }
    shortened(&labels)
}

fn label(run: &ReportedRun, keys: &BTreeSet<&str>) -> String {
    let setting = |key: &&str| Some(format!(" {key}={}", run.settings.get(*key)?.replace('"', "")));
    run.agent.clone() + &keys.iter().filter_map(setting).collect::<String>()
}

/// The settings that differ within an environment. Those that differ only between environments are the preset's own overrides.
fn differing_keys<'a>(runs: &[&'a ReportedRun]) -> BTreeSet<&'a str> {
    let (mut firsts, mut keys) = (BTreeMap::new(), BTreeSet::new());
    for run in runs.iter().filter(|run| !run.settings.is_empty()) {
        let first = *firsts.entry(&run.environment).or_insert(&run.settings);
        let differing = first.keys().chain(run.settings.keys()).filter(|&key| first.get(key) != run.settings.get(key));
        keys.extend(differing.map(String::as_str));
    }
    keys
}

/// A few of `keys` that tell the runs apart as well as all of them do.
fn distinguishing_keys<'a>(runs: &[&ReportedRun], keys: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let labels = |keys: &BTreeSet<&str>| BTreeSet::from_iter(runs.iter().map(|run| label(run, keys)));
    let (needed, mut chosen) = (labels(keys).len(), BTreeSet::new());
    while labels(&chosen).len() < needed {
        // A preset's name explains the other differences, so it wins a tie. After that the shortest label wins.
        let merit = |key: &&&str| {
            let labels = labels(&chosen.iter().copied().chain([**key]).collect());
            (labels.len(), **key == "preset", std::cmp::Reverse(labels.iter().map(String::len).max()))
        };
        let Some(&best) = keys.difference(&chosen).max_by_key(merit) else { break };
        chosen.insert(best);
    }
    chosen
}

/// Cuts the middle out of each long label, and numbers those that would then read the same.
fn shortened(labels: &[String]) -> Vec<String> {
    let cut = |label: &str| {
        let letters = Vec::from_iter(label.chars());
        if letters.len() <= LONGEST_LABEL {
            return label.to_owned();
        }
        let kept = LONGEST_LABEL / 2;
        letters[..kept].iter().chain(&['…']).chain(&letters[letters.len() + 1 - kept..]).collect()
    };
    let mut originals = BTreeMap::<String, BTreeSet<&String>>::new();
    for label in labels {
        originals.entry(cut(label)).or_default().insert(label);
    }
    let numbered = |label: &String| {
        let short = cut(label);
        let alike = &originals[&short];
        if alike.len() > 1 { format!("{short} #{}", alike.range::<&String, _>(..=label).count()) } else { short }
    };
    labels.iter().map(numbered).collect()
}
