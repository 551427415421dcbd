//! A test agent at play, one episode after another, alone or in a game.

use std::cmp::Ordering;

use super::games::{result, standing};
use super::metrics::InfoSums;
use crate::Result;
use crate::environments::{Environment, EnvironmentFactory, Episode, Game, Image, Info, Player, State, Tables};
use crate::error::ensure;
use crate::policies::TestAgent;
use crate::random::derive_seed;

pub(super) enum Stage {
    Alone(Box<Solo>),
    Game(Box<Contest>),
}

pub(super) struct Solo {
    agent: TestAgent,
    player: Player<Box<dyn Environment>>,
    state: Option<State>,
    step_info: InfoSums,
}

pub(super) struct Contest {
    tables: Tables,
    game: Game,
    /// For each player, the agent; and the opponent, if there is one.
    agents: Vec<TestAgent>,
    opponents: Vec<TestAgent>,
    /// The agent's player, if it has an opponent.
    own: Option<usize>,
}

/// An episode as far as it has come.
pub(super) struct Outcome {
    pub episode: Episode,
    pub info: Info,
    /// Of all its steps. A game has only that last one.
    pub step_info: InfoSums,
    /// Against the opponent.
    pub standing: Option<Ordering>,
}

impl Stage {
    /// `copy` is its number among others, for errors.
    pub fn new(agent: TestAgent, environment: &EnvironmentFactory, copy: usize) -> Result<Self> {
        let players = environment.players().count();
        ensure!(
            agent.opponent.is_none() || players == 2,
            "an opponent needs a game of two, and {} is none",
            environment.name()
        );
        let Some(game) = &environment.task().game else {
            let player = Player::new(environment, copy, || environment.make())?;
            return Ok(Self::Alone(Solo { agent, player, state: None, step_info: InfoSums::default() }.into()));
        };
        let random = game.is_duel().then(|| TestAgent::random(environment)).transpose()?;
        let opponents =
            agent.opponent.as_deref().or(random.as_ref()).map(|opponent| seats(opponent, game)).transpose()?;
        let (agents, tables) = (seats(&agent, game)?, Tables::new(environment, 1, 0, 1)?);
        Ok(Self::Game(
            Contest { tables, game: game.clone(), agents, opponents: opponents.unwrap_or_default(), own: None }.into(),
        ))
    }

    /// Starts the episode of this number.
    pub fn begin(&mut self, seed: u64, number: u64) -> Result<()> {
        let seed = derive_seed(seed, "test", number);
        match self {
            Self::Alone(solo) => {
                solo.agent.reseed(seed);
                solo.step_info = InfoSums::default();
                solo.player.reset(seed).map(|state| solo.state = Some(state))
            }
            Self::Game(contest) => {
                let all = contest.agents.iter_mut().chain(&mut contest.opponents);
                all.zip(0..).for_each(|(agent, place)| agent.reseed(derive_seed(seed, "player", place)));
                contest.own = (!contest.opponents.is_empty()).then_some(number as usize % 2);
                contest.tables.reset(&[(0, seed)])
            }
        }
    }

    /// Takes a step, or in a game a turn.
    pub fn step(&mut self) -> Result<()> {
        match self {
            Self::Alone(solo) => {
                let Some(state) = &solo.state else { return Ok(()) };
                let next = solo.player.step(&solo.agent.act_one(state)?)?;
                solo.step_info.add(&next.info);
                solo.state = Some(next);
                Ok(())
            }
            Self::Game(contest) => {
                for player in Vec::from_iter(contest.tables.referees[0].undecided()) {
                    let Some((agent, state)) = contest.view_of(player) else { continue };
                    let action = agent.act_one(state)?;
                    contest.tables.referees[0].choose(player, action)?;
                }
                contest.tables.step(&[0])
            }
        }
    }

    /// Whether no episode is under way.
    pub fn is_over(&self) -> bool {
        match self {
            Self::Alone(solo) => solo.state.as_ref().is_none_or(|state| state.done),
            Self::Game(contest) => contest.tables.referees[0].is_over(),
        }
    }

    pub fn steps(&self) -> u64 {
        match self {
            Self::Alone(solo) => solo.player.episode().length,
            Self::Game(contest) => contest.tables.referees[0].turns,
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Alone(solo) => {
                let info = solo.state.as_ref().map(|state| state.info.clone()).unwrap_or_default();
                Outcome { episode: solo.player.episode(), info, step_info: solo.step_info.clone(), standing: None }
            }
            Self::Game(contest) => {
                let (referee, game) = (&contest.tables.referees[0], &contest.game);
                let (episode, mut info) = result(game, referee, contest.own);
                let standing = contest.own.map(|player| standing(referee, player));
                if let Some((player, standing)) = contest.own.zip(standing) {
                    info.set_flag(format!("won_as/{}", game.players[player].name), standing.is_gt());
                    info.set_flag(format!("lost_as/{}", game.players[player].name), standing.is_lt());
                }
                let mut step_info = InfoSums::default();
                step_info.add(&info);
                Outcome { episode, info, step_info, standing }
            }
        }
    }

    pub fn render(&mut self) -> Result<Image> {
        match self {
            Self::Alone(solo) => solo.player.render(),
            Self::Game(contest) => contest.tables.render(0),
        }
    }

    /// The present state, and the agent that has it. In a game they are those of a player who is to move, if there is one.
    pub fn view(&mut self) -> Option<(&mut TestAgent, &State)> {
        match self {
            Self::Alone(solo) => Some((&mut solo.agent, solo.state.as_ref()?)),
            Self::Game(contest) => {
                let (referee, players) = (&contest.tables.referees[0], 0..contest.agents.len());
                let mut shown = referee.undecided().chain(contest.own).chain(players);
                let player = shown.find(|&player| referee.state(player).is_some());
                drop(shown);
                contest.view_of(player?)
            }
        }
    }

    #[cfg(feature = "cli")]
    pub fn replace_agent(&mut self, agent: TestAgent) -> Result<()> {
        match self {
            Self::Alone(solo) => solo.agent = agent,
            Self::Game(contest) => contest.agents = seats(&agent, &contest.game)?,
        }
        Ok(())
    }
}

fn seats(agent: &TestAgent, game: &Game) -> Result<Vec<TestAgent>> {
    (0..game.players.len()).map(|player| agent.seated(game, player)).collect()
}

impl Contest {
    fn view_of(&mut self, player: usize) -> Option<(&mut TestAgent, &State)> {
        let agents = if self.own.is_none_or(|own| own == player) { &mut self.agents } else { &mut self.opponents };
        Some((&mut agents[player], self.tables.referees[0].state(player)?))
    }
}
