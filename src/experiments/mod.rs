//! Training and testing an agent, and the folder that records it; watching it, recording its episodes, and imitation.

mod budget;
mod builder;
mod callbacks;
mod calls;
mod earlier_runs;
mod episode_runner;
mod evaluation;
mod experiment;
mod fingerprint;
mod games;
mod identity;
mod imitation;
mod length;
mod logs;
mod metrics;
mod needs;
mod opening;
mod progress;
mod run;
mod run_directory;
mod run_folder;
mod saved_run;
mod signals;
mod status;
mod testing;
mod time_split;
mod training;
mod watching;

pub use crate::datasets::{Dataset, DatasetWriter};
pub use builder::{DryRun, ExperimentBuilder, Writer};
pub use callbacks::{Callback, Control};
pub(crate) use earlier_runs::is_requeued;
pub use evaluation::{Evaluation, evaluate};
pub use experiment::Experiment;
pub(crate) use fingerprint::{Fingerprint, behaviour_of};
pub use imitation::{Imitation, ImitationResult};
pub(crate) use length::Length;
pub use needs::Needs;
pub use progress::{Budget, Progress};
pub(crate) use progress::{Clock, StatusLine};
pub(crate) use run_directory::{folder_under, portable};
pub(crate) use run_folder::config;
pub use saved_run::SavedRun;
pub(crate) use signals::Listener;
#[cfg(feature = "cli")]
pub(crate) use signals::survive_file_size_limit;
pub(crate) use status::{EvalEnvironment, Status};
pub use watching::Playback;
#[cfg(feature = "cli")]
pub use watching::{Recording, Window};
