//! Finds runs that repeat others, by a copy or by the same settings and seed. Counting them would narrow every interval.

use std::collections::{BTreeMap, BTreeSet};

use super::external::without_digits;
use super::runs::ReportedRun;

/// Of the copies of a run, keeps the one that came furthest, or else the first. Gives a warning if any was removed.
pub(super) fn remove_copies(runs: &mut Vec<ReportedRun>) -> Option<String> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, run) in runs.iter().enumerate().filter(|(_, run)| run.seed.is_some() || run.start.is_some()) {
        // Another library's agent is named after its folder, so there the moment of the start tells who ran.
        let own = run.seed.map(|seed| (seed, &run.agent, &run.settings));
        alike.entry((&run.environment, own, run.start.map(f64::to_bits))).or_default().push(index);
    }
    let mut originals = BTreeMap::new();
    for mut indices in alike.into_values() {
        let progress = |run: &ReportedRun| (run.episodes.len(), run.steps as u64, run.test_mean.is_some());
        indices.sort_by_key(|&index| std::cmp::Reverse(progress(&runs[index])));
        let mut kept: Vec<usize> = Vec::new();
        for index in indices {
            match kept.iter().find(|&&original| repeats(&runs[index], &runs[original])) {
                Some(&original) => drop(originals.insert(index, original)),
                None => kept.push(index),
            }
        }
    }
    let (&copy, &original) = originals.first_key_value()?;
    let pair = format!("{} repeats {}", runs[copy].path.display(), runs[original].path.display());
    let more = (originals.len() > 1).then(|| format!(", and {} more repeat others", originals.len() - 1));
    let mut indices = 0..;
    runs.retain(|_| indices.next().is_some_and(|index| !originals.contains_key(&index)));
    Some(format!("counted once: {pair}{}", more.unwrap_or_default()))
}

/// Whether `copy` repeats `original`, or only its start, as a copy that was made during training does.
fn repeats(copy: &ReportedRun, original: &ReportedRun) -> bool {
    let mut pairs = copy.episodes.iter().zip(&original.episodes);
    let agrees = pairs.all(|(left, right)| (left.total_reward, left.length) == (right.total_reward, right.length));
    let tests_agree = !copy.episodes.is_empty() || copy.test_mean.is_none_or(|_| copy.test_mean == original.test_mean);
    agrees && tests_agree && !(copy.seed.is_none() && are_numbered_apart(copy, original))
}

/// Whether two runs are named like `seed_1` and `seed_2` in one folder. Converted logs can share a made-up start time,
/// and then only their names tell them apart.
fn are_numbered_apart(left: &ReportedRun, right: &ReportedRun) -> bool {
    let [left, right] = [left, right].map(|run| {
        let name = run.path.file_name().unwrap_or_default().to_string_lossy();
        (run.path.parent(), without_digits(&name), name.contains(|letter: char| letter.is_ascii_digit()))
    });
    left == right
}

/// Where one environment, with the same options, has behaved in several ways, gives its runs the setting `task` to tell them apart.
/// A simulator can be edited between runs that have the same settings.
pub(super) fn separate_tasks(runs: &mut [ReportedRun]) {
    let task = |run: &ReportedRun| {
        let options = run.settings.clone().into_iter().filter(|(key, _)| key.starts_with("options."));
        (run.environment.clone(), Vec::from_iter(options))
    };
    let mut behaviours = BTreeMap::<_, BTreeSet<String>>::new();
    for run in runs.iter() {
        behaviours.entry(task(run)).or_default().extend(run.behaviour.clone());
    }
    for run in runs {
        if let Some(behaviour) = &run.behaviour
            && behaviours[&task(run)].len() > 1
        {
            run.settings.insert("task".to_owned(), format!("{:08x}", crc32c::crc32c(behaviour.as_bytes())));
        }
    }
}

/// Of our runs with the same settings and seed, keeps the one that began last. Gives a warning if any was removed.
pub(super) fn keep_latest(runs: &mut Vec<ReportedRun>) -> Option<String> {
    let mut alike = BTreeMap::<_, Vec<&ReportedRun>>::new();
    for run in runs.iter().filter(|run| run.seed.is_some()) {
        alike.entry((&run.environment, &run.agent, &run.settings, run.seed)).or_default().push(run);
    }
    let mut replaced = BTreeMap::new();
    for mut same in alike.into_values() {
        same.sort_by(|left, right| left.started.total_cmp(&right.started));
        let latest = same.pop()?;
        replaced.extend(same.iter().map(|earlier| (earlier.path.clone(), latest.path.clone())));
    }
    let (earlier, latest) = replaced.first_key_value()?;
    let more = if replaced.len() > 1 { format!(" and {} more like it", replaced.len() - 1) } else { String::new() };
    runs.retain(|run| !replaced.contains_key(&run.path));
    let (earlier, latest) = (earlier.display(), latest.display());
    Some(format!(
        "left out: {earlier}{more}, since {latest} began later with the same settings and seed, and went otherwise; to \
         compare versions of a task, give each a name of its own"
    ))
}
