mod columns;
mod hindsight;
mod history;
mod normalization;
mod sampling;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use self::columns::Column;
use self::hindsight::Hindsight;
use self::normalization::BONUS_COLUMN;
pub(crate) use self::normalization::{Bonuses, Normalization, RawStep, SharedNormalization};
use super::frame_log::FrameLog;
use super::priorities::Priorities;
use super::{Batch, Sequences};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Space, Transition, Transitions};
use crate::error::{ensure, ensure_within};
use crate::policies::ReturnScale;
use crate::threads::lock;

/// The most transitions that a buffer holds.
const MAX_CAPACITY: usize = 1_000_000_000;
/// The `action` of an entry that only keeps the place of an idle environment.
const IDLE: u32 = u32::MAX;
/// Where rewards are normalised, no error counts as more than this many of the largest return, so that an outlier does not fill every batch.
const LARGEST_ERROR_IN_RETURNS: f64 = 10.0;

/// The latest transitions, to be drawn at random.
///
/// Each frame is stored once, however many stacks it is part of, and an episode's final observation is kept too.
/// A million Atari steps take 7.1 GB, claimed as the buffer fills.
///
/// One that is made by [`OffPolicyHyperparameters::replay_buffer`](crate::agents::OffPolicyHyperparameters::replay_buffer) keeps
/// observations and rewards as they were before they were normalised, and normalises them by the present statistics as they are drawn.
#[derive(Debug)]
pub struct ReplayBuffer {
    capacity: usize,
    observation_space: Space,
    action_space: Space,
    frame_stack: usize,
    return_steps: usize,
    discount_factor: f32,
    /// The number of transitions ever stored. The nth has slot n % capacity, and came from environment n % n_envs.
    stored: u64,
    entries: Vec<Entry>,
    /// The choices of compound actions.
    choices: Vec<u32>,
    continuous_actions: Vec<f32>,
    /// A flag for each action in each slot's state, and then in its next state. Empty until some action is illegal.
    legal: Vec<u8>,
    /// A log for each parallel environment.
    frames: Vec<FrameLog>,
    block_shift: u32,
    /// For each environment, what its next entry will have as `frame` and `earlier`, unless its episode has ended.
    open_episodes: Vec<Option<(u64, u32)>>,
    priorities: Option<Priorities>,
    importance_exponent: f64,
    hindsight: Option<Hindsight>,
    columns: Vec<Column>,
    /// For each recurrent network, by its name, the hidden state that it had before each transition.
    hidden_states: Vec<Column>,
    normalization: Option<SharedNormalization>,
    /// What was last drawn, whose memory is used again.
    spare_batch: Option<Arc<Batch>>,
    spare_sequences: Option<Arc<Sequences>>,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// The number of the state's newest frame. The next state's is one more.
    frame: u64,
    /// How many frames of the same episode lie before that one, as far back as a stack reaches.
    earlier: u32,
    /// A discrete action, or `IDLE`. It is 0 for any other kind of action.
    action: u32,
    reward: f32,
    mask: f32,
}

impl ReplayBuffer {
    /// An empty buffer of one-step transitions. Each observation is `frame_stack` frames along its first axis, as
    /// [`Preprocessing`](crate::policies::Preprocessing) stacks them.
    pub fn new(
        observation_space: &Space,
        action_space: &Space,
        capacity: usize,
        frame_stack: usize,
        discount_factor: f64,
    ) -> Result<Self> {
        ensure_within("replay_buffer_size", capacity, 1..=MAX_CAPACITY)?;
        observation_space.validate_for_observations()?;
        let is_stack = observation_space.shape()[0].is_multiple_of(frame_stack);
        ensure!(is_stack, "observations of {observation_space} are not stacks of {frame_stack} frames");
        Ok(Self {
            capacity,
            observation_space: observation_space.clone(),
            action_space: action_space.clone(),
            frame_stack,
            return_steps: 1,
            discount_factor: discount_factor as f32,
            stored: 0,
            entries: Vec::new(),
            choices: Vec::new(),
            continuous_actions: Vec::new(),
            legal: Vec::new(),
            frames: Vec::new(),
            block_shift: 0,
            open_episodes: Vec::new(),
            priorities: None,
            importance_exponent: 0.0,
            hindsight: None,
            columns: Vec::new(),
            hidden_states: Vec::new(),
            normalization: None,
            spare_batch: None,
            spare_sequences: None,
        })
    }

    /// Sums up to this many rewards in each sample. A sum stops early at an episode's end, at a mask of 0, and at
    /// the newest transition.
    #[must_use]
    pub fn with_return_steps(self, return_steps: usize) -> Self {
        Self { return_steps, ..self }
    }

    pub(crate) fn with_normalization(mut self, normalization: Option<SharedNormalization>) -> Self {
        if let Some(mut shared) = normalization.as_deref().map(lock) {
            shared.is_used = true;
            let column = || Column { is_summed: true, ..Column::zeros(BONUS_COLUMN, 1, 0) };
            self.columns.extend(shared.bonuses.is_some().then(column));
        }
        Self { normalization, ..self }
    }

    /// The scale of rewards, if they are stored raw.
    fn return_scale(&self) -> Option<ReturnScale> {
        self.normalization.as_ref().and_then(|shared| lock(shared).rewards)
    }

    /// Prioritised experience replay (PER), which the setting `prioritized` turns on. It draws each transition in proportion to
    /// its last error to the power of `exponent`.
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

    /// The most transitions that the buffer holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether no transition is held.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes that the transitions take now.
    pub fn bytes(&self) -> usize {
        let frames: usize = self.frames.iter().map(FrameLog::bytes).sum();
        frames + self.len() * self.entry_bytes() + self.legal.len()
    }

    fn frame_bytes(&self) -> usize {
        self.observation_space.bytes_each() / self.frame_stack
    }

    /// The bytes of a transition, without its frame, its action masks and its priority.
    fn entry_bytes(&self) -> usize {
        let numbers = self.action_space.axes()
            + self.compound_choices()
            + self.columns.iter().chain(&self.hidden_states).map(|column| column.width).sum::<usize>();
        size_of::<Entry>() + numbers * size_of::<f32>()
    }

    /// The choices of an action that are kept beside its entry.
    fn compound_choices(&self) -> usize {
        if self.action_space.is_compound() { self.action_space.choice_sizes().count() } else { 0 }
    }

    /// Stores one step of each parallel environment. The environments must come in the same order every time. A step from an
    /// [`idle`](crate::environments::State::idle) state is never drawn.
    pub fn store(&mut self, transitions: &Transitions) -> Result<()> {
        if let Some(bonuses) =
            self.normalization.as_ref().and_then(|shared| lock(shared).latest_bonuses(transitions.len()))
        {
            self.set_column(BONUS_COLUMN, bonuses)?;
        }
        match self.normalization.as_ref().map(|shared| lock(shared).raw(transitions)) {
            Some(raw) => self.store_raw(&raw),
            None => self.store_raw(transitions),
        }
    }

    /// As [`store`](Self::store), for transitions that have not been normalised.
    pub(crate) fn store_raw(&mut self, transitions: &Transitions) -> Result<()> {
        if self.stored == 0 {
            self.open_episodes = vec![None; transitions.len()];
            self.block_shift = FrameLog::block_shift(self.frame_bytes(), self.capacity / transitions.len().max(1));
            self.make_frame_logs();
        }
        let (n_envs, given) = (self.frames.len(), transitions.len());
        ensure!(given == n_envs, "this replay buffer takes {n_envs} transitions at a time, and was given {given}");
        for Transition { state, action, next, .. } in transitions {
            self.observation_space.check_observation(&state.observation)?;
            self.observation_space.check_observation(&next.observation)?;
            self.action_space.check_action(action)?;
            [state, next].into_iter().try_for_each(|state| self.action_space.check_legal_actions(state))?;
        }
        for Column { name, pending, .. } in self.columns.iter().chain(&self.hidden_states) {
            let rows = pending.as_ref().map_or(given, ndarray::Array2::nrows);
            ensure!(rows == given, "the column `{name}` was given {rows} rows for {given} transitions");
        }
        for column in self.columns.iter_mut().chain(&mut self.hidden_states) {
            column.store((0..given).map(|env| ((self.stored + env as u64) % self.capacity as u64) as usize));
        }
        transitions.iter().enumerate().for_each(|(env, transition)| self.store_one(env, transition));
        Ok(())
    }

    fn make_frame_logs(&mut self) {
        self.frames = self.open_episodes.iter().map(|_| FrameLog::new(self.frame_bytes(), self.block_shift)).collect();
    }

    fn store_one(&mut self, env: usize, Transition { state, action, next, .. }: &Transition) {
        let frame_bytes = self.frame_bytes();
        let log = &mut self.frames[env];
        let (frame, earlier) = self.open_episodes[env].filter(|_| !state.first).unwrap_or_else(|| {
            // An episode's first stack repeats one frame, which needs storing only once.
            let stack = state.observation.raw().chunks_exact(frame_bytes);
            let repeats = stack.clone().zip(stack.clone().skip(1)).take_while(|(older, newer)| older == newer).count();
            (stack.skip(repeats).fold(0, |_, frame| log.push(frame)), (self.frame_stack - 1 - repeats) as u32)
        });
        let next_frame = log.push(&next.observation.raw()[(self.frame_stack - 1) * frame_bytes..]);
        self.open_episodes[env] = (!next.done).then_some((next_frame, (earlier + 1).min(self.frame_stack as u32 - 1)));

        let slot = (self.stored % self.capacity as u64) as usize;
        if let Some(&oldest) = self.entries.get(slot) {
            let env = (self.stored - self.capacity as u64) % self.frames.len() as u64;
            self.frames[env as usize].forget_before(oldest.frame - u64::from(oldest.earlier));
        }
        let code = match action {
            _ if state.idle => IDLE,
            Action::Discrete(choice) => *choice as u32,
            _ => 0,
        };
        put(&mut self.entries, slot, &[Entry { frame, earlier, action: code, reward: next.reward, mask: next.mask }]);
        put(&mut self.continuous_actions, slot, action.axes());
        if let Action::Compound(_) = action {
            put(&mut self.choices, slot, &Vec::from_iter(action.choices().iter().map(|&choice| choice as u32)));
        }
        if state.legal_actions.is_some() || next.legal_actions.is_some() || !self.legal.is_empty() {
            let flags = self.action_space.flags();
            self.legal.resize(2 * self.entries.len() * flags, 1);
            for (index, flag) in self.legal[2 * slot * flags..][..2 * flags].iter_mut().enumerate() {
                let mask = &[state, next][index / flags].legal_actions;
                *flag = mask.as_ref().is_none_or(|legal| legal[index % flags]).into();
            }
        }
        match &mut self.priorities {
            Some(priorities) if state.idle => priorities.set_error(slot, 0.0),
            Some(priorities) => priorities.set_new(slot),
            None => {}
        }
        if let Some(hindsight) = &mut self.hindsight {
            hindsight.record(next, self.capacity);
        }
        self.stored += 1;
    }

    /// How many transitions have been stored after the one in `slot`.
    fn age(&self, slot: usize) -> usize {
        let newest_slot = ((self.stored - 1) % self.capacity as u64) as usize;
        if slot <= newest_slot { newest_slot - slot } else { newest_slot + self.capacity - slot }
    }

    /// How many transitions of the same environment have been stored after the one in `slot`, and that environment's frames.
    fn locate(&self, slot: usize) -> (usize, &FrameLog) {
        let (age, n_envs) = (self.age(slot), self.frames.len());
        (age / n_envs, &self.frames[((self.stored - 1 - age as u64) % n_envs as u64) as usize])
    }

    /// The slot that the same environment writes so many `steps` later.
    fn slot_after(&self, slot: usize, steps: usize) -> usize {
        (slot + steps * self.frames.len()) % self.capacity
    }

    /// Records the errors of the last batch's transitions. Without priorities it does nothing.
    pub fn update_priorities(&mut self, batch: &Batch, errors: &[f32]) {
        let held = self.len();
        let most = self.return_scale().map_or(f32::INFINITY, |scale| (LARGEST_ERROR_IN_RETURNS * scale.size) as f32);
        if let Some(priorities) = &mut self.priorities {
            let known = batch.slots.iter().zip(errors).filter(|&(&slot, error)| slot < held && error.is_finite());
            known.for_each(|(&slot, &error)| priorities.set_error(slot, error.abs().min(most)));
        }
    }
}

/// Writes a slot of an array that grows until the buffer is full.
fn put<T: Copy>(array: &mut Vec<T>, slot: usize, values: &[T]) {
    match array.get_mut(slot * values.len()..(slot + 1) * values.len()) {
        Some(place) => place.copy_from_slice(values),
        None => array.extend_from_slice(values),
    }
}

impl Checkpoint for ReplayBuffer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        // The estimate leaves out action masks, and the one frame more that each episode takes.
        let priority_bytes = if self.priorities.is_some() { 3 * size_of::<f64>() } else { 0 };
        let bytes_per_step = self.frame_bytes() + self.entry_bytes() + priority_bytes;
        if archive.is_model() || archive.estimates_growth(bytes_per_step, self.capacity) {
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
        if self.action_space.is_compound() {
            archive.vec("choices", &mut self.choices)?;
        }
        archive.vec("legal", &mut self.legal)?;
        self.columns.iter_mut().try_for_each(|column| column.checkpoint(archive, self.entries.len()))?;
        archive.within("hidden_states", |archive| self.checkpoint_hidden_states(archive))?;
        archive.child("frames", self.frames.as_mut_slice())?;
        archive.child("hindsight", &mut self.hindsight)?;
        archive.child("priorities", &mut self.priorities)
    }
}
