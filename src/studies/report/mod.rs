#[cfg(feature = "cli")]
mod curves;
mod duplicates;
#[cfg(feature = "cli")]
mod figure;
mod groups;
mod labels;
mod layout;
mod metric;
mod monitor;
mod others;
#[cfg(feature = "cli")]
mod page;
mod repeated;
mod runs;
mod table;
mod walk;
mod warnings;

use std::path::Path;
use std::str::FromStr;
use std::sync::OnceLock;

use groups::Group;
pub use table::{Comparison, Rank, Row, Table};

use crate::checkpoint::write_atomically;
use crate::{Error, Result};

/// What a run's score is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scoring {
    /// The mean return of its final test.
    Test,
    /// The mean return of its last 100 training episodes, which is all that a `monitor.csv` can tell.
    Training,
}

/// What learning curves are drawn against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axis {
    /// Environment steps.
    #[default]
    Steps,
    /// The clock.
    Time,
}

/// Runs that have been read from their folders, and grouped by environment and by the settings that differ.
#[derive(Clone, Debug)]
pub struct Report {
    groups: Vec<Group>,
    /// Of the rows and runs that were left out as they were read.
    warnings: Vec<String>,
    scoring: Scoring,
    measure: Measure,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only a figure has axes"))]
    axis: Axis,
    table: OnceLock<Table>,
}

/// What runs are scored by.
#[derive(Clone, Debug, Default)]
struct Measure {
    /// A column of the logs, in place of the return.
    metric: Option<String>,
    is_lowest_best: bool,
}

fn usual_scoring(groups: &[Group]) -> Scoring {
    let all_tested = groups::counted(groups).all(|(_, runs)| runs.iter().all(|run| run.test_mean.is_some()));
    if all_tested { Scoring::Test } else { Scoring::Training }
}

impl Report {
    /// Reads every run under these paths: this crate's folders, and folders or files of `*monitor.csv` from
    /// Stable-Baselines3 or Baselines. Runs are scored by their tests if all that count have one.
    ///
    /// A run that cannot be read is left out with a warning, and is an error only if no other can be.
    pub fn load(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let (runs, warnings) = runs::read(paths)?;
        let groups = groups::of(runs);
        let (scoring, measure) = (usual_scoring(&groups), Measure::default());
        Ok(Self { groups, warnings, scoring, measure, axis: Axis::Steps, table: OnceLock::new() })
    }

    /// The same report of a number in the runs' `progress.csv`, in place of the return. `name` is a number of the environment's `info`,
    /// one that a callback has logged or sent, or a whole column's name, such as `eval/mean_reward`. Runs are scored by its mean in their
    /// tests if all have that, and otherwise by its last value.
    ///
    /// A number of `info` is averaged over every step that had it. `info/NAME` is its value at the ends of episodes alone, which is also
    /// what `is_success` and `success` mean.
    pub fn of_metric(mut self, name: &str) -> Result<Self> {
        let runs = self.groups.iter_mut().flat_map(|group| group.finished.iter_mut().chain(&mut group.unfinished));
        self.measure.metric = Some(metric::replace_returns(runs.collect(), name)?);
        let scoring = usual_scoring(&self.groups);
        Ok(self.scored_by(scoring))
    }

    /// The same report, in which the lowest score is the best, as for a cost.
    #[must_use]
    pub fn lowest_first(self) -> Self {
        Self { measure: Measure { is_lowest_best: true, ..self.measure }, table: OnceLock::new(), ..self }
    }

    /// The same report, with runs scored this way. Those that have no such score are flagged.
    #[must_use]
    pub fn scored_by(self, scoring: Scoring) -> Self {
        Self { scoring, table: OnceLock::new(), ..self }
    }

    /// The same report, with its curves drawn against this.
    #[must_use]
    pub fn against(self, axis: Axis) -> Self {
        Self { axis, ..self }
    }

    /// Its scores and statistics. They print as a table for a terminal.
    pub fn table(&self) -> &Table {
        self.table.get_or_init(|| Table::of(&self.groups, self.scoring, &self.measure, &self.warnings))
    }

    /// Writes the table as `.csv`. With the `cli` feature, writes the curves as `.png` or `.svg`, or both as `.html`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let bytes = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => layout::csv(self.table())?,
            #[cfg(feature = "cli")]
            Some("png") => figure::Figure::of(self).png()?,
            #[cfg(feature = "cli")]
            Some("svg") => figure::Figure::of(self).svg()?.into_bytes(),
            #[cfg(feature = "cli")]
            Some("html" | "htm") => page::html(self)?.into_bytes(),
            #[cfg(not(feature = "cli"))]
            Some("png" | "svg" | "html" | "htm") => return Err(crate::features::CLI.missing("drawing a report")),
            _ => return Err(Error::invalid(format!("{} must end in .png, .svg, .csv or .html", path.display()))),
        };
        write_atomically(path, &bytes)
    }
}

impl FromStr for Scoring {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::settings::choose("score", name, &[("test", Self::Test), ("training", Self::Training)])
    }
}

impl FromStr for Axis {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::settings::choose("axis", name, &[("steps", Self::Steps), ("time", Self::Time)])
    }
}
