//! Where the numbers of a run go.

mod averages;
mod monitor;
mod positions;
mod progress_csv;
mod tensorboard;

pub use averages::Averages;
pub(crate) use monitor::Monitor;
pub(crate) use positions::LogPositions;
pub(crate) use progress_csv::{CsvLogger, ProgressTable};
pub(crate) use tensorboard::{TensorBoardLogger, is_event_file};

use crate::Result;

pub(crate) const MONITOR_FILE: &str = "monitor.csv";
pub(crate) const PROGRESS_FILE: &str = "progress.csv";

/// Named numbers from one moment of a run, such as `train/loss`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scalars(Vec<(String, f64)>);

impl Scalars {
    /// Sets the number of this name.
    pub fn set(&mut self, name: &str, value: impl Into<f64>) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, current)) => *current = value.into(),
            None => self.0.push((name.to_owned(), value.into())),
        }
    }

    /// The number of this name, if it was set.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The names and numbers, in the order in which they were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }
}

/// Takes the numbers of a run as it goes.
pub trait Logger {
    /// Records the numbers that hold after `step` environment steps. An error stops the run, after a checkpoint.
    fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()>;

    /// Records a text, such as the run's settings. A logger with no place for text passes over it.
    fn text(&mut self, step: u64, name: &str, text: &str) -> Result<()> {
        let _ = (step, name, text);
        Ok(())
    }

    /// Says that the run goes on from a checkpoint at `step`, so any numbers from after that will come again.
    fn resume(&mut self, step: u64) -> Result<()> {
        let _ = step;
        Ok(())
    }
}

/// Seconds since 1970.
pub(crate) fn unix_time() -> f64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0.0, |elapsed| elapsed.as_secs_f64())
}

/// A number with three significant digits, for a message.
pub(crate) fn significant(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

const LONGEST_NAME: usize = 200;

/// A user's name as the logs have it. After the prefix, no spreadsheet takes it for a formula.
pub(crate) fn label(prefix: &str, name: &str) -> String {
    let plain = name.chars().take(LONGEST_NAME).map(|letter| if letter.is_control() { ' ' } else { letter });
    prefix.chars().chain(plain).collect()
}
