//! The episodes of an evaluation as a table, and the paired difference between two such tables.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::{EpisodeInfo, Evaluation};
use crate::checkpoint::write_atomically;
use crate::error::{ensure, warn};
use crate::logging::{label, significant};
use crate::run_files::check_overwrite;
use crate::{Error, Result};

/// How much higher a number is for one agent than for another, over the same episodes. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The [column](Evaluation::columns) that is compared.
    pub column: String,
    /// The mean of the episodes' differences.
    pub mean: f64,
    /// The 95% interval of that mean, by Student's t. One episode gives none. It allows for the luck of the episodes, and not for
    /// that of training.
    pub interval: Option<(f64, f64)>,
    /// The number of pairs.
    pub episodes: usize,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { column, mean, interval, episodes } = self;
        write!(formatter, "`{column}` differs by {:+} over the same {episodes} episodes", significant(*mean))?;
        let Some((low, high)) = *interval else { return Ok(()) };
        write!(formatter, " (95% interval {:+} to {:+})", significant(low), significant(high))
    }
}

impl Evaluation {
    /// The seed that each episode was reset with. Where a vector environment has one seed for all, its episodes share that.
    pub fn seeds(&self) -> Vec<u64> {
        self.infos.iter().map(|info| info.seed).collect()
    }

    /// Named columns with a value for each episode: `return` and `length`, then `info/NAME` for each number of the last step's
    /// `info`, which is NaN where an episode lacks it, and `sum/NAME` for its sum over the steps. A game has only its last `info`.
    pub fn columns(&self) -> Vec<(String, Vec<f64>)> {
        let mut columns = vec![
            ("return".to_owned(), self.episodes.iter().map(|episode| episode.total_reward).collect()),
            ("length".to_owned(), self.episodes.iter().map(|episode| episode.length as f64).collect()),
        ];
        type Numbers = fn(&EpisodeInfo) -> &std::collections::BTreeMap<String, Option<f64>>;
        let kinds: [(_, Numbers, _); 2] = [("info/", |own| &own.last, f64::NAN), ("sum/", |own| &own.sums, 0.0)];
        for (prefix, numbers, absent) in kinds {
            for name in BTreeSet::from_iter(self.infos.iter().flat_map(|info| numbers(info).keys())) {
                let values =
                    self.infos.iter().map(|info| numbers(info).get(name).map_or(absent, |own| own.unwrap_or(f64::NAN)));
                columns.push((label(prefix, name), values.collect()));
            }
        }
        columns
    }

    /// Writes the seeds and the [`columns`](Self::columns) as CSV.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        check_overwrite(path.as_ref(), None)?;
        let (columns, mut writer) = (self.columns(), csv::Writer::from_writer(Vec::new()));
        let names = columns.iter().map(|(name, _)| name.as_str());
        writer.write_record(["seed"].into_iter().chain(names)).map_err(Error::invalid)?;
        for (row, seed) in self.seeds().into_iter().enumerate() {
            let values =
                Vec::from_iter(columns.iter().map(|(_, values)| Some(values[row]).filter(|own| !own.is_nan())));
            writer.serialize((seed, values)).map_err(Error::invalid)?;
        }
        write_atomically(path.as_ref(), &writer.into_inner().map_err(Error::invalid)?)
    }

    /// How much higher one of the [`columns`](Self::columns), such as `return`, is here than in `baseline`, which must have played
    /// the same seeds. Pairing the episodes takes out the luck that they share.
    pub fn compare(&self, baseline: &Self, column: &str) -> Result<Difference> {
        ensure!(!self.is_cut() && !baseline.is_cut(), "an evaluation that was cut short cannot be compared");
        ensure!(
            self.seeds() == baseline.seeds(),
            "the two evaluations are of different episodes, so they cannot be paired; give both the same seeds"
        );
        if let Some(difference) = self.option_that_differs(|key| baseline.options.get(key)) {
            warn(format!("the baseline has played another environment: {difference}"));
        }
        let differences =
            self.column(column)?.into_iter().zip(baseline.column(column)?).map(|(own, other)| own - other);
        let differences = Vec::from_iter(differences);
        let (episodes, count) = (differences.len(), differences.len() as f64);
        let mean = differences.iter().sum::<f64>() / count;
        let variance = differences.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let half_width = (episodes > 1).then(|| t_quantile(episodes - 1) * (variance / count).sqrt());
        let interval = half_width.map(|half_width| (mean - half_width, mean + half_width));
        Ok(Difference { column: column.to_owned(), mean, interval, episodes })
    }

    fn column(&self, name: &str) -> Result<Vec<f64>> {
        let columns = self.columns();
        let Some((_, values)) = columns.iter().find(|(known, _)| known == name) else {
            let is_of_info = columns.iter().any(|(known, _)| known.strip_prefix("sum/") == Some(name));
            ensure!(!is_of_info, "say `info/{name}` for the last value of `{name}`, or `sum/{name}` for its sum");
            let known = columns.iter().map(|(known, _)| known);
            return Err(Error::unknown(format!("the episodes have no column `{name}`"), name, known));
        };
        match values.iter().position(|value| value.is_nan()) {
            Some(episode) => {
                Err(Error::invalid(format!("episode {episode} has no finite `{name}`, so it cannot be compared")))
            }
            None => Ok(values.clone()),
        }
    }
}

/// The 97.5th percentile of Student's t. Past the table it is by the Cornish-Fisher expansion, and within a ten-thousandth.
fn t_quantile(degrees_of_freedom: usize) -> f64 {
    const FIRST: [f64; 6] = [12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912];
    const TERMS: [f64; 5] = [1.959964, 2.372272, 2.822500, 2.555850, 1.589534];
    let expansion = || TERMS.iter().rev().fold(0.0, |sum, term| sum / degrees_of_freedom as f64 + term);
    FIRST.get(degrees_of_freedom - 1).copied().unwrap_or_else(expansion)
}
