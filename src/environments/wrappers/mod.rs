//! Environments that change another environment. [`EnvironmentFactory::wrap`](super::EnvironmentFactory::wrap) puts
//! one around every instance.
//!
//! A wrapper changes the task, and so the score. What only helps an agent to learn, such as stacking frames or
//! clipping rewards, is a preset's [`Preprocessing`](crate::policies::Preprocessing).

mod action_range;
mod action_repeat;
mod batch;
mod map_observations;
mod options;
mod random_actions;
mod time_limit;
mod wrapper;

pub use action_range::{BoundActions, ClipActions, RescaleActions};
pub use action_repeat::ActionRepeat;
pub(super) use batch::{BatchFactory, BatchWrappers, MakeBatch, Wrap};
pub use map_observations::MapObservations;
pub(super) use options::WrapperOptions;
pub use random_actions::RandomActions;
pub use time_limit::TimeLimit;
pub use wrapper::Wrapped;
pub(super) use wrapper::Wrapper;
