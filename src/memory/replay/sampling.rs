//! Drawing batches and sequences from a replay buffer.

use std::sync::Arc;

use super::hindsight::Relabelling;
use super::{IDLE, ReplayBuffer};
use crate::Result;
use crate::error::{ensure, ensure_within};
use crate::memory::frame_log::FrameLog;
use crate::memory::{Batch, Sequences};
use crate::random::Random;
use crate::threads::{lock, share_out, threads_at_hand};

/// The most transitions that are drawn at once.
pub(super) const MAX_BATCH: usize = 1 << 20;
/// A batch with fewer bytes of states is copied by one thread.
const BYTES_FOR_THREADS: usize = 1 << 18;

/// Where a row's state and next state lie. Each is the number of its newest frame, and how many earlier frames its episode has.
pub(super) struct Stacks<'a> {
    log: &'a FrameLog,
    state: (u64, u32),
    next: (u64, u32),
}

impl Stacks<'_> {
    /// The steps from the state to the next state.
    pub fn steps(&self) -> usize {
        (self.next.0 - self.state.0) as usize
    }
}

impl ReplayBuffer {
    /// Draws transitions, with replacement. Once the batch is dropped, the next one reuses its memory.
    pub fn sample(&mut self, size: usize, random: &mut Random) -> Result<Arc<Batch>> {
        self.in_spare_batch(|replay, batch| replay.draw(batch, size, random))
    }

    pub(super) fn in_spare_batch(&mut self, draw: impl FnOnce(&Self, &mut Batch) -> Result<()>) -> Result<Arc<Batch>> {
        let mut batch = self.spare_batch.take().unwrap_or_else(|| Arc::new(Batch::empty(&self.observation_space)));
        draw(self, Arc::make_mut(&mut batch))?;
        self.spare_batch = Some(Arc::clone(&batch));
        Ok(batch)
    }

    /// A batch of this buffer's spaces and columns that has no rows, to load a saved one into.
    pub fn empty_batch(&self) -> Batch {
        let mut batch = Batch::empty(&self.observation_space);
        batch.prepare(0, &self.action_space);
        batch.columns = self.columns.iter().map(|column| column.gather(&[])).collect();
        batch
    }

    /// Draws `size` transitions as [`sample`](Self::sample) does, and follows each for `length` steps of its own episode.
    ///
    /// ```
    /// # use autodidact::environments::{Space, State, Transition};
    /// # use autodidact::{memory::ReplayBuffer, random::Random};
    /// let mut replay = ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 100, 1, 0.5)?;
    /// replay.store(&[Transition::new(State::first([0.0]), 0.into(), State::running([1.0], 5.0))])?;
    /// replay.store(&[Transition::new(State::running([1.0], 5.0), 1.into(), State::truncated([2.0], 7.0))])?;
    ///
    /// let sequences = replay.sample_sequences(32, 3, &mut Random::new(0))?;
    /// let row = sequences.lengths.iter().position(|&length| length == 2).unwrap();
    /// let steps = sequences.steps.iter().map(|step| (step.rewards[row], step.discounts[row], step.weights[row]));
    /// assert!(steps.eq([(5.0, 0.5, 1.0), (7.0, 0.5, 1.0), (0.0, 0.0, 0.0)]));
    /// assert_eq!(sequences.steps[1].next_states.get(row), Some([2.0].into()));
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn sample_sequences(&mut self, size: usize, length: usize, random: &mut Random) -> Result<Arc<Sequences>> {
        self.ensure_no_hindsight()?;
        ensure_within("the length of a sequence", length, 1..=(MAX_BATCH / size.max(1)).max(1))?;
        let empty = || Batch::empty(&self.observation_space);
        let new = || Arc::new(Sequences { start: empty(), steps: Vec::new(), lengths: Vec::new() });
        let mut sequences = self.spare_sequences.take().unwrap_or_else(new);
        let Sequences { start, steps, lengths } = Arc::make_mut(&mut sequences);
        self.draw(start, size, random)?;
        steps.resize_with(length, empty);
        *lengths = vec![1; size];
        let mut slots = start.slots.clone();
        for (time, batch) in steps.iter_mut().enumerate() {
            batch.prepare(size, &self.action_space);
            let mut rows = Vec::with_capacity(size);
            for (row, slot) in slots.iter_mut().enumerate() {
                if time == lengths[row]
                    && self.locate(*slot).0 > 0
                    && let Some(next) = self.successor(*slot).filter(|&next| self.entries[next].action != IDLE)
                {
                    (*slot, lengths[row]) = (next, time + 1);
                }
                let is_padding = time >= lengths[row];
                rows.push(if is_padding { self.push_padding(batch, *slot) } else { self.push_row(batch, *slot, 1) });
                batch.weights.push(if is_padding { 0.0 } else { start.weights[row] });
            }
            self.copy_values(batch, rows);
            self.normalize(batch);
        }
        self.spare_sequences = Some(Arc::clone(&sequences));
        Ok(sequences)
    }

    pub(crate) fn ensure_no_hindsight(&self) -> Result<()> {
        ensure!(self.hindsight.is_none(), "hindsight cannot relabel the goals of sequences; set hindsight_goals=0");
        Ok(())
    }

    fn draw(&self, batch: &mut Batch, size: usize, random: &mut Random) -> Result<()> {
        ensure!(!self.is_empty(), "an empty replay buffer cannot be sampled");
        ensure_within("minibatch_size", size, 1..=MAX_BATCH)?;
        batch.prepare(size, &self.action_space);
        let (mut relabelling, mut rows) = (Relabelling::default(), Vec::with_capacity(size));
        for row in 0..size {
            let slot = self.draw_slot(row, size, random);
            let stacks = self.push_row(batch, slot, self.return_steps);
            if self.hindsight.is_some() {
                relabelling.consider(self, row, slot, stacks.steps(), random);
            }
            rows.push(stacks);
        }
        self.copy_values(batch, rows);
        self.write_weights(&batch.slots, &mut batch.weights);
        relabelling.apply(self, batch).map(|()| self.normalize(batch))
    }

    /// Draws the slot of one row of so many.
    #[inline]
    pub(super) fn draw_slot(&self, row: usize, rows: usize, random: &mut Random) -> usize {
        let slot = match &self.priorities {
            Some(priorities) => priorities.draw(row, rows, random),
            None => random.below(self.len()),
        };
        if self.entries[slot].action == IDLE { self.draw_in_place_of(slot, random) } else { slot }
    }

    /// Fills an empty list with the importance weights of the slots that were drawn.
    pub(super) fn write_weights(&self, drawn: &[usize], weights: &mut Vec<f32>) {
        match &self.priorities {
            Some(priorities) => weights.extend(priorities.weights(drawn, self.importance_exponent)),
            None => weights.resize(drawn.len(), 1.0),
        }
    }

    pub(super) fn normalize(&self, batch: &mut Batch) {
        self.normalization.iter().for_each(|shared| lock(shared).apply(batch));
    }

    #[cold]
    fn draw_in_place_of(&self, idle: usize, random: &mut Random) -> usize {
        let start = random.below(self.len());
        (start..self.len()).chain(0..start).find(|&slot| self.entries[slot].action != IDLE).unwrap_or(idle)
    }

    /// The slot of the next step, if it is of the same episode. The slot's environment must have a later transition.
    pub(super) fn successor(&self, slot: usize) -> Option<usize> {
        let next = self.slot_after(slot, 1);
        // A new episode starts with a frame of its own, so the numbers skip one.
        (self.entries[next].frame == self.entries[slot].frame + 1).then_some(next)
    }

    /// Adds a row that sums up to `return_steps` rewards from `slot` on. Its observations, columns and weight come later.
    #[inline]
    pub(super) fn push_row(&self, batch: &mut Batch, slot: usize, return_steps: usize) -> Stacks<'_> {
        let ((later, log), first) = (self.locate(slot), self.entries[slot]);
        let (mut last, mut last_slot) = (first, slot);
        let (mut reward, mut discount) = (first.reward, self.discount_factor * first.mask);
        for _ in 1..return_steps.min(1 + later) {
            let Some(next) = self.successor(last_slot).filter(|_| last.mask != 0.0) else { break };
            (last, last_slot) = (self.entries[next], next);
            reward += discount * last.reward;
            discount *= self.discount_factor * last.mask;
        }
        let axes = batch.continuous_actions.ncols();
        if axes > 0 {
            let values = ndarray::aview1(&self.continuous_actions[slot * axes..][..axes]);
            batch.continuous_actions.row_mut(batch.slots.len()).assign(&values);
        }
        match self.choices.len() / self.len() {
            0 if axes == 0 => batch.actions.push(first.action as usize),
            count => batch.actions.extend(self.choices[slot * count..][..count].iter().map(|&choice| choice as usize)),
        }
        if !self.legal.is_empty() {
            let flags = self.action_space.flags();
            let masks = [2 * slot, 2 * last_slot + 1].map(|index| &self.legal[index * flags..][..flags]);
            batch.legal.extend(masks.into_iter().flatten().map(|&flag| flag != 0));
        }
        batch.rewards.push(reward);
        batch.discounts.push(discount);
        batch.slots.push(slot);
        Stacks { log, state: (first.frame, first.earlier), next: (last.frame + 1, last.earlier + 1) }
    }

    /// Adds a row that stays in the state which the transition in `slot` led to.
    fn push_padding(&self, batch: &mut Batch, slot: usize) -> Stacks<'_> {
        let (row, flags) = (batch.slots.len(), batch.legal.len());
        let stacks = self.push_row(batch, slot, 1);
        (batch.rewards[row], batch.discounts[row]) = (0.0, 0.0);
        batch.legal[flags..].fill(true);
        Stacks { state: stacks.next, ..stacks }
    }

    /// Copies the observations and the extra columns of a batch's rows.
    pub(super) fn copy_values(&self, batch: &mut Batch, rows: Vec<Stacks>) {
        let gather = |column| self.gather_column(column, &batch.slots, rows.iter().map(Stacks::steps));
        batch.columns = self.columns.iter().map(gather).collect();
        let is_large = batch.states.raw().len() >= BYTES_FOR_THREADS;
        let rows = rows.into_iter().zip(batch.states.rows_mut().zip(batch.next_states.rows_mut()));
        let copy = |(stacks, (state, next)): (Stacks, (&mut [u8], &mut [u8]))| {
            stacks.log.write_stack(stacks.state, state);
            stacks.log.write_stack(stacks.next, next);
        };
        if is_large { share_out(threads_at_hand(), rows, copy) } else { rows.for_each(copy) }
    }
}
