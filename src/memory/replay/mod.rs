mod hindsight;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use self::hindsight::Hindsight;
use super::Batch;
use super::frame_log::FrameLog;
use super::priorities::Priorities;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Space, Transition, Transitions};
use crate::error::{ensure, ensure_within};
use crate::random::Random;
use crate::threads::{share_out, threads_at_hand};

const BYTES_FOR_THREADS: usize = 1 << 18;
/// The `choice` of an entry that only keeps the place of an idle environment.
const IDLE: u32 = u32::MAX;

/// The latest transitions, to be drawn at random.
///
/// Each frame is stored once, however many stacks it is part of, and an episode's final observation is kept too.
/// A million Atari steps take 7.1 GB, claimed as the buffer fills.
#[derive(Debug)]
pub struct ReplayBuffer {
    capacity: usize,
    observation_space: Space,
    action_space: Space,
    frame_stack: usize,
    return_steps: usize,
    discount_factor: f32,
    /// The number of transitions ever stored. The nth has slot n % capacity, and came from copy n % copies.
    stored: u64,
    entries: Vec<Entry>,
    continuous_actions: Vec<f32>,
    /// A flag for each action in each slot's state, and then in its next state. Empty until some action is illegal.
    legal: Vec<u8>,
    /// One for each parallel environment.
    frames: Vec<FrameLog>,
    block_shift: u32,
    /// For each environment, what its next entry will have as `frame` and `earlier`, unless its episode has ended.
    open_episodes: Vec<Option<(u64, u32)>>,
    priorities: Option<Priorities>,
    importance_exponent: f64,
    hindsight: Option<Hindsight>,
    spare_batch: Option<Arc<Batch>>,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// The number of the state's newest frame. The next state's is one more.
    frame: u64,
    /// How many frames of the same episode lie before that one, as far back as a stack reaches.
    earlier: u32,
    choice: u32,
    reward: f32,
    mask: f32,
}

/// The transitions whose rewards a row of a batch sums.
struct Span<'a> {
    log: &'a FrameLog,
    first: Entry,
    last: Entry,
}

impl Span<'_> {
    #[inline]
    fn write_stacks(&self, state: &mut [u8], next: &mut [u8]) {
        self.log.write_stack(self.first.frame, self.first.earlier, state);
        self.log.write_stack(self.last.frame + 1, self.last.earlier + 1, next);
    }
}

impl ReplayBuffer {
    /// The most transitions that a buffer holds.
    const MAX_CAPACITY: usize = 1_000_000_000;
    /// The most transitions in one batch.
    const MAX_BATCH: usize = 1 << 20;

    /// An empty buffer of one-step transitions. Each observation is `frame_stack` frames along its first axis, as
    /// [`Preprocessing`](crate::policies::Preprocessing) stacks them.
    pub fn new(
        observation_space: &Space,
        action_space: &Space,
        capacity: usize,
        frame_stack: usize,
        discount_factor: f64,
    ) -> Result<Self> {
        ensure_within("replay_buffer_size", capacity, 1..=Self::MAX_CAPACITY)?;
        observation_space.validate_for_observations()?;
        ensure!(
            !action_space.is_compound(),
            "a replay buffer holds one choice or continuous values, not {action_space}"
        );
        ensure!(
            observation_space.shape()[0].is_multiple_of(frame_stack),
            "observations of {observation_space} are not stacks of {frame_stack} frames"
        );
        Ok(Self {
            capacity,
            observation_space: observation_space.clone(),
            action_space: action_space.clone(),
            frame_stack,
            return_steps: 1,
            discount_factor: discount_factor as f32,
            stored: 0,
            entries: Vec::new(),
            continuous_actions: Vec::new(),
            legal: Vec::new(),
            frames: Vec::new(),
            block_shift: 0,
            open_episodes: Vec::new(),
            priorities: None,
            importance_exponent: 0.0,
            hindsight: None,
            spare_batch: None,
        })
    }

    /// Sums up to this many rewards in each sample. A sum stops early at an episode's end, at a mask of 0, and at
    /// the newest transition.
    #[must_use]
    pub fn with_return_steps(self, return_steps: usize) -> Self {
        Self { return_steps, ..self }
    }

    /// Prioritised experience replay (PER), which the setting `prioritized` turns on. It draws each transition in proportion to its last error to the power of `exponent`.
    #[must_use]
    #[doc(alias("PER", "prioritized experience replay"))]
    pub fn with_priorities(self, exponent: f64) -> Self {
        let mut priorities = Priorities::new(exponent);
        (0..self.len()).for_each(|slot| priorities.set_new(slot));
        Self { priorities: Some(priorities), ..self }
    }

    /// How far the weights make up for uneven drawing: from 0, not at all, to 1, in full.
    pub fn set_importance_exponent(&mut self, exponent: f64) {
        self.importance_exponent = exponent;
    }

    /// The number of transitions held.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The most transitions that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether none is held.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes that the transitions take now.
    pub fn bytes(&self) -> usize {
        let frames: usize = self.frames.iter().map(FrameLog::bytes).sum();
        frames + size_of_val(&*self.entries) + size_of_val(&*self.continuous_actions) + self.legal.len()
    }

    fn frame_bytes(&self) -> usize {
        self.observation_space.size() * self.observation_space.element().bytes() / self.frame_stack
    }

    /// Each episode takes one frame more, and masks take two flags for each action.
    fn bytes_per_transition(&self) -> usize {
        let axes = self.action_space.axes();
        let priority = if self.priorities.is_some() { 3 * size_of::<f64>() } else { 0 };
        self.frame_bytes() + size_of::<Entry>() + axes * size_of::<f32>() + priority
    }

    /// Stores one step of each parallel environment. The environments must come in the same order every time. A step from an
    /// [`idle`](crate::environments::State::idle) state is never drawn.
    pub fn store(&mut self, transitions: &Transitions) -> Result<()> {
        if self.stored == 0 {
            self.open_episodes = vec![None; transitions.len()];
            self.block_shift = FrameLog::block_shift(self.frame_bytes(), self.capacity / transitions.len().max(1));
            self.make_frame_logs();
        }
        let (copies, given) = (self.frames.len(), transitions.len());
        ensure!(given == copies, "this replay buffer takes {copies} transitions at a time, and was given {given}");
        for Transition { state, action, next } in transitions {
            self.observation_space.check_observation(&state.observation)?;
            self.observation_space.check_observation(&next.observation)?;
            self.action_space.check_action(action)?;
            [state, next].into_iter().try_for_each(|state| self.action_space.check_legal_actions(state))?;
        }
        transitions.iter().enumerate().for_each(|(copy, transition)| self.store_one(copy, transition));
        Ok(())
    }

    fn make_frame_logs(&mut self) {
        self.frames = self.open_episodes.iter().map(|_| FrameLog::new(self.frame_bytes(), self.block_shift)).collect();
    }

    fn store_one(&mut self, copy: usize, Transition { state, action, next }: &Transition) {
        let frame_bytes = self.frame_bytes();
        let log = &mut self.frames[copy];
        let (frame, earlier) = self.open_episodes[copy].filter(|_| !state.first).unwrap_or_else(|| {
            // An episode's first stack repeats one frame, which needs storing only once.
            let stack = state.observation.raw().chunks_exact(frame_bytes);
            let repeats = stack.clone().zip(stack.clone().skip(1)).take_while(|(older, newer)| older == newer).count();
            (stack.skip(repeats).fold(0, |_, frame| log.push(frame)), (self.frame_stack - 1 - repeats) as u32)
        });
        let next_frame = log.push(&next.observation.raw()[(self.frame_stack - 1) * frame_bytes..]);
        self.open_episodes[copy] = (!next.done).then_some((next_frame, (earlier + 1).min(self.frame_stack as u32 - 1)));

        let slot = (self.stored % self.capacity as u64) as usize;
        if let Some(&oldest) = self.entries.get(slot) {
            let copy = (self.stored - self.capacity as u64) % self.frames.len() as u64;
            self.frames[copy as usize].forget_before(oldest.frame - u64::from(oldest.earlier));
        }
        let choice = match action {
            _ if state.idle => IDLE,
            Action::Discrete(choice) => *choice as u32,
            _ => 0,
        };
        put(&mut self.entries, slot, &[Entry { frame, earlier, choice, reward: next.reward, mask: next.mask }]);
        if let Action::Continuous(values) = action {
            put(&mut self.continuous_actions, slot, values);
        }
        if state.legal_actions.is_some() || next.legal_actions.is_some() || !self.legal.is_empty() {
            let choices = self.action_space.size();
            self.legal.resize(2 * self.entries.len() * choices, 1);
            for (flags, state) in self.legal[2 * slot * choices..].chunks_mut(choices).zip([state, next]) {
                flags
                    .iter_mut()
                    .enumerate()
                    .for_each(|(action, flag)| *flag = self.action_space.allows(state, &action.into()).into());
            }
        }
        match &mut self.priorities {
            Some(priorities) if state.idle => priorities.set_error(slot, 0.0),
            Some(priorities) => priorities.set_new(slot),
            None => {}
        }
        self.hindsight.iter_mut().for_each(|hindsight| hindsight.note(next));
        self.stored += 1;
    }

    /// Draws transitions, with replacement. Once the batch is dropped, the next one reuses its memory.
    pub fn sample(&mut self, size: usize, random: &mut Random) -> Result<Arc<Batch>> {
        ensure!(!self.is_empty(), "an empty replay buffer cannot be sampled");
        ensure_within("minibatch_size", size, 1..=Self::MAX_BATCH)?;
        let mut shared = self.spare_batch.take().unwrap_or_else(|| Arc::new(Batch::new(&self.observation_space)));
        let batch = Arc::make_mut(&mut shared);
        batch.prepare(size, &self.action_space);
        let mut relabelling = self.hindsight.as_ref().map(Hindsight::begin);
        // Large observations are copied afterwards, by whatever threads are at hand.
        let is_deferred = relabelling.is_none() && size * batch.states.row_bytes() >= BYTES_FOR_THREADS;
        let mut deferred = Vec::new();
        for row in 0..size {
            let slot = match &self.priorities {
                Some(priorities) => priorities.draw(row, size, random),
                None => random.below(self.len()),
            };
            let slot = if self.entries[slot].choice == IDLE { self.draw_in_place_of(slot, random) } else { slot };
            let span = self.write_row(batch, row, slot);
            let steps = (span.last.frame - span.first.frame) as usize + 1;
            match is_deferred {
                true => deferred.push(span),
                false => span.write_stacks(batch.states.row_mut(row), batch.next_states.row_mut(row)),
            }
            relabelling.iter_mut().for_each(|relabelling| relabelling.consider(self, batch, (slot, steps), random));
        }
        if is_deferred {
            let rows = deferred.into_iter().zip(batch.states.rows_mut().zip(batch.next_states.rows_mut()));
            share_out(threads_at_hand(), rows, |(span, (state, next))| span.write_stacks(state, next));
        }
        relabelling.map(|relabelling| relabelling.reward(batch)).transpose()?;
        batch.weights.resize(size, 1.0);
        if let Some(priorities) = &self.priorities {
            let least = batch.slots.iter().map(|&slot| priorities.get(slot)).fold(f64::INFINITY, f64::min);
            for (weight, &slot) in batch.weights.iter_mut().zip(&batch.slots) {
                *weight = (least / priorities.get(slot)).powf(self.importance_exponent) as f32;
            }
        }
        self.spare_batch = Some(Arc::clone(&shared));
        Ok(shared)
    }

    #[cold]
    fn draw_in_place_of(&self, idle: usize, random: &mut Random) -> usize {
        let start = random.below(self.len());
        (start..self.len()).chain(0..start).find(|&slot| self.entries[slot].choice != IDLE).unwrap_or(idle)
    }

    /// How many transitions of the same environment have been stored after a slot's, and that environment's frames.
    fn locate(&self, slot: usize) -> (usize, &FrameLog) {
        let copies = self.frames.len();
        let newest_slot = ((self.stored - 1) % self.capacity as u64) as usize;
        let age = if slot <= newest_slot { newest_slot - slot } else { newest_slot + self.capacity - slot };
        (age / copies, &self.frames[((self.stored - 1 - age as u64) % copies as u64) as usize])
    }

    /// All but its observations.
    fn write_row(&self, batch: &mut Batch, row: usize, slot: usize) -> Span<'_> {
        let (copies, (later, log)) = (self.frames.len(), self.locate(slot));
        let first = self.entries[slot];
        let (mut last, mut last_slot) = (first, slot);
        let (mut reward, mut discount) = (first.reward, self.discount_factor * first.mask);
        for _ in 1..self.return_steps.min(1 + later) {
            let following_slot = (last_slot + copies) % self.capacity;
            let following = self.entries[following_slot];
            // A new episode starts with a frame of its own, so the numbers skip one.
            if last.mask == 0.0 || following.frame != last.frame + 1 {
                break;
            }
            reward += discount * following.reward;
            discount *= self.discount_factor * following.mask;
            (last, last_slot) = (following, following_slot);
        }

        let size = self.action_space.size();
        match self.continuous_actions.get(slot * size..(slot + 1) * size) {
            Some(values) => batch.continuous_actions.row_mut(row).assign(&ndarray::aview1(values)),
            None => batch.actions.push(first.choice as usize),
        }
        if !self.legal.is_empty() {
            let flags = [2 * slot, 2 * last_slot + 1].map(|place| &self.legal[place * size..][..size]);
            batch.legal.extend(flags.into_iter().flatten().map(|&flag| flag != 0));
        }
        batch.rewards.push(reward);
        batch.discounts.push(discount);
        batch.slots.push(slot);
        Span { log, first, last }
    }

    /// Records the errors of the last batch's transitions. Without priorities it does nothing.
    pub fn update_priorities(&mut self, batch: &Batch, errors: &[f32]) {
        let held = self.len();
        if let Some(priorities) = &mut self.priorities {
            let known = batch.slots.iter().zip(errors).filter(|&(&slot, error)| slot < held && error.is_finite());
            known.for_each(|(&slot, &error)| priorities.set_error(slot, error));
        }
    }
}

/// Writes a slot of a column that grows until the buffer is full.
fn put<T: Copy>(column: &mut Vec<T>, slot: usize, values: &[T]) {
    match column.get_mut(slot * values.len()..(slot + 1) * values.len()) {
        Some(place) => place.copy_from_slice(values),
        None => column.extend_from_slice(values),
    }
}

impl Checkpoint for ReplayBuffer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if archive.is_model() || archive.estimates_growth(self.bytes_per_transition(), self.capacity) {
            return Ok(());
        }
        archive.value("stored", &mut self.stored)?;
        archive.value("open_episodes", &mut self.open_episodes)?;
        if archive.holds("block_shift") {
            archive.value("block_shift", &mut self.block_shift)?;
        } else {
            self.block_shift = FrameLog::block_shift(self.frame_bytes(), usize::MAX);
        }
        if archive.is_loading() {
            self.entries = vec![Entry::zeroed(); self.stored.min(self.capacity as u64) as usize];
            self.make_frame_logs();
        }
        archive.array::<u8>("entries", bytemuck::cast_slice_mut(&mut self.entries))?;
        archive.vec("continuous_actions", &mut self.continuous_actions)?;
        archive.vec("legal", &mut self.legal)?;
        archive.child("frames", self.frames.as_mut_slice())?;
        archive.child("hindsight", &mut self.hindsight)?;
        archive.child("priorities", &mut self.priorities)
    }
}
