//! The two ways of sharing items out among threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{BatchResult, at};
use crate::threads::share_out;
use crate::{Error, Result};

/// Items on some threads, of which the calling thread is one.
pub(crate) trait ThreadPool {
    type Item: 'static;

    /// Calls `work` on the item at each job's index, and adds the results in order. Of several failures, it returns that of the first job.
    fn each<'a, I: Clone + Send + Sync + 'static, O: Send + 'static>(
        &mut self,
        jobs: impl Iterator<Item = (usize, &'a I)> + Clone,
        work: impl Fn(&mut Self::Item, &I) -> Result<O> + Copy + Send + Sync + 'static,
        outputs: &mut Vec<O>,
    ) -> BatchResult<()>;

    fn one<I: Clone + Send + Sync + 'static, O: Send + 'static>(
        &mut self,
        index: usize,
        input: &I,
        work: fn(&mut Self::Item, &I) -> Result<O>,
    ) -> BatchResult<O> {
        let mut outputs = Vec::new();
        self.each([(index, input)].into_iter(), work, &mut outputs).map(|()| outputs.remove(0))
    }
}

/// Items that are `Send`, each worked on by whichever thread is free. Unlike fixed shares, this leaves no thread
/// waiting for another whose steps happen to be slow.
pub(crate) struct Queue<T> {
    items: Vec<T>,
    threads: usize,
}

impl<T: Send> Queue<T> {
    pub fn start(count: usize, threads: usize, make: impl Fn() -> Result<T> + Sync) -> BatchResult<Self> {
        Ok(Self { items: parallel_map(threads, 0..count, |index| at(index, &make))?, threads })
    }
}

impl<T: Send + 'static> ThreadPool for Queue<T> {
    type Item = T;

    fn each<'a, I: Sync + 'static, O: Send>(
        &mut self,
        jobs: impl Iterator<Item = (usize, &'a I)> + Clone,
        work: impl Fn(&mut T, &I) -> Result<O> + Sync,
        outputs: &mut Vec<O>,
    ) -> BatchResult<()> {
        let mut items = self.items.iter_mut().enumerate();
        let jobs = jobs.filter_map(|(index, input)| Some((items.find(|item| item.0 == index)?, input)));
        outputs.extend(parallel_map(self.threads, jobs, |((index, item), input)| at(index, || work(item, input)))?);
        Ok(())
    }
}

fn parallel_map<J: Send, O: Send>(
    threads: usize,
    jobs: impl Iterator<Item = J>,
    work: impl Fn(J) -> BatchResult<O> + Sync,
) -> BatchResult<Vec<O>> {
    let mut jobs = Vec::from_iter(jobs.map(|job| (Some(job), None)));
    share_out(threads, &mut jobs, |(job, output)| *output = job.take().map(&work));
    jobs.into_iter().filter_map(|(_, output)| output).collect()
}

pub(crate) type Make<T> = dyn Fn() -> Result<T> + Send + Sync;
type Job<T> = Box<dyn FnOnce(&mut [T]) + Send>;

/// Items that are not `Send`, each made and kept on one of several threads. The calling thread has the first share.
pub(crate) struct Workers<T> {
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
    pub fn start(count: usize, threads: usize, make: Arc<Make<T>>) -> BatchResult<Self> {
        let share = |thread: usize| thread * count / threads..(thread + 1) * count / threads;
        let make = Arc::new(move |index| at(index, &*make));
        let mut workers = Self { local: Vec::new(), remote: Vec::new() };
        let mut reports = Vec::new();
        for index in 1..threads {
            let ((jobs, inbox), (report, outcome)) = (channel::<Job<T>>(), channel());
            let (make, indices) = (Arc::clone(&make), share(index));
            let work = move || match indices.map(&*make).collect::<BatchResult<Vec<T>>>() {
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
        workers.local = share(0).map(&*make).collect::<BatchResult<_>>()?;
        reports.iter().try_for_each(receive)?;
        Ok(workers)
    }
}

impl<T: 'static> ThreadPool for Workers<T> {
    type Item = T;

    fn each<'a, I: Clone + Send + 'static, O: Send + 'static>(
        &mut self,
        jobs: impl Iterator<Item = (usize, &'a I)> + Clone,
        work: impl Fn(&mut T, &I) -> Result<O> + Copy + Send + 'static,
        outputs: &mut Vec<O>,
    ) -> BatchResult<()> {
        let mut pending = Vec::new();
        for worker in &self.remote {
            let own = jobs.clone().filter(|(index, _)| worker.share.contains(index));
            let (own, start) = (Vec::from_iter(own.map(|(index, input)| (index, input.clone()))), worker.share.start);
            if own.is_empty() {
                continue;
            }
            let (reply, replies) = channel::<BatchResult<Vec<O>>>();
            let job = move |items: &mut [T]| {
                let results = own.iter().map(|(index, input)| at(*index, || work(&mut items[index - start], input)));
                reply.send(results.collect()).ok();
            };
            // A worker that is gone drops the job, and `receive` reports it.
            worker.jobs.send(Box::new(job)).ok();
            pending.push(replies);
        }
        for (index, input) in jobs {
            let Some(item) = self.local.get_mut(index) else { break };
            outputs.push(at(index, || work(item, input))?);
        }
        pending.iter().try_for_each(|replies| receive(replies).map(|own| outputs.extend(own)))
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

fn receive<T>(reply: &Receiver<BatchResult<T>>) -> BatchResult<T> {
    next(reply).unwrap_or_else(|| Err(Error::environment("a worker thread has stopped").into()))
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        let threads: Vec<_> = self.remote.drain(..).map(|worker| worker.thread).collect();
        for thread in threads {
            thread.join().ok();
        }
    }
}
