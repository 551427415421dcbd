//! The one progress display of a study.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::trial::{Plan, Trial};
use crate::Result;
use crate::experiments::{Clock, Status, StatusLine};

pub(super) struct Display<'a> {
    pub line: StatusLine,
    quiet: bool,
    waiting: &'a [(usize, Plan)],
    /// How far each of those has come.
    steps: &'a [AtomicU64],
    ended: usize,
    /// When it began, and the steps that earlier processes had done.
    start: (Instant, u64),
}

impl<'a> Display<'a> {
    pub fn new(quiet: bool, runs: usize, waiting: &'a [(usize, Plan)], steps: &'a [AtomicU64]) -> Self {
        let line = StatusLine::new((!quiet).then(|| budget(waiting)));
        if !quiet {
            line.say(format!("{} of {runs} runs to do", waiting.len()));
        }
        Self { line, quiet, waiting, steps, ended: 0, start: (Instant::now(), done(waiting, steps)) }
    }

    pub fn show(&self) {
        let (budget, done) = (budget(self.waiting), done(self.waiting, self.steps));
        let speed = done.saturating_sub(self.start.1) as f64 / self.start.0.elapsed().as_secs_f64();
        let left = (speed > 0.0).then(|| format!(", about {} left", Clock((budget - done) as f64 / speed)));
        let line = format!("{}/{} runs, {done}/{budget} steps", self.ended, self.waiting.len());
        if !self.quiet {
            self.line.show(done, line + &left.unwrap_or_default());
        }
    }

    pub fn ended(&mut self, place: usize, trial: &Trial, result: &Result<()>) {
        let plan = &self.waiting[place].1;
        self.ended += 1;
        self.steps[place].store(plan.budget, Relaxed);
        let verdict = match (result, Status::read(&plan.folder).ok().flatten().and_then(|status| status.test)) {
            (Err(error), _) => format!("failed: {error}"),
            (Ok(()), Some(test)) => format!("{:.2} ± {:.2}", test.mean, test.std),
            (Ok(()), None) => "finished".to_owned(),
        };
        if !self.quiet {
            let name = trial.outcome(&Ok(plan.clone()));
            self.line.say(format!("[{}/{}] {name}: {verdict}", self.ended, self.waiting.len()));
        }
    }
}

fn budget(waiting: &[(usize, Plan)]) -> u64 {
    waiting.iter().fold(0, |sum, (_, plan)| sum.saturating_add(plan.budget))
}

fn done(waiting: &[(usize, Plan)], steps: &[AtomicU64]) -> u64 {
    let each = waiting.iter().zip(steps).map(|((_, plan), steps)| steps.load(Relaxed).min(plan.budget));
    each.fold(0, u64::saturating_add)
}
