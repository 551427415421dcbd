//! What every wrapper does, apart from the environment or the batch that it is put around.

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::environment::no_goals;
use crate::environments::{Action, Environment, GoalOutcome, Goals, Image, Space, State};

/// Changes the actions and the states of one environment. It never calls that environment itself, so a batch can step many at once.
pub trait Wrapper {
    /// The observation space, if it changes that.
    fn observation_space(&self) -> Option<Space> {
        None
    }

    /// The action space, if it changes that.
    fn action_space(&self) -> Option<Space> {
        None
    }

    /// Comes before each reset.
    fn begin(&mut self, _seed: u64) {}

    /// Comes before each step, and gives any action that is to replace this one.
    fn act(&mut self, _action: &Action) -> Result<Option<Action>> {
        Ok(None)
    }

    /// Changes the state of a reset or a step.
    fn observe(&mut self, state: State) -> Result<State> {
        Ok(state)
    }

    /// Takes the state that `action` has led to. `None` asks for the action to be taken again.
    #[inline]
    fn finish_step(&mut self, _action: &Action, state: State) -> Result<Option<State>> {
        self.observe(state).map(Some)
    }

    /// Whether [`finish_step`](Self::finish_step) can give `None`.
    fn repeats(&self) -> bool {
        false
    }

    /// Whether the inner environment's rewards for goals still hold.
    fn keeps_goals(&self) -> bool {
        true
    }

    /// What it carries from one step to the next, if anything.
    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        None
    }
}

/// An environment inside one of this module's wrappers, each of which is an alias of this type.
#[derive(Clone, derive_more::Debug)]
pub struct Wrapped<E, W> {
    #[debug(skip)]
    pub(super) inner: E,
    pub(super) wrapper: W,
}

impl<E: Environment, W: Wrapper> Wrapped<E, W> {
    fn rewarding_goals(&mut self) -> Result<&mut E> {
        if self.wrapper.keeps_goals() { Ok(&mut self.inner) } else { Err(no_goals()) }
    }
}

impl<E: Environment, W: Wrapper> Environment for Wrapped<E, W> {
    fn observation_space(&self) -> Space {
        self.wrapper.observation_space().unwrap_or_else(|| self.inner.observation_space())
    }

    fn action_space(&self) -> Space {
        self.wrapper.action_space().unwrap_or_else(|| self.inner.action_space())
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.wrapper.begin(seed);
        self.wrapper.observe(self.inner.reset(seed)?)
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let replacement = self.wrapper.act(action)?;
        let action = replacement.as_ref().unwrap_or(action);
        loop {
            if let Some(state) = self.wrapper.finish_step(action, self.inner.step(action)?)? {
                return Ok(state);
            }
        }
    }

    fn render(&mut self) -> Result<Image> {
        self.inner.render()
    }

    fn goal_rewards(&mut self, achieved: Goals, desired: Goals) -> Result<Vec<f32>> {
        self.rewarding_goals()?.goal_rewards(achieved, desired)
    }

    fn goal_outcomes(&mut self, achieved: Goals, desired: Goals, attachments: &[&[u8]]) -> Result<Vec<GoalOutcome>> {
        self.rewarding_goals()?.goal_outcomes(achieved, desired, attachments)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        self.inner.set_parameter(name, value)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        if self.wrapper.saved_state().is_some() && self.inner.saved_state().is_some() {
            return Some(self);
        }
        self.inner.saved_state()
    }

    fn into_wrappers(self: Box<Self>) -> Option<Vec<Box<dyn Wrapper>>>
    where
        Self: 'static,
    {
        let mut wrappers = E::into_wrappers(Box::new(self.inner))?;
        wrappers.push(Box::new(self.wrapper));
        Some(wrappers)
    }
}

impl<E: Environment, W: Wrapper> Checkpoint for Wrapped<E, W> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(own) = self.wrapper.saved_state() {
            own.checkpoint(archive)?;
        }
        self.inner.saved_state().map_or(Ok(()), |inner| archive.child("inner", inner))
    }
}
