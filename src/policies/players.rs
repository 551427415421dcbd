//! Test agents as the players of a game.

use std::sync::Arc;

use super::critic::Critic;
use super::{TestAgent, Visit};
use crate::Result;
use crate::checkpoint::Archive;
use crate::environments::{Action, Actions, EnvironmentFactory, Game, State, States};
use crate::error::ensure;
use crate::random::{Random, derive_seed};

type Choose = dyn Fn(&State, &mut Random) -> Action + Send + Sync;

#[derive(Clone)]
pub(super) struct Script(pub Arc<Choose>);

impl std::fmt::Debug for Script {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Script")
    }
}

impl TestAgent {
    /// One that acts by a rule of your own, as a baseline or an opponent.
    pub fn scripted(
        environment: &EnvironmentFactory,
        choose: impl Fn(&State, &mut Random) -> Action + Send + Sync + 'static,
    ) -> Result<Self> {
        let (mut agent, script) = (Self::random(environment)?, Script(Arc::new(choose)));
        agent.others.iter_mut().for_each(|other| other.script = Some(script.clone()));
        agent.script = Some(script);
        Ok(agent)
    }

    /// The same agent, to be [evaluated](crate::experiments::evaluate) or watched against this one in a game of two. They take
    /// turns at each seat. A zero-sum game otherwise has a random opponent, and in any other the agent plays every seat.
    #[must_use]
    pub fn against(mut self, opponent: Self) -> Self {
        self.opponent = Some(opponent.into());
        self
    }

    /// A copy of the agent that has this seat.
    pub(crate) fn seated(&self, game: &Game, player: usize) -> Result<Self> {
        let (agent, seat) =
            (player.checked_sub(1).and_then(|place| self.others.get(place)).unwrap_or(self), &game.players[player]);
        let (observations, actions) = (agent.frames.input(), agent.scale.environment_space());
        ensure!(
            observations.is_shaped_like(&seat.task.observation_space) && actions.acts_like(&seat.task.action_space),
            "the agent is for observations of {observations} and actions of {actions}, but the player `{}` has {}",
            seat.name,
            seat.task
        );
        let mut seated = agent.alone()?;
        seated.frames.set_seat(player);
        Ok(seated)
    }

    /// Makes it one to train against, which draws its actions from its policy, and takes a random one with this chance.
    pub(crate) fn explore(&mut self, epsilon: f64, seed: u64) {
        self.reseed(seed);
        if let Some(actor) = &mut self.actor {
            (actor.epsilon, actor.sampling, actor.critic) = (epsilon, actor.decision.is_stochastic(), Critic::None);
        }
        self.others
            .iter_mut()
            .zip(1..)
            .for_each(|(other, player)| other.explore(epsilon, derive_seed(seed, "player", player)));
    }

    /// A player's actions for states that are at these places of a larger batch.
    pub(crate) fn act_as(&mut self, player: usize, places: &[usize], states: &States) -> Result<Actions> {
        if let Some(other) = player.checked_sub(1).and_then(|place| self.others.get_mut(place)) {
            return other.act_as(0, places, states);
        }
        let Some(actor) = &mut self.actor else { return self.act(states) };
        let see = |(&place, state)| Ok(self.scale.masked(self.frames.process(place, state, Visit::Testing)?));
        let seen = places.iter().zip(states).map(see).collect::<Result<Vec<_>>>()?;
        let actions = actor.act_at(places, &seen, self.scale.agent_space(), &mut self.random)?;
        Ok(actions.iter().map(|action| self.scale.to_environment(action)).collect())
    }

    /// All that differs between two copies of one preset's agent.
    pub(crate) fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("observations", &mut self.frames)?;
        archive.child("random", &mut self.random)?;
        self.actor.iter_mut().try_for_each(|actor| actor.checkpoint(archive))?;
        self.others
            .iter_mut()
            .enumerate()
            .try_for_each(|(place, other)| archive.within(place + 1, |own| other.checkpoint(own)))
    }
}
