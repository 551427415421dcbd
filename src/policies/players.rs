//! Test agents as the players of a game.

use std::sync::Arc;

use super::{Query, Standardizer, TestAgent};
use crate::Result;
use crate::checkpoint::Archive;
use crate::environments::{Action, Actions, EnvironmentFactory, Game, State, States};
use crate::error::ensure;
use crate::random::{Random, derive_seed};

pub(super) type Script = dyn Fn(&State, &mut Random) -> Action + Send + Sync;

impl TestAgent {
    /// An agent that acts by a function of your own, as a baseline or an opponent.
    pub fn scripted(
        environment: &EnvironmentFactory,
        choose: impl Fn(&State, &mut Random) -> Action + Send + Sync + 'static,
    ) -> Result<Self> {
        let (mut agent, script) = (Self::random(environment)?, Arc::new(choose));
        agent.others.iter_mut().for_each(|other| other.script = Some(script.clone()));
        agent.script = Some(script);
        Ok(agent)
    }

    /// Sets the opponent to be [evaluated](crate::experiments::evaluate) or watched against in a game of two. The two take
    /// turns at each seat. A zero-sum game otherwise has a random opponent, and in any other the agent plays every seat.
    #[must_use]
    pub fn against(mut self, opponent: Self) -> Self {
        self.opponent = Some(opponent.into());
        self
    }

    /// A copy of the agent that has this seat.
    pub(crate) fn seated(&self, game: &Game, player: usize) -> Result<Self> {
        let agent = player.checked_sub(1).and_then(|index| self.others.get(index)).unwrap_or(self);
        let seat = &game.players[player];
        let (observations, actions) = (&agent.frames.input, &agent.scale.environment_space);
        let shown = &seat.task.observation_space;
        ensure!(
            (observations.is_shaped_like(shown) || agent.frames.is_deployed_space(shown))
                && actions.acts_like(&seat.task.action_space),
            "the agent is for observations of {observations} and actions of {actions}, but the player `{}` has {}",
            seat.name,
            seat.task
        );
        let mut seated = agent.clone_own_player()?;
        seated.frames.set_seat(player);
        Ok(seated)
    }

    /// Makes the agent an opponent for training, which samples its policy and takes a random action with probability `epsilon`.
    pub(crate) fn explore(&mut self, epsilon: f64, seed: u64) {
        self.frames.standardizer.iter_mut().for_each(Standardizer::hide_unknown_units);
        self.reseed(seed);
        if let Some(actor) = &mut self.actor {
            (actor.epsilon, actor.sampling, actor.critic) = (epsilon, actor.decision.is_stochastic(), None);
        }
        for (other, player) in self.others.iter_mut().zip(1..) {
            other.explore(epsilon, derive_seed(seed, "player", player));
        }
    }

    /// A player's actions for the states of only these parallel environments.
    pub(crate) fn act_as(&mut self, player: usize, environments: &[usize], states: &States) -> Result<Actions> {
        let has_own_agent = (1..=self.others.len()).contains(&player);
        let agent = if has_own_agent { &mut self.others[player - 1] } else { self };
        agent.act_on(Query { environments: Some(environments), ..Query::act(states) })
    }

    /// Walks all that differs between two test agents of one preset.
    pub(crate) fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.child("random", &mut self.random)?;
        self.actor.iter_mut().try_for_each(|actor| actor.checkpoint(archive))?;
        (1..).zip(&mut self.others).try_for_each(|(player, other)| archive.within(player, |own| other.checkpoint(own)))
    }
}
