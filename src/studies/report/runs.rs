//! Reads the runs under some paths.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::groups::one_line;
use super::monitor::{Episode, MAX_MAGNITUDE, Monitor};
use super::walk::{self, RunFiles};
use super::{Scoring, duplicates, external};
use crate::environments::AtariId;
use crate::experiments::{Length, Status};
use crate::logging::ProgressTable;
use crate::run_files::STATUS_FILE;
use crate::studies::statistics::mean;
use crate::{Error, Result};

const SCORED_EPISODES: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct ReportedRun {
    pub path: PathBuf,
    pub environment: String,
    pub agent: String,
    /// Other libraries' runs have neither a seed nor settings, and do not say whether they are finished.
    pub seed: Option<u64>,
    pub settings: BTreeMap<String, String>,
    pub is_finished: Option<bool>,
    /// When another library's run began, in seconds since 1970.
    pub start: Option<f64>,
    /// When one of our runs began, or 0 if its status does not say.
    pub started: f64,
    /// What random play on its task gave, if a study has noted that.
    pub behaviour: Option<String>,
    /// A hash of the user's code that it began with.
    pub code: Option<String>,
    pub breaks_limits: bool,
    pub steps: f64,
    pub seconds: f64,
    pub test_mean: Option<f64>,
    /// What stands for the mean of its last episodes, when a metric is in the place of its returns.
    pub training_mean: Option<f64>,
    /// The number of parallel environments, as far as that is known.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only a figure has curves"))]
    pub n_envs: usize,
    /// The episodes, in the order in which they ended.
    pub episodes: Vec<Episode>,
}

impl ReportedRun {
    pub fn score(&self, scoring: Scoring) -> Option<f64> {
        let last = self.episodes.iter().rev().take(SCORED_EPISODES).map(|episode| episode.total_reward);
        match scoring {
            Scoring::Test => self.test_mean,
            Scoring::Training => self.training_mean.or((!self.episodes.is_empty()).then(|| mean(last))),
        }
    }
}

/// Gives each run once, and warnings of what was left out. A run that cannot be read is an error only if none can.
pub(super) fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(Vec<ReportedRun>, Vec<String>)> {
    let folders: Vec<_> = walk::find(paths)?.into_par_iter().map(|found| read_folder(&found?)).collect();
    let (mut runs, mut failures, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for folder in folders {
        let (results, own_warnings) = folder.unwrap_or_else(|error| (vec![Err(error)], Vec::new()));
        warnings.extend(own_warnings);
        for result in results {
            match result {
                Ok(run) => runs.push(run),
                Err(error) => failures.push(error),
            }
        }
    }
    if runs.is_empty() {
        return Err(failures.swap_remove(0));
    }
    warnings.extend(failures.iter().map(|error| format!("a run is left out: {error}")));
    duplicates::separate_tasks(&mut runs);
    warnings.extend(duplicates::remove_copies(&mut runs));
    warnings.extend(duplicates::keep_latest(&mut runs));
    Ok((runs, warnings.iter().map(|warning| one_line(warning)).collect()))
}

/// Gives a folder's runs, and the warnings about its monitors.
fn read_folder(found: &RunFiles) -> Result<(Vec<Result<ReportedRun>>, Vec<String>)> {
    let status = Status::read(&found.path)?;
    let monitors = found.monitors.iter().map(|path| Monitor::read(path)).collect::<Result<Vec<_>>>()?;
    let warnings = monitors.iter().flat_map(|monitor| monitor.warnings.clone()).collect();
    let runs = match status {
        Some(status) => vec![own_run(found.path.clone(), status, merged(&monitors))],
        None => external::runs(found, monitors),
    };
    Ok((runs, warnings))
}

/// The episodes of one run's monitors, in the order of their ends.
pub(super) fn merged(monitors: &[Monitor]) -> Vec<Episode> {
    let first_start = monitors.iter().filter_map(|monitor| monitor.start).fold(f64::INFINITY, f64::min);
    let mut episodes: Vec<Episode> = Vec::new();
    for monitor in monitors {
        let delay = monitor.start.map_or(0.0, |start| start - first_start);
        // Each file is of one parallel environment, and they all step together.
        let (time, step) = (|own: &Episode| own.time + delay, |own: &Episode| own.step * monitors.len() as f64);
        episodes.extend(monitor.episodes.iter().map(|own| Episode { time: time(own), step: step(own), ..*own }));
    }
    episodes.sort_by(|left, right| left.time.total_cmp(&right.time));
    episodes
}

/// Gives each episode the step at which it ended, from `progress.csv`. Our monitor mixes the episodes of all parallel
/// environments, so a sum of its lengths leaves out the episodes under way.
fn assign_steps(folder: &Path, episodes: &mut [Episode]) -> Result<()> {
    let (mut placed, mut last_step) = (0, 0);
    for (step, ended) in ProgressTable::read(folder)?.column("time/episodes") {
        let new = episodes.get_mut(placed..(ended as usize).min(episodes.len())).unwrap_or_default();
        let spacing = step.saturating_sub(last_step) as f64 / new.len() as f64;
        for (episode, count) in new.iter_mut().zip(1..) {
            episode.step = last_step as f64 + spacing * f64::from(count);
        }
        (placed, last_step) = (placed + new.len(), step);
    }
    episodes[placed..].iter_mut().for_each(|episode| episode.step = episode.step.max(last_step as f64));
    Ok(())
}

fn own_run(path: PathBuf, status: Status, mut episodes: Vec<Episode>) -> Result<ReportedRun> {
    if let Some(test) = status.test.filter(|test| test.mean.abs() > MAX_MAGNITUDE) {
        let (file, mean) = (path.join(STATUS_FILE), test.mean);
        return Err(Error::format(format!("{}: the test's mean is {mean:e}, past the limit of 1e15", file.display())));
    }
    assign_steps(&path, &mut episodes)?;
    let schedule_steps = Length::stored(&path, Some(&status)).map(|length| length.schedule_steps);
    let extended_from =
        status.first_call.map(|call| call.schedule_steps).filter(|&steps| Some(steps) != schedule_steps);
    let Status { environment, agent, seed, budget, steps, seconds, finished, test, mut settings, options, .. } = status;
    settings.retain(|key, _| !["seed", "environment", "observations", "actions", "schedule_steps"].contains(&&key[..]));
    // However it was asked for, a schedule sets a run apart only where it is not as long as the budget.
    let schedule_steps = schedule_steps.filter(|&steps| steps != budget);
    settings.extend(schedule_steps.map(|steps| ("schedule_steps".to_owned(), steps.to_string())));
    settings.extend(extended_from.map(|steps| ("extended_from".to_owned(), steps.to_string())));
    settings.insert("steps".to_owned(), budget.to_string());
    if let Some(own) = options.and_then(|options| options.eval_environment) {
        let name = (own.name != environment).then_some(own.name);
        settings.insert("eval_env".to_owned(), Vec::from_iter(name.into_iter().chain(own.options)).join(","));
    }
    let logged = episodes.last().map_or(0.0, |last| last.step);
    Ok(ReportedRun {
        path,
        environment: canonical_name(&environment),
        agent,
        seed: Some(seed),
        n_envs: settings.get("n_envs").and_then(|count| count.parse().ok()).unwrap_or(1),
        settings,
        is_finished: Some(finished),
        started: status.started.unwrap_or(0.0),
        behaviour: status.fingerprint.behaviour,
        code: status.fingerprint.code,
        breaks_limits: status.test.is_some_and(|test| test.breaks_limits),
        steps: logged.max(steps as f64),
        seconds: if finished { seconds } else { episodes.last().map_or(seconds, |last| last.time) },
        test_mean: test.map(|test| test.mean),
        episodes,
        ..ReportedRun::default()
    })
}

/// One name for all the ids of a task, so that their runs share a panel.
pub(super) fn canonical_name(id: &str) -> String {
    let id = id.strip_prefix("gymnasium:").unwrap_or(id);
    let bare = id.strip_suffix("NoFrameskip-v4").filter(|game| AtariId::parse(game).is_some());
    bare.unwrap_or(id).to_owned()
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
        let mut episodes = read([folder.path()]).unwrap().0.remove(0).episodes;
        assert_eq!(episodes.iter().map(|episode| episode.step).collect::<Vec<_>>(), [1000.0, 1000.0, 1200.0]);
        write(crate::logging::PROGRESS_FILE, "time/total_timesteps,time/episodes\n7000,0\n8000,2\n8000,\n");
        assign_steps(folder.path(), &mut episodes).unwrap();
        assert_eq!(episodes.iter().map(|episode| episode.step).collect::<Vec<_>>(), [7500.0, 8000.0, 8000.0]);
    }
}
