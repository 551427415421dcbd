use crate::{Error, ErrorKind, Result};

/// The threads of one network, of which the caller's is one.
pub(super) struct Pool(Option<rayon::ThreadPool>);

impl Pool {
    pub const SERIAL: &Self = &Self(None);

    pub fn new(threads: usize) -> Result<Self> {
        let helpers = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads - 1).build());
        let failed = |cause| Error::new(ErrorKind::Device, format!("cannot start {threads} threads: {cause}"));
        Ok(Self(helpers.transpose().map_err(failed)?))
    }

    pub fn threads(&self) -> usize {
        self.0.as_ref().map_or(1, |helpers| helpers.current_num_threads() + 1)
    }

    /// Does `work` on each share, side by side. The shares are fixed by the caller, so timing never changes a result.
    pub fn run<T: Send>(&self, shares: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
        let mut shares = shares.into_iter().peekable();
        let Some(own) = shares.next() else { return };
        match &self.0 {
            Some(helpers) if shares.peek().is_some() => helpers.in_place_scope(|scope| {
                let work = &work;
                shares.for_each(|share| scope.spawn(move |_| work(share)));
                work(own);
            }),
            _ => std::iter::once(own).chain(shares).for_each(work),
        }
    }
}
