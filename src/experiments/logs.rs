use std::collections::VecDeque;
use std::path::Path;

use super::Writer;
use crate::Result;
use crate::environments::Episode;
use crate::logging::{CsvLogger, Logger, Monitor, Scalars, TensorBoardLogger};

const RECENT_EPISODES: usize = 100;

/// All the logs of a run, and the recent episodes that they sum up.
pub(super) struct Logs {
    loggers: Vec<Box<dyn Logger>>,
    monitor: Option<Monitor>,
    recent: VecDeque<Episode>,
    /// Their mean return, which is asked for at every step.
    recent_return: Option<f64>,
    episodes: u64,
}

impl Logs {
    pub fn open(
        folder: Option<&Path>,
        writers: &[Writer],
        mut loggers: Vec<Box<dyn Logger>>,
        environment: &str,
    ) -> Result<Self> {
        let mut monitor = None;
        if let Some(folder) = folder {
            if writers.contains(&Writer::TensorBoard) {
                loggers.push(Box::new(TensorBoardLogger::create(folder)?));
            }
            if writers.contains(&Writer::Csv) {
                loggers.push(Box::new(CsvLogger::create(folder.join("progress.csv"))?));
                monitor = Some(Monitor::create(folder.join("monitor.csv"), environment)?);
            }
        }
        Ok(Self { loggers, monitor, recent: VecDeque::new(), recent_return: None, episodes: 0 })
    }

    pub fn episode(&mut self, episode: Episode) -> Result<()> {
        if self.recent.len() == RECENT_EPISODES {
            self.recent.pop_front();
        }
        self.recent.push_back(episode);
        self.recent_return = self.recent_mean(|episode| episode.total_reward);
        self.episodes += 1;
        self.monitor.iter_mut().try_for_each(|monitor| monitor.episode(episode.total_reward, episode.length))
    }

    pub fn episodes(&self) -> u64 {
        self.episodes
    }

    pub fn recent_return(&self) -> Option<f64> {
        self.recent_return
    }

    pub fn recent_length(&self) -> Option<f64> {
        self.recent_mean(|episode| episode.length as f64)
    }

    fn recent_mean(&self, measure: fn(&Episode) -> f64) -> Option<f64> {
        (!self.recent.is_empty()).then(|| self.recent.iter().map(measure).sum::<f64>() / self.recent.len() as f64)
    }

    pub fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()> {
        self.monitor.iter_mut().try_for_each(Monitor::flush)?;
        self.loggers.iter_mut().try_for_each(|logger| logger.scalars(step, scalars))
    }

    pub fn text(&mut self, step: u64, name: &str, text: &str) -> Result<()> {
        self.loggers.iter_mut().try_for_each(|logger| logger.text(step, name, text))
    }
}
