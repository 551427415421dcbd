//! Work that is shared out among threads thousands of times a second. Callers fix the shares, so timing never changes a result.
#![allow(unsafe_code)]

mod team;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::team::Job;
pub use self::team::threads_at_hand;

/// Does `work` on each share, on up to `threads` threads of which this is one. Calls may nest.
pub fn share_out<T: Send>(threads: usize, shares: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    if threads == 1 {
        return shares.into_iter().for_each(work);
    }
    let shares = Vec::from_iter(shares.into_iter().map(|share| Mutex::new(Some(share))));
    let take = |index: usize| lock(&shares[index]).take().into_iter().for_each(&work);
    if shares.len() < 2 {
        return (0..shares.len()).for_each(take);
    }
    // SAFETY: only the pointer's lifetime changes.
    let lent = Lent(unsafe {
        std::mem::transmute::<*const (dyn Fn(usize) + Sync + '_), *const (dyn Fn(usize) + Sync)>(&take)
    });
    // SAFETY: a job calls its work once for each share, and `finish` neither returns nor unwinds until all have ended.
    Job::post(threads, shares.len(), false, move |index| unsafe { lent.call(index) }).finish();
}

/// A borrowed closure, in a job that may outlive it.
struct Lent(*const (dyn Fn(usize) + Sync));

// SAFETY: it stands for a shared reference to a closure that is `Sync`.
unsafe impl Send for Lent {}
// SAFETY: it stands for a shared reference to a closure that is `Sync`.
unsafe impl Sync for Lent {}

impl Lent {
    /// # Safety
    /// The closure must still be there.
    unsafe fn call(&self, index: usize) {
        // SAFETY: the caller keeps to that term.
        unsafe { (*self.0)(index) }
    }
}

/// Runs two closures side by side, if there are `threads` for that.
pub fn join<T: Send>(
    threads: usize,
    mut first: impl FnMut() -> T + Send,
    mut second: impl FnMut() -> T + Send,
) -> [T; 2] {
    let (both, mut results): ([&mut (dyn FnMut() -> T + Send); 2], _) = ([&mut first, &mut second], [None, None]);
    share_out(threads, both.into_iter().zip(&mut results), |(call, result)| *result = Some(call()));
    results.map(|result| result.expect("each share is done"))
}

/// Work that a helper does while its caller goes on. If it is dropped, the work ends by itself.
pub struct Background<T> {
    job: Arc<Job>,
    result: Arc<Mutex<Option<T>>>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(threads: usize, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (work, result) = (Mutex::new(Some(work)), Arc::new(Mutex::new(None)));
        let place = Arc::clone(&result);
        let job = Job::post(threads, 1, true, move |_| *lock(&place) = lock(&work).take().map(|work| work()));
        Self { job, result }
    }

    /// Helps with whatever the work shares out, until it has ended.
    pub fn finish(self) -> T {
        self.job.finish();
        lock(&self.result).take().expect("each share is done")
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_share_is_done_once_whatever_the_threads_and_however_calls_nest() {
        for round in 0..2000 {
            let mut counts = vec![[0; 3]; round % 7];
            share_out(1 + round % 4, &mut counts, |inner| share_out(2, inner, |count| *count += 1));
            assert!(counts.as_flattened().iter().all(|&count| count == 1));
        }
    }

    #[test]
    fn a_sleeping_helper_is_woken_and_its_panic_reaches_the_caller() {
        for panicker in [1, 0, 2] {
            let both = Barrier::new(2);
            let work = |share: usize| {
                both.wait();
                assert!(share != panicker);
            };
            assert_eq!(catch_unwind(AssertUnwindSafe(|| share_out(2, 0..2, work))).is_err(), panicker < 2);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn background_work_runs_beside_its_caller_who_then_helps_with_it() {
        let both = Arc::new(Barrier::new(2));
        let own = Arc::clone(&both);
        let work = Background::start(2, move || {
            own.wait();
            join(2, || own.wait().is_leader(), || own.wait().is_leader())
        });
        both.wait();
        let [first, second] = work.finish();
        assert!(first != second);
    }
}
