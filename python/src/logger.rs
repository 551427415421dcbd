use autodidact::Result;
use autodidact::logging::{Logger, Scalars};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::boundary::in_python;

/// A function of a row and its step.
pub struct PythonLogger(pub Py<PyAny>);

impl Logger for PythonLogger {
    fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()> {
        in_python(|py| self.0.call1(py, (scalars.iter().into_py_dict(py)?, step)).map(drop))
    }
}
