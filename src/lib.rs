//! Deep reinforcement learning, batteries included: pick an environment and a preset, and an [`Experiment`] trains it.
//!
//! ```no_run
#![doc = include_str!("../examples/cartpole.rs")]
//! ```
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | [`checkpoint`] | saving and loading state |
//! | [`random`], [`schedule`] | seeded random streams; values that change over steps |
//! | [`logging`] | TensorBoard and CSV logs |
//! | [`environments`] | tasks to learn |
//! | [`approximation`] | networks, and the devices that run them |
//! | [`policies`] | preprocessing, distributions and exploration |
//! | [`memory`], [`losses`] | replay and rollouts; returns and losses |
//! | [`agents`] | update rules |
//! | [`presets`] | agents with settings that are known to work |
//! | [`experiments`] | training and testing |
//! | [`studies`] | sweeps, Slurm, search and reports |

pub mod agents;
pub mod approximation;
pub mod checkpoint;
#[cfg(feature = "cli")]
pub mod cli;
pub mod environments;
mod error;
pub mod experiments;
mod features;
pub mod logging;
pub mod losses;
mod machine;
pub mod memory;
pub mod policies;
pub mod presets;
pub mod random;
mod ranks;
pub mod schedule;
mod settings;
pub mod studies;

pub use approximation::Device;
pub use error::{Error, ErrorKind, Result, ensure_within};
pub use experiments::Experiment;
pub use ndarray;
pub use presets::Preset;
pub use ranks::Ranks;
#[cfg(feature = "torch")]
pub use tch;
