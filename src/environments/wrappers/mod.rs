//! Environments that change another environment. [`EnvironmentFactory::wrap`](super::EnvironmentFactory::wrap) puts
//! one around every instance.
//!
//! A wrapper changes the task, and so the score. What only helps an agent to learn, such as stacking frames or
//! clipping rewards, is a preset's [`Preprocessing`](crate::policies::Preprocessing).
//!
//! These wrappers go around a whole batch or Python process, which still steps in one call. No wrapper adds a reset or a step that the
//! agent did not ask for. In the following cases each environment gets a batch of one, or a process, instead.
//!
//! | Case | Reason |
//! |---|---|
//! | a wrapper type of your own | it calls `step` itself, on one environment |
//! | [`ActionRepeat`] on a `BatchEnvironment` | a repeat can end early in one environment, and a batch cannot step only the others |
//! | a Gymnasium vector environment, or a batch with `resets_on_next_step` | most cannot reset one environment with its own seed |
//! | a batch with `saved_state` | its state is saved with the wrappers' state, one environment at a time |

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
pub(super) use batch::{BatchFactory, BatchKind, BatchWrappers, MakeBatch, Wrap};
pub use map_observations::MapObservations;
pub(super) use options::WrapperOptions;
pub use random_actions::RandomActions;
pub use time_limit::TimeLimit;
pub use wrapper::Wrapped;
pub(super) use wrapper::Wrapper;
