//! The searched positions that `alphazero` learns from.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observation, Space, State, Symmetry};
use crate::error::ensure_kind;
use crate::policies::SearchResult;
use crate::random::Random;

/// A ring of positions. Each has the search's value as its target until its game ends, and then a λ-return.
pub(crate) struct PositionBuffer {
    space: Space,
    actions: usize,
    capacity: usize,
    /// The positions that have ever been stored.
    stored: u64,
    observations: Vec<u8>,
    players: Vec<u8>,
    /// For each position, the improved policy and then the value.
    targets: Vec<f32>,
    /// The moves of the game in each parallel environment.
    games: Vec<Vec<Move>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Move {
    /// The number of its position among all that have been stored.
    number: u64,
    player: u8,
    reward: f32,
    search_value: f32,
    /// Whether it was not the search's, so that what followed says nothing of its position.
    is_exploratory: bool,
}

impl PositionBuffer {
    pub fn new(space: &Space, actions: usize, capacity: usize) -> Self {
        let (observations, players, targets, games) = Default::default();
        Self { space: space.clone(), actions, capacity, stored: 0, observations, players, targets, games }
    }

    pub fn len(&self) -> usize {
        self.players.len()
    }

    /// Leaves the positions of a game that will not be finished with the values of their searches.
    pub fn forget_game(&mut self, row: usize) {
        self.game(row).clear();
    }

    fn game(&mut self, row: usize) -> &mut Vec<Move> {
        self.games.resize(self.games.len().max(row + 1), Vec::new());
        &mut self.games[row]
    }

    /// Stores a raw state with its search, and the `action` that was taken there for this `reward`.
    pub fn store(&mut self, row: usize, state: &State, result: &SearchResult, (action, reward): (usize, f32)) {
        let (slot, bytes, width) = (self.slot(self.stored), self.space.bytes_each(), self.actions + 1);
        let (len, player) = (self.len().max(slot + 1), state.player().unwrap_or(0) as u8);
        self.observations.resize(len * bytes, 0);
        self.targets.resize(len * width, 0.0);
        self.players.resize(len, 0);
        self.observations[slot * bytes..][..bytes].copy_from_slice(state.observation.raw());
        self.targets[slot * width..][..self.actions].copy_from_slice(&result.policy);
        (self.targets[slot * width + self.actions], self.players[slot]) = (result.value, player);
        let (number, is_exploratory) = (self.stored, action != result.action);
        self.game(row).push(Move { number, player, reward, search_value: result.value, is_exploratory });
        self.stored += 1;
    }

    fn slot(&self, number: u64) -> usize {
        (number % self.capacity as u64) as usize
    }

    /// Gives each position of a finished game its λ-return. Returns the largest size that the game's outcome had from any of them.
    pub fn end_game(&mut self, row: usize, discount_factor: f32, lambda: f32) -> f32 {
        // These three are for player 0.
        let (mut following, mut outcome, mut largest) = (0.0, 0.0, 0.0_f32);
        for step in std::mem::take(self.game(row)).into_iter().rev() {
            let sign = if step.player == 0 { 1.0 } else { -1.0 };
            let played = step.reward + discount_factor * sign * following;
            let target = if step.is_exploratory { step.search_value } else { played };
            if step.number + self.capacity as u64 >= self.stored {
                let place = self.slot(step.number) * (self.actions + 1) + self.actions;
                self.targets[place] = target;
            }
            following = sign * (lambda * target + (1.0 - lambda) * step.search_value);
            outcome += sign * step.reward;
            largest = largest.max(outcome.abs());
        }
        largest
    }

    /// Raw states and their targets, each as it was or under one of the `symmetries`.
    pub fn sample(&self, count: usize, symmetries: &[Symmetry], random: &mut Random) -> (Vec<State>, Array2<f32>) {
        let (bytes, width) = (self.space.bytes_each(), self.actions + 1);
        let (mut states, mut targets) = (Vec::with_capacity(count), Array2::zeros((count, width)));
        for row in targets.outer_iter_mut().filter_map(|row| row.into_slice()) {
            let (slot, mut observation) =
                (random.below(self.len()), Observation::zeros(self.space.element(), self.space.shape()));
            let stored = &self.targets[slot * width..][..width];
            observation.raw_mut().copy_from_slice(&self.observations[slot * bytes..][..bytes]);
            row.copy_from_slice(stored);
            if let Some(symmetry) = symmetries.get(random.below(symmetries.len() + 1)) {
                observation = symmetry.observation(&observation);
                symmetry.move_by_action(stored, row);
            }
            states.push(State::first(observation).with_player(self.players[slot].into()));
        }
        (states, targets)
    }
}

impl Checkpoint for PositionBuffer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let (bytes, width) = (self.space.bytes_each(), self.actions + 1);
        if archive.estimates_growth(bytes + 1 + width * size_of::<f32>(), self.capacity) {
            return Ok(());
        }
        archive.value("stored", &mut self.stored)?;
        archive.value("games", &mut self.games)?;
        archive.vec("observations", &mut self.observations)?;
        archive.vec("players", &mut self.players)?;
        archive.vec("targets", &mut self.targets)?;
        let len = self.stored.min(self.capacity as u64) as usize;
        let has_sizes = [self.len(), self.observations.len(), self.targets.len()] == [len, len * bytes, len * width];
        let is_whole = has_sizes && self.games.iter().flatten().all(|step| step.number < self.stored);
        ensure_kind!(Format, is_whole, "its positions do not go with their count");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_changes_sign_with_the_player_and_stops_at_an_exploratory_move() {
        let mut buffer = PositionBuffer::new(&Space::vector(1), 2, 5);
        // Each is a player, the search's value, the action, and its reward. The search always chooses action 0.
        let game = [
            (0, 9.0, 0, 0.0),
            (1, 7.0, 0, 0.0),
            (0, 2.0, 1, 5.0),
            (1, 4.0, 0, 0.0),
            (0, 2.0, 0, 1.0),
            (0, 4.0, 0, 8.0),
        ];
        for (player, value, action, reward) in game {
            let result = SearchResult { action: 0, policy: vec![1.0, 0.0], value };
            buffer.store(0, &State::first([0.0]).with_player(player), &result, (action, reward));
        }
        assert_eq!(buffer.end_game(0, 0.5, 0.25), 14.0);
        // The last position has replaced the first. The one before it has 1 + (8 / 4 + 4 · 3 / 4) / 2.
        let values = Vec::from_iter(buffer.targets.chunks(3).map(|row| row[2]));
        assert_eq!(values, [8.0, -1.0, 2.0, -(3.5 / 4.0 + 1.5) / 2.0, 3.5]);
    }
}
