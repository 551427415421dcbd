//! Environments or games that are values of their own are a batch, on whichever threads hold them.

use super::workers::{ThreadPool, Workers};
use super::{BatchResult, EnvBatch};
use crate::Result;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::environments::games::Moves;
use crate::environments::{Action, Environment, Image, MultiAgentEnvironment, State, Turn};

impl<E: Environment + 'static, P: ThreadPool<Item = E>> EnvBatch for P {
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> BatchResult<()> {
        self.each(seeds.iter().map(|(index, seed)| (*index, seed)), |env, &seed| env.reset(seed), states)
    }

    fn step(&mut self, indices: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        self.each(indices.iter().copied().zip(actions), E::step, states)
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.one(index, &(), |env, ()| env.render())
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        self.one(index, &(name.to_owned(), value), |env, (name, value)| env.set_parameter(name, *value))
    }

    fn save(&mut self, count: usize) -> BatchResult<Vec<Option<Vec<u8>>>> {
        let mut snapshots = Vec::new();
        self.each((0..count).map(|index| (index, &())), |env, ()| save(env.saved_state()), &mut snapshots)?;
        Ok(snapshots)
    }

    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        let mut restored = Vec::new();
        self.each(snapshots.iter().enumerate(), |env, bytes| restore(env.saved_state(), bytes), &mut restored)?;
        Ok(restored)
    }
}

impl<G: MultiAgentEnvironment + 'static> EnvBatch<Moves, Turn> for Workers<G> {
    fn reset(&mut self, seeds: &[(usize, u64)], turns: &mut Vec<Turn>) -> BatchResult<()> {
        self.each(
            seeds.iter().map(|(index, seed)| (*index, seed)),
            |game, &seed| Ok(game.reset(seed)?.with_game(game)),
            turns,
        )
    }

    fn step(&mut self, indices: &[usize], moves: &[Moves], turns: &mut Vec<Turn>) -> BatchResult<()> {
        self.each(indices.iter().copied().zip(moves), |game, moves| Ok(game.step(moves)?.with_game(game)), turns)
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.one(index, &(), |game, ()| game.render())
    }
}

pub(super) fn save(state: Option<&mut dyn Checkpoint>) -> Result<Option<Vec<u8>>> {
    state.map_or(Ok(None), |state| Snapshot::of(state)?.to_bytes().map(Some))
}

/// Says whether there was both a state and a snapshot to restore it from.
pub(super) fn restore(state: Option<&mut dyn Checkpoint>, snapshot: &[u8]) -> Result<bool> {
    match state {
        Some(state) if !snapshot.is_empty() => Snapshot::from_bytes(snapshot)?.restore(state).map(|()| true),
        _ => Ok(false),
    }
}
