//! One copy of a vector environment that is an [`Environment`] of its own.

use super::episode_log::{EnvironmentSnapshot, EpisodeLog};
use super::{Outcome, Player};
use crate::Result;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::environments::{Action, Environment, EnvironmentFactory, Image, State};

pub(super) struct Member<E> {
    player: Player<E>,
    pub episode_log: EpisodeLog,
}

impl<E: Environment> Member<E> {
    pub fn new(
        factory: &EnvironmentFactory,
        index: usize,
        seed: u64,
        make: impl FnOnce() -> Result<E>,
    ) -> Result<Self> {
        Ok(Self { player: Player::new(factory, index, make)?, episode_log: EpisodeLog::new(index, seed) })
    }

    pub fn restart(&mut self) -> Result<State> {
        self.episode_log.deliver(|name, value| self.player.set_parameter(name, value))?;
        self.player.reset(self.episode_log.begin())
    }

    pub fn step(&mut self, action: Action) -> Result<Outcome> {
        let next = self.play(&action)?;
        let restart = if next.done { Some((self.player.episode(), self.restart()?)) } else { None };
        Ok(Outcome { action, next, restart })
    }

    #[inline]
    fn play(&mut self, action: &Action) -> Result<State> {
        self.episode_log.log(action);
        self.player.step(action)
    }

    pub fn render(&mut self) -> Result<Image> {
        self.player.render()
    }

    pub fn snapshot(&mut self) -> Result<EnvironmentSnapshot> {
        let own_state = self.player.with_own_state(|state| Snapshot::of(state)?.to_bytes())?;
        let mut snapshot = self.episode_log.snapshot(self.player.episode(), own_state.is_some());
        snapshot.own_state = own_state.unwrap_or_default();
        Ok(snapshot)
    }

    /// Returns the state to act on: `expected` if the copy came back to that, and otherwise a new episode's first.
    pub fn resume(&mut self, (snapshot, expected): (EnvironmentSnapshot, State)) -> Result<(State, bool)> {
        self.episode_log.turn_to(&snapshot);
        let first = self.restart()?;
        if !snapshot.own_state.is_empty() {
            let restore = |state: &mut dyn Checkpoint| Snapshot::from_bytes(&snapshot.own_state)?.restore(state);
            if self.player.with_own_state(restore)?.is_some() {
                self.player.monitor.episode = snapshot.episode;
                return Ok((expected, true));
            }
        }
        match self.replay(first, &snapshot) {
            Some(state) if snapshot.is_reached(self.player.episode(), &state, &expected) => Ok((state, true)),
            _ => Ok((self.restart()?, false)),
        }
    }

    /// An environment that does not repeat itself may end early, or refuse an action that was legal before.
    fn replay(&mut self, first: State, snapshot: &EnvironmentSnapshot) -> Option<State> {
        let mut actions = snapshot.actions(self.player.monitor.action_space.clone())?;
        actions.try_fold(first, |_, action| self.play(&action).ok().filter(|state| !state.done))
    }
}
