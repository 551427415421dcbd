//! Finding a run's folder, and going on with the run in it.

use std::path::{Path, PathBuf};

use crate::datasets::DatasetFiles;
use crate::environments::EnvironmentFactory;
use crate::experiments::{Budget, ExperimentBuilder, SavedRun};
use crate::{Experiment, Result};

/// The folder that an experiment would take.
pub fn folder(builder: &mut ExperimentBuilder) -> Result<Option<PathBuf>> {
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

/// Moves an experiment to the folder that its first call of `train` would move it to.
pub fn choose_run(experiment: &mut Experiment, steps: u64) -> Result<()> {
    experiment.choose_run_for(Budget::Steps(steps))
}

/// A factory that has a dataset's spaces, and makes no environments.
pub fn stand_in_for_dataset(path: &Path) -> Result<EnvironmentFactory> {
    Ok(EnvironmentFactory::stand_in(DatasetFiles::open(path)?.task))
}

/// The stand-in of a run that has a dataset and no environment.
pub fn dataset_stand_in(run: &SavedRun) -> Result<Option<EnvironmentFactory>> {
    if run.is_on_dataset_alone() { run.environment().map(Some) } else { Ok(None) }
}
