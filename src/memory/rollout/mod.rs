mod minibatch;

use std::sync::{Once, OnceLock};

pub use minibatch::Minibatch;
use ndarray::Array2;

use crate::approximation::row_major;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{
    Action, LONGEST_EPISODE, Observation, Observations, Space, State, StateList, Transition, Transitions,
};
use crate::error::{ensure, ensure_kind, warn};
use crate::{Error, Result};

/// The most observations that go through a network at once.
const CHUNK: usize = 256;
/// A rollout of up to this many transitions has room made for the next while it is learned from.
const MAX_RESERVED: usize = 1 << 14;
/// The bytes that a step takes besides its transition and its observations: its links, its `info` and masks, and an update's estimates.
const STEP_BYTES: usize = 400;

/// The transitions since an on-policy agent last learned, in the order in which they came.
#[derive(Clone, Debug)]
#[doc(alias("RolloutBuffer"))]
pub struct Rollout {
    observation_space: Space,
    size: usize,
    transitions: Vec<Transition>,
    /// The parallel environment that each transition came from.
    envs: Vec<usize>,
    /// For each transition, the index of the next of the same episode, if that is here.
    successors: Vec<Option<usize>>,
    /// For each environment, the index of its last transition, unless its episode has ended.
    open: Vec<Option<usize>>,
    /// A row for each transition: the outputs of the network that acted.
    remembered: Vec<f32>,
    remembered_width: usize,
    /// A row for each transition: the hidden state that recurrent networks had before its state.
    /// An update can therefore start a sequence anywhere, and value the state after a time limit, with no second pass through the episode.
    hidden_states: Vec<f32>,
    hidden_width: usize,
    /// The length of each environment's sequence, if they are all alike. It is cached, since each minibatch needs it.
    common_length: OnceLock<Option<usize>>,
    /// The states' observations side by side, if they are small, since minibatches are far quicker to gather from those.
    stacked: OnceLock<Option<Observations>>,
}

impl Rollout {
    /// An empty rollout of observations of this space, which is expected to reach about `size` transitions.
    pub fn new(observation_space: &Space, size: usize) -> Self {
        Self {
            observation_space: observation_space.clone(),
            size,
            transitions: Vec::new(),
            envs: Vec::new(),
            successors: Vec::new(),
            open: Vec::new(),
            remembered: Vec::new(),
            remembered_width: 0,
            hidden_states: Vec::new(),
            hidden_width: 0,
            common_length: OnceLock::new(),
            stacked: OnceLock::new(),
        }
    }

    /// Adds one step of each parallel environment.
    pub fn store(&mut self, transitions: &Transitions) {
        append(&mut self.transitions, transitions, self.size);
        // Only a search needs a state's clone of its game, which may be large.
        for step in self.transitions.iter_mut().rev().take(transitions.len()) {
            (step.state.position, step.next.position) = Default::default();
        }
        (self.common_length, self.stacked) = Default::default();
        (0..transitions.len()).for_each(|env| self.link(env));
    }

    /// Joins the first transition that has no environment yet to this environment's episode.
    fn link(&mut self, env: usize) {
        let index = self.envs.len();
        let Transition { state, next, .. } = &self.transitions[index];
        self.open.resize(self.open.len().max(env + 1), None);
        if let Some(previous) = self.open[env].filter(|_| !state.first) {
            self.successors[previous] = Some(index);
        }
        self.open[env] = (!next.done).then_some(index);
        self.envs.push(env);
        self.successors.push(None);
    }

    /// The transitions, in the order in which they came.
    pub fn transitions(&self) -> &Transitions {
        &self.transitions
    }

    /// The number of transitions.
    pub fn len(&self) -> usize {
        self.transitions.len()
    }

    /// Whether there are no transitions.
    pub fn is_empty(&self) -> bool {
        self.transitions.is_empty()
    }

    /// Takes out every transition.
    pub fn take(&mut self) -> Self {
        let mut empty = Self::new(&self.observation_space, self.size);
        empty.transitions.reserve(self.len().min(MAX_RESERVED));
        std::mem::replace(self, empty)
    }

    /// Takes out every transition, once the rollout has reached its size.
    pub fn take_if_full(&mut self) -> Option<Self> {
        (self.len() >= self.size).then(|| self.take())
    }

    /// Takes out the transitions of episodes that have ended, once they make up the rollout's size. If episodes do not end, and
    /// it holds 100,000 transitions more than its size, it takes them all, and the first time warns that episodes were cut.
    pub fn take_finished(&mut self) -> Option<Self> {
        if self.len() >= self.size.saturating_add(LONGEST_EPISODE as usize) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                warn(format!(
                    "episodes that have not ended after {LONGEST_EPISODE} steps in all are cut for learning, and \
                     the critic's value stands in for the rest; give the task a time limit, or use `ppo`"
                ));
            });
            return Some(self.take());
        }
        let mut latest = self.transitions.iter().rev().take(self.open.len());
        if self.len() < self.size || !latest.any(|step| step.next.done) {
            return None;
        }
        let mut finished = vec![false; self.len()];
        for (index, successor) in self.successors.iter().enumerate().rev() {
            finished[index] = successor.map_or(self.open[self.envs[index]] != Some(index), |later| finished[later]);
        }
        if finished.iter().filter(|&&finished| finished).count() < self.size {
            return None;
        }
        let (all, mut taken) = (self.take(), Self::new(&self.observation_space, self.size));
        let mut hidden_states = all.hidden_states.chunks(all.hidden_width.max(1));
        (self.hidden_width, taken.hidden_width) = (all.hidden_width, all.hidden_width);
        for ((transition, env), finished) in all.transitions.into_iter().zip(all.envs).zip(finished) {
            let rollout = if finished { &mut taken } else { &mut *self };
            rollout.hidden_states.extend_from_slice(hidden_states.next().unwrap_or_default());
            rollout.transitions.push(transition);
            rollout.link(env);
        }
        Some(taken)
    }

    /// For each transition, the index of the next of the same episode, if that is here.
    pub fn successors(&self) -> &[Option<usize>] {
        &self.successors
    }

    /// Keeps a network's outputs for the states whose transitions will be stored next, for [`recall`](Self::recall).
    pub fn remember(&mut self, outputs: &Array2<f32>) {
        self.remembered_width = outputs.ncols();
        self.remembered.extend_from_slice(&row_major(outputs));
    }

    /// Keeps the hidden states that recurrent networks have before the states whose transitions will be stored next, side by
    /// side. From then on, its minibatches are whole sequences.
    pub fn remember_hidden_state(&mut self, hidden_states: &Array2<f32>) {
        self.hidden_width = hidden_states.ncols();
        append(&mut self.hidden_states, &row_major(hidden_states), self.size.saturating_mul(self.hidden_width));
    }

    /// What `network` gives for every transition's state, and for its next state. Each state is evaluated once.
    pub fn evaluate(&self, network: impl FnMut(&Observations) -> Result<Array2<f32>>) -> Result<[Array2<f32>; 2]> {
        self.complete(Vec::new(), network)
    }

    /// [Evaluates](Self::evaluate) the network that acted and has not changed since. If its outputs were
    /// [remembered](Self::remember) at every step, those states are not evaluated again.
    pub fn recall(&self, network: impl FnMut(&Observations) -> Result<Array2<f32>>) -> Result<[Array2<f32>; 2]> {
        let is_whole = self.remembered.len() == self.len() * self.remembered_width;
        self.complete(if is_whole { self.remembered.clone() } else { Vec::new() }, network)
    }

    /// Evaluates what `outputs` lacks. It has a row for every transition's state, or none.
    fn complete(
        &self,
        mut outputs: Vec<f32>,
        mut network: impl FnMut(&Observations) -> Result<Array2<f32>>,
    ) -> Result<[Array2<f32>; 2]> {
        ensure!(!self.is_empty(), "an empty rollout cannot be evaluated");
        let mut observations: Vec<&Observation> = self.transitions.iter().map(|step| &step.state.observation).collect();
        let mut next_rows = Vec::with_capacity(self.len());
        for (step, successor) in self.transitions.iter().zip(&self.successors) {
            next_rows.push(successor.unwrap_or(observations.len()));
            observations.extend(successor.is_none().then_some(&step.next.observation));
        }
        for chunk in observations[if outputs.is_empty() { 0 } else { self.len() }..].chunks(CHUNK) {
            outputs.extend_from_slice(&row_major(&network(&Observations::stack(chunk.iter().copied())?)?));
        }
        let width = outputs.len() / observations.len();
        let next_outputs = next_rows.iter().flat_map(|row| &outputs[row * width..][..width]).copied().collect();
        outputs.truncate(self.len() * width);
        let array = |values| Array2::from_shape_vec((self.len(), width), values).map_err(Error::invalid);
        Ok([array(outputs)?, array(next_outputs)?])
    }
}

/// Doubles a list's room as it fills, but not past its `expected` length, which may be gigabytes.
fn append<T: Clone>(list: &mut Vec<T>, values: &[T], expected: usize) {
    let needed = list.len() + values.len();
    if (list.capacity() + 1..=expected).contains(&needed) {
        list.reserve_exact((2 * needed).min(expected) - list.len());
    }
    list.extend_from_slice(values);
}

impl Checkpoint for Rollout {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let space = &self.observation_space;
        if let Some(footprint) = archive.footprint() {
            // Saving copies both observations of each step.
            let (observations, transition) = (2 * space.bytes_each(), size_of::<Transition>());
            footprint.add_rollout([observations + transition, 2 * observations + transition + STEP_BYTES], self.size);
            return Ok(());
        }
        if archive.is_model() {
            return Ok(());
        }
        let mut envs: Vec<u32> = self.envs.iter().map(|&env| env as u32).collect();
        let mut actions: Vec<Action> = self.transitions.iter().map(|step| step.action.clone()).collect();
        archive.vec("copies", &mut envs)?;
        archive.value("actions", &mut actions)?;
        archive.vec("remembered", &mut self.remembered)?;
        archive.value("remembered_width", &mut self.remembered_width)?;
        if !self.hidden_states.is_empty() || archive.is_loading() && archive.holds("memories") {
            let mut width = self.hidden_width;
            archive.vec("memories", &mut self.hidden_states)?;
            self.hidden_width = self.hidden_states.len() / envs.len().max(1);
            // Between `act` and `observe` there are hidden states for one step more than there are transitions.
            if archive.holds("memory_width") {
                archive.value("memory_width", &mut width)?;
                self.hidden_width = width;
            }
        }
        if archive.is_loading() {
            ensure_kind!(Format, actions.len() == envs.len(), "the parts of its rollout differ in length");
            let blank = State::first(Observation::zeros(space.element(), space.shape()));
            self.transitions =
                actions.into_iter().map(|action| Transition::new(blank.clone(), action, blank.clone())).collect();
        }
        let mut behavior =
            Vec::from_iter(self.transitions.iter().map(|step| step.behavior_log_probability.unwrap_or(f32::NAN)));
        if behavior.iter().any(|value| !value.is_nan()) || archive.is_loading() && archive.holds("behavior") {
            archive.array("behavior", &mut behavior)?;
            for (step, value) in self.transitions.iter_mut().zip(behavior) {
                step.behavior_log_probability = (!value.is_nan()).then_some(value);
            }
        }
        let states = self.transitions.iter_mut().flat_map(|step| [&mut step.state, &mut step.next]);
        let saved = archive.child("states", &mut StateList(states.collect()));
        (self.envs, self.successors, self.open, self.common_length, self.stacked) = Default::default();
        envs.into_iter().for_each(|env| self.link(env as usize));
        saved
    }
}
