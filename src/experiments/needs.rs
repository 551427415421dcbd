use std::fmt;

use crate::Result;
use crate::checkpoint::Footprint;
use crate::machine::{Bytes, ensure_fits, memory_limit};
use crate::presets::Preset;

/// The program itself.
const PROGRAM_BYTES: u64 = 10 << 20;
/// What each parallel environment takes besides its observations, most of it while a checkpoint lists its state.
const COPY_BYTES: u64 = 12 << 10;
/// The observations that are in hand for each environment: its state, its transition, and those as the agent sees them.
const COPY_OBSERVATIONS: u64 = 8;
/// Each environment's frames lie in blocks, of which two can be partly unused.
const COPY_SLACK_BYTES: u64 = 2 << 20;
/// An environment with fewer bytes of frames has blocks so small that a checkpoint gathers them in memory.
const COPY_GATHERED_BYTES: u64 = 128 << 10;

/// An estimate of what a run takes at its largest: its networks, its optimisers, its replay buffer or rollout, and its
/// part of each parallel environment. A simulator's own memory, and a network's while it works on a batch, come on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// In bytes.
    pub memory: u64,
    /// The bytes of a checkpoint. While one replaces another, what has changed is on the disk twice.
    pub disk: u64,
}

impl Needs {
    /// For a run of this many steps in all.
    pub fn of(preset: &Preset, steps: u64) -> Result<Self> {
        Ok(Self::after(preset, &preset.footprint()?, steps))
    }

    pub(crate) fn of_budget(preset: &Preset) -> Result<Self> {
        Self::of(preset, preset.steps())
    }

    pub(super) fn after(preset: &Preset, footprint: &Footprint, steps: u64) -> Self {
        let (disk, copies) = (footprint.after(preset.steps_seen(steps)), preset.n_envs() as u64);
        let experience = disk - footprint.fixed();
        let slack = if experience / copies < COPY_GATHERED_BYTES { 2 * experience } else { experience / 4 };
        let per_copy = COPY_BYTES + COPY_OBSERVATIONS * preset.observation_bytes() as u64;
        // Gradients, and the copy of the weights that is tested or saved, are not in a checkpoint.
        let rest = PROGRAM_BYTES + footprint.fixed() / 2 + copies * per_copy + slack.min(copies * COPY_SLACK_BYTES);
        Self { memory: disk.saturating_add(rest), disk }
    }

    /// Refuses a run that needs more memory than the machine has, or than its container, job or `ulimit` allows.
    pub fn check(&self) -> Result<()> {
        ensure_fits("this run", self.memory, "lower `replay_buffer_size`, `n_steps`, `n_envs` or `hidden_layers`")
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = memory_limit().map(|limit| format!(" (of {} here)", Bytes(limit))).unwrap_or_default();
        write!(formatter, "{} of memory{limit}, and {} of disk", Bytes(self.memory), Bytes(self.disk))
    }
}
