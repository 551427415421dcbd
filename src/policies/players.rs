//! Test agents as the players of a game.

use std::sync::Arc;

use super::search::uct;
use super::{Query, Standardizer, TestAgent, ensure_simulations};
use crate::checkpoint::Archive;
use crate::environments::{Action, Actions, EnvironmentFactory, Game, Script, State, States};
use crate::error::ensure;
use crate::random::{Random, derive_seed};
use crate::{Error, Result};

impl TestAgent {
    /// An agent that acts by a function of your own, as a baseline or an opponent.
    pub fn scripted(
        environment: &EnvironmentFactory,
        choose: impl Fn(&State, &mut Random) -> Action + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::of_script(environment, Arc::new(move |state, random| Ok(choose(state, random))))
    }

    pub(crate) fn of_script(environment: &EnvironmentFactory, script: Arc<Script>) -> Result<Self> {
        let mut agent = Self::random(environment)?;
        agent.others.iter_mut().for_each(|other| other.script = Some(script.clone()));
        agent.script = Some(script);
        Ok(agent)
    }

    /// A player of a game that needs no training: `random`; `uct:N`, a tree search with N random rollouts for each move, if the game
    /// can be cloned; or one of the game's [own](EnvironmentFactory::with_opponent). Letter case does not matter.
    pub fn named(name: &str, environment: &EnvironmentFactory) -> Result<Self> {
        Self::find(name, environment).unwrap_or_else(|| {
            let known = ["random", "uct:N"].into_iter().chain(environment.opponents.iter().map(|(name, _)| &**name));
            Err(Error::unknown(format!("{} has no opponent `{name}`", environment.name()), name, known))
        })
    }

    /// As [`named`](Self::named), but `None` for a name that is no player's.
    pub(crate) fn find(name: &str, environment: &EnvironmentFactory) -> Option<Result<Self>> {
        if let Some((_, script)) = environment.opponents.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) {
            return Some(Self::of_script(environment, Arc::clone(script)));
        }
        match name.to_ascii_lowercase().split_once(':') {
            Some(("uct", rollouts)) => {
                Some(Self::uct(rollouts, environment).map_err(|error| error.context(format!("`{name}`"))))
            }
            _ => name.eq_ignore_ascii_case("random").then(|| Self::random(environment)),
        }
    }

    fn uct(rollouts: &str, environment: &EnvironmentFactory) -> Result<Self> {
        let rollouts =
            rollouts.trim().parse().map_err(|_| Error::invalid("a number of rollouts must follow, as in `uct:200`"))?;
        ensure_simulations("the number of rollouts", rollouts, 1)?;
        environment.check_search()?;
        let actions = environment.action_space().size();
        let choose = move |state: &State, random: &mut Random| {
            uct(state.position()?, actions, rollouts, random).map(Action::Discrete)
        };
        Self::of_script(environment, Arc::new(choose))
    }

    /// Lets each game that it is evaluated or watched in begin with so many random turns, since two greedy players would repeat one
    /// game. Against an opponent, each opening is played from both seats.
    #[must_use]
    pub fn with_opening_moves(mut self, opening_moves: u64) -> Self {
        self.opening_moves = opening_moves;
        self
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
