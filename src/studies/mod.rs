//! Many runs: sweeps on one machine or under Slurm, search for hyperparameters, statistics and reports.
//!
//! ```no_run
//! use autodidact::environments;
//! use autodidact::presets::classic_control;
//! use autodidact::studies::{Report, Runner, Sweep};
//!
//! let sweep = Sweep::new()
//!     .env(&environments::named("CartPole-v1")?)
//!     .agent(classic_control::ppo())
//!     .grid("learning_rate", [1e-3, 3e-4])
//!     .seeds(1..=5);
//! sweep.run(&Runner::new().logdir("study"))?.check()?;
//! println!("{}", Report::load(["study"])?.table());
//! # Ok::<(), autodidact::Error>(())
//! ```

mod candidate;
mod cluster;
mod genetic;
mod metric;
mod outcome;
mod progress;
mod pruning;
mod references;
mod report;
mod runner;
mod search;
mod search_space;
mod slurm;
pub mod statistics;
mod sweep;
mod trial;

pub use candidate::{Candidate, SearchResult};
pub use outcome::{Outcome, Outcomes};
pub use report::{Baseline, Comparison, Rank, Report, Row, Scoring, Table};
pub use runner::Runner;
pub use search::Search;
pub use search_space::Values;
pub use slurm::{SlurmExperiment, Submission};
pub use sweep::Sweep;
#[cfg(feature = "cli")]
pub(crate) use {candidate::Score, genetic::Method, genetic::SearchSettings, references::atari_57, report::Axis};
