//! The command that starts a worker.
//!
//! The package in `bridge/` is compiled into the library. Its modules travel in environment variables, from which the
//! importer in `launcher.py` loads them, so nothing is installed, and no file is written that anyone could replace.

use std::path::Path;
use std::process::Command;

macro_rules! modules {
    ($($name:ident)*) => {
        [$((concat!("AUTODIDACT_MODULE_", stringify!($name)), include_str!(concat!("bridge/", stringify!($name), ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = &modules!(
    __init__ batch_encoder channel checks contract descriptions digests envs factories games generators goals server sets
    spaces sub_envs vectors worker wrappers
);

pub(super) fn command(python: &Path, arguments: &[&str], status_file: &Path) -> Command {
    let mut command = Command::new(python);
    command.args(["-u", "-c", include_str!("launcher.py")]).args(arguments);
    command.envs(MODULES.iter().copied()).env("AUTODIDACT_STATUS", status_file);
    // Otherwise the order of a set of strings differs from one process to the next.
    command.env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or("0".into()));
    command
}
