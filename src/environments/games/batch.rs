//! Parallel games, any of which can be stepped together.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::GameMonitor;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::batch::{Resumable, SavedEpisode};
use crate::environments::{Action, EnvironmentFactory, Image, Monitored};
use crate::error::ensure_kind;

/// The move of each player who is to move, in the order of the players.
pub(crate) type Moves = Vec<(usize, Action)>;

/// A slot for each parallel game. Indexing by it gives the game's monitor, which shows the states and takes the moves.
pub(crate) struct GameBatch {
    games: Resumable<GameMonitor>,
    /// The slots that must start a new game, once they have been restored from a checkpoint.
    pub lost: Vec<usize>,
    /// Whether a checkpoint is to give up the games under way, as after a failure.
    pub is_abandoned: bool,
}

/// What a checkpoint holds of a slot.
#[derive(Serialize, Deserialize)]
struct SavedGame {
    /// The games that have been begun.
    games: u64,
    moves: Vec<Action>,
    fingerprint: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_abandoned: bool,
}

impl GameBatch {
    /// No slot has a game under way at first.
    pub fn new(factory: &EnvironmentFactory, count: usize, seed: u64, threads: usize) -> Result<Self> {
        let (game, make) = factory.games()?;
        let (game, batch) = (Arc::new(game.clone()), make(count, threads.clamp(1, count)));
        let games =
            Monitored::new(factory.name(), 0..count, batch, |label| GameMonitor::new(Arc::clone(&game), label))?;
        Ok(Self { games: Resumable::new(games, seed), lost: Vec::new(), is_abandoned: false })
    }

    pub fn slots(&self) -> usize {
        self.games.logs.len()
    }

    pub fn games_begun(&self, slot: usize) -> u64 {
        self.games.logs[slot].episodes
    }

    /// Starts the next game of each of these slots.
    pub fn restart(&mut self, slots: &[usize]) -> Result<()> {
        self.games.restart(slots)
    }

    /// Starts a game in each of these slots from a given seed. No checkpoint can bring such a game back.
    pub fn reset(&mut self, seeds: &[(usize, u64)]) -> Result<()> {
        seeds.iter().for_each(|&(slot, _)| self.games.logs[slot].actions.clear());
        self.games.batch.reset(seeds)
    }

    /// Makes the moves in these slots, where all have chosen.
    pub fn step(&mut self, slots: &[usize]) -> Result<()> {
        let moves = Vec::from_iter(slots.iter().map(|&slot| std::mem::take(&mut self[slot].moves)));
        self.games.step(slots, &moves)?;
        // The monitors get their buffers back, which saves an allocation for each move.
        for (&slot, mut buffer) in slots.iter().zip(moves) {
            buffer.clear();
            self[slot].moves = buffer;
        }
        Ok(())
    }

    pub fn render(&mut self, slot: usize) -> Result<Image> {
        self.games.batch.render(slot)
    }
}

impl Index<usize> for GameBatch {
    type Output = GameMonitor;

    fn index(&self, slot: usize) -> &GameMonitor {
        &self.games.batch.monitors[slot]
    }
}

impl IndexMut<usize> for GameBatch {
    fn index_mut(&mut self, slot: usize) -> &mut GameMonitor {
        &mut self.games.batch.monitors[slot]
    }
}

/// Each game is played again up to where it stood. A slot that does not come to the same place is among the `lost`.
impl Checkpoint for GameBatch {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let mut saved = Vec::from_iter(self.games.logs.iter().enumerate().map(|(slot, log)| SavedGame {
            games: log.episodes,
            moves: log.actions.clone(),
            fingerprint: self[slot].fingerprint(),
            is_abandoned: self.is_abandoned,
        }));
        archive.value("records", &mut saved)?;
        if !archive.is_loading() || archive.is_model() {
            return Ok(());
        }
        ensure_kind!(Format, saved.len() == self.slots(), "it has another number of games");
        if saved.iter().any(|game| game.is_abandoned) {
            // Playing these games again could end a Python process as it did before.
            self.games.logs.iter_mut().zip(&saved).for_each(|(log, game)| log.episodes = game.games);
            self.lost = (0..saved.len()).collect();
            return Ok(());
        }
        let episodes = saved.iter().map(|game| SavedEpisode {
            episodes: game.games,
            actions: &game.moves,
            parameters: Arc::default(),
            delay: 0,
        });
        let reached = self.games.replay(episodes.collect());
        let is_lost = |&slot: &usize| reached[slot].is_none() || self[slot].fingerprint() != saved[slot].fingerprint;
        self.lost = (0..saved.len()).filter(is_lost).collect();
        Ok(())
    }
}
