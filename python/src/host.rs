//! The library's output goes to `sys.stderr`, and Ctrl-C reaches it through Python's handlers.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use autodidact::bindings::{self, Host};
use pyo3::prelude::*;

/// Taking the interpreter's lock from a busy thread costs 5 ms.
const POLLING_PERIOD: Duration = Duration::from_millis(100);

const SIGINT: i32 = 2;

thread_local! {
    /// When Python last ran its signal handlers for us, if we listen.
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The signal that has asked for a stop.
    static STOP: Cell<Option<i32>> = const { Cell::new(None) };
    /// What a handler has raised.
    static EXCEPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// The `Console` of `_console.py`.
struct Console(Py<PyAny>);

#[pyfunction]
pub fn embed(console: Py<PyAny>, python: PathBuf) {
    static CONSOLE: OnceLock<Console> = OnceLock::new();
    bindings::embed(CONSOLE.get_or_init(|| Console(console)), python);
}

/// Starts or ends listening on this thread.
#[pyfunction]
pub fn listen(is_on: bool) -> PyResult<()> {
    LAST_POLL.set(is_on.then(Instant::now));
    STOP.set(None);
    take_exception().map_or(Ok(()), Err)
}

#[pyfunction]
pub fn request_stop(signal: i32) {
    STOP.set(Some(signal));
}

pub fn take_exception() -> Option<PyErr> {
    EXCEPTION.take()
}

/// Says whether a handler has raised an exception.
fn poll() -> bool {
    let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) else { return false };
    stop_with(exception);
    true
}

fn stop_with(exception: PyErr) {
    EXCEPTION.set(Some(exception));
    STOP.set(LAST_POLL.get().map(|_| SIGINT));
}

impl Host for Console {
    fn say(&self, line: &str) {
        Python::try_attach(|py| self.0.call_method1(py, "say", (line,)).ok());
    }

    fn warn(&self, message: &str) {
        // A filter may have made the warning an error, which then stops the run as Ctrl-C does.
        if let Some(Err(exception)) = Python::try_attach(|py| self.0.call_method1(py, "warn", (message,))) {
            stop_with(exception);
        }
    }

    fn has_bar(&self) -> bool {
        Python::try_attach(|py| self.0.call_method0(py, "has_bar")?.is_truthy(py))
            .is_some_and(|has| has.unwrap_or(false))
    }

    fn show_bar(&self, share: f64, line: &str) {
        Python::try_attach(|py| self.0.call_method1(py, "show_bar", (share, line)).ok());
    }

    fn stopping_signal(&self) -> Option<i32> {
        if LAST_POLL.get().is_some_and(|last| last.elapsed() > POLLING_PERIOD) {
            poll();
            LAST_POLL.set(Some(Instant::now()));
        }
        STOP.get()
    }

    fn is_abandoned(&self) -> bool {
        poll()
    }
}
