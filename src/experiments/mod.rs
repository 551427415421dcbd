//! Training and testing an agent, and the folder that records it; watching it, recording its episodes, and imitation.

mod builder;
mod callbacks;
mod evaluation;
mod experiment;
mod games;
mod goal;
mod identity;
mod imitation;
mod logs;
mod metrics;
mod needs;
mod place;
mod progress;
mod run;
mod run_folder;
mod saved_run;
mod signals;
mod stage;
mod status;
mod testing;
mod time_split;
mod training;
mod watching;

pub use crate::datasets::{Dataset, DatasetWriter};
pub use builder::{DryRun, ExperimentBuilder, Writer};
pub use callbacks::{Callback, Control};
pub use evaluation::{Evaluation, evaluate};
pub use experiment::Experiment;
pub use imitation::{Imitation, ImitationResult};
pub use needs::Needs;
pub(crate) use place::{folder_under, portable};
pub use progress::{Budget, Progress};
pub(crate) use progress::{Clock, StatusLine};
#[cfg(feature = "cli")]
pub(crate) use run_folder::is_record_of_a_run;
pub(crate) use run_folder::{CONFIG_FILE, config};
pub use saved_run::SavedRun;
pub(crate) use signals::Listener;
#[cfg(feature = "cli")]
pub(crate) use signals::survive_file_size_limit;
pub(crate) use status::{EvalEnvironment, STATUS_FILE, Status};
pub use watching::Playback;
#[cfg(feature = "cli")]
pub use watching::{Recording, Window};
