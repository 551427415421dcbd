//! A thread, its helpers, and the jobs that any of them has posted for the others.
//!
//! Waking a sleeping thread takes as long as many shares do, so members poll for a while before they sleep. Pollers must not
//! outnumber the cores, so all the networks and environments that one thread drives share one team.

use std::any::Any;
use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::lock;

/// How long a member polls before it sleeps. It is longer than a step of most environments, during which a network's helpers have nothing to do.
const POLLING: Duration = Duration::from_millis(2);
/// The polls before a thread starts to offer its core to others.
const SPINS: u32 = 256;

thread_local! {
    static MEMBER: OnceCell<Member> = const { OnceCell::new() };
}

/// Numbered shares of some work, each of which is done once, by whichever member claims it.
pub(super) struct Job<Work: ?Sized = dyn Fn(usize) + Send + Sync> {
    /// Members of this number or a higher one leave it alone.
    threads: usize,
    /// A member that is waiting for another job would be held up too long by this one.
    is_background: bool,
    claimed: Box<[AtomicBool]>,
    /// No share before this one is free.
    next: AtomicUsize,
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    work: Work,
}

impl Job {
    /// Offers the job to this thread's team, which grows to as many members as can work on it. [`finish`](Self::finish) it.
    pub fn post(
        threads: usize,
        shares: usize,
        is_background: bool,
        work: impl Fn(usize) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let claimed = (0..shares).map(|_| false.into()).collect();
        let (next, unfinished, panic) = (0.into(), shares.into(), None.into());
        let job: Arc<Self> = Arc::new(Job { threads, is_background, claimed, next, unfinished, panic, work });
        // The poster's own share is claimed in `finish`, so a helper gets the one of its own number.
        Member::with(|member| member.team.post(&job, threads.min(shares + usize::from(is_background))));
        job
    }

    /// Does the shares that are free, and helps with other jobs until the rest are done. A share's panic is raised here.
    pub fn finish(&self) {
        Member::with(|member| {
            self.work_as(member.number);
            let is_done = || self.unfinished.load(Acquire) == 0;
            member.help_until(is_done, false, || std::thread::sleep(POLLING / 20));
        });
        if let Some(panic) = lock(&self.panic).take() {
            resume_unwind(panic);
        }
    }

    /// Each member starts with the share of its own number, so that it finds that one's data in its cache.
    fn work_as(&self, member: usize) {
        self.attempt(member);
        let rest = std::iter::repeat_with(|| self.next.fetch_add(1, Relaxed));
        rest.take_while(|&share| share < self.claimed.len()).for_each(|share| self.attempt(share));
    }

    fn attempt(&self, share: usize) {
        if self.claimed.get(share).is_some_and(|claimed| !claimed.swap(true, Relaxed)) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(share))) {
                lock(&self.panic).get_or_insert(panic);
            }
            self.unfinished.fetch_sub(1, AcqRel);
        }
    }

    fn is_open(&self) -> bool {
        self.next.load(Relaxed) < self.claimed.len()
    }
}

#[derive(Default)]
struct Team {
    jobs: RwLock<Vec<Arc<Job>>>,
    /// The jobs so far. Members poll this, which takes no lock.
    posted: AtomicUsize,
    helpers: Mutex<Vec<JoinHandle<()>>>,
    is_closed: AtomicBool,
}

impl Team {
    fn post(self: &Arc<Self>, job: &Arc<Job>, members: usize) {
        let mut jobs = self.jobs.write().unwrap_or_else(PoisonError::into_inner);
        jobs.retain(|job| job.is_open());
        jobs.push(Arc::clone(job));
        drop(jobs);
        self.posted.fetch_add(1, Release);
        let mut helpers = lock(&self.helpers);
        while helpers.len() + 1 < members && !self.is_closed.load(Relaxed) {
            let member = Member { team: Arc::clone(self), number: helpers.len() + 1 };
            let thread = std::thread::Builder::new().name(format!("helper-{}", member.number));
            // Without a helper, the poster does the work.
            let Ok(helper) = thread.spawn(|| member.serve()) else { break };
            helpers.push(helper);
        }
        helpers.iter().take(members.saturating_sub(1)).for_each(|helper| helper.thread().unpark());
    }
}

/// The thread that made the team is number 0.
struct Member {
    team: Arc<Team>,
    number: usize,
}

impl Member {
    fn with<T>(call: impl FnOnce(&Self) -> T) -> T {
        MEMBER.with(|member| call(member.get_or_init(|| Self { team: Arc::default(), number: 0 })))
    }

    fn serve(self) {
        MEMBER.with(|member| {
            let member = member.get_or_init(|| self);
            member.help_until(|| member.team.is_closed.load(Relaxed), true, std::thread::park);
        });
    }

    fn help_until(&self, is_done: impl Fn() -> bool, takes_background: bool, sleep: impl Fn()) {
        let suits = |job: &&Arc<Job>| self.number < job.threads && (takes_background || !job.is_background);
        while !is_done() {
            let posted = self.team.posted.load(Acquire);
            let jobs = self.team.jobs.read().unwrap_or_else(PoisonError::into_inner);
            let open = jobs.iter().filter(suits).find(|job| job.is_open()).cloned();
            drop(jobs);
            match open {
                Some(job) => job.work_as(self.number),
                None => poll(|| is_done() || self.team.posted.load(Relaxed) != posted, &sleep),
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.number > 0 {
            return;
        }
        self.team.is_closed.store(true, Relaxed);
        let helpers = std::mem::take(&mut *lock(&self.team.helpers));
        helpers.iter().for_each(|helper| helper.thread().unpark());
        // Windows holds a lock, while a thread's own values are dropped, that another thread needs in order to end.
        helpers.into_iter().filter(|_| !cfg!(windows)).for_each(|helper| drop(helper.join()));
    }
}

/// This thread and the others of its team, for work whose result does not depend on their number.
pub fn threads_at_hand() -> usize {
    Member::with(|member| lock(&member.team.helpers).len() + 1)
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
