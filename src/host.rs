//! What differs when the library runs within Python, whose process it does not own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The terminal and the Ctrl-C of a program that embeds the library.
pub trait Host: Sync {
    /// Prints a line that stays, in place of any bar.
    fn say(&self, line: &str);

    /// Reports a warning in the program's own way.
    fn warn(&self, message: &str);

    /// Whether it can redraw a line.
    fn has_bar(&self) -> bool;

    /// Draws a bar that is this share full.
    fn show_bar(&self, share: f64, line: &str);

    /// The signal that asks this thread to stop at the end of its step, if one has come.
    fn stopping_signal(&self) -> Option<i32>;

    /// Whether it should give up on a step, too.
    fn is_abandoned(&self) -> bool;
}

pub(crate) static HOST: OnceLock<&'static dyn Host> = OnceLock::new();
pub(crate) static PYTHON: OnceLock<PathBuf> = OnceLock::new();
/// Set while Python runs our command line, which the process's own arguments then only lead to.
pub(crate) static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

pub(crate) fn host() -> Option<&'static dyn Host> {
    HOST.get().copied()
}

/// How the user has called the library.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `cli` and `bindings` name one"))]
pub(crate) enum Interface {
    CommandLine,
    Rust,
    Python,
}

static INTERFACE: AtomicUsize = AtomicUsize::new(Interface::Rust as usize);

#[cfg(feature = "cli")]
pub(crate) fn set_interface(interface: Interface) {
    INTERFACE.store(interface as usize, Relaxed);
}

/// Of three ways to name a remedy, the one that belongs to the interface that the user has called.
pub(crate) fn by_interface<'a>(command_line: &'a str, rust: &'a str, python: &'a str) -> &'a str {
    [command_line, rust, python][INTERFACE.load(Relaxed)]
}

/// The program's name, and its arguments.
pub(crate) fn arguments() -> Vec<OsString> {
    ARGUMENTS.get().cloned().unwrap_or_else(|| std::env::args_os().collect())
}

/// What starts this program again, with the same arguments.
pub(crate) fn own_command() -> std::io::Result<Vec<OsString>> {
    let program = match PYTHON.get().filter(|_| ARGUMENTS.get().is_some()) {
        Some(python) => vec![python.into(), "-P".into(), "-m".into(), "autodidact".into()],
        None => vec![std::env::current_exe()?.into()],
    };
    Ok(program.into_iter().chain(arguments().into_iter().skip(1)).collect())
}
