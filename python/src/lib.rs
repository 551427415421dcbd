//! `autodidact._native`: conversions between the library and Python. `_native.pyi` has its types, and the modules beside that
//! are what users call.

mod boundary;
mod callback;
mod dataset;
mod evaluation;
mod experiment;
mod host;
mod link;
mod logger;
mod policy;
mod study;
mod task;
mod trainer;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use autodidact::bindings;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        callback::Control,
        dataset::{DatasetWriter, dataset_summary, imitate, import_log},
        evaluation::{compare, episode_table, evaluate},
        experiment::{Builder, Experiment, SavedRun, dataset_task},
        host::{embed, listen, request_stop},
        policy::{Actor, Policy},
        study::{Report, sweep, tune},
        task::{Task, preset_environment_options},
        trainer::Trainer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        bindings::word_messages_for_python();
        Ok(())
    }

    #[pyfunction]
    fn command_line(py: Python, python: PathBuf, arguments: Vec<OsString>) -> PyResult<u8> {
        crate::boundary::call(py, || Ok(bindings::command_line(python, arguments)))
    }
}
