//! What Python asks of studies and of imitation.

use std::path::{Path, PathBuf};

use crate::environments::EnvironmentFactory;
use crate::experiments::{Dataset, Imitation, ImitationResult, portable};
use crate::run_files::check_overwrite;
use crate::settings::variant;
use crate::studies::{Report, Runner, Search};
use crate::{Error, Preset, Result};

/// Trains a clone and saves it. Ctrl-C saves the best epoch so far.
pub fn imitate(imitation: &Imitation, preset: &mut Preset, dataset: &Dataset, out: &Path) -> Result<ImitationResult> {
    imitation.run_and_save(preset, dataset, out, false)
}

/// A name as a part of a file's.
pub fn file_name(name: &str) -> String {
    portable(name)
}

/// Whether two factories are of one task, with the same options.
pub fn is_same_task(one: &EnvironmentFactory, other: &EnvironmentFactory) -> bool {
    one.name() == other.name() && one.options() == other.options()
}

/// A search by this method, with or without pruning.
pub fn with_method(mut search: Search, method: &str, prunes: bool) -> Result<Search> {
    (search.settings.method, search.settings.prunes) = (variant("method", method)?, prunes);
    Ok(search)
}

/// The folder of a search's runs.
pub fn search_folder(search: &Search, runner: &Runner) -> PathBuf {
    search.folder(runner)
}

/// A report whose curves are drawn against this axis, and whose runs are scored this way if one is named.
pub fn with_axis_and_scoring(mut report: Report, axis: &str, scoring: Option<&str>) -> Result<Report> {
    report.axis = variant("axis", axis)?;
    Ok(if let Some(name) = scoring { report.scored_by(variant("score", name)?) } else { report })
}

/// A report's table, as JSON.
pub fn table_json(report: &Report) -> Result<String> {
    serde_json::to_string(report.table()).map_err(Error::invalid)
}

/// A report's curves, as SVG.
pub fn svg(report: &Report) -> Result<String> {
    report.svg()
}

/// Writes a report, but not over one of a run's files.
pub fn save_report(report: &Report, path: &Path) -> Result<()> {
    check_overwrite(path, None).and_then(|()| report.save(path))
}
