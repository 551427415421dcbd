//! Agents with settings that are known to work.
//!
//! ```
//! use autodidact::environments;
//! use autodidact::presets::classic_control;
//!
//! let env = environments::named("CartPole-v1")?;
//! let preset = classic_control::dqn().env(&env).hyperparameters(|h| h.learning_rate = 1e-3).build()?;
//! assert!(preset.config().contains("learning_rate = 0.001"));
//! # Ok::<(), autodidact::Error>(())
//! ```

mod auto;
mod borrowed;
mod bounds;
mod builder;
mod catalog;
mod contradictions;
#[cfg(all(test, feature = "torch"))]
mod device_read_tests;
mod erased;
mod facts;
mod file;
mod initial_replay;
mod model;
mod players;
mod preset;
mod recipe;
mod saving;
mod schedules;
mod search;

pub(crate) use auto::NAME as AUTO;
pub use auto::auto;
pub use builder::{AnyAlgorithm, PresetBuilder};
#[cfg(feature = "cli")]
pub(crate) use catalog::agents_of_no_family;
pub use catalog::{Family, atari, classic_control, continuous, named, pixels, robotics};
pub use file::PresetFile;
pub(crate) use model::task_of_model;
pub(crate) use players::GameSettings;
pub(crate) use preset::INITIAL_MODEL;
pub use preset::Preset;
pub(crate) use saving::{AnyBuilder, find_builder};
pub use search::alphazero;
