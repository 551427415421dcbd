//! What the Python package needs beyond the public API. The two are released together, so none of this is stable.

mod evaluating;
mod policies;
mod runs;
mod studies;
mod tasks;

use std::ffi::OsString;
use std::path::PathBuf;

pub use self::evaluating::*;
pub use self::policies::*;
pub use self::runs::*;
pub use self::studies::*;
pub use self::tasks::*;
use crate::cli::CommandLine;
pub use crate::host::Host;
use crate::host::{ARGUMENTS, HOST, Interface, PYTHON, set_interface};

/// From now on messages name Python's arguments.
pub fn word_messages_for_python() {
    set_interface(Interface::Python);
}

/// From now on `host` has the terminal, and workers run on this Python.
pub fn embed(host: &'static dyn Host, python: PathBuf) {
    HOST.set(host).ok();
    PYTHON.set(python).ok();
}

/// Runs the `autodidact` program in place of Python, and gives its exit status.
pub fn command_line(python: PathBuf, arguments: Vec<OsString>) -> u8 {
    PYTHON.set(python).ok();
    ARGUMENTS.set(arguments).ok();
    CommandLine::new().exit_status()
}
