//! Other libraries' runs, of which there are only the monitors and the names of their folders.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::monitor::Monitor;
use super::runs::{ReportedRun, canonical_name, merged};
use super::walk::RunFiles;
use crate::logging::MONITOR_FILE;
use crate::{Error, Result};

/// The most seconds between the making of one of a run's parallel environments and the next.
const START_UP: f64 = 60.0;
const SEPARATORS: [char; 5] = ['-', '_', '.', '=', ' '];

/// The monitors of one run.
struct ConcurrentMonitors<'a> {
    first_file: &'a Path,
    monitors: Vec<Monitor>,
    end: f64,
}

/// A folder's monitors are the parallel environments of one run where they overlap in time, unless their names give
/// different seeds.
pub(super) fn runs(found: &RunFiles, monitors: Vec<Monitor>) -> Vec<Result<ReportedRun>> {
    let are_timed = monitors.iter().all(|monitor| monitor.start.is_some());
    let start = |monitor: &Monitor| monitor.start.filter(|_| are_timed).unwrap_or(0.0);
    let mut files: Vec<(&PathBuf, Monitor)> = found.monitors.iter().zip(monitors).collect();
    files.sort_by(|left, right| start(&left.1).total_cmp(&start(&right.1)));
    let mut by_seed = BTreeMap::<Option<String>, Vec<ConcurrentMonitors>>::new();
    for (file, monitor) in files {
        let (runs, start) = (by_seed.entry(seed_in(&stem(file))).or_default(), start(&monitor));
        let end = start + monitor.episodes.last().map_or(0.0, |last| last.time);
        let overlaps = |run: &&mut ConcurrentMonitors| {
            let has_no_episode = run.monitors.iter().all(|monitor| monitor.episodes.is_empty());
            !are_timed || start < run.end + if has_no_episode { START_UP } else { 0.0 }
        };
        match runs.last_mut().filter(overlaps) {
            Some(run) => {
                run.monitors.push(monitor);
                run.end = run.end.max(end);
            }
            None => runs.push(ConcurrentMonitors { first_file: file, monitors: vec![monitor], end }),
        }
    }
    let runs: Vec<ConcurrentMonitors> = by_seed.into_values().flatten().collect();
    let words: HashSet<String> = runs.iter().map(|run| without_digits(&stem(run.first_file))).collect();
    let read = |run: &ConcurrentMonitors| {
        // Files such as `ppo_1.monitor.csv` and `dqn_1.monitor.csv` say what ran.
        let names = found.names.iter().cloned().chain((words.len() > 1).then(|| stem(run.first_file)));
        run_of(if runs.len() > 1 { run.first_file } else { &found.path }, &names.collect::<Vec<_>>(), &run.monitors)
    };
    runs.iter().map(read).collect()
}

fn stem(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(MONITOR_FILE).unwrap_or(&name).trim_end_matches(SEPARATORS).to_owned()
}

fn seed_in(name: &str) -> Option<String> {
    let after = name.to_lowercase().split_once("seed")?.1.to_owned();
    Some(after.trim_start_matches(SEPARATORS).chars().take_while(char::is_ascii_digit).collect())
}

pub(super) fn without_digits(name: &str) -> String {
    name.replace(|letter: char| letter.is_ascii_digit(), "")
}

fn run_of(path: &Path, names: &[String], monitors: &[Monitor]) -> Result<ReportedRun> {
    let mut ids = monitors.iter().filter_map(|monitor| monitor.environment.as_deref());
    let id = ids.next().unwrap_or("unnamed environment");
    if let Some(other) = ids.find(|&other| other != id) {
        let remedy = "give each run a folder of its own";
        return Err(Error::format(format!("{} holds monitors of both {id} and {other}; {remedy}", path.display())));
    }
    // Stable-Baselines3's monitor sits inside the skipping of frames, and so counts them.
    let counts_frames = id.contains("NoFrameskip") && monitors.iter().all(|monitor| !monitor.is_from_baselines);
    let mut episodes = merged(monitors);
    episodes.iter_mut().for_each(|episode| episode.step /= if counts_frames { 4.0 } else { 1.0 });
    Ok(ReportedRun {
        path: path.to_owned(),
        environment: canonical_name(id),
        agent: agent_name(names, id),
        start: monitors.first().and_then(|monitor| monitor.start),
        steps: episodes.iter().map(|episode| episode.step).fold(0.0, f64::max),
        seconds: episodes.last().map_or(0.0, |last| last.time),
        n_envs: monitors.len(),
        episodes,
        ..ReportedRun::default()
    })
}

/// The names of a run's folders, without the environment's and without the number of the run: `sb3/ppo/CartPole-v1_2`,
/// `sb3/ppo-seed2` and `sb3/ppo/2` are all `sb3/ppo`.
fn agent_name(names: &[String], environment: &str) -> String {
    let shorten = |(index, name): (usize, &String)| {
        let without = |name: &str, part: &str| match name.split_once(part) {
            Some(("", rest)) => rest.trim_start_matches(SEPARATORS).to_owned(),
            Some((start, rest)) => start.trim_end_matches(SEPARATORS).to_owned() + rest,
            None => name.to_owned(),
        };
        let name = without(&without(name, environment), &canonical_name(environment));
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let unmarked = stem.trim_end_matches(SEPARATORS);
        let before_word = ["seed", "run"].iter().find_map(|word| unmarked.strip_suffix(word)).filter(|_| stem != name);
        let is_numbered = index + 1 == names.len() && (stem.is_empty() || stem.ends_with(SEPARATORS));
        before_word.unwrap_or(if is_numbered { stem } else { &name }).trim_end_matches(SEPARATORS).to_owned()
    };
    let parts: Vec<String> = names.iter().enumerate().map(shorten).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "other".to_owned() } else { parts.join("/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_of_an_external_agent_share_a_name() {
        let name = |path: &str| agent_name(&path.split('/').map(str::to_owned).collect::<Vec<_>>(), "CartPole-v1");
        for path in ["sb3/ppo/CartPole-v1_2", "sb3/ppo-seed2", "sb3/ppo/2", "sb3/ppo-CartPole-v1/seed_10", "sb3/ppo-0"]
        {
            assert_eq!(name(path), "sb3/ppo");
        }
        assert_eq!([name("td3"), name("logs/c51/1"), name("CartPole-v1_1")], ["td3", "logs/c51", "other"]);
    }
}
