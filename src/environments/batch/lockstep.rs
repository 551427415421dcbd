//! A batch that steps all its environments at once, as one that can replay episodes of different lengths.

use std::collections::BTreeMap;

use super::{BatchResult, EnvBatch};
use crate::Error;
use crate::environments::{Action, Image, Space, State};
use crate::random::Random;

/// An evaluation, or a replay from a checkpoint, may leave an environment out of a step. That environment plays throwaway episodes at random until it is
/// next reset, which changes no other episode, since each depends on its own seed and actions alone.
pub(crate) struct Lockstep<B> {
    inner: B,
    count: usize,
    action_space: Space,
    /// The state of each throwaway episode.
    throwaways: BTreeMap<usize, State>,
    random: Random,
}

impl<B: EnvBatch + 'static> Lockstep<B> {
    pub fn boxed(inner: B, count: usize, action_space: Space) -> Box<dyn EnvBatch> {
        Box::new(Self { inner, count, action_space, throwaways: BTreeMap::new(), random: Random::new(0) })
    }
}

impl<B: EnvBatch> EnvBatch for Lockstep<B> {
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> BatchResult<()> {
        if seeds.len() < self.count && self.resets_on_next_step() {
            return Err(Error::invalid("its environments can only start all together").into());
        }
        for (index, _) in seeds {
            self.throwaways.remove(index);
        }
        self.inner.reset(seeds, states)
    }

    fn step(&mut self, indices: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        if indices.len() == self.count {
            return self.inner.step(indices, actions, states);
        }
        let all = Vec::from_iter(0..self.count);
        let left_out = all.iter().copied().filter(|index| indices.binary_search(index).is_err());
        let ended = left_out.filter(|index| self.throwaways.get(index).is_none_or(|state| state.done));
        let seeds = Vec::from_iter(ended.map(|index| (index, self.random.next_seed())));
        if self.resets_on_next_step() {
            // The step that is about to start their next episodes ignores their actions.
            self.throwaways.extend(seeds.iter().map(|&(index, _)| (index, State::first([0.0]))));
        } else if !seeds.is_empty() {
            self.reset(&seeds, states)?;
            self.throwaways.extend(seeds.iter().map(|&(index, _)| index).zip(states.drain(..)));
        }
        let mut given = actions.iter().cloned();
        let action = |index| match self.throwaways.get(index) {
            Some(state) => Some(self.action_space.sample_legal(state.legal_actions.as_deref(), &mut self.random)),
            None => given.next(),
        };
        let (all_actions, mut all_states) = (Vec::from_iter(all.iter().filter_map(action)), Vec::new());
        self.inner.step(&all, &all_actions, &mut all_states)?;
        for (index, state) in all_states.into_iter().enumerate() {
            match self.throwaways.get_mut(&index) {
                Some(throwaway) => *throwaway = state,
                None => states.push(state),
            }
        }
        Ok(())
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.inner.render(index)
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        self.inner.set_parameter(index, name, value)
    }

    fn resets_on_next_step(&self) -> bool {
        self.inner.resets_on_next_step()
    }

    fn save(&mut self, count: usize) -> BatchResult<Vec<Option<Vec<u8>>>> {
        self.inner.save(count)
    }

    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        self.inner.restore(snapshots)
    }
}
