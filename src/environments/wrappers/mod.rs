//! Environments that change another environment. [`EnvironmentFactory::wrap`](super::EnvironmentFactory::wrap) puts
//! one around every instance.
//!
//! A wrapper changes the task, and so the score. What only helps an agent to learn, such as stacking frames or
//! clipping rewards, is a preset's [`Preprocessing`](crate::policies::Preprocessing).

/// Passes the named methods of `Environment` on to `self.inner`.
macro_rules! forward {
    (render) => {
        fn render(&mut self) -> $crate::Result<$crate::environments::Image> {
            self.inner.render()
        }
    };
    (goal_rewards) => {
        fn goal_rewards(
            &mut self,
            achieved: ndarray::ArrayView2<f32>,
            desired: ndarray::ArrayView2<f32>,
        ) -> $crate::Result<Vec<f32>> {
            self.inner.goal_rewards(achieved, desired)
        }

        fn goal_outcomes(
            &mut self,
            achieved: ndarray::ArrayView2<f32>,
            desired: ndarray::ArrayView2<f32>,
            attachments: &[&[u8]],
        ) -> $crate::Result<Vec<$crate::environments::GoalOutcome>> {
            self.inner.goal_outcomes(achieved, desired, attachments)
        }
    };
    (set_parameter) => {
        fn set_parameter(&mut self, name: &str, value: f64) -> $crate::Result<()> {
            self.inner.set_parameter(name, value)
        }
    };
    (saved_state) => {
        fn saved_state(&mut self) -> Option<&mut dyn $crate::checkpoint::Checkpoint> {
            self.inner.saved_state()
        }
    };
    // For a wrapper with state of its own, whose `Checkpoint` walks both.
    (saved_state_with_own) => {
        fn saved_state(&mut self) -> Option<&mut dyn $crate::checkpoint::Checkpoint> {
            if self.inner.saved_state().is_some() { Some(self) } else { None }
        }
    };
    (reset) => {
        fn reset(&mut self, seed: u64) -> $crate::Result<$crate::environments::State> {
            self.inner.reset(seed)
        }
    };
    ($space:ident) => {
        fn $space(&self) -> $crate::environments::Space {
            self.inner.$space()
        }
    };
    ($($method:ident),+) => { $(forward!($method);)+ };
}

mod action_range;
mod action_repeat;
mod map_observations;
mod options;
mod random_actions;
mod time_limit;

pub use action_range::{BoundActions, ClipActions, RescaleActions};
pub use action_repeat::ActionRepeat;
pub use map_observations::MapObservations;
pub(super) use options::WrapperOptions;
pub use random_actions::RandomActions;
pub use time_limit::TimeLimit;
