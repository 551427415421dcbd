//! Many copies of a game, any of which can be stepped together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Game, MultiAgentEnvironment, Referee, Turn};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::vector::without_panic;
use crate::environments::{Action, EnvironmentFactory, Image, Space};
use crate::error::ensure;
use crate::random::derive_seed;
use crate::{Error, Result};

/// Each method is given copies in rising order, and adds a turn for each.
pub(crate) trait Games {
    fn reset(&mut self, seeds: &[(usize, u64)], turns: &mut Vec<Turn>) -> Result<()>;

    fn step(&mut self, moves: &[(usize, &[(usize, Action)])], turns: &mut Vec<Turn>) -> Result<()>;

    fn render(&mut self, copy: usize) -> Result<Image>;

    /// The copy that the last error came from, if that is known.
    fn failed_env(&self) -> Option<usize>;
}

/// Copies that step one after another, and the last that did.
pub(crate) struct Separate<E>(pub Vec<E>, pub usize);

impl<E> Separate<E> {
    fn copy(&mut self, copy: usize) -> &mut E {
        self.1 = copy;
        &mut self.0[copy]
    }
}

impl<E: MultiAgentEnvironment> Games for Separate<E> {
    fn reset(&mut self, seeds: &[(usize, u64)], turns: &mut Vec<Turn>) -> Result<()> {
        seeds.iter().try_for_each(|&(copy, seed)| self.copy(copy).reset(seed).map(|turn| turns.push(turn)))
    }

    fn step(&mut self, moves: &[(usize, &[(usize, Action)])], turns: &mut Vec<Turn>) -> Result<()> {
        moves.iter().try_for_each(|&(copy, moves)| self.copy(copy).step(moves).map(|turn| turns.push(turn)))
    }

    fn render(&mut self, copy: usize) -> Result<Image> {
        self.copy(copy).render()
    }

    fn failed_env(&self) -> Option<usize> {
        Some(self.1)
    }
}

pub(crate) struct Tables {
    games: Box<dyn Games>,
    name: String,
    pub referees: Vec<Referee>,
    seed: u64,
    records: Vec<Record>,
    turns: Vec<Turn>,
    /// The tables that must start a new game, once they have been restored from a checkpoint.
    pub restarted: Vec<usize>,
}

/// What brings a table back to the middle of its game.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// Those that have been begun.
    games: u64,
    moves: Vec<Action>,
    fingerprint: u32,
    /// Whether the game was given up, and so is not to be played again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_abandoned: bool,
}

impl Tables {
    /// None has a game under way.
    pub fn new(factory: &EnvironmentFactory, count: usize, seed: u64, threads: usize) -> Result<Self> {
        let (game, make) = factory.games()?;
        let name = factory.name().to_owned();
        let games = without_panic(|| make(count, threads.clamp(1, count))).map_err(|error| error.context(&name))?;
        let game = Arc::new(game.clone());
        let referees =
            (0..count).map(|copy| Referee::new(Arc::clone(&game), format!("environment {copy} of {name}"))).collect();
        Ok(Self {
            games,
            name,
            referees,
            seed,
            records: vec![Record::default(); count],
            turns: Vec::new(),
            restarted: Vec::new(),
        })
    }

    /// How many games a table has begun.
    pub fn games_begun(&self, table: usize) -> u64 {
        self.records[table].games
    }

    /// Starts the next game of each of these tables.
    pub fn restart(&mut self, tables: &[usize]) -> Result<()> {
        let begin = |&table: &usize| {
            self.records[table].games += 1;
            (table, derive_seed(derive_seed(self.seed, "table", table as u64), "game", self.records[table].games))
        };
        let seeds = Vec::from_iter(tables.iter().map(begin));
        self.reset(&seeds)
    }

    pub fn reset(&mut self, seeds: &[(usize, u64)]) -> Result<()> {
        for &(table, seed) in seeds {
            self.referees[table].begin(seed);
            self.records[table].moves.clear();
            self.records[table].is_abandoned = false;
        }
        self.turns.clear();
        let outcome = without_panic(|| self.games.reset(seeds, &mut self.turns));
        self.deal(outcome, seeds.iter().map(|&(table, _)| table))
    }

    /// Makes the moves at these tables, where all have chosen.
    pub fn step(&mut self, tables: &[usize]) -> Result<()> {
        let moves = Vec::from_iter(tables.iter().map(|&table| (table, &self.referees[table].moves[..])));
        for &(table, moves) in &moves {
            self.records[table].moves.extend(moves.iter().map(|(_, action)| action.clone()));
        }
        self.turns.clear();
        let outcome = without_panic(|| self.games.step(&moves, &mut self.turns));
        self.deal(outcome, tables.iter().copied())
    }

    fn deal(&mut self, outcome: Result<()>, tables: impl Iterator<Item = usize>) -> Result<()> {
        outcome.map_err(|error| match self.games.failed_env() {
            Some(table) => self.referees[table].locate(error),
            None => error.context(&self.name),
        })?;
        tables.zip(self.turns.drain(..)).try_for_each(|(table, turn)| self.referees[table].take(turn))
    }

    pub fn render(&mut self, table: usize) -> Result<Image> {
        without_panic(|| self.games.render(table)).map_err(|error| self.referees[table].locate(error))
    }

    /// Gives up every game under way. Each table starts a new one when it is restored from a checkpoint.
    pub fn abandon(&mut self) {
        self.records.iter_mut().for_each(|record| record.is_abandoned = true);
    }

    /// A game that does not repeat itself may end early, or forbid a move that it allowed before.
    fn replay(&mut self, table: usize, saved: &Record) -> Result<bool> {
        if saved.is_abandoned {
            self.records[table].games = saved.games;
            return Ok(false);
        }
        self.records[table].games = saved.games.saturating_sub(1);
        self.restart(&[table])?;
        let mut moves = saved.moves.iter().cloned();
        while moves.len() > 0 && !self.referees[table].is_over() {
            let (movers, referee) = (Vec::from_iter(self.referees[table].undecided()), &mut self.referees[table]);
            let choose = |player| moves.next().is_some_and(|action| referee.choose(player, action).is_ok());
            if !movers.into_iter().all(choose) || self.step(&[table]).is_err() {
                return Ok(false);
            }
        }
        Ok(!self.referees[table].is_over() && self.referees[table].fingerprint() == saved.fingerprint)
    }
}

/// Each game is played again up to where it stood. A table that does not come to the same place is among the `restarted`.
impl Checkpoint for Tables {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let with_fingerprint =
            |(record, referee): (&Record, &Referee)| Record { fingerprint: referee.fingerprint(), ..record.clone() };
        let mut records = Vec::from_iter(self.records.iter().zip(&self.referees).map(with_fingerprint));
        archive.value("records", &mut records)?;
        if !archive.is_loading() || archive.is_model() {
            return Ok(());
        }
        if records.len() != self.records.len() {
            return Err(Error::format("it has another number of games"));
        }
        self.restarted.clear();
        for (table, record) in records.iter().enumerate() {
            if !self.replay(table, record)? {
                self.restarted.push(table);
            }
        }
        Ok(())
    }
}

/// One copy of any game, under a referee, for a loop of the user's own.
pub(crate) struct Lone(pub Tables, pub Game);

impl Lone {
    /// The states that are new since these players had left.
    fn turn(&self, gone: &[bool]) -> Turn {
        let shown = (0..gone.len()).filter(|&player| !gone[player]);
        let states = shown.filter_map(|player| Some((player, self.0.referees[0].state(player)?.clone())));
        Turn { states: states.collect(), rewards: Vec::new() }
    }
}

impl MultiAgentEnvironment for Lone {
    fn players(&self) -> Vec<String> {
        self.1.players.iter().map(|seat| seat.name.clone()).collect()
    }

    fn observation_space(&self, player: usize) -> Space {
        self.1.players[player].task.observation_space.clone()
    }

    fn action_space(&self, player: usize) -> Space {
        self.1.players[player].task.action_space.clone()
    }

    fn is_simultaneous(&self) -> bool {
        self.1.is_simultaneous
    }

    fn is_zero_sum(&self) -> bool {
        self.1.is_zero_sum
    }

    fn observations_show_seat(&self) -> bool {
        self.1.observations_show_seat()
    }

    fn reset(&mut self, seed: u64) -> Result<Turn> {
        self.0.reset(&[(0, seed)])?;
        Ok(self.turn(&vec![false; self.1.players.len()]))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (referee, players) = (&mut self.0.referees[0], 0..self.1.players.len());
        let (movers, given) =
            (Vec::from_iter(referee.undecided()), Vec::from_iter(moves.iter().map(|&(player, _)| player)));
        ensure!(!movers.is_empty(), "no game is under way; call `reset` before `step`");
        ensure!(movers == given, "the players {movers:?} are to move, and these moves are of {given:?}");
        let gone = Vec::from_iter(players.map(|player| referee.state(player).is_some_and(|state| state.done)));
        moves.iter().try_for_each(|(player, action)| referee.choose(*player, action.clone()))?;
        self.0.step(&[0]).map(|()| self.turn(&gone))
    }

    fn render(&mut self) -> Result<Image> {
        self.0.render(0)
    }
}
