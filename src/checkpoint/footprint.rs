use super::archive::Mode;
use super::{Archive, Checkpoint, Scope, Snapshot};
use crate::Result;

/// The bytes that some state takes as a run goes on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) fixed: u64,
    /// The parts that a checkpoint holds, such as a replay buffer.
    pub(super) growing: Vec<Growth>,
    /// The parts of rollouts, whose size in memory is not their size in a checkpoint.
    rollouts_on_disk: Vec<Growth>,
    rollouts_in_memory: Vec<Growth>,
    /// The activations of all the networks, for one row of a batch.
    pub activations: u64,
    /// The most rows in the batch of an update.
    pub update_rows: u64,
    /// What is kept of each episode under way: stacked frames, and the state of recurrent layers.
    pub episode: u64,
}

/// State that grows with each environment step, up to a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Growth {
    pub bytes_per_step: usize,
    pub most_steps: usize,
}

impl Footprint {
    pub fn of(source: &mut impl Checkpoint) -> Result<Self> {
        let mut archive = Archive::walk(Snapshot::empty(Scope::Checkpoint), Mode::Measuring(Self::default()), source)?;
        Ok(archive.footprint().map(std::mem::take).unwrap_or_default())
    }

    /// The bytes after `steps` steps: of what grows with them, of rollouts on disk, and of rollouts in memory.
    pub fn grown(&self, steps: u64) -> [u64; 3] {
        let size = |part: &Growth| (part.bytes_per_step as u64).saturating_mul(steps.min(part.most_steps as u64));
        let total = |parts: &Vec<Growth>| parts.iter().map(size).fold(0, u64::saturating_add);
        [&self.growing, &self.rollouts_on_disk, &self.rollouts_in_memory].map(total)
    }

    /// Notes the bytes that each step of a rollout takes.
    pub fn add_rollout(&mut self, [on_disk, in_memory]: [usize; 2], most_steps: usize) {
        self.rollouts_on_disk.push(Growth { bytes_per_step: on_disk, most_steps });
        self.rollouts_in_memory.push(Growth { bytes_per_step: in_memory, most_steps });
    }
}
