use std::path::PathBuf;

use autodidact::environments::{EnvironmentFactory, Transition};
use autodidact::{Error, bindings, experiments};
use pyo3::prelude::*;

use crate::boundary::call;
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
