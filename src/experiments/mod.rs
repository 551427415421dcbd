//! Training and testing an agent, and the folder that records it.

mod builder;
mod evaluation;
mod experiment;
mod goal;
mod identity;
mod logs;
mod needs;
mod progress;
mod run;
mod run_folder;
mod signals;

pub use builder::{DryRun, ExperimentBuilder, Writer};
pub use evaluation::{Evaluation, evaluate};
pub use experiment::Experiment;
pub use needs::Needs;
pub(crate) use progress::say;
pub use progress::{Budget, Progress};
