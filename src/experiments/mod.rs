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
mod status;
mod testing;
mod training;

pub use builder::{DryRun, ExperimentBuilder, Writer};
pub use evaluation::{Evaluation, evaluate};
pub use experiment::Experiment;
pub use needs::Needs;
pub use progress::{Budget, Progress};
pub(crate) use progress::{Clock, StatusLine};
pub(crate) use run_folder::{config, folder_name, portable};
pub(crate) use signals::Listener;
pub(crate) use status::{STATUS_FILE, Status};
