mod baselines;
#[cfg(feature = "cli")]
mod curves;
mod duplicates;
mod external;
#[cfg(feature = "cli")]
mod figure;
mod groups;
mod labels;
mod layout;
mod metric;
mod monitor;
#[cfg(feature = "cli")]
mod page;
mod runs;
mod table;
mod walk;
mod warnings;

use std::path::Path;
use std::sync::OnceLock;

pub use baselines::Baseline;
use groups::Group;
use strum::{EnumIter, IntoStaticStr};
pub use table::{Comparison, Rank, Row, Table};

use crate::checkpoint::write_atomically;
use crate::error::ensure;
use crate::{Error, Result};

/// What a run's score is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, EnumIter, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Scoring {
    /// The mean return of its final test.
    Test,
    /// The mean return of its last 100 training episodes, which is all that a `monitor.csv` can tell.
    Training,
}

/// What learning curves are drawn against.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Axis {
    Steps,
    Time,
}

/// Runs that have been read from their folders, and grouped by environment and by the settings that differ.
#[derive(Clone, Debug)]
pub struct Report {
    groups: Vec<Group>,
    /// Warnings about the rows and runs that were left out as they were read.
    warnings: Vec<String>,
    scoring: Scoring,
    /// A column of the logs, in place of the return.
    metric: Option<String>,
    is_lowest_best: bool,
    baselines: Vec<Baseline>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only a figure has axes"))]
    pub(crate) axis: Axis,
    table: OnceLock<Table>,
}

fn default_scoring(groups: &[Group]) -> Scoring {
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
        let (scoring, table) = (default_scoring(&groups), OnceLock::new());
        Ok(Self {
            groups,
            warnings,
            scoring,
            metric: None,
            is_lowest_best: false,
            baselines: Vec::new(),
            axis: Axis::Steps,
            table,
        })
    }

    /// Reports a number in the runs' `progress.csv`, in place of the return. `name` is a number of the environment's `info`,
    /// one that a callback has logged or sent, or a whole column's name, such as `eval/mean_reward`. Runs are scored by its mean in their
    /// tests if all have that, and otherwise by its last value.
    ///
    /// A number of `info` is averaged over every step that had it. `info/NAME` is its value at the ends of episodes alone, which is also
    /// what `is_success` and `success` mean.
    pub fn of_metric(mut self, name: &str) -> Result<Self> {
        ensure!(self.baselines.is_empty(), "choose the metric before adding a baseline, whose score is of that metric");
        let runs = self.groups.iter_mut().flat_map(|group| group.finished.iter_mut().chain(&mut group.unfinished));
        self.metric = Some(metric::replace_returns(runs.collect(), name)?);
        let scoring = default_scoring(&self.groups);
        Ok(self.scored_by(scoring))
    }

    /// Counts the lowest score as the best, as for a cost.
    #[must_use]
    pub fn lowest_first(self) -> Self {
        Self { is_lowest_best: true, table: OnceLock::new(), ..self }
    }

    /// Scores runs this way. Runs that have no such score are flagged.
    #[must_use]
    pub fn scored_by(self, scoring: Scoring) -> Self {
        Self { scoring, table: OnceLock::new(), ..self }
    }

    /// The report's scores and statistics, which print as a table for a terminal.
    pub fn table(&self) -> &Table {
        self.table.get_or_init(|| Table::of(self))
    }

    /// The learning curves, as SVG.
    #[cfg(feature = "cli")]
    pub(crate) fn svg(&self) -> Result<String> {
        figure::Figure::of(self).svg()
    }

    /// Writes the table as `.csv`. With the `cli` feature, writes the curves as `.png` or `.svg`, or both as `.html`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let bytes = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => layout::csv(self.table())?,
            #[cfg(feature = "cli")]
            Some("png") => figure::Figure::of(self).png()?,
            #[cfg(feature = "cli")]
            Some("svg") => self.svg()?.into_bytes(),
            #[cfg(feature = "cli")]
            Some("html" | "htm") => page::html(self)?.into_bytes(),
            #[cfg(not(feature = "cli"))]
            Some("png" | "svg" | "html" | "htm") => return Err(crate::features::CLI.missing("drawing a report")),
            _ => return Err(Error::invalid(format!("{} must end in .png, .svg, .csv or .html", path.display()))),
        };
        write_atomically(path, &bytes)
    }
}
