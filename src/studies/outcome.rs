use std::path::PathBuf;

use derive_more::{Deref, Display};

use crate::experiments::Needs;
use crate::{Error, ErrorKind, Result};

/// How one run of a study stands. It prints as its name, such as `CartPole-v1 ppo epochs=4 seed 1`.
#[derive(Clone, Debug, Display)]
#[display("{environment} {agent}{} seed {seed}", String::from_iter(settings.iter().map(|setting| format!(" {setting}"))))]
#[non_exhaustive]
pub struct Outcome {
    /// The environment's name.
    pub environment: String,
    /// The agent's name.
    pub agent: String,
    /// What the study set for this run, each as `key=value`.
    pub settings: Vec<String>,
    /// The run's seed.
    pub seed: u64,
    /// The run's folder, unless its settings were refused.
    pub run_dir: Option<PathBuf>,
    /// The memory and disk that the run takes, unless its settings were refused.
    pub needs: Option<Needs>,
    /// Whether the run has been trained and tested to the end.
    pub finished: bool,
    /// The mean return of its last hundred training episodes.
    pub recent_return: Option<f64>,
    /// The mean return of its last test.
    pub test_mean: Option<f64>,
    /// Whether its last test broke one of its `limits`.
    pub breaks_limits: bool,
    /// Why the run failed, or cannot start.
    pub error: Option<Error>,
}

/// How every run of a study stands. It acts as a slice.
#[derive(Clone, Debug, Deref)]
#[deref(forward)]
#[must_use = "some runs may have failed; `check` says so"]
pub struct Outcomes(pub(super) Vec<Outcome>);

impl Outcomes {
    /// An error that lists the runs that failed, if there are any.
    pub fn check(&self) -> Result<()> {
        let line = |outcome: &Outcome| Some(format!("\n  {outcome}: {}", outcome.error.as_ref()?));
        let failures: Vec<String> = self.iter().filter_map(line).collect();
        if failures.is_empty() {
            return Ok(());
        }
        let message = format!("{} of {} runs failed:{}", failures.len(), self.len(), failures.concat());
        let causes = self.iter().filter_map(|outcome| outcome.error.as_ref());
        Err(Error::new(ErrorKind::RunsFailed, message).with_source_of(causes))
    }
}
