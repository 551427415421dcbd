//! Finding a run's folder, and going on with the run in it.

use std::path::PathBuf;

use crate::environments::EnvironmentFactory;
use crate::experiments::{ExperimentBuilder, SavedRun};
use crate::{Experiment, Result};

/// The folder that an experiment would take.
pub fn folder(builder: &ExperimentBuilder) -> Result<Option<PathBuf>> {
    builder.folder()
}

/// What an experiment's calls of `train` have left of its preset's budget.
pub fn budget_left(experiment: &Experiment) -> u64 {
    experiment.budget_left()
}

/// The options of a run's environment, if they and its name make it again.
pub fn environment_options(run: &SavedRun) -> Option<Vec<String>> {
    run.has_named_environment().then(|| run.environment_options())
}

/// Starts to go on with a run of a built-in preset.
pub fn resume(run: &SavedRun, environment: &EnvironmentFactory) -> Result<ExperimentBuilder> {
    run.resume_with(run.preset_among(&[], |builder, _| Ok(builder))?, environment)
}
