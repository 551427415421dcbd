//! A plant's log, with a row for each step, as a dataset.

mod csv_file;
mod values;

use std::collections::HashSet;
use std::path::Path;

use self::values::RowReader;
use crate::Result;
use crate::datasets::DatasetWriter;
use crate::environments::{Action, EnvironmentFactory, Observation, State, Transition};
use crate::error::ensure;

/// Names the columns of a log. A row has an observation, the action that was taken there, and the reward that followed.
///
/// A step ends in the next row's observation. So the last row of an episode gives only its final observation, unless it is
/// [terminated](Self::terminated) or the log has [next observations](Self::next_observations). With no column that ends episodes, the log is one episode.
///
/// ```
/// use autodidact::environments::{EnvironmentFactory, Space};
/// use autodidact::experiments::{Dataset, LogFormat, LogImporter};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let boiler = EnvironmentFactory::from_spaces("Boiler", Space::vector(1), Space::bounded([0.0], [100.0]))?;
/// let mut log = LogImporter::create(&folder, &boiler, LogFormat::new(["kelvin"], ["valve"], "profit"))?;
/// for row in [[350.0, 40.0, 1.5], [352.0, 35.0, 1.0], [353.0, 30.0, 0.5]] {
///     log.add_row(&row)?;
/// }
/// log.finish()?;
/// assert_eq!(Dataset::load(&folder)?.steps(), 2);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LogFormat {
    observations: Vec<String>,
    actions: Vec<String>,
    reward: String,
    pub(crate) terminated: Option<String>,
    pub(crate) truncated: Option<String>,
    pub(crate) episode: Option<String>,
    next_observations: Vec<String>,
}

fn names(columns: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    columns.into_iter().map(Into::into).collect()
}

impl LogFormat {
    /// The values of an observation and of an action are in the order of their spaces' parts, and in the task's own units.
    pub fn new(
        observations: impl IntoIterator<Item = impl Into<String>>,
        actions: impl IntoIterator<Item = impl Into<String>>,
        reward: impl Into<String>,
    ) -> Self {
        let (observations, actions, reward) = (names(observations), names(actions), reward.into());
        Self {
            observations,
            actions,
            reward,
            terminated: None,
            truncated: None,
            episode: None,
            next_observations: vec![],
        }
    }

    /// A column that is 1 where the row's action has brought the task to a true end, and otherwise 0.
    pub fn terminated(self, column: impl Into<String>) -> Self {
        Self { terminated: Some(column.into()), ..self }
    }

    /// A column that is 1 in the last row of an episode that was cut short, as by a time limit or a gap in the log.
    pub fn truncated(self, column: impl Into<String>) -> Self {
        Self { truncated: Some(column.into()), ..self }
    }

    /// A column that names each row's episode. The rows of an episode must stand together.
    pub fn episode(self, column: impl Into<String>) -> Self {
        Self { episode: Some(column.into()), ..self }
    }

    /// The columns of the observation that each action led to. A row that does not go on from there starts an episode.
    pub fn next_observations(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { next_observations: names(columns), ..self }
    }

    /// Every column, in the order of the methods above.
    fn columns(&self) -> impl Iterator<Item = &String> {
        let steps = self.observations.iter().chain(&self.actions).chain([&self.reward]);
        steps.chain(&self.terminated).chain(&self.truncated).chain(&self.episode).chain(&self.next_observations)
    }
}

/// Writes the rows of a log as a [`Dataset`](super::Dataset). Unless it is finished, it leaves no file.
#[derive(derive_more::Debug)]
#[debug("LogImporter {{ rows: {rows}, .. }}")]
#[must_use = "the dataset is written by `finish`"]
pub struct LogImporter {
    reader: RowReader,
    writer: DatasetWriter,
    rows: u64,
    /// The last row, if its step is waiting for the next row's observation.
    waiting: Option<(State, Action, f32)>,
    /// The observation that the last step ended in, if its episode may go on from there.
    reached: Option<Observation>,
    episode: Option<f64>,
    earlier_episodes: HashSet<u64>,
    is_finished: bool,
}

impl LogImporter {
    /// Starts a dataset of this task, in a folder that is empty or not yet there. The task needs only its name and its spaces.
    pub fn create(folder: impl AsRef<Path>, task: &EnvironmentFactory, format: LogFormat) -> Result<Self> {
        Ok(Self {
            reader: RowReader::new(format, task)?,
            writer: DatasetWriter::create(folder, task)?,
            rows: 0,
            waiting: None,
            reached: None,
            episode: None,
            earlier_episodes: HashSet::new(),
            is_finished: false,
        })
    }

    /// Adds a row: its observation, its action and its reward, and then whichever the format has of terminated, truncated, the
    /// episode and the next observation. An error counts rows from 0.
    pub fn add_row(&mut self, values: &[f64]) -> Result<()> {
        self.push(values).map_err(|error| error.context(format!("row {}", self.rows)))
    }

    fn push(&mut self, values: &[f64]) -> Result<()> {
        let row = self.reader.read(values)?;
        if let Some(id) = row.episode.filter(|_| row.episode != self.episode) {
            ensure!(
                self.earlier_episodes.insert(id.to_bits()),
                "`{}` goes back to an earlier episode; sort the rows by it, and then by time",
                self.reader.format.episode.as_deref().unwrap_or_default()
            );
            (self.episode, self.waiting, self.reached) = (row.episode, None, None);
        }
        if let Some((state, action, reward)) = self.waiting.take() {
            self.step(state, action, State::running(row.observation.clone(), reward))?;
        }
        let first = self.reached.take().is_none_or(|reached| reached != row.observation);
        let state = State { first, ..State::running(row.observation, 0.0) };
        match row.next_observation {
            // No value follows a true end, so any observation serves as its last.
            next if row.is_terminated => {
                let next = State::terminal(next.unwrap_or_else(|| state.observation.clone()), row.reward);
                self.step(state, row.action, next)?;
            }
            Some(next) if row.is_truncated => self.step(state, row.action, State::truncated(next, row.reward))?,
            Some(next) => self.step(state, row.action, State::running(next, row.reward))?,
            None => self.waiting = (!row.is_truncated).then_some((state, row.action, row.reward)),
        }
        self.rows += 1;
        Ok(())
    }

    fn step(&mut self, state: State, action: Action, next: State) -> Result<()> {
        self.reached = (!next.done).then(|| next.observation.clone());
        self.writer.add_to(0, &Transition::new(state, action, next))
    }

    /// Writes the rest, and gives the number of episodes.
    pub fn finish(mut self) -> Result<u64> {
        let (episodes, rows) = (self.writer.flush()?, self.rows);
        ensure!(episodes > 0, "the log's {rows} rows have no step, which takes two rows of one episode");
        self.is_finished = true;
        Ok(episodes)
    }
}

impl Drop for LogImporter {
    /// Half of a log would pass for the whole.
    fn drop(&mut self) {
        if !self.is_finished {
            self.writer.discard();
        }
    }
}
