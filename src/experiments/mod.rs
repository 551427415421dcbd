//! Training and testing an agent, and the folder that records it.

mod builder;
mod evaluation;
mod experiment;
mod logs;
mod progress;
mod run_folder;

pub use builder::{ExperimentBuilder, Writer};
pub use evaluation::{Evaluation, evaluate};
pub use experiment::Experiment;
pub(crate) use progress::say;
pub use progress::{Budget, Progress};
