use crate::approximation::Precision;
use crate::threads::share_out;

/// The threads that a network may use, of which the caller's is one, and how they multiply.
#[derive(Clone, Copy)]
pub struct Pool {
    pub threads: usize,
    /// Matrix products keep to the routines that need no scratch space, so that they never allocate.
    pub(super) is_frugal: bool,
    pub(super) precision: Precision,
}

impl Pool {
    pub const FRUGAL: Self = Self { threads: 1, is_frugal: true, precision: Precision::F32 };

    pub fn new(threads: usize) -> Self {
        Self { threads, is_frugal: false, ..Self::FRUGAL }
    }

    /// Does `work` on each share, side by side. The shares are fixed by the caller, so timing never changes a result.
    pub fn run<T: Send>(self, shards: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
        share_out(self.threads, shards, work);
    }
}
