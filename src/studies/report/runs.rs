//! Finds the runs under some paths, and reads them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::Scoring;
use super::monitor::{Episode, Monitor};
use crate::environments::AtariId;
use crate::error::ensure;
use crate::experiments::{STATUS_FILE, Status};
use crate::logging::{MONITOR_FILE, PROGRESS_FILE, episodes_by_step};
use crate::studies::statistics::mean;
use crate::{Error, Result};

const SCORED_EPISODES: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub path: PathBuf,
    pub environment: String,
    pub agent: String,
    /// Others' runs have neither a seed nor settings, and do not say whether they are finished.
    pub seed: Option<u64>,
    pub settings: BTreeMap<String, String>,
    pub is_finished: Option<bool>,
    pub steps: f64,
    pub seconds: f64,
    pub test_mean: Option<f64>,
    /// In the order of their ends.
    pub episodes: Vec<Episode>,
}

impl Run {
    pub fn score(&self, scoring: Scoring) -> Option<f64> {
        let last = self.episodes.iter().rev().take(SCORED_EPISODES).map(|episode| episode.total_reward);
        if scoring == Scoring::Test { self.test_mean } else { (!self.episodes.is_empty()).then(|| mean(last)) }
    }
}

/// A run's files, before they are read.
#[derive(Default)]
struct Found {
    /// The names of its folders, from the one that was given down.
    names: Vec<String>,
    monitors: Vec<PathBuf>,
}

pub(super) fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Run>> {
    let (mut found, mut seen) = (BTreeMap::<PathBuf, Found>::new(), HashSet::new());
    for root in paths {
        let (root, mut holds_runs) = (root.as_ref(), false);
        let whole = |path: &Path| path.canonicalize().map_err(|cause| Error::io("read", path, cause));
        let top =
            if root.is_file() { whole(root)?.parent().map(Path::to_owned).unwrap_or_default() } else { whole(root)? };
        for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
            // A run that is going on replaces its files, and a link may lead nowhere.
            let is_gone = |cause: &walkdir::Error| {
                cause.io_error().is_none_or(|cause| cause.kind() == std::io::ErrorKind::NotFound)
            };
            let entry = match entry {
                Err(cause) if is_gone(&cause) => continue,
                entry => entry.map_err(|cause| Error::io("read", root, cause))?,
            };
            let (name, is_given) = (entry.file_name().to_string_lossy().to_lowercase(), entry.depth() == 0);
            // macOS leaves `._NAME` beside a file, and Excel `~$NAME`.
            let is_monitor =
                name != STATUS_FILE && (is_given || name.ends_with(MONITOR_FILE) && !name.starts_with(['.', '~']));
            if !entry.file_type().is_file() || !is_monitor && name != STATUS_FILE {
                continue;
            }
            holds_runs = true;
            if seen.insert(whole(entry.path())?) {
                let folder = entry.path().parent().unwrap_or(root);
                let is_alone = is_given && !name.ends_with(MONITOR_FILE) && name != STATUS_FILE;
                let run = found.entry(if is_alone { entry.path() } else { folder }.to_owned()).or_default();
                let below = folder.strip_prefix(root).into_iter().flat_map(Path::iter);
                let names =
                    top.file_name().into_iter().chain(below).chain(entry.path().file_stem().filter(|_| is_alone));
                run.names = names.map(|name| name.to_string_lossy().into_owned()).collect();
                run.monitors.extend(is_monitor.then(|| entry.into_path()));
            }
        }
        ensure!(holds_runs, "{} holds no run: there is no {STATUS_FILE} or *{MONITOR_FILE} under it", root.display());
    }
    ensure!(!found.is_empty(), "a report needs a folder of runs");
    let runs: Vec<Result<Run>> = found.into_par_iter().map(|(path, found)| read_run(path, &found)).collect();
    runs.into_iter().collect()
}

fn read_run(path: PathBuf, found: &Found) -> Result<Run> {
    let monitors = found.monitors.iter().map(|path| Monitor::read(path)).collect::<Result<Vec<_>>>()?;
    let first_start = monitors.iter().filter_map(|monitor| monitor.start).fold(f64::INFINITY, f64::min);
    let mut episodes: Vec<Episode> = Vec::new();
    for monitor in &monitors {
        let delay = monitor.start.map_or(0.0, |start| start - first_start);
        // Each file is of one copy of the environment, and the copies step together.
        let (time, step) = (|own: &Episode| own.time + delay, |own: &Episode| own.step * monitors.len() as f64);
        episodes.extend(monitor.episodes.iter().map(|own| Episode { time: time(own), step: step(own), ..*own }));
    }
    episodes.sort_by(|left, right| left.time.total_cmp(&right.time));
    match Status::read(&path)? {
        Some(status) => place_episodes(&path, &mut episodes).map(|()| own_run(path, status, episodes)),
        None => others_run(path, &found.names, &monitors, episodes),
    }
}

/// Our monitor holds every copy's episodes, so its lengths leave out those under way. `progress.csv` has the true steps.
fn place_episodes(folder: &Path, episodes: &mut [Episode]) -> Result<()> {
    let (mut placed, mut last_step) = (0, 0);
    for (step, ended) in episodes_by_step(&folder.join(PROGRESS_FILE))? {
        let new = episodes.get_mut(placed..(ended as usize).min(episodes.len())).unwrap_or_default();
        let spacing = step.saturating_sub(last_step) as f64 / new.len() as f64;
        new.iter_mut()
            .zip(1..)
            .for_each(|(episode, count)| episode.step = last_step as f64 + spacing * f64::from(count));
        (placed, last_step) = (placed + new.len(), step);
    }
    episodes[placed..].iter_mut().for_each(|episode| episode.step = episode.step.max(last_step as f64));
    Ok(())
}

fn own_run(path: PathBuf, status: Status, episodes: Vec<Episode>) -> Run {
    let Status { environment, agent, seed, budget, steps, seconds, finished, test, mut settings, .. } = status;
    settings.retain(|key, _| !["seed", "environment", "observations", "actions"].contains(&key.as_str()));
    settings.insert("steps".to_owned(), budget.to_string());
    let logged = episodes.last().map_or(0.0, |last| last.step);
    Run {
        path,
        environment: panel_name(&environment),
        agent,
        seed: Some(seed),
        settings,
        is_finished: Some(finished),
        steps: logged.max(steps as f64),
        seconds: if finished { seconds } else { episodes.last().map_or(seconds, |last| last.time) },
        test_mean: test.map(|test| test.mean),
        episodes,
    }
}

fn others_run(path: PathBuf, names: &[String], monitors: &[Monitor], mut episodes: Vec<Episode>) -> Result<Run> {
    let mut ids = monitors.iter().filter_map(|monitor| monitor.environment.as_deref());
    let id = ids.next().unwrap_or("unnamed environment");
    if let Some(other) = ids.find(|&other| other != id) {
        let cure = "give each run a folder of its own";
        return Err(Error::format(format!("{} holds monitors of both {id} and {other}; {cure}", path.display())));
    }
    // Stable-Baselines3's monitor sits inside the skipping of frames, and so counts them.
    let counts_frames = id.contains("NoFrameskip") && monitors.iter().all(|monitor| !monitor.is_from_baselines);
    episodes.iter_mut().for_each(|episode| episode.step /= if counts_frames { 4.0 } else { 1.0 });
    Ok(Run {
        path,
        environment: panel_name(id),
        agent: agent_name(names, id),
        seed: None,
        settings: BTreeMap::new(),
        is_finished: None,
        steps: episodes.iter().map(|episode| episode.step).fold(0.0, f64::max),
        seconds: episodes.last().map_or(0.0, |last| last.time),
        test_mean: None,
        episodes,
    })
}

/// Names that mean the same task share a panel.
fn panel_name(id: &str) -> String {
    let id = id.strip_prefix("gymnasium:").unwrap_or(id);
    let bare = id.strip_suffix("NoFrameskip-v4").filter(|game| AtariId::parse(game).is_some());
    bare.unwrap_or(id).to_owned()
}

/// The names of a run's folders, without the environment's and without the number of the run: `sb3/ppo/CartPole-v1_2`,
/// `sb3/ppo-seed2` and `sb3/ppo/2` are all `sb3/ppo`.
fn agent_name(names: &[String], environment: &str) -> String {
    const MARKS: [char; 5] = ['-', '_', '.', '=', ' '];
    let shorten = |(index, name): (usize, &String)| {
        let without = |name: &str, part: &str| match name.split_once(part) {
            Some(("", rest)) => rest.trim_start_matches(MARKS).to_owned(),
            Some((start, rest)) => start.trim_end_matches(MARKS).to_owned() + rest,
            None => name.to_owned(),
        };
        let name = without(&without(name, environment), &panel_name(environment));
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let unmarked = stem.trim_end_matches(MARKS);
        let before_word = ["seed", "run"].iter().find_map(|word| unmarked.strip_suffix(word)).filter(|_| stem != name);
        let is_numbered = index + 1 == names.len() && (stem.is_empty() || stem.ends_with(MARKS));
        before_word.unwrap_or(if is_numbered { stem } else { &name }).trim_end_matches(MARKS).to_owned()
    };
    let parts: Vec<String> = names.iter().enumerate().map(shorten).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "other".to_owned() } else { parts.join("/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn episodes_stand_at_the_steps_of_the_whole_run() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write("0.monitor.csv", "r,l,t\n1,500,1\n1,100,3\n");
        write("1.monitor.csv", "r,l,t\n1,500,2\n");
        let mut episodes = read([folder.path()]).unwrap().remove(0).episodes;
        assert_eq!(episodes.iter().map(|episode| episode.step).collect::<Vec<_>>(), [1000.0, 1000.0, 1200.0]);
        write(PROGRESS_FILE, "time/total_timesteps,time/episodes\n7000,0\n8000,2\n8000,\n");
        place_episodes(folder.path(), &mut episodes).unwrap();
        assert_eq!(episodes.iter().map(|episode| episode.step).collect::<Vec<_>>(), [7500.0, 8000.0, 8000.0]);
    }

    #[test]
    fn others_seeds_share_a_name() {
        let name = |path: &str| agent_name(&path.split('/').map(str::to_owned).collect::<Vec<_>>(), "CartPole-v1");
        for path in ["sb3/ppo/CartPole-v1_2", "sb3/ppo-seed2", "sb3/ppo/2", "sb3/ppo-CartPole-v1/seed_10", "sb3/ppo-0"]
        {
            assert_eq!(name(path), "sb3/ppo");
        }
        assert_eq!([name("td3"), name("logs/c51/1"), name("CartPole-v1_1")], ["td3", "logs/c51", "other"]);
    }
}
