use super::Precision;
use crate::threads::share_out;

/// The threads that a network may use, of which the caller's is one, and how they multiply.
#[derive(Clone, Copy)]
pub struct Pool {
    pub threads: usize,
    /// Matrix products keep to the routines that need no scratch space, so that they never allocate.
    pub never_allocates: bool,
    pub precision: Precision,
}

impl Pool {
    pub const NO_ALLOCATION: Self = Self { threads: 1, never_allocates: true, precision: Precision::F32 };

    pub fn new(threads: usize) -> Self {
        Self { threads, never_allocates: false, ..Self::NO_ALLOCATION }
    }

    /// Does `work` on each shard, side by side. The shards are fixed by the caller, so timing never changes a result.
    pub fn run<T: Send>(self, shards: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
        share_out(self.threads, shards, work);
    }
}
