//! A test agent at play, one episode after another, alone or in a game.

use std::cmp::Ordering;

use super::games::{result, standing};
use super::metrics::InfoSums;
use crate::Result;
use crate::environments::{
    EnvironmentFactory, EnvironmentMonitor, Episode, EpisodeMonitor, Game, GameBatch, Image, Info, Monitored, State,
};
use crate::error::ensure;
use crate::policies::{TestAgent, random_action};
use crate::random::{Random, derive_seed};

pub(super) enum EpisodeRunner {
    Alone(Box<SingleAgentEpisode>),
    Game(Box<GameEpisode>),
}

pub(super) struct SingleAgentEpisode {
    agent: TestAgent,
    /// A batch of one, whose only output is the present state.
    env: Monitored<EpisodeMonitor>,
    step_info: InfoSums,
    costs: Vec<f64>,
}

pub(super) struct GameEpisode {
    games: GameBatch,
    game: Game,
    /// For each player, the agent; and the opponent, if there is one.
    agents: Vec<TestAgent>,
    opponents: Vec<TestAgent>,
    /// The agent's player, if it has an opponent.
    own: Option<usize>,
    opening_moves: u64,
    opening: Random,
}

/// An episode as far as it has come.
pub(super) struct Outcome {
    pub is_over: bool,
    pub episode: Episode,
    pub info: Info,
    /// The sums of every step's `info`. A game has only its last.
    pub step_info: InfoSums,
    /// The sum of the cost of each of the agent's limits.
    pub costs: Vec<f64>,
    /// How the agent's return compares with its opponent's.
    pub standing: Option<Ordering>,
}

impl EpisodeRunner {
    /// Errors name its environment by `index`.
    pub fn new(agent: TestAgent, environment: &EnvironmentFactory, index: usize) -> Result<Self> {
        let (name, players) = (environment.name(), environment.players().count());
        ensure!(agent.opponent.is_none() || players == 2, "an opponent needs a game of two, and {name} is none");
        ensure!(agent.opening_moves == 0 || players > 0, "opening moves are for games, and {name} is none");
        let Some(game) = &environment.task().game else {
            let env = Monitored::environments(environment, index..index + 1, 1)?;
            return Ok(Self::Alone(
                SingleAgentEpisode { agent, env, step_info: InfoSums::default(), costs: Vec::new() }.into(),
            ));
        };
        let opponents = match &agent.opponent {
            Some(opponent) => seats(opponent, game)?,
            None if game.is_duel() => seats(&TestAgent::random(environment)?, game)?,
            None => Vec::new(),
        };
        let (agents, games) = (seats(&agent, game)?, GameBatch::new(environment, 1, 0, 1)?);
        let (game, opening_moves, opening) = (game.clone(), agent.opening_moves, Random::new(0));
        Ok(Self::Game(GameEpisode { games, game, agents, opponents, own: None, opening_moves, opening }.into()))
    }

    pub fn begin(&mut self, seed: u64, number: u64) -> Result<()> {
        let (seed, of_pair) = (derive_seed(seed, "test", number), derive_seed(seed, "opening", number / 2));
        match self {
            Self::Alone(single) => {
                single.agent.reseed(seed);
                single.step_info = InfoSums::default();
                single.costs = vec![0.0; single.agent.frames.settings.facts.limits.len()];
                single.env.reset(&[(0, seed)])
            }
            Self::Game(multi) => {
                let all = multi.agents.iter_mut().chain(&mut multi.opponents);
                all.zip(0..).for_each(|(agent, place)| agent.reseed(derive_seed(seed, "player", place)));
                multi.own = (!multi.opponents.is_empty()).then_some(number as usize % 2);
                multi.opening = Random::new(if multi.own.is_some() { of_pair } else { seed });
                multi.games.reset(&[(0, seed)])
            }
        }
    }

    /// Takes a step, or in a game a turn.
    pub fn step(&mut self) -> Result<()> {
        match self {
            Self::Alone(single) => {
                let Some(state) = single.env.outputs.first() else { return Ok(()) };
                let action = single.agent.act_one(state)?;
                single.env.step(&[0], &[action])?;
                let info = &single.env.outputs[0].info;
                single.step_info.add(info);
                for (sum, limit) in single.costs.iter_mut().zip(&single.agent.frames.settings.facts.limits) {
                    *sum += limit.cost(info)?;
                }
                Ok(())
            }
            Self::Game(multi) => {
                for player in Vec::from_iter(multi.games[0].undecided()) {
                    let is_opening = multi.games[0].turns < multi.opening_moves;
                    let Some((agent, state)) = multi.view_of(player) else { continue };
                    // An agent with a history must see the opening too.
                    let mut action = agent.act_one(state)?;
                    if let Some(state) = multi.games[0].state(player).filter(|_| is_opening) {
                        action =
                            random_action(&multi.game.players[player].task.action_space, state, &mut multi.opening);
                    }
                    multi.games[0].choose(player, action)?;
                }
                multi.games.step(&[0])
            }
        }
    }

    /// Whether no episode is under way.
    pub fn is_over(&self) -> bool {
        match self {
            Self::Alone(single) => single.env.monitors[0].is_over(),
            Self::Game(multi) => multi.games[0].is_over(),
        }
    }

    pub fn steps(&self) -> u64 {
        match self {
            Self::Alone(single) => single.env.monitors[0].episode.length,
            Self::Game(multi) => multi.games[0].turns,
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Alone(single) => {
                let info = single.env.outputs.first().map(|state| state.info.clone()).unwrap_or_default();
                let episode = single.env.monitors[0].episode;
                Outcome {
                    is_over: self.is_over(),
                    episode,
                    info,
                    step_info: single.step_info.clone(),
                    costs: single.costs.clone(),
                    standing: None,
                }
            }
            Self::Game(multi) => {
                let (monitor, game) = (&multi.games[0], &multi.game);
                let (episode, mut info) = result(game, monitor, multi.own);
                let standing = multi.own.map(|player| standing(monitor, player));
                if let Some((player, standing)) = multi.own.zip(standing) {
                    info.set_flag(format!("won_as/{}", game.players[player].name), standing.is_gt());
                    info.set_flag(format!("lost_as/{}", game.players[player].name), standing.is_lt());
                }
                let mut step_info = InfoSums::default();
                step_info.add(&info);
                Outcome { is_over: self.is_over(), episode, info, step_info, costs: Vec::new(), standing }
            }
        }
    }

    pub fn render(&mut self) -> Result<Image> {
        match self {
            Self::Alone(single) => single.env.render(0),
            Self::Game(multi) => multi.games.render(0),
        }
    }

    /// The present state, and the agent that has it. In a game they are those of a player who is to move, if there is one.
    pub fn view(&mut self) -> Option<(&mut TestAgent, &State)> {
        match self {
            Self::Alone(single) => Some((&mut single.agent, single.env.outputs.first()?)),
            Self::Game(multi) => {
                let (monitor, players) = (&multi.games[0], 0..multi.agents.len());
                let has_state = |&player: &usize| monitor.state(player).is_some();
                let player = monitor.undecided().chain(multi.own).chain(players).find(has_state)?;
                multi.view_of(player)
            }
        }
    }

    #[cfg(feature = "cli")]
    pub fn replace_agent(&mut self, agent: TestAgent) -> Result<()> {
        match self {
            Self::Alone(single) => single.agent = agent,
            Self::Game(multi) => multi.agents = seats(&agent, &multi.game)?,
        }
        Ok(())
    }
}

fn seats(agent: &TestAgent, game: &Game) -> Result<Vec<TestAgent>> {
    (0..game.players.len()).map(|player| agent.seated(game, player)).collect()
}

impl GameEpisode {
    fn view_of(&mut self, player: usize) -> Option<(&mut TestAgent, &State)> {
        let agents = if self.own.is_none_or(|own| own == player) { &mut self.agents } else { &mut self.opponents };
        Some((&mut agents[player], self.games[0].state(player)?))
    }
}
