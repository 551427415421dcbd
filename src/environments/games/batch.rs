//! Many copies of a game, any of which can be stepped together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Game, GameMonitor, MultiAgentEnvironment, Turn};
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

pub(crate) struct GameBatch {
    games: Box<dyn Games>,
    name: String,
    pub monitors: Vec<GameMonitor>,
    seed: u64,
    records: Vec<Record>,
    turns: Vec<Turn>,
    /// The slots that must start a new game, once they have been restored from a checkpoint.
    pub restarted: Vec<usize>,
}

/// What brings a slot back to the middle of its game.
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

impl GameBatch {
    /// None has a game under way.
    pub fn new(factory: &EnvironmentFactory, count: usize, seed: u64, threads: usize) -> Result<Self> {
        let (game, make) = factory.games()?;
        let name = factory.name().to_owned();
        let games = without_panic(|| make(count, threads.clamp(1, count))).map_err(|error| error.context(&name))?;
        let game = Arc::new(game.clone());
        let monitors = (0..count)
            .map(|copy| GameMonitor::new(Arc::clone(&game), format!("environment {copy} of {name}")))
            .collect();
        Ok(Self {
            games,
            name,
            monitors,
            seed,
            records: vec![Record::default(); count],
            turns: Vec::new(),
            restarted: Vec::new(),
        })
    }

    /// How many games a slot has begun.
    pub fn games_begun(&self, slot: usize) -> u64 {
        self.records[slot].games
    }

    /// Starts the next game of each of these slots.
    pub fn restart(&mut self, slots: &[usize]) -> Result<()> {
        let begin = |&slot: &usize| {
            self.records[slot].games += 1;
            (slot, derive_seed(derive_seed(self.seed, "table", slot as u64), "game", self.records[slot].games))
        };
        let seeds = Vec::from_iter(slots.iter().map(begin));
        self.reset(&seeds)
    }

    pub fn reset(&mut self, seeds: &[(usize, u64)]) -> Result<()> {
        for &(slot, seed) in seeds {
            self.monitors[slot].begin(seed);
            self.records[slot].moves.clear();
            self.records[slot].is_abandoned = false;
        }
        self.turns.clear();
        let outcome = without_panic(|| self.games.reset(seeds, &mut self.turns));
        self.deal(outcome, seeds.iter().map(|&(slot, _)| slot))
    }

    /// Makes the moves in these slots, where all have chosen.
    pub fn step(&mut self, slots: &[usize]) -> Result<()> {
        let moves = Vec::from_iter(slots.iter().map(|&slot| (slot, &self.monitors[slot].moves[..])));
        for &(slot, moves) in &moves {
            self.records[slot].moves.extend(moves.iter().map(|(_, action)| action.clone()));
        }
        self.turns.clear();
        let outcome = without_panic(|| self.games.step(&moves, &mut self.turns));
        self.deal(outcome, slots.iter().copied())
    }

    fn deal(&mut self, outcome: Result<()>, slots: impl Iterator<Item = usize>) -> Result<()> {
        outcome.map_err(|error| match self.games.failed_env() {
            Some(slot) => self.monitors[slot].locate(error),
            None => error.context(&self.name),
        })?;
        slots.zip(self.turns.drain(..)).try_for_each(|(slot, turn)| self.monitors[slot].take(turn))
    }

    pub fn render(&mut self, slot: usize) -> Result<Image> {
        without_panic(|| self.games.render(slot)).map_err(|error| self.monitors[slot].locate(error))
    }

    /// Gives up every game under way. Each slot starts a new one when it is restored from a checkpoint.
    pub fn abandon(&mut self) {
        self.records.iter_mut().for_each(|record| record.is_abandoned = true);
    }

    /// A game that does not repeat itself may end early, or forbid a move that it allowed before.
    fn replay(&mut self, slot: usize, saved: &Record) -> Result<bool> {
        if saved.is_abandoned {
            self.records[slot].games = saved.games;
            return Ok(false);
        }
        self.records[slot].games = saved.games.saturating_sub(1);
        self.restart(&[slot])?;
        let mut moves = saved.moves.iter().cloned();
        while moves.len() > 0 && !self.monitors[slot].is_over() {
            let (movers, monitor) = (Vec::from_iter(self.monitors[slot].undecided()), &mut self.monitors[slot]);
            let choose = |player| moves.next().is_some_and(|action| monitor.choose(player, action).is_ok());
            if !movers.into_iter().all(choose) || self.step(&[slot]).is_err() {
                return Ok(false);
            }
        }
        Ok(!self.monitors[slot].is_over() && self.monitors[slot].fingerprint() == saved.fingerprint)
    }
}

/// Each game is played again up to where it stood. A slot that does not come to the same place is among the `restarted`.
impl Checkpoint for GameBatch {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let with_fingerprint = |(record, monitor): (&Record, &GameMonitor)| Record {
            fingerprint: monitor.fingerprint(),
            ..record.clone()
        };
        let mut records = Vec::from_iter(self.records.iter().zip(&self.monitors).map(with_fingerprint));
        archive.value("records", &mut records)?;
        if !archive.is_loading() || archive.is_model() {
            return Ok(());
        }
        if records.len() != self.records.len() {
            return Err(Error::format("it has another number of games"));
        }
        self.restarted.clear();
        for (slot, record) in records.iter().enumerate() {
            if !self.replay(slot, record)? {
                self.restarted.push(slot);
            }
        }
        Ok(())
    }
}

/// One copy of any game, under a game monitor, for a loop of the user's own.
pub(crate) struct SingleGame(pub GameBatch, pub Game);

impl SingleGame {
    /// The states that are new since these players had left.
    fn turn(&self, gone: &[bool]) -> Turn {
        let shown = (0..gone.len()).filter(|&player| !gone[player]);
        let states = shown.filter_map(|player| Some((player, self.0.monitors[0].state(player)?.clone())));
        Turn { states: states.collect(), rewards: Vec::new() }
    }
}

impl MultiAgentEnvironment for SingleGame {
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
        let (monitor, players) = (&mut self.0.monitors[0], 0..self.1.players.len());
        let (movers, given) =
            (Vec::from_iter(monitor.undecided()), Vec::from_iter(moves.iter().map(|&(player, _)| player)));
        ensure!(!movers.is_empty(), "no game is under way; call `reset` before `step`");
        ensure!(movers == given, "the players {movers:?} are to move, and these moves are of {given:?}");
        let gone = Vec::from_iter(players.map(|player| monitor.state(player).is_some_and(|state| state.done)));
        moves.iter().try_for_each(|(player, action)| monitor.choose(*player, action.clone()))?;
        self.0.step(&[0]).map(|()| self.turn(&gone))
    }

    fn render(&mut self) -> Result<Image> {
        self.0.render(0)
    }
}
