//! Helper threads for work that is shared out thousands of times a second.
//!
//! Waking a sleeping thread takes as long as many shares do, so helpers poll for a while before they sleep. Pollers must not
//! outnumber the cores, so all the networks and environments that one thread drives share one set of helpers.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long a helper polls before it sleeps. It is longer than a step of most environments, during which a network's helpers have nothing to do.
const POLLING: Duration = Duration::from_millis(2);
/// The polls before a thread starts to offer its core to others.
const SPINS: u32 = 256;

thread_local! {
    static HELPERS: RefCell<Vec<Helper>> = const { RefCell::new(Vec::new()) };
}

/// Does `work` on each share, on up to `threads` threads of which this is one. Each thread starts with the share of its own
/// number, so that it finds that one's data in its cache, and then takes any that are left. Calls within `work` are serial.
pub fn share_out<T: Send>(threads: usize, shares: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    if threads == 1 {
        return shares.into_iter().for_each(work);
    }
    let mut shares = Vec::from_iter(shares.into_iter().map(|share| Mutex::new(Some(share))));
    if let [only] = &mut shares[..] {
        // The helpers stay free for the calls within it.
        return lock(only).take().into_iter().for_each(work);
    }
    let threads = threads.min(shares.len());
    let next = AtomicUsize::new(threads);
    let take = |index: usize| {
        let share = lock(&shares[index]).take();
        if let Some(share) = share {
            work(share);
        }
    };
    on_threads(threads, &|thread| {
        take(thread);
        let rest = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        rest.take_while(|&index| index < shares.len()).for_each(take);
    });
}

/// This thread and the helpers that it has, for work whose result does not depend on their number.
pub fn threads_at_hand() -> usize {
    HELPERS.with(|team| team.try_borrow().map_or(1, |team| team.len() + 1))
}

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Calls `job` once with each number below `threads`. What a helper has not begun in time is done here.
fn on_threads(threads: usize, job: Job) {
    HELPERS.with(|team| {
        let Ok(mut team) = team.try_borrow_mut() else { return (0..threads).for_each(job) };
        while team.len() + 1 < threads {
            let Some(helper) = Helper::start(team.len() + 1) else { break };
            team.push(helper);
        }
        let helpers = &team[..team.len().min(threads.saturating_sub(1))];
        // SAFETY: every helper has given the job back, or finished it, before this returns or unwinds.
        let lent = unsafe { std::mem::transmute::<Job, Job<'static>>(job) };
        helpers.iter().for_each(|helper| helper.offer(lent));
        let attempt = |thread: usize| catch_unwind(AssertUnwindSafe(|| job(thread))).err();
        let own = (0..threads.min(1)).chain(helpers.len() + 1..threads);
        let mut panic = own.fold(None, |panic, thread| panic.or(attempt(thread)));
        for (helper, thread) in helpers.iter().zip(1..) {
            panic = panic.or(if helper.mailbox.take().is_some() { attempt(thread) } else { helper.wait() });
        }
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    });
}

struct Helper {
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Mailbox {
    job: Mutex<Option<Job<'static>>>,
    /// Whether `job` is worth locking.
    has_job: AtomicBool,
    is_done: AtomicBool,
    is_closed: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Mailbox {
    fn take(&self) -> Option<Job<'static>> {
        self.has_job.swap(false, Ordering::Acquire).then(|| lock(&self.job).take())?
    }

    fn serve(&self, thread: usize) {
        let is_needed = || self.has_job.load(Ordering::Relaxed) || self.is_closed.load(Ordering::Relaxed);
        while !self.is_closed.load(Ordering::Relaxed) {
            poll(is_needed, std::thread::park);
            if let Some(job) = self.take() {
                *lock(&self.panic) = catch_unwind(AssertUnwindSafe(|| job(thread))).err();
                self.is_done.store(true, Ordering::Release);
            }
        }
    }
}

impl Helper {
    fn start(number: usize) -> Option<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let own = Arc::clone(&mailbox);
        // Borrowing its own list of helpers keeps a helper from starting any.
        let serve = move || HELPERS.with_borrow_mut(|_| own.serve(number));
        let thread = std::thread::Builder::new().name(format!("helper-{number}")).spawn(serve).ok()?;
        Some(Self { mailbox, thread: Some(thread) })
    }

    fn offer(&self, job: Job<'static>) {
        *lock(&self.mailbox.job) = Some(job);
        self.mailbox.has_job.store(true, Ordering::Release);
        self.thread.iter().for_each(|handle| handle.thread().unpark());
    }

    /// Waits for the job that the helper has begun, and returns its panic, if any.
    fn wait(&self) -> Option<Box<dyn Any + Send>> {
        poll(|| self.mailbox.is_done.load(Ordering::Acquire), || std::thread::sleep(POLLING / 20));
        self.mailbox.is_done.store(false, Ordering::Relaxed);
        lock(&self.mailbox.panic).take()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.mailbox.is_closed.store(true, Ordering::Relaxed);
        self.thread.iter().for_each(|handle| handle.thread().unpark());
        // Windows holds a lock, while a thread's own values are dropped, that another thread needs in order to end.
        if let Some(handle) = self.thread.take().filter(|_| !cfg!(windows)) {
            handle.join().ok();
        }
    }
}

fn poll(is_so: impl Fn() -> bool, sleep: impl Fn()) {
    for _ in 0..SPINS {
        if is_so() {
            return;
        }
        std::hint::spin_loop();
    }
    let start = Instant::now();
    while !is_so() {
        if start.elapsed() < POLLING { std::thread::yield_now() } else { sleep() }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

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
            std::thread::sleep(2 * POLLING);
        }
    }
}
