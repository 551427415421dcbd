//! The library's output goes to `sys.stderr`, and Ctrl-C reaches it through Python's handlers.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use autodidact::bindings::{self, Host};
use pyo3::prelude::*;

/// Taking the interpreter's lock from a busy thread costs 5 ms.
const POLLING_PERIOD: Duration = Duration::from_millis(100);

thread_local! {
    /// When Python last ran its signal handlers for us, if we listen.
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
    static STOPS: Cell<bool> = const { Cell::new(false) };
    /// What a handler has raised.
    static EXCEPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// `_console.py`'s.
struct Console(Py<PyAny>);

#[pyfunction]
pub fn embed(console: Py<PyAny>, python: PathBuf) {
    static CONSOLE: OnceLock<Console> = OnceLock::new();
    bindings::embed(CONSOLE.get_or_init(|| Console(console)), python);
}

/// Starts or ends listening on this thread, and says whether it was asked to stop.
#[pyfunction]
pub fn listen(is_on: bool) -> PyResult<bool> {
    LAST_POLL.set(is_on.then(Instant::now));
    let stops = STOPS.take();
    take_exception().map_or(Ok(stops), Err)
}

#[pyfunction]
pub fn request_stop() {
    STOPS.set(true);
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
    STOPS.set(LAST_POLL.get().is_some());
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

    fn is_interrupted(&self) -> bool {
        if LAST_POLL.get().is_some_and(|last| last.elapsed() > POLLING_PERIOD) {
            poll();
            LAST_POLL.set(Some(Instant::now()));
        }
        STOPS.get()
    }

    fn is_abandoned(&self) -> bool {
        poll()
    }
}
