use std::path::PathBuf;
use std::sync::Arc;

use autodidact::ErrorKind;
use autodidact::bindings::{self, Location};
use autodidact::environments::{self, EnvironmentFactory};
use autodidact::presets::PresetFile;
use pyo3::prelude::*;

use crate::boundary::{call, in_python};
use crate::link::PythonLink;

/// An environment's factory. Options and traits are each `key=value`.
#[pyclass(frozen)]
pub struct Task(pub EnvironmentFactory);

#[pymethods]
impl Task {
    #[staticmethod]
    fn built_in(py: Python, name: &str, options: Vec<String>) -> PyResult<Self> {
        call(py, || environments::named_with(name, options).map(Self))
    }

    #[staticmethod]
    fn is_unknown(py: Python, name: &str) -> PyResult<bool> {
        call(py, || Ok(environments::named(name).is_err_and(|error| error.kind() == ErrorKind::UnknownEnvironment)))
    }

    #[staticmethod]
    fn here(
        py: Python,
        open: Py<PyAny>,
        name: String,
        is_game: bool,
        options: Vec<String>,
        traits: Option<Vec<String>>,
    ) -> PyResult<Self> {
        let location = Location::Here(Arc::new(move |config, count| {
            Ok(Box::new(PythonLink::new(in_python(|py| open.call1(py, (config, count)))?)))
        }));
        call(py, || bindings::python_task((location, is_game), name, &options, traits.as_deref()).map(Self))
    }

    #[staticmethod]
    fn in_workers(
        py: Python,
        pickle: Option<String>,
        name: String,
        is_game: bool,
        options: Vec<String>,
        traits: Option<Vec<String>>,
    ) -> PyResult<Self> {
        call(py, || {
            bindings::python_task((Location::Workers(pickle), is_game), name, &options, traits.as_deref()).map(Self)
        })
    }

    #[staticmethod]
    fn stand_in(py: Python, name: String, spaces: &str, options: Vec<String>) -> PyResult<Self> {
        call(py, || bindings::stand_in(name, spaces, &options).map(Self))
    }

    fn players(&self, py: Python) -> PyResult<String> {
        call(py, || bindings::task_json(&self.0))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }
}

#[pyfunction]
pub fn preset_environment_options(py: Python, preset: PathBuf, name: &str) -> PyResult<Vec<String>> {
    call(py, || Ok(PresetFile::load(preset)?.environment_options(name)))
}
