//! A test agent at play, one episode after another, alone or in a game.

use std::cmp::Ordering;

use super::games::{result, standing};
use super::metrics::InfoSums;
use crate::Result;
use crate::environments::{
    EnvironmentFactory, EnvironmentMonitor, Episode, EpisodeMonitor, Game, GameBatch, Image, Info, Monitored, State,
};
use crate::error::ensure;
use crate::policies::{Limit, TestAgent, random_action};
use crate::random::{Random, derive_seed};

pub(super) enum EpisodeRunner {
    Alone(Box<SingleAgentEpisode>),
    Game(Box<GameEpisode>),
}

pub(super) struct SingleAgentEpisode {
    agent: TestAgent,
    /// A batch of one, whose only output is the present state.
    env: Monitored<EpisodeMonitor>,
    seed: u64,
    tally: Tally,
}

pub(super) struct GameEpisode {
    seed: u64,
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

/// What an episode of a test starts from.
#[derive(Clone, Copy)]
pub(super) struct EpisodeSeeds {
    pub episode: u64,
    /// The seed of the opening moves, which two games in a row share when they are played against an opponent.
    opening: u64,
    /// The agent's player in such a game.
    seat: usize,
}

impl EpisodeSeeds {
    pub fn derived(seed: u64, number: u64) -> Self {
        let (episode, opening) = (derive_seed(seed, "test", number), derive_seed(seed, "opening", number / 2));
        Self { episode, opening, seat: number as usize % 2 }
    }

    pub fn given(seeds: &[u64], number: u64) -> Self {
        let (number, seat) = (number as usize, number as usize % 2);
        Self { episode: seeds[number], opening: derive_seed(seeds[number - seat], "opening", 0), seat }
    }
}

/// An episode as far as it has come.
#[derive(Default)]
pub(super) struct Outcome {
    pub seed: u64,
    pub is_over: bool,
    pub episode: Episode,
    pub info: Info,
    pub tally: Tally,
    /// How the agent's return compares with its opponent's.
    pub standing: Option<Ordering>,
}

/// The sums over an episode's steps.
#[derive(Clone, Default)]
pub(super) struct Tally {
    /// A game has only its last `info`.
    pub info: InfoSums,
    /// The cost of each of the agent's limits.
    pub costs: Vec<f64>,
}

impl Tally {
    pub fn new(limits: &[Limit]) -> Self {
        Self { info: InfoSums::default(), costs: vec![0.0; limits.len()] }
    }

    pub fn add(&mut self, info: &Info, limits: &[Limit]) -> Result<()> {
        self.info.add(info);
        self.costs.iter_mut().zip(limits).try_for_each(|(sum, limit)| limit.cost(info).map(|cost| *sum += cost))
    }
}

/// Refuses an agent that has what only a game can use.
pub(super) fn ensure_plays_alone(agent: &TestAgent, environment: &EnvironmentFactory) -> Result<()> {
    let name = environment.name();
    ensure!(agent.opponent.is_none(), "an opponent needs a game of two, and {name} is none");
    ensure!(
        agent.opening_moves == 0 || environment.players().count() > 0,
        "opening moves are for games, and {name} is none"
    );
    Ok(())
}

impl EpisodeRunner {
    /// Errors name its environment by `index`.
    pub fn new(agent: TestAgent, environment: &EnvironmentFactory, index: usize) -> Result<Self> {
        if environment.players().count() != 2 {
            ensure_plays_alone(&agent, environment)?;
        }
        let Some(game) = &environment.task().game else {
            let env = Monitored::environments(environment, index..index + 1, 1)?;
            return Ok(Self::Alone(SingleAgentEpisode { agent, env, seed: 0, tally: Tally::default() }.into()));
        };
        let opponents = match &agent.opponent {
            Some(opponent) => seats(opponent, game)?,
            None if game.is_duel() => seats(&TestAgent::random(environment)?, game)?,
            None => Vec::new(),
        };
        let (agents, games) = (seats(&agent, game)?, GameBatch::new(environment, 1, 0, 1)?);
        let (game, opening_moves, opening) = (game.clone(), agent.opening_moves, Random::new(0));
        Ok(Self::Game(
            GameEpisode { seed: 0, games, game, agents, opponents, own: None, opening_moves, opening }.into(),
        ))
    }

    pub fn begin(&mut self, EpisodeSeeds { episode: seed, opening, seat }: EpisodeSeeds) -> Result<()> {
        match self {
            Self::Alone(single) => {
                single.agent.reseed(seed);
                (single.seed, single.tally) = (seed, Tally::new(&single.agent.frames.settings.facts.limits));
                single.env.reset(&[(0, seed)])
            }
            Self::Game(multi) => {
                let all = multi.agents.iter_mut().chain(&mut multi.opponents);
                all.zip(0..).for_each(|(agent, place)| agent.reseed(derive_seed(seed, "player", place)));
                (multi.seed, multi.own) = (seed, (!multi.opponents.is_empty()).then_some(seat));
                multi.opening = Random::new(if multi.own.is_some() { opening } else { seed });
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
                single.tally.add(&single.env.outputs[0].info, &single.agent.frames.settings.facts.limits)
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
                let (seed, tally) = (single.seed, single.tally.clone());
                Outcome { seed, is_over: self.is_over(), episode, info, tally, standing: None }
            }
            Self::Game(multi) => {
                let (monitor, game) = (&multi.games[0], &multi.game);
                let (episode, mut info) = result(game, monitor, multi.own);
                let standing = multi.own.map(|player| standing(monitor, player));
                if let Some((player, standing)) = multi.own.zip(standing) {
                    info.set_flag(format!("won_as/{}", game.players[player].name), standing.is_gt());
                    info.set_flag(format!("lost_as/{}", game.players[player].name), standing.is_lt());
                }
                let mut tally = Tally::default();
                tally.info.add(&info);
                Outcome { seed: multi.seed, is_over: self.is_over(), episode, info, tally, standing }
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
