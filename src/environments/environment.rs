use ndarray::ArrayView2;

use super::wrappers::Wrapper;
use super::{Action, GoalOutcome, Goals, Image, Space, State};
use crate::checkpoint::Checkpoint;
use crate::{Error, ErrorKind, Result};

/// A task to learn. It need not be `Send`, `Sync` or `Clone`.
///
/// The contract:
/// - `reset` depends on its seed and its parameters alone, and an episode on those and its actions alone.
/// - Observations have the type and shape of the observation space, and hold no NaN or infinity.
/// - Rewards are raw, and observations are single frames: clipping and stacking belong to the preset.
/// - After a state that is `done`, `step` gives an error until the next `reset`.
pub trait Environment {
    /// The observations that it gives.
    fn observation_space(&self) -> Space;

    /// The actions that it takes.
    fn action_space(&self) -> Space;

    /// Starts an episode, and returns a [`State::first`].
    fn reset(&mut self, seed: u64) -> Result<State>;

    /// Takes one action.
    fn step(&mut self, action: &Action) -> Result<State>;

    /// A picture of the present state, for people to look at.
    fn render(&mut self) -> Result<Image> {
        Err(no_pictures())
    }

    /// For a goal-conditioned task: the reward of arriving at each row of `achieved` while the goal is that row of
    /// `desired`. With this, and observations that have the parts `achieved_goal` and `desired_goal`, off-policy agents
    /// learn by hindsight experience replay (HER). It is called on an instance of its own, which is never reset.
    fn goal_rewards(&mut self, achieved: ArrayView2<f32>, desired: ArrayView2<f32>) -> Result<Vec<f32>> {
        let _ = (achieved, desired);
        Err(no_goals())
    }

    /// In place of `goal_rewards`, for a task whose goals can end an episode or whose rewards depend on more than the two goals.
    /// Each row comes with what its step [attached](super::Info::attach) to its `info`, which is empty if that was not kept.
    fn goal_outcomes(
        &mut self,
        achieved: ArrayView2<f32>,
        desired: ArrayView2<f32>,
        attachments: &[&[u8]],
    ) -> Result<Vec<GoalOutcome>> {
        let _ = attachments;
        self.goal_rewards(achieved, desired).map(GoalOutcome::of_rewards)
    }

    /// Takes a value that a [callback](crate::experiments::Control::set_parameter) has sent, such as a curriculum's difficulty. It comes
    /// between episodes, just before a `reset`, and holds until the next of its name. A wrapper must pass it on.
    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        let _ = value;
        Err(no_parameter(name))
    }

    /// Its own state, if it can save that. A checkpoint then keeps this, and restores it just after a `reset` with
    /// the episode's seed. Otherwise the episode's actions are played again, which suits all but endless episodes.
    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        None
    }

    /// Takes apart a stack of this crate's wrappers around a stand-in, innermost first, so that they can be put around a batch.
    #[doc(hidden)]
    fn into_wrappers(self: Box<Self>) -> Option<Vec<Box<dyn Wrapper>>>
    where
        Self: 'static,
    {
        None
    }
}

impl<E: Environment + ?Sized> Environment for Box<E> {
    fn observation_space(&self) -> Space {
        (**self).observation_space()
    }

    fn action_space(&self) -> Space {
        (**self).action_space()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (**self).reset(seed)
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        (**self).step(action)
    }

    fn render(&mut self) -> Result<Image> {
        (**self).render()
    }

    fn goal_rewards(&mut self, achieved: Goals, desired: Goals) -> Result<Vec<f32>> {
        (**self).goal_rewards(achieved, desired)
    }

    fn goal_outcomes(&mut self, achieved: Goals, desired: Goals, attachments: &[&[u8]]) -> Result<Vec<GoalOutcome>> {
        (**self).goal_outcomes(achieved, desired, attachments)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        (**self).set_parameter(name, value)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        (**self).saved_state()
    }

    fn into_wrappers(self: Box<Self>) -> Option<Vec<Box<dyn Wrapper>>>
    where
        Self: 'static,
    {
        E::into_wrappers(*self)
    }
}

pub(super) fn no_episode() -> Error {
    Error::invalid("no episode is under way; call `reset` before `step`")
}

pub(super) fn no_pictures() -> Error {
    Error::new(ErrorKind::Unavailable, "this environment does not render")
}

pub(super) fn no_goals() -> Error {
    Error::new(ErrorKind::Unavailable, "this environment does not reward goals")
}

pub(super) fn no_parameter(name: &str) -> Error {
    let cure = "it, and any wrapper around it, needs a `set_parameter`";
    Error::new(ErrorKind::Unavailable, format!("this environment takes no parameter `{name}`; {cure}"))
}
