use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use super::diagnosis::History;
use super::metrics::{Metrics, RECENT_EPISODES};
use super::{Evaluation, Progress, Writer};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Episode, Info, SUCCESS, VectorEnvironment};
use crate::logging::{CsvLogger, Logger, MONITOR_FILE, Monitor, PROGRESS_FILE, Scalars, TensorBoardLogger, label};
use crate::{Error, Result};

/// All the logs of a run, and the recent episodes that they sum up.
#[derive(Default)]
pub(super) struct Logs {
    pub loggers: Vec<Box<dyn Logger>>,
    /// How many of those are the user's. They come first.
    own_loggers: usize,
    /// What one of the user's has failed with. The run stops with that once it is saved, since a server's fault must not lose it.
    pub failure: Option<Error>,
    monitor: Option<Monitor>,
    recent: VecDeque<Episode>,
    /// Their mean return, which is asked for at every step.
    pub recent_return: Option<f64>,
    pub episodes: u64,
    /// Whether each recent episode succeeded, if the environment says.
    successes: VecDeque<bool>,
    /// The environment's numbers, and those of callbacks.
    pub info: Metrics,
    pub custom: Metrics,
    /// The last finite value under each name that is not a time.
    pub latest: BTreeMap<String, f64>,
    /// A checkpoint lacks this, and a resumed run reads it from `progress.csv`.
    pub history: History,
}

impl Logs {
    pub fn new(loggers: Vec<Box<dyn Logger>>) -> Self {
        Self { own_loggers: loggers.len(), loggers, ..Self::default() }
    }

    /// Forgets the run, and the logs in its folder.
    pub fn start_over(&mut self) {
        self.loggers.truncate(self.own_loggers);
        *self = Self::new(std::mem::take(&mut self.loggers));
    }

    /// Adds the logs in a run's folder, each from where it ends.
    pub fn write_to(&mut self, folder: &Path, writers: &[Writer], environment: &str) -> Result<()> {
        if writers.contains(&Writer::TensorBoard) {
            self.loggers.push(Box::new(TensorBoardLogger::new(folder)));
        }
        if writers.contains(&Writer::Csv) {
            self.history = History::read(folder)?;
            self.loggers.push(Box::new(CsvLogger::open(folder.join(PROGRESS_FILE))?));
            self.monitor = Some(Monitor::open(folder.join(MONITOR_FILE), environment)?);
        }
        Ok(())
    }

    /// Logs an episode that has ended, with its last `info`.
    pub fn episode(&mut self, episode: Episode, info: &Info) -> Result<()> {
        if self.recent.len() == RECENT_EPISODES {
            self.recent.pop_front();
        }
        self.recent.push_back(episode);
        self.recent_return = self.recent_mean(|episode| episode.total_reward);
        self.episodes += 1;
        let Some(monitor) = &mut self.monitor else { return Ok(()) };
        let metrics =
            info.iter().filter(|(name, _)| self.info.has(name)).map(|(name, value)| (label("info/", name), value));
        monitor.episode(episode.total_reward, episode.length, &Vec::from_iter(metrics))
    }

    /// Takes the `info` that a step has come to.
    #[inline]
    pub fn step(&mut self, info: &Info, ends_episode: bool) {
        info.iter().for_each(|(name, value)| self.info.add(name, value, ends_episode));
        if ends_episode {
            self.successes.extend(SUCCESS.iter().find_map(|name| info.get(name)).map(|success| success != 0.0));
            self.successes.drain(..self.successes.len().saturating_sub(RECENT_EPISODES));
        }
    }

    fn recent_mean(&self, measure: fn(&Episode) -> f64) -> Option<f64> {
        (!self.recent.is_empty()).then(|| self.recent.iter().map(measure).sum::<f64>() / self.recent.len() as f64)
    }

    /// The names are Stable-Baselines3's, so that tools made for its logs read ours.
    pub fn summary(&self, progress: &Progress, seconds: f64) -> Scalars {
        let mut scalars = Scalars::default();
        scalars.set("time/episodes", progress.episodes as f64);
        scalars.set("time/fps", progress.steps_per_second.round());
        scalars.set("time/time_elapsed", seconds);
        if let Some((mean, length)) = self.recent_return.zip(self.recent_mean(|episode| episode.length as f64)) {
            scalars.set("rollout/ep_rew_mean", mean);
            scalars.set("rollout/ep_len_mean", length);
        }
        if !self.successes.is_empty() {
            let succeeded = self.successes.iter().filter(|&&success| success).count();
            scalars.set("rollout/success_rate", succeeded as f64 / self.successes.len() as f64);
        }
        scalars.set("train/n_updates", progress.updates as f64);
        scalars
    }

    /// Logs a row of `scalars`, and after them the numbers of the environments and the callbacks.
    pub fn progress(&mut self, step: u64, mut scalars: Scalars, envs: Option<&VectorEnvironment>) -> Result<()> {
        self.info.report_recent("rollout/info/", &mut scalars);
        self.info.report_means("rollout/step_info/", &mut scalars);
        self.custom.report_means("custom/", &mut scalars);
        let parameters = envs.into_iter().flat_map(VectorEnvironment::parameters);
        parameters.for_each(|(name, value)| scalars.set(&label("parameters/", name), value));
        self.scalars(step, &scalars)
    }

    pub fn evaluation(&mut self, step: u64, stage: &str, evaluation: &Evaluation) -> Result<()> {
        self.scalars(step, &evaluation.scalars(stage))
    }

    fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()> {
        let kept = scalars.iter().filter(|(name, value)| value.is_finite() && !name.starts_with("time/"));
        self.latest.extend(kept.map(|(name, value)| (name.to_owned(), value)));
        self.history.add(step, scalars);
        self.flush()?;
        let (own, built_in) = self.loggers.split_at_mut(self.own_loggers);
        built_in.iter_mut().try_for_each(|logger| logger.scalars(step, scalars))?;
        if let Err(error) = own.iter_mut().try_for_each(|logger| logger.scalars(step, scalars)) {
            self.failure.get_or_insert(error.context("the logger"));
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.monitor.iter_mut().try_for_each(Monitor::flush)
    }
}

impl Checkpoint for Logs {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("recent", &mut self.recent)?;
        self.recent_return = self.recent_mean(|episode| episode.total_reward);
        if archive.holds("successes") {
            archive.value("successes", &mut self.successes)?;
        }
        archive.unless_default("info", &mut self.info)?;
        archive.unless_default("custom", &mut self.custom)?;
        archive.unless_default("latest", &mut self.latest)?;
        archive.value("episodes", &mut self.episodes)
    }
}
