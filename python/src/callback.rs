//! Calls an `Adapter` of `callbacks.py`.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{Episode, Info};
use autodidact::experiments::{self, Callback, Evaluation};
use autodidact::{Error, Result};
use pyo3::prelude::*;

use crate::boundary::{call, in_python};
use crate::evaluation::evaluation_fields;
use crate::experiment::{ProgressFields, progress_fields};
use crate::policy::Policy;

pub struct PythonCallback {
    adapter: Py<PyAny>,
    /// The methods that the user has written. No other is worth the interpreter's lock.
    methods: Vec<String>,
}

impl PythonCallback {
    pub fn of_each(adapters: Vec<(String, Bound<PyAny>)>) -> PyResult<Vec<(String, Self)>> {
        adapters.into_iter().map(|(name, adapter)| Ok((name, Self::new(adapter)?))).collect()
    }

    fn new(adapter: Bound<PyAny>) -> PyResult<Self> {
        Ok(Self { methods: adapter.getattr("methods")?.extract()?, adapter: adapter.unbind() })
    }

    fn has(&self, method: &str) -> bool {
        self.methods.iter().any(|own| own == method)
    }

    fn call<T>(&self, method: &str, run: &mut experiments::Control, details: impl FnOnce() -> T) -> Result<()>
    where
        T: for<'py> IntoPyObject<'py>,
    {
        if !self.has(method) {
            return Ok(());
        }
        in_python(|py| {
            let control = Bound::new(py, Control(Mutex::new(Some(std::ptr::from_mut(run).expose_provenance()))))?;
            let outcome = self.adapter.call_method1(py, method, (&control, details()));
            // Another thread may be using it, and may need the interpreter before it is done.
            let address = &control.get().0;
            py.detach(|| *address.lock().unwrap_or_else(PoisonError::into_inner) = None);
            outcome.map(drop)
        })
    }
}

impl Callback for PythonCallback {
    fn on_start(&mut self, run: &mut experiments::Control) -> Result<()> {
        self.call("on_start", run, || ())
    }

    fn on_episode(&mut self, run: &mut experiments::Control, episode: Episode, info: &Info) -> Result<()> {
        let info = || BTreeMap::from_iter(info.iter().map(|(name, value)| (name.to_owned(), value)));
        self.call("on_episode", run, || (episode.total_reward, episode.length, info()))
    }

    fn on_update(&mut self, run: &mut experiments::Control) -> Result<()> {
        self.call("on_update", run, || ())
    }

    fn on_evaluation(&mut self, run: &mut experiments::Control, evaluation: &Evaluation) -> Result<()> {
        self.call("on_evaluation", run, || evaluation_fields(evaluation))
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        if self.has("state_dict") { Some(self) } else { None }
    }
}

impl Checkpoint for PythonCallback {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let mut json = String::new();
        if !archive.is_loading() {
            json = in_python(|py| self.adapter.call_method0(py, "save")?.extract(py))?;
        }
        archive.value("json", &mut json)?;
        if archive.is_loading() {
            in_python(|py| self.adapter.call_method1(py, "restore", (json,)))?;
        }
        Ok(())
    }
}

/// The address of the library's own, for as long as the callback is being called.
#[pyclass(frozen)]
pub struct Control(Mutex<Option<usize>>);

impl Control {
    #[allow(unsafe_code)]
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut experiments::Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || {
            let address = self.0.try_lock().map_err(|_| Error::invalid("this `run` is in use"))?;
            let gone = || Error::invalid("a callback's `run` can be used only until that callback returns");
            let run = std::ptr::with_exposed_provenance_mut::<experiments::Control>(address.ok_or_else(gone)?);
            // SAFETY: `PythonCallback::call` has the only borrow of it, and leaves that unused until it has cleared the address
            // under this lock. It may be used from any thread for the reason that an `Exclusive` may.
            work(unsafe { &mut *run })
        })
    }
}

#[pymethods]
impl Control {
    fn progress(&self, py: Python) -> PyResult<ProgressFields> {
        self.with(py, |run| Ok(progress_fields(run.progress())))
    }

    fn policy(&self, py: Python, player: Option<&str>) -> PyResult<Policy> {
        self.with(py, |run| Policy::of_player(run.preset(), player))
    }

    fn metric(&self, py: Python, name: &str) -> PyResult<Option<f64>> {
        self.with(py, |run| Ok(run.metric(name)))
    }

    fn logged(&self, py: Python, name: &str) -> PyResult<Option<f64>> {
        self.with(py, |run| Ok(run.logged(name)))
    }

    fn log(&self, py: Python, name: &str, value: f64) -> PyResult<()> {
        self.with(py, |run| {
            run.log(name, value);
            Ok(())
        })
    }

    fn save_model(&self, py: Python, name: &str) -> PyResult<()> {
        self.with(py, |run| run.save_model(name))
    }

    fn checkpoint(&self, py: Python) -> PyResult<()> {
        self.with(py, |run| {
            run.checkpoint();
            Ok(())
        })
    }

    fn stop(&self, py: Python) -> PyResult<()> {
        self.with(py, |run| {
            run.stop();
            Ok(())
        })
    }

    fn set_parameter(&self, py: Python, name: &str, value: f64) -> PyResult<()> {
        self.with(py, |run| run.set_parameter(name, value))
    }

    fn parameter(&self, py: Python, name: &str) -> PyResult<Option<f64>> {
        self.with(py, |run| Ok(run.parameter(name)))
    }
}
