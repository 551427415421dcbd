//! Making datasets, and cloning what was done in them.

use std::path::PathBuf;

use autodidact::environments::{EnvironmentFactory, Transition};
use autodidact::experiments::{Dataset, Imitation, LogFormat, LogImporter};
use autodidact::{Error, bindings, experiments};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::boundary::{call, in_python};
use crate::experiment::Agent;
use crate::task::Task;

#[pyclass]
pub struct DatasetWriter {
    task: EnvironmentFactory,
    writer: Option<experiments::DatasetWriter>,
}

#[pymethods]
impl DatasetWriter {
    #[new]
    fn new(py: Python, folder: PathBuf, task: &Task) -> PyResult<Self> {
        let writer = call(py, || experiments::DatasetWriter::create(folder, &task.0))?;
        Ok(Self { task: task.0.clone(), writer: Some(writer) })
    }

    /// There is one more state than there are actions.
    fn add_episode(&mut self, py: Python, states: &[u8], actions: Vec<(Vec<usize>, Vec<f32>)>) -> PyResult<()> {
        call(py, || {
            let (writer, space) = (self.writer.as_mut().ok_or_else(finished)?, self.task.action_space());
            let states = bindings::read_states(states, self.task.observation_space(), space)?;
            states.windows(2).zip(actions).try_for_each(|(pair, (choices, axes))| {
                writer.add(&[Transition::new(pair[0].clone(), bindings::action(space, choices, axes), pair[1].clone())])
            })
        })
    }

    fn finish(&mut self, py: Python) -> PyResult<u64> {
        call(py, || self.writer.take().ok_or_else(finished)?.finish())
    }
}

fn finished() -> Error {
    Error::invalid("the dataset is finished")
}

/// The names of a log's columns.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Columns {
    observations: Vec<String>,
    actions: Vec<String>,
    rewards: String,
    terminated: Option<String>,
    truncated: Option<String>,
    episode: Option<String>,
    next_observations: Vec<String>,
}

/// `next_rows` gives the bytes of some rows of `width` 64-bit floats, and no bytes at the log's end. It returns the episodes.
#[pyfunction]
pub fn import_log(
    py: Python,
    folder: PathBuf,
    task: &Task,
    columns: Columns,
    width: usize,
    next_rows: Py<PyAny>,
) -> PyResult<u64> {
    call(py, || {
        let mut format = LogFormat::new(columns.observations, columns.actions, columns.rewards);
        if let Some(column) = columns.terminated {
            format = format.terminated(column);
        }
        if let Some(column) = columns.truncated {
            format = format.truncated(column);
        }
        if let Some(column) = columns.episode {
            format = format.episode(column);
        }
        let mut importer = LogImporter::create(folder, &task.0, format.next_observations(columns.next_observations))?;
        loop {
            let bytes: PyBackedBytes = in_python(|py| Ok(next_rows.call0(py)?.extract(py)?))?;
            if bytes.is_empty() {
                return importer.finish();
            }
            let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes)));
            values.chunks(width).try_for_each(|row| importer.add_row(row))?;
        }
    })
}

/// A dataset's steps, and a name for its folder that tells it from any other.
#[pyfunction]
pub fn dataset_summary(py: Python, dataset: PathBuf) -> PyResult<(u64, String)> {
    call(py, || {
        let (task, (steps, checksum)) =
            (bindings::stand_in_for_dataset(&dataset)?, bindings::dataset_summary(&dataset)?);
        Ok((steps, format!("{}_{checksum:08x}", bindings::file_name(task.name()))))
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Cloning {
    epochs: usize,
    patience: usize,
    validation_share: f64,
    learning_rate: f64,
    minibatch_size: usize,
    quiet: bool,
}

/// Gives the loss and the accuracy on the episodes held out, and a summary.
#[pyfunction]
pub fn imitate(
    py: Python,
    dataset: PathBuf,
    agent: Agent,
    options: Cloning,
    out: PathBuf,
) -> PyResult<(f64, Option<f64>, String)> {
    call(py, || {
        let dataset = Dataset::load(dataset)?;
        let mut preset = agent.builder(&dataset.environment())?.build()?;
        let imitation = Imitation::new()
            .epochs(options.epochs)
            .patience(options.patience)
            .validation_share(options.validation_share)
            .learning_rate(options.learning_rate)
            .minibatch_size(options.minibatch_size);
        let imitation = if options.quiet { imitation.quiet() } else { imitation };
        let result = bindings::imitate(&imitation, &mut preset, &dataset, &out)?;
        Ok((result.validation_loss, result.validation_accuracy, result.to_string()))
    })
}
