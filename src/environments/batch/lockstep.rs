//! A simulator that steps all its environments at once, as a batch that can step any of them.

use std::collections::BTreeMap;

use super::separate::{restore, save};
use super::simulator::check_count;
use super::{Batch, BatchEnvironment, BatchResult, Failure, at, without_panic};
use crate::environments::{Action, Image, State};
use crate::random::Random;
use crate::{Error, Result};

/// An environment that is left out of a step loses its episode, and plays throwaway ones at random until it is next reset. That changes
/// no other episode, since each depends on its own seed and actions alone.
pub(crate) struct Lockstep<B> {
    simulator: B,
    count: usize,
    /// The state of each throwaway episode.
    throwaways: BTreeMap<usize, State>,
    random: Random,
}

impl<B: BatchEnvironment + 'static> Lockstep<B> {
    pub fn boxed(simulator: B, count: usize) -> Box<dyn Batch> {
        Box::new(Self { simulator, count, throwaways: BTreeMap::new(), random: Random::new(0) })
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut B) -> Result<T>) -> BatchResult<T> {
        without_panic(|| call(&mut self.simulator))
            .map_err(|error| Failure { index: self.simulator.failed_env(), error })
    }

    fn step_all(&mut self, actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        self.call(|simulator| simulator.step(actions, states).and_then(|()| check_count("step", states, actions.len())))
    }

    fn step_some(&mut self, indices: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        if let Some(&index) = indices.iter().find(|index| self.throwaways.contains_key(index)) {
            let cause = "its mask forbade a repeated action, and it could not wait while the others stepped";
            return at(index, || Err(Error::environment(format!("{cause}; give every state a mask, the first too"))));
        }
        let left_out = (0..self.count).filter(|index| indices.binary_search(index).is_err());
        let ended = left_out.filter(|index| self.throwaways.get(index).is_none_or(|state| state.done));
        let seeds = Vec::from_iter(ended.map(|index| (index, self.random.next_seed())));
        if !seeds.is_empty() {
            self.reset(&seeds, states)?;
            self.throwaways.extend(seeds.iter().map(|&(index, _)| index).zip(states.drain(..)));
        }
        let (space, mut given) = (self.simulator.action_space(), actions.iter().cloned());
        let action = |index| match self.throwaways.get(&index) {
            Some(state) => Some(space.sample_legal(state.legal_actions.as_deref(), &mut self.random)),
            None => given.next(),
        };
        let (all_actions, mut all_states) = (Vec::from_iter((0..self.count).filter_map(action)), Vec::new());
        self.step_all(&all_actions, &mut all_states)?;
        for (index, state) in all_states.into_iter().enumerate() {
            match self.throwaways.get_mut(&index) {
                Some(throwaway) => *throwaway = state,
                None => states.push(state),
            }
        }
        Ok(())
    }
}

impl<B: BatchEnvironment + 'static> Batch for Lockstep<B> {
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> BatchResult<()> {
        if seeds.len() < self.count && self.resets_on_next_step() {
            return Err(Error::invalid("its environments can only start all together").into());
        }
        for (index, _) in seeds {
            self.throwaways.remove(index);
        }
        self.call(|simulator| simulator.reset(seeds, states).and_then(|()| check_count("reset", states, seeds.len())))
    }

    fn step(&mut self, indices: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        if indices.len() == self.count && self.throwaways.is_empty() {
            self.step_all(actions, states)
        } else {
            self.step_some(indices, actions, states)
        }
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.call(|simulator| simulator.render(index))
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        at(index, || self.simulator.set_parameter(index, name, value))
    }

    fn resets_on_next_step(&self) -> bool {
        self.simulator.resets_on_next_step()
    }

    fn save(&mut self, count: usize) -> BatchResult<Vec<Option<Vec<u8>>>> {
        let whole = self.call(|simulator| save(simulator.saved_state()))?;
        let mut snapshots = vec![whole.as_ref().map(|_| Vec::new()); count];
        snapshots[0] = whole;
        Ok(snapshots)
    }

    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        let is_restored = self.call(|simulator| restore(simulator.saved_state(), &snapshots[0]))?;
        Ok(vec![is_restored; self.count])
    }
}
