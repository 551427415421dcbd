//! Every call of the library goes through here: without the interpreter's lock, and with its errors made into Python's.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use autodidact::{Error, ErrorKind, Result};
use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::host;

/// The library passes over some failures, such as those of a replay, so not every exception is asked for again.
const MOST_KEPT: usize = 8;

/// The latest exceptions of users' code, each with the message that stands for it within the library.
fn raised() -> MutexGuard<'static, VecDeque<(String, PyErr)>> {
    static RAISED: Mutex<VecDeque<(String, PyErr)>> = Mutex::new(VecDeque::new());
    RAISED.lock().unwrap_or_else(PoisonError::into_inner)
}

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
            let mut kept = raised();
            kept.push_front((message.clone(), exception));
            // Dropping an exception may run any code.
            let _oldest = (kept.len() > MOST_KEPT).then(|| kept.pop_back());
            drop(kept);
            Error::environment(message)
        })
    });
    outcome.unwrap_or_else(|| Err(Error::environment("Python is shutting down")))
}

fn exception(py: Python, error: &Error) -> PyErr {
    let message = error.to_string();
    let own = {
        let mut kept = raised();
        kept.iter().position(|(text, _)| message.ends_with(text)).and_then(|place| kept.remove(place))
    };
    if let Some((text, exception)) = own {
        let place = message[..message.len() - text.len()].trim_end_matches([':', ' ']);
        (!place.is_empty()).then(|| exception.add_note(py, format!("autodidact: {place}")));
        return exception;
    }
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
                Err(Error::invalid("this experiment is at work; a callback reaches it through its `run` argument"))
            }
        }
    }
}
