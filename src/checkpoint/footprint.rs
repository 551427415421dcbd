use super::archive::Mode;
use super::{Archive, Checkpoint, Scope, Snapshot};
use crate::Result;

/// The bytes that some state takes as a run goes on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub(super) fixed: u64,
    /// The bytes for each step, and the most steps, of each part that grows.
    pub(super) growing: Vec<(u64, u64)>,
}

impl Footprint {
    pub fn of(source: &mut impl Checkpoint) -> Result<Self> {
        let mut archive = Archive::new(Snapshot::empty(Scope::Checkpoint), Mode::Measuring(Self::default()));
        source.checkpoint(&mut archive)?;
        Ok(archive.into_footprint())
    }

    pub fn fixed(&self) -> u64 {
        self.fixed
    }

    pub fn after(&self, steps: u64) -> u64 {
        let sizes = self.growing.iter().map(|&(bytes, most)| bytes.saturating_mul(steps.min(most)));
        sizes.fold(self.fixed, u64::saturating_add)
    }
}
