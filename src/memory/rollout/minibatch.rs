//! The parts of a rollout that an update learns from: single transitions, or whole sequences for recurrent networks.

use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::{CHUNK, Rollout};
use crate::approximation::{Approximation, Inputs};
use crate::environments::{Observations, Transition};
use crate::error::ensure;
use crate::random::Random;
use crate::{Error, Result};

/// An observation of more bytes than this takes longer to copy than to find.
const MOST_STACKED_BYTES: usize = 64;

/// Some of a [`Rollout`]'s transitions, in the order in which a network takes them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Minibatch<'a> {
    /// The transitions' indices in the rollout.
    pub rows: Vec<usize>,
    /// The transitions.
    pub steps: Vec<&'a Transition>,
    /// The observations of their states.
    pub observations: Observations,
    /// The hidden state at the start of each sequence, and whether it is cleared before each row.
    hidden_states: Option<(Array2<f32>, Vec<bool>)>,
}

impl Minibatch<'_> {
    /// This minibatch's entries of a list that has one for each transition of the rollout.
    pub fn pick(&self, all: &[f32]) -> Vec<f32> {
        self.rows.iter().map(|&row| all[row]).collect()
    }

    /// Gives `pass` the inputs of a network whose hidden state is these columns of the rollout's. The range is empty if it has none.
    pub fn with_inputs<T>(&self, columns: Range<usize>, pass: impl FnOnce(Inputs) -> T) -> T {
        let inputs = Inputs::from(&self.observations);
        match &self.hidden_states {
            Some((start, first)) if !columns.is_empty() => {
                pass(inputs.with_memory(&start.slice(s![.., columns]).to_owned(), first))
            }
            _ => pass(inputs),
        }
    }
}

impl Rollout {
    /// The indices of each minibatch of some passes over the rollout, each pass in a new order. If the rollout
    /// [has hidden states](Self::remember_hidden_state), a minibatch is as many environments' whole sequences as fit in `size`, or one.
    pub fn minibatches(&self, epochs: usize, size: usize, random: &mut Random) -> impl Iterator<Item = Vec<usize>> {
        let sequences = self.sequences();
        let (count, size) = match &sequences {
            Some(sequences) => (sequences.len(), size * sequences.len() / self.len()),
            None => (self.len(), size),
        };
        let length = sequences.as_deref().and_then(common_length);
        let mut order: Vec<usize> = (0..count).collect();
        (0..epochs).flat_map(move |_| {
            random.shuffle(&mut order);
            let rows = |chosen: &[usize]| {
                sequences.as_ref().map_or_else(|| chosen.to_vec(), |all| arrange(all, chosen, length))
            };
            order.chunks(size.max(1)).map(rows).collect::<Vec<_>>()
        })
    }

    /// The whole rollout, as one minibatch.
    pub fn whole(&self) -> Result<Minibatch<'_>> {
        self.minibatch(match self.sequences() {
            Some(sequences) => arrange(&sequences, &Vec::from_iter(0..sequences.len()), common_length(&sequences)),
            None => (0..self.len()).collect(),
        })
    }

    /// The minibatch of some indices that [`minibatches`](Self::minibatches) gave. It panics on an index past the end.
    pub fn minibatch(&self, rows: Vec<usize>) -> Result<Minibatch<'_>> {
        let steps = Vec::from_iter(rows.iter().map(|&row| &self.transitions[row]));
        let stack_all = || Observations::stack(self.transitions.iter().map(|step| &step.state.observation)).ok();
        let is_small = self.observation_space.bytes_each() <= MOST_STACKED_BYTES && !rows.is_empty();
        let observations = match is_small.then(|| self.stacked.get_or_init(stack_all)) {
            Some(Some(all)) => all.select(&rows),
            _ => Observations::stack(steps.iter().map(|step| &step.state.observation))?,
        };
        let mut hidden_states = None;
        if self.is_recurrent() {
            let length = self.common_length.get_or_init(|| self.sequences().as_deref().and_then(common_length));
            let side_by_side = length.map_or(1, |length| rows.len() / length);
            let changes_env =
                |at: usize| at >= side_by_side && self.envs[rows[at - side_by_side]] != self.envs[rows[at]];
            let first = steps.iter().enumerate().map(|(at, step)| step.state.first || changes_env(at)).collect();
            hidden_states = Some((self.hidden_states_before(&rows[..side_by_side])?, first));
        }
        Ok(Minibatch { hidden_states, rows, steps, observations })
    }

    /// [Evaluates](Self::evaluate) a recurrent network whose hidden state is these columns of the rollout's.
    pub fn unroll(&self, network: &mut Approximation, columns: Range<usize>) -> Result<[Array2<f32>; 2]> {
        // The outputs `ahead` steps on from the states of some transitions.
        let mut predict = |rows: &[usize], ahead: usize| {
            let mut outputs = Array2::zeros((0, network.outputs()));
            for rows in rows.chunks(CHUNK) {
                let steps = rows.iter().map(|&row| &self.transitions[row]);
                let nexts = steps.clone().filter(|_| ahead > 0).map(|step| &step.next);
                let states = Vec::from_iter(steps.map(|step| &step.state).chain(nexts));
                let observations = Observations::stack(states.iter().map(|state| &state.observation))?;
                let first = Vec::from_iter(states.iter().map(|state| state.first));
                let start = self.hidden_states_before(rows)?.slice(s![.., columns.clone()]).to_owned();
                let all = network.predict(Inputs::from(&observations).with_memory(&start, &first))?;
                outputs.append(Axis(0), all.slice(s![ahead * rows.len().., ..])).map_err(Error::invalid)?;
            }
            Ok::<_, Error>(outputs)
        };
        let (all, mut ends, mut next_rows) = (Vec::from_iter(0..self.len()), Vec::new(), Vec::new());
        for (row, successor) in self.successors.iter().enumerate() {
            next_rows.push(successor.unwrap_or(self.len() + ends.len()));
            ends.extend(successor.is_none().then_some(row));
        }
        let mut outputs = predict(&all, 0)?;
        outputs.append(Axis(0), predict(&ends, 1)?.view()).map_err(Error::invalid)?;
        Ok([all, next_rows].map(|rows| outputs.select(Axis(0), &rows)))
    }

    fn is_recurrent(&self) -> bool {
        !self.hidden_states.is_empty() && !self.is_empty()
    }

    /// The indices of each environment's transitions, if the rollout has hidden states.
    fn sequences(&self) -> Option<Vec<Vec<usize>>> {
        self.is_recurrent().then(|| {
            let mut sequences = vec![Vec::new(); self.open.len()];
            self.envs.iter().enumerate().for_each(|(index, &env)| sequences[env].push(index));
            sequences.retain(|sequence| !sequence.is_empty());
            sequences
        })
    }

    fn hidden_states_before(&self, rows: &[usize]) -> Result<Array2<f32>> {
        let width = self.hidden_width;
        let is_whole = width > 0 && self.hidden_states.len() == self.len() * width;
        ensure!(is_whole, "a recurrent network needs `remember_hidden_state` at every step");
        let values = Vec::from_iter(rows.iter().flat_map(|&row| &self.hidden_states[row * width..][..width]).copied());
        Array2::from_shape_vec((rows.len(), width), values).map_err(Error::invalid)
    }
}

fn common_length(sequences: &[Vec<usize>]) -> Option<usize> {
    sequences.first().map(Vec::len).filter(|&length| sequences.iter().all(|sequence| sequence.len() == length))
}

/// The rows of the chosen sequences. Sequences of one length go side by side, step by step. Those of whole episodes differ in length, and go end to end.
fn arrange(sequences: &[Vec<usize>], chosen: &[usize], common_length: Option<usize>) -> Vec<usize> {
    match common_length {
        Some(length) => (0..length).flat_map(|step| chosen.iter().map(move |&env| sequences[env][step])).collect(),
        None => chosen.iter().flat_map(|&env| sequences[env].iter().copied()).collect(),
    }
}
