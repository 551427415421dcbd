use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::{Error, Result};

type Job<T> = Box<dyn FnOnce(&mut [T]) + Send>;

/// Items that are not `Send`, each made and kept on one of several threads. The calling thread has the first share.
pub(super) struct Workers<T> {
    local: Vec<T>,
    remote: Vec<Worker<T>>,
}

struct Worker<T> {
    share: Range<usize>,
    jobs: Sender<Job<T>>,
    thread: JoinHandle<()>,
}

impl<T: 'static> Workers<T> {
    /// There are from one to `count` threads.
    pub fn start(
        count: usize,
        threads: usize,
        make: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let share = |thread: usize| thread * count / threads..(thread + 1) * count / threads;
        let make = Arc::new(make);
        let mut workers = Self { local: Vec::new(), remote: Vec::new() };
        let mut reports = Vec::new();
        for index in 1..threads {
            let ((jobs, inbox), (report, outcome)) = (channel::<Job<T>>(), channel());
            let (make, indices) = (Arc::clone(&make), share(index));
            let work = move || match indices.map(&*make).collect::<Result<Vec<T>>>() {
                Ok(mut items) => {
                    report.send(Ok(())).ok();
                    while let Some(job) = next(&inbox) {
                        job(&mut items);
                    }
                }
                Err(error) => drop(report.send(Err(error))),
            };
            let thread = std::thread::Builder::new().name(format!("environments-{index}")).spawn(work);
            let thread =
                thread.map_err(|cause| Error::environment(format!("cannot start a worker thread: {cause}")))?;
            workers.remote.push(Worker { share: share(index), jobs, thread });
            reports.push(outcome);
        }
        workers.local = share(0).map(&*make).collect::<Result<_>>()?;
        reports.iter().try_for_each(receive)?;
        Ok(workers)
    }

    /// Calls `work` on each item with its input, and hands the results to `take` in the order of the items.
    pub fn each<I: Send + 'static, O: Send + 'static>(
        &mut self,
        inputs: impl Iterator<Item = I> + Clone,
        work: fn(&mut T, I) -> Result<O>,
        mut take: impl FnMut(usize, O),
    ) -> Result<()> {
        let dispatch = |worker: &Worker<T>| {
            let inputs: Vec<I> = inputs.clone().skip(worker.share.start).take(worker.share.len()).collect();
            let (reply, outputs) = channel::<Result<Vec<O>>>();
            let job = move |items: &mut [T]| {
                reply.send(items.iter_mut().zip(inputs).map(|(item, input)| work(item, input)).collect()).ok();
            };
            // A worker that is gone drops the job, and `receive` reports it.
            worker.jobs.send(Box::new(job)).ok();
            (worker.share.clone(), outputs)
        };
        let pending: Vec<_> = self.remote.iter().map(dispatch).collect();
        for (index, (item, input)) in self.local.iter_mut().zip(inputs).enumerate() {
            take(index, work(item, input)?);
        }
        for (share, outputs) in pending {
            share.zip(receive(&outputs)?).for_each(|(index, output)| take(index, output));
        }
        Ok(())
    }
}

/// Waking a sleeping thread can take as long as a step, so this polls for a moment before it sleeps.
fn next<T>(channel: &Receiver<T>) -> Option<T> {
    const POLLING: Duration = Duration::from_micros(500);
    let start = Instant::now();
    while start.elapsed() < POLLING {
        match channel.try_recv() {
            Err(TryRecvError::Empty) => std::thread::yield_now(),
            received => return received.ok(),
        }
    }
    channel.recv().ok()
}

fn receive<T>(reply: &Receiver<Result<T>>) -> Result<T> {
    next(reply).unwrap_or_else(|| Err(Error::environment("a worker thread has stopped")))
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        let threads: Vec<_> = self.remote.drain(..).map(|worker| worker.thread).collect();
        for thread in threads {
            thread.join().ok();
        }
    }
}
