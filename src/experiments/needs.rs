use std::fmt;

use crate::Result;
use crate::checkpoint::Footprint;
use crate::machine::{Bytes, ensure_fits, memory_limit};
use crate::presets::Preset;

/// An estimate of what a run takes at its largest: its networks, its optimisers, and its replay buffer or rollout.
/// The environments' own memory, and a network's while it works on a batch, come on top.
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
        Ok(Self::after(&preset.footprint()?, steps))
    }

    pub(crate) fn of_budget(preset: &Preset) -> Result<Self> {
        Self::of(preset, preset.steps())
    }

    pub(super) fn after(footprint: &Footprint, steps: u64) -> Self {
        let disk = footprint.after(steps);
        // Gradients, and the copy of the weights that is tested or saved, are not in a checkpoint.
        Self { memory: disk.saturating_add(footprint.fixed() / 2), disk }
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
