//! Drawing transitions together with the states that came before them, for recurrent networks.

use std::sync::Arc;

use ndarray::Array2;

use super::columns::Column;
use super::sampling::MAX_BATCH;
use super::{IDLE, ReplayBuffer};
use crate::Result;
use crate::checkpoint::Archive;
use crate::error::{ensure, ensure_within};
use crate::memory::Batch;
use crate::memory::batch::History;
use crate::random::Random;

/// One state of a sequence.
#[derive(Clone, Copy)]
struct Step {
    /// The transition that starts from this state. A state that was not acted on has the one that led to it.
    slot: usize,
    is_acted_on: bool,
    is_first: bool,
}

impl ReplayBuffer {
    /// Draws so many `sequences` of consecutive transitions, as one batch whose [`inputs`](Batch::inputs) a recurrent network reads
    /// in order. It starts from the hidden state that it had then, if that was
    /// [stored](crate::agents::OffPolicyCore::store_hidden_state), and otherwise from zeros.
    ///
    /// Each starts at a transition that is drawn as [`sample`](Self::sample) does, and has about `length` of them. It runs on into
    /// later episodes, so it has no padding. Up to `burn_in` earlier states of its first episode only bring the hidden state
    /// up to date with the present weights (Kapturowski et al. 2019).
    ///
    /// ```
    /// use autodidact::approximation::{Approximation, Layer, Network};
    /// use autodidact::environments::{Space, State, Transition};
    /// use autodidact::{memory::ReplayBuffer, random::Random};
    ///
    /// let mut replay = ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 100, 1, 0.99)?;
    /// replay.store(&[Transition::new(State::first([0.0]), 0.into(), State::running([1.0], 0.0))])?;
    /// replay.store(&[Transition::new(State::running([1.0], 0.0), 1.into(), State::terminal([2.0], 1.0))])?;
    /// let mut q = Approximation::builder(Network::new(&Space::vector(1), [Layer::gru(8)]).head([Layer::dense(2)])).build()?;
    ///
    /// let batch = replay.sample_with_history(4, 16, 8, &mut Random::new(0))?;
    /// assert_eq!(q.predict(batch.next_inputs())?.dim(), (batch.rewards.len(), 2));
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn sample_with_history(
        &mut self,
        sequences: usize,
        length: usize,
        burn_in: usize,
        random: &mut Random,
    ) -> Result<Arc<Batch>> {
        ensure!(!self.is_empty(), "an empty replay buffer cannot be sampled");
        self.ensure_no_hindsight()?;
        ensure_within("sequence_length", length, 1..=MAX_BATCH)?;
        let states = burn_in.saturating_add(length + self.return_steps);
        ensure_within("the number of states in a batch of sequences", sequences.saturating_mul(states), 1..=MAX_BATCH)?;
        let drawn = Vec::from_iter((0..sequences).map(|row| self.draw_slot(row, sequences, random)));
        self.in_spare_batch(|replay, batch| {
            replay.read_sequences(batch, &drawn, burn_in, states);
            Ok(())
        })
    }

    /// Gives the next [`store`](Self::store) a network's hidden state before each of its states. It is zero at an episode's first.
    pub(crate) fn set_hidden_state(&mut self, network: &str, rows: Array2<f32>) {
        let is_own = |column: &Column| *column.name == *network;
        let index = self.hidden_states.iter().position(is_own).unwrap_or_else(|| {
            self.hidden_states.push(Column::zeros(network, rows.ncols(), self.entries.len()));
            self.hidden_states.len() - 1
        });
        self.hidden_states[index].pending = Some(rows);
    }

    /// Drops the stored hidden states, which mean nothing to another network.
    pub(crate) fn forget_hidden_states(&mut self) {
        self.hidden_states.clear();
    }

    pub(super) fn checkpoint_hidden_states(&mut self, archive: &mut Archive) -> Result<()> {
        let mut networks =
            Vec::from_iter(self.hidden_states.iter().map(|column| (column.name.to_string(), column.width)));
        archive.unless_default("networks", &mut networks)?;
        if archive.is_loading() {
            self.hidden_states = networks.iter().map(|(name, width)| Column::zeros(name, *width, 0)).collect();
        }
        self.hidden_states.iter_mut().try_for_each(|column| column.checkpoint(archive, self.entries.len()))
    }

    /// Makes a batch of the sequences, of so many `states` each, around the slots that were drawn.
    fn read_sequences(&self, batch: &mut Batch, drawn: &[usize], burn_in: usize, states: usize) {
        let mut history = batch.history.take().unwrap_or_else(|| History::empty(batch.states.clone()));
        let (sequences, mut rows) = (drawn.len(), Vec::new());
        let mut steps = vec![Step { slot: 0, is_acted_on: false, is_first: false }; states * sequences];
        for (sequence, &slot) in drawn.iter().enumerate() {
            let earlier = std::iter::successors(Some(slot), |&slot| self.predecessor(slot));
            let (start, slot) = earlier.take(burn_in + 1).enumerate().last().unwrap_or((0, slot));
            let mut step = Step { slot, is_acted_on: true, is_first: false };
            for time in 0..states {
                steps[time * sequences + sequence] = step;
                let can_learn = step.is_acted_on && self.entries[step.slot].action != IDLE;
                if time == start || can_learn && (start..states - self.return_steps).contains(&time) {
                    rows.push((time * sequences + sequence, step.slot));
                }
                step = self.step_after(step);
            }
        }
        batch.prepare(rows.len(), &self.action_space);
        let stacks = Vec::from_iter(rows.iter().map(|&(_, slot)| self.push_row(batch, slot, self.return_steps)));
        let next_places = rows.iter().zip(&stacks).map(|(&(place, _), stacks)| place + stacks.steps() * sequences);
        history.places = rows.iter().map(|&(place, _)| place).chain(next_places).collect();
        self.copy_values(batch, stacks);
        let mut weights = Vec::new();
        self.write_weights(drawn, &mut weights);
        batch.weights.extend(rows.iter().map(|(place, _)| weights[place % sequences]));

        (history.sequences, history.first) = (sequences, steps.iter().map(|step| step.is_first).collect());
        let slots = Vec::from_iter(steps[..sequences].iter().map(|step| step.slot));
        let starts = self.hidden_states.iter().map(|column| column.gather(&slots));
        history.starts = starts.map(|(name, rows)| (name.to_string(), rows.into_iter().collect())).collect();
        history.observations.resize(steps.len());
        for (step, observation) in steps.iter().zip(history.observations.rows_mut()) {
            let (entry, later) = (self.entries[step.slot], u32::from(!step.is_acted_on));
            self.locate(step.slot).1.write_stack((entry.frame + u64::from(later), entry.earlier + later), observation);
        }
        batch.history = Some(history);
        self.normalize(batch);
    }

    /// The next state that the same environment showed. The newest state is followed by itself.
    fn step_after(&self, step: Step) -> Step {
        let has_later = self.locate(step.slot).0 > 0;
        match (step.is_acted_on, has_later.then(|| self.successor(step.slot))) {
            (true, Some(Some(slot))) => Step { slot, is_acted_on: true, is_first: false },
            (false, Some(_)) => Step { slot: self.slot_after(step.slot, 1), is_acted_on: true, is_first: true },
            _ => Step { is_acted_on: false, is_first: false, ..step },
        }
    }

    /// The slot of the step before, if that is of the same episode and still held.
    fn predecessor(&self, slot: usize) -> Option<usize> {
        let n_envs = self.frames.len();
        let earlier =
            (self.age(slot) + n_envs < self.len()).then(|| (slot + self.capacity - n_envs) % self.capacity)?;
        self.successor(earlier).map(|_| earlier)
    }
}
