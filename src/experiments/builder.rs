use std::path::PathBuf;
use std::str::FromStr;

use super::Experiment;
use crate::environments::EnvironmentFactory;
use crate::logging::Logger;
use crate::presets::Preset;
use crate::{Error, Result};

/// A kind of log in the run's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Writer {
    /// `tensorboard`: an event file.
    TensorBoard,
    /// `csv`: `monitor.csv` and `progress.csv`.
    Csv,
}

impl FromStr for Writer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "tensorboard" => Ok(Self::TensorBoard),
            "csv" => Ok(Self::Csv),
            _ => Err(Error::unknown(format!("unknown writer `{name}`"), name, ["tensorboard", "csv", "none"])),
        }
    }
}

/// Where a run's files go.
#[derive(Clone, Debug)]
pub(super) enum Place {
    /// In a folder under this one, named for the run.
    Under(PathBuf),
    Exactly(PathBuf),
    Nowhere,
}

/// Makes an [`Experiment`] with other than the usual options. None of them changes what is learned.
#[must_use]
pub struct ExperimentBuilder {
    pub(super) preset: Preset,
    pub(super) environment: EnvironmentFactory,
    pub(super) place: Place,
    pub(super) writers: Vec<Writer>,
    pub(super) loggers: Vec<Box<dyn Logger>>,
    pub(super) quiet: bool,
    pub(super) save_every: Option<u64>,
    pub(super) eval_every: Option<(u64, u64)>,
}

impl ExperimentBuilder {
    pub(super) fn new(preset: Preset, environment: &EnvironmentFactory) -> Self {
        Self {
            preset,
            environment: environment.clone(),
            place: Place::Under("runs".into()),
            writers: vec![Writer::TensorBoard, Writer::Csv],
            loggers: Vec::new(),
            quiet: false,
            save_every: None,
            eval_every: None,
        }
    }

    /// Puts the run's folder under this one, and not under `runs`. Its name follows from the environment, the
    /// agent, the seed and the settings that shape learning.
    pub fn logdir(self, folder: impl Into<PathBuf>) -> Self {
        Self { place: Place::Under(folder.into()), ..self }
    }

    /// Uses exactly this folder.
    pub fn run_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { place: Place::Exactly(folder.into()), ..self }
    }

    /// Writes no files at all.
    pub fn without_files(self) -> Self {
        Self { place: Place::Nowhere, ..self }
    }

    /// The logs to write. The default is all of them.
    pub fn writers(self, writers: impl IntoIterator<Item = Writer>) -> Self {
        Self { writers: writers.into_iter().collect(), ..self }
    }

    /// Sends the run's numbers to a logger of your own as well.
    pub fn logger(mut self, logger: impl Logger + 'static) -> Self {
        self.loggers.push(Box::new(logger));
        self
    }

    /// Prints nothing. Otherwise progress goes to standard error.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Keeps a numbered model every so many steps.
    pub fn save_every(self, steps: u64) -> Self {
        Self { save_every: Some(steps), ..self }
    }

    /// Plays `episodes` on environments of their own every so many steps, and keeps the model with the highest mean
    /// as `best.safetensors`.
    pub fn eval_every(self, steps: u64, episodes: u64) -> Self {
        Self { eval_every: Some((steps, episodes)), ..self }
    }

    /// Makes the environments and the run's folder.
    pub fn build(self) -> Result<Experiment> {
        Experiment::start(self)
    }
}

impl std::fmt::Debug for ExperimentBuilder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("ExperimentBuilder").field("place", &self.place).finish_non_exhaustive()
    }
}
