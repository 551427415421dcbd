//! One copy of a vector environment that is an [`Environment`] of its own.

use super::diary::{Bookmark, Diary};
use super::{Outcome, Player};
use crate::Result;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::environments::{Action, Environment, EnvironmentFactory, Image, State};

pub(super) struct Member<E> {
    player: Player<E>,
    pub diary: Diary,
}

impl<E: Environment> Member<E> {
    pub fn new(
        factory: &EnvironmentFactory,
        index: usize,
        seed: u64,
        make: impl FnOnce() -> Result<E>,
    ) -> Result<Self> {
        Ok(Self { player: Player::new(factory, index, make)?, diary: Diary::new(index, seed) })
    }

    pub fn restart(&mut self) -> Result<State> {
        self.diary.deliver(|name, value| self.player.set_parameter(name, value))?;
        self.player.reset(self.diary.begin())
    }

    pub fn step(&mut self, action: Action) -> Result<Outcome> {
        let next = self.play(&action)?;
        let restart = if next.done { Some((self.player.episode(), self.restart()?)) } else { None };
        Ok(Outcome { action, next, restart })
    }

    #[inline]
    fn play(&mut self, action: &Action) -> Result<State> {
        self.diary.log(action);
        self.player.step(action)
    }

    pub fn render(&mut self) -> Result<Image> {
        self.player.render()
    }

    pub fn bookmark(&mut self) -> Result<Bookmark> {
        let own_state = self.player.with_own_state(|state| Snapshot::of(state)?.to_bytes())?;
        let mut bookmark = self.diary.bookmark(self.player.episode(), own_state.is_some());
        bookmark.own_state = own_state.unwrap_or_default();
        Ok(bookmark)
    }

    /// Returns the state to act on: `expected` if the copy came back to that, and otherwise a new episode's first.
    pub fn resume(&mut self, (bookmark, expected): (Bookmark, State)) -> Result<(State, bool)> {
        self.diary.turn_to(&bookmark);
        let first = self.restart()?;
        if !bookmark.own_state.is_empty() {
            let restore = |state: &mut dyn Checkpoint| Snapshot::from_bytes(&bookmark.own_state)?.restore(state);
            if self.player.with_own_state(restore)?.is_some() {
                self.player.umpire.episode = bookmark.episode;
                return Ok((expected, true));
            }
        }
        match self.replay(first, &bookmark) {
            Some(state) if bookmark.is_reached(self.player.episode(), &state, &expected) => Ok((state, true)),
            _ => Ok((self.restart()?, false)),
        }
    }

    /// An environment that does not repeat itself may end early, or refuse an action that was legal before.
    fn replay(&mut self, first: State, bookmark: &Bookmark) -> Option<State> {
        let mut actions = bookmark.actions(self.player.umpire.action_space.clone())?;
        actions.try_fold(first, |_, action| self.play(&action).ok().filter(|state| !state.done))
    }
}
