use std::path::PathBuf;

use clap::Args;

use super::output::print;
use crate::run_files::check_overwrite;
use crate::settings::variant;
use crate::studies::{self, Axis, Scoring};
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Report {
    /// Folders of runs, or monitor.csv files of Stable-Baselines3 or Baselines
    #[arg(value_name = "DIR", required = true)]
    paths: Vec<PathBuf>,
    /// Also write the curves (.png, .svg), the table (.csv) or both (.html). It may be given more than once
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// Draw the curves against steps or time
    #[arg(long, value_name = "AXIS", default_value = "steps", value_parser = |name: &str| variant::<Axis>("axis", name))]
    against: Axis,
    /// Score runs by their final test, or by the end of their training [default: test, if all have one]
    #[arg(long, value_name = "test|training", value_parser = |name: &str| variant::<Scoring>("score", name))]
    score: Option<Scoring>,
    /// Plot and rank by a number of the environment's info, or any column of progress.csv, in place of the return
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Count the lowest score as the best
    #[arg(long)]
    lowest: bool,
    /// Draw a score as a line, and compare the runs with it, as in rule=-12.9. Among several environments, write rule@ENV=-12.9
    #[arg(long, value_name = "LABEL=SCORE", value_parser = baseline)]
    baseline: Vec<(String, f64)>,
    /// Print the table as one JSON object
    #[arg(long)]
    json: bool,
}

fn baseline(text: &str) -> Result<(String, f64)> {
    let parts =
        text.rsplit_once('=').and_then(|(label, score)| Some((label.trim().to_owned(), score.trim().parse().ok()?)));
    parts.ok_or_else(|| Error::invalid("write it as LABEL=SCORE"))
}

impl Report {
    pub fn run(self) -> Result<()> {
        self.out.iter().try_for_each(|path| check_overwrite(path, None))?;
        let mut report = studies::Report::load(&self.paths)?;
        report.axis = self.against;
        if let Some(metric) = &self.metric {
            report = report.of_metric(metric)?;
        }
        if let Some(scoring) = self.score {
            report = report.scored_by(scoring);
        }
        for (name, score) in &self.baseline {
            let (label, environment) =
                name.split_once('@').map_or((&name[..], None), |(label, own)| (label, Some(own)));
            report = report.with_baseline_score(label, environment, *score)?;
        }
        let report = if self.lowest { report.lowest_first() } else { report };
        self.out.iter().try_for_each(|path| report.save(path))?;
        let table = report.table();
        print(if self.json { serde_json::to_string(table).map_err(Error::invalid)? } else { table.to_string() })
    }
}
