use ndarray::{Array2, Axis};

use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Observation, Observations, Space, State, Transition, Transitions};
use crate::error::ensure;
use crate::random::Random;
use crate::{Error, Result};

/// The most observations that go through a network at once.
const CHUNK: usize = 256;

/// The transitions since an on-policy agent last learned, in the order in which they came.
#[derive(Clone, Debug)]
pub struct Rollout {
    observation_space: Space,
    transitions: Vec<Transition>,
    /// The copy of the environment that each came from.
    copies: Vec<usize>,
}

impl Rollout {
    /// An empty rollout of observations of this space.
    pub fn new(observation_space: &Space) -> Self {
        Self { observation_space: observation_space.clone(), transitions: Vec::new(), copies: Vec::new() }
    }

    /// Adds one step of each copy of the environment.
    pub fn store(&mut self, transitions: &Transitions) {
        self.transitions.extend_from_slice(transitions);
        self.copies.extend(0..transitions.len());
    }

    /// All that it holds.
    pub fn transitions(&self) -> &Transitions {
        &self.transitions
    }

    /// The number of transitions.
    pub fn len(&self) -> usize {
        self.transitions.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.transitions.is_empty()
    }

    /// Takes out every transition.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.observation_space))
    }

    /// Takes out the transitions of episodes that have ended, if there are at least `fewest` of them.
    pub fn take_finished(&mut self, fewest: usize) -> Option<Self> {
        let mut finished = vec![false; self.len()];
        for (index, successor) in self.successors().into_iter().enumerate().rev() {
            finished[index] = successor.map_or(self.transitions[index].next.done, |successor| finished[successor]);
        }
        if finished.iter().filter(|&&finished| finished).count() < fewest {
            return None;
        }
        let (all, mut taken) = (self.take(), Self::new(&self.observation_space));
        for ((transition, copy), finished) in all.transitions.into_iter().zip(all.copies).zip(finished) {
            let rollout = if finished { &mut taken } else { &mut *self };
            rollout.transitions.push(transition);
            rollout.copies.push(copy);
        }
        Some(taken)
    }

    /// For each transition, the index of the next of the same episode, if that is here.
    pub fn successors(&self) -> Vec<Option<usize>> {
        let mut following = vec![None; self.copies.iter().max().map_or(0, |last| last + 1)];
        let mut successors = vec![None; self.len()];
        for (index, (transition, &copy)) in self.transitions.iter().zip(&self.copies).enumerate().rev() {
            successors[index] = following[copy].filter(|_| !transition.next.done);
            following[copy] = (!transition.state.first).then_some(index);
        }
        successors
    }

    /// What `network` gives for every transition's state, and for its next state. Each state is evaluated once.
    pub fn evaluate(&self, mut network: impl FnMut(&Observations) -> Result<Array2<f32>>) -> Result<[Array2<f32>; 2]> {
        ensure!(!self.is_empty(), "an empty rollout cannot be evaluated");
        let mut observations: Vec<&Observation> = self.transitions.iter().map(|step| &step.state.observation).collect();
        let mut next_rows = Vec::with_capacity(self.len());
        for (step, successor) in self.transitions.iter().zip(self.successors()) {
            next_rows.push(successor.unwrap_or(observations.len()));
            observations.extend(successor.is_none().then_some(&step.next.observation));
        }
        let evaluate = |chunk: &[&Observation]| network(&Observations::stack(chunk.iter().copied())?);
        let chunks = observations.chunks(CHUNK).map(evaluate).collect::<Result<Vec<_>>>()?;
        let all = ndarray::concatenate(Axis(0), &chunks.iter().map(|chunk| chunk.view()).collect::<Vec<_>>())
            .map_err(Error::invalid)?;
        let rows = |indices: &[usize]| {
            Array2::from_shape_fn((indices.len(), all.ncols()), |(row, column)| all[[indices[row], column]])
        };
        Ok([rows(&(0..self.len()).collect::<Vec<_>>()), rows(&next_rows)])
    }

    /// The indices of each minibatch of some passes over the rollout, each pass in a new order.
    pub fn minibatches(&self, epochs: usize, size: usize, random: &mut Random) -> impl Iterator<Item = Vec<usize>> {
        let mut order: Vec<usize> = (0..self.len()).collect();
        (0..epochs).flat_map(move |_| {
            random.shuffle(&mut order);
            order.chunks(size.max(1)).map(<[usize]>::to_vec).collect::<Vec<_>>()
        })
    }

    /// Some of the transitions, and their states' observations. It panics on an index past the end.
    pub fn select(&self, indices: &[usize]) -> Result<(Vec<&Transition>, Observations)> {
        let steps: Vec<&Transition> = indices.iter().map(|&index| &self.transitions[index]).collect();
        let observations = Observations::stack(steps.iter().map(|step| &step.state.observation))?;
        Ok((steps, observations))
    }
}

/// A state without its observation: reward, mask, done, first and the legal actions. Agents have no use for `info`.
type Summary = (f32, f32, bool, bool, Option<Vec<bool>>);

impl Checkpoint for Rollout {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if archive.is_model() {
            return Ok(());
        }
        let states = || self.transitions.iter().flat_map(|step| [&step.state, &step.next]);
        let summarise =
            |state: &State| (state.reward, state.mask, state.done, state.first, state.legal_actions.clone());
        let mut summaries: Vec<Summary> = states().map(summarise).collect();
        let mut bytes: Vec<u8> = states().flat_map(|state| state.observation.raw()).copied().collect();
        let mut actions: Vec<Action> = self.transitions.iter().map(|step| step.action.clone()).collect();
        archive.value("copies", &mut self.copies)?;
        archive.value("states", &mut summaries)?;
        archive.value("actions", &mut actions)?;
        archive.vec("observations", &mut bytes)?;
        if !archive.is_loading() {
            return Ok(());
        }
        let blank = Observation::zeros(self.observation_space.element(), self.observation_space.shape());
        let (count, width) = (self.copies.len(), blank.raw().len());
        if (summaries.len(), actions.len(), bytes.len()) != (2 * count, count, 2 * count * width) {
            return Err(Error::format("the parts of its rollout differ in length"));
        }
        let mut states =
            summaries.into_iter().zip(bytes.chunks_exact(width)).map(|((reward, mask, done, first, legal), raw)| {
                let mut state = State::running(blank.clone(), reward);
                state.observation.raw_mut().copy_from_slice(raw);
                (state.mask, state.done, state.first, state.legal_actions) = (mask, done, first, legal);
                state
            });
        self.transitions = actions
            .into_iter()
            .map_while(|action| Some(Transition::new(states.next()?, action, states.next()?)))
            .collect();
        Ok(())
    }
}
