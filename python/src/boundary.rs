//! Every call of the library goes through here: without the interpreter's lock, and with its errors made into Python's.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, TryLockError};

use autodidact::bindings::PickledException;
use autodidact::{Error, ErrorKind, Result};
use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::host;

/// The source of an error that users' code has raised. The exception is taken out when it is raised again, since its
/// traceback may refer to the experiment that keeps the error.
#[derive(Debug)]
struct Raised {
    message: String,
    exception: Mutex<Option<PyErr>>,
}

impl fmt::Display for Raised {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Raised {}

pub fn call<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let panicked = |payload: Box<dyn std::any::Any + Send>| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::invalid(format!("autodidact has a fault: {}", text.unwrap_or("it panicked"))))
    };
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked));
    match host::take_exception() {
        Some(exception) => Err(exception),
        None => outcome.map_err(|error| exception(py, &error)),
    }
}

/// Runs users' code for the library.
pub fn in_python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    let outcome = Python::try_attach(|py| {
        work(py).map_err(|exception| {
            let message = format!("Python raised {exception}");
            Error::environment(&message).with_source(Raised { message, exception: Mutex::new(Some(exception)) })
        })
    });
    outcome.unwrap_or_else(|| Err(Error::environment("Python is shutting down")))
}

/// The exception that has caused the error, here or in a worker, and what the error says beyond it.
fn original(py: Python, error: &Error) -> Option<(PyErr, String)> {
    let (source, message) = (std::error::Error::source(error)?, error.to_string());
    if let Some(PickledException(pickle)) = source.downcast_ref() {
        let exception = py.import("pickle").ok()?.call_method1("loads", (PyBytes::new(py, pickle),)).ok()?;
        return Some((PyErr::from_value(exception), message));
    }
    let raised: &Raised = source.downcast_ref()?;
    let place = message.trim_end_matches(&raised.message).trim_end_matches([':', ' ']);
    Some((raised.exception.lock().ok()?.take()?, place.to_owned()))
}

fn exception(py: Python, error: &Error) -> PyErr {
    if let Some((exception, note)) = original(py, error) {
        if !note.is_empty() {
            exception.add_note(py, format!("autodidact: {note}")).ok();
        }
        return exception;
    }
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Interrupted { .. } => PyKeyboardInterrupt::new_err(message),
        ErrorKind::Io | ErrorKind::Device => PyOSError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// What one call at a time may use, from any thread.
pub struct Exclusive<T>(Mutex<Moving<T>>);

struct Moving<T>(T);

// SAFETY: an experiment is not `Send` because a Rust user's environments, callbacks and loggers need not be. Those that this
// crate gives it are Python's, which are used under the interpreter's lock, and the built-in tasks, which own all that they
// point to and keep nothing in a thread's storage. Nothing that is taken out of one shares a pointer with it.
#[allow(unsafe_code)]
unsafe impl<T> Send for Moving<T> {}

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Moving(value)))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        match self.0.try_lock() {
            Ok(mut value) => work(&mut value.0),
            Err(TryLockError::Poisoned(_)) => Err(Error::invalid("this experiment has failed; make it again")),
            Err(TryLockError::WouldBlock) => {
                Err(Error::invalid("this run is at work; a callback reaches it through its `run` argument"))
            }
        }
    }
}
