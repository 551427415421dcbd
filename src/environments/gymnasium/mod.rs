//! The bridge to Gymnasium and PettingZoo: the Python package in `bridge/` runs the environments, in worker processes
//! that each have a share of them, or in the interpreter that has loaded the library.

#[cfg(unix)]
mod busy_wait;
mod connection;
pub mod environment;
pub mod games;
#[cfg(unix)]
mod launch;
#[cfg(unix)]
mod process;
pub mod protocol;
mod workers;
