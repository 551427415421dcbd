//! The progress line of a whole study.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::trial::{RunPlan, Trial};
use crate::Result;
use crate::experiments::{Clock, Status, StatusLine};

pub(super) struct StudyProgress<'a> {
    pub line: StatusLine,
    pending: &'a [(usize, RunPlan)],
    /// How far each pending run has come.
    steps: &'a [AtomicU64],
    budget: u64,
    ended: usize,
    /// When this process began the study, and the steps that earlier processes had done.
    start: (Instant, u64),
}

impl<'a> StudyProgress<'a> {
    pub fn new(runs: usize, pending: &'a [(usize, RunPlan)], steps: &'a [AtomicU64]) -> Self {
        let budget = pending.iter().map(|(_, plan)| plan.budget).fold(0, u64::saturating_add);
        let line = StatusLine::new(Some(budget));
        line.say(format!("{} of {runs} runs to do", pending.len()));
        Self { line, pending, steps, budget, ended: 0, start: (Instant::now(), steps_done(pending, steps)) }
    }

    pub fn show(&self) {
        let (budget, done) = (self.budget, steps_done(self.pending, self.steps));
        let speed = done.saturating_sub(self.start.1) as f64 / self.start.0.elapsed().as_secs_f64();
        let left = (speed > 0.0).then(|| format!(", about {} left", Clock((budget - done) as f64 / speed)));
        let line = format!("{}/{} runs, {done}/{budget} steps", self.ended, self.pending.len());
        self.line.show(done, line + &left.unwrap_or_default());
    }

    pub fn ended(&mut self, slot: usize, trial: &Trial, result: &Result<()>) {
        let plan = &self.pending[slot].1;
        self.ended += 1;
        self.steps[slot].store(plan.budget, Relaxed);
        let verdict = match (result, Status::read(&plan.folder).ok().flatten().and_then(|status| status.test)) {
            (Err(error), _) => format!("failed: {error}"),
            (Ok(()), Some(test)) => format!("{:.2} ± {:.2}", test.mean, test.std),
            (Ok(()), None) => "finished".to_owned(),
        };
        let name = trial.outcome(&Ok(plan.clone()));
        self.line.say(format!("[{}/{}] {name}: {verdict}", self.ended, self.pending.len()));
    }
}

fn steps_done(pending: &[(usize, RunPlan)], steps: &[AtomicU64]) -> u64 {
    let each = pending.iter().zip(steps).map(|((_, plan), steps)| steps.load(Relaxed).min(plan.budget));
    each.fold(0, u64::saturating_add)
}
