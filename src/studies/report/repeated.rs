//! Runs that have the same settings and may still be of different tasks, since a simulator can be edited between them.

use std::collections::{BTreeMap, BTreeSet};

use super::runs::ReportedRun;

/// Where one environment, with the same options, has behaved in several ways, gives its runs the setting `task` to tell them apart.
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
        same.sort_by(|left, right| left.started.unwrap_or(0.0).total_cmp(&right.started.unwrap_or(0.0)));
        let latest = same.pop()?;
        replaced.extend(same.iter().map(|earlier| (earlier.path.clone(), latest.path.clone())));
    }
    let (earlier, latest) = replaced.first_key_value()?;
    let more = if replaced.len() > 1 { format!(" and {} more like it", replaced.len() - 1) } else { String::new() };
    runs.retain(|run| !replaced.contains_key(&run.path));
    Some(format!(
        "left out: {}{more}, since {} began later with the same settings and seed, and went otherwise; to compare versions of a \
         task, give each a name of its own",
        earlier.display(),
        latest.display()
    ))
}
