use std::sync::{Mutex, PoisonError};

use crate::{Error, Result};

/// Items that are `Send`, each worked on by whichever thread is free. Unlike fixed shares, this leaves no thread
/// waiting for another whose steps happen to be slow.
pub(super) struct Queue<T> {
    items: Vec<T>,
    helpers: rayon::ThreadPool,
}

impl<T: Send> Queue<T> {
    /// The calling thread is one of the `threads`, which are at least two.
    pub fn start(count: usize, threads: usize, make: impl Fn(usize) -> Result<T> + Sync) -> Result<Self> {
        let helpers = rayon::ThreadPoolBuilder::new().num_threads(threads - 1).build();
        let helpers = helpers.map_err(|cause| Error::environment(format!("cannot start a worker thread: {cause}")))?;
        Ok(Self { items: map(&helpers, 0..count, make)?, helpers })
    }

    /// Calls `work` on each item with its input, and hands the results to `take` in the order of the items.
    pub fn each<I: Send, O: Send>(
        &mut self,
        inputs: impl Iterator<Item = I> + Send,
        work: fn(&mut T, I) -> Result<O>,
        mut take: impl FnMut(usize, O),
    ) -> Result<()> {
        let outputs = map(&self.helpers, self.items.iter_mut().zip(inputs), |(item, input)| work(item, input))?;
        outputs.into_iter().enumerate().for_each(|(index, output)| take(index, output));
        Ok(())
    }
}

/// Of several failures, it returns that of the first job, whichever came first in time.
fn map<J, O: Send>(
    helpers: &rayon::ThreadPool,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    let jobs = Mutex::new(jobs.enumerate());
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = |done: &mut Vec<_>| done.extend(std::iter::from_fn(next).map(|(index, job)| (index, work(job))));
    let (mut own, mut others) = (Vec::new(), Vec::new());
    others.resize_with(helpers.current_num_threads(), Vec::new);
    helpers.in_place_scope(|scope| {
        others.iter_mut().for_each(|done| scope.spawn(|_| drain(done)));
        drain(&mut own);
    });
    own.extend(others.into_iter().flatten());
    own.sort_by_key(|&(index, _)| index);
    own.into_iter().map(|(_, output)| output).collect()
}
