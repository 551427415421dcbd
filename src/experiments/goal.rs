//! Where each call of `train` ends. Budgets add up from the start of the run, so a program that is started again
//! passes over the calls that it has finished, and ends where it would have ended.

use super::Budget;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};

#[derive(Debug, Default)]
pub(super) struct Goal {
    /// The sum of this process's budgets. Copies step together, so the run may be a few steps past it.
    steps: u64,
    /// For each budget of episodes, the episodes before it and the step at which it was met.
    episode_budgets: Vec<(u64, Option<u64>)>,
    /// How many of those this process has come to.
    episode_budgets_begun: usize,
    /// The count of episodes that ends the present call.
    last_episode: Option<u64>,
    /// The calls that this process has begun.
    calls: u64,
    /// Each call that a callback or a stopping rule has ended, and the step at which.
    stops: Vec<(Call, u64)>,
    /// The step that the present call was to end at, if it is one of those.
    unmet: Option<u64>,
}

/// Its number, and the step or the count of episodes that it was to end at.
type Call = (u64, u64);

impl Goal {
    pub fn new(steps: u64) -> Self {
        Self { steps, ..Self::default() }
    }

    /// `episodes` have ended in the run so far.
    pub fn begin(&mut self, budget: Budget, frames_per_step: u64, episodes: u64) {
        (self.last_episode, self.unmet, self.calls) = (None, None, self.calls + 1);
        match budget {
            Budget::Steps(steps) => self.steps = self.steps.saturating_add(steps),
            Budget::Frames(frames) => self.steps = self.steps.saturating_add(frames.div_ceil(frames_per_step)),
            Budget::Episodes(count) => {
                if self.episode_budgets_begun == self.episode_budgets.len() {
                    self.episode_budgets.push((episodes, None));
                }
                let (before, met_at) = &mut self.episode_budgets[self.episode_budgets_begun];
                let last = before.saturating_add(count);
                met_at.take_if(|_| episodes < last);
                self.last_episode = Some(last);
                self.episode_budgets_begun += 1;
            }
        }
        if let Some(&(_, steps)) = self.stops.iter().find(|(call, _)| *call == self.call()) {
            self.unmet = self.last_step();
            self.stop_at(steps);
        }
    }

    fn call(&self) -> Call {
        (self.calls, self.last_episode.unwrap_or(self.steps))
    }

    /// The step that the present call was asked to end at, if that is known.
    pub fn budget(&self) -> Option<u64> {
        self.unmet.or(self.last_step())
    }

    /// As [`stop_at`](Self::stop_at), and the same call of a program that is started again ends there too.
    pub fn finish_at(&mut self, steps: u64) {
        self.stops.push((self.call(), steps));
        self.unmet = self.budget();
        self.stop_at(steps);
    }

    pub fn forget_stops(&mut self) {
        self.stops.clear();
    }

    /// The step at which the present call ends, if that is known.
    pub fn last_step(&self) -> Option<u64> {
        self.last_episode.is_none().then_some(self.steps)
    }

    pub fn is_met(&mut self, steps: u64, episodes: u64) -> bool {
        let Some(last) = self.last_episode else { return steps >= self.steps };
        if episodes >= last {
            self.steps = *self.episode_budgets[self.episode_budgets_begun - 1].1.get_or_insert(steps);
        }
        episodes >= last
    }

    /// Ends the present call early. The next one's budget counts from here.
    pub fn stop_at(&mut self, steps: u64) {
        (self.steps, self.last_episode) = (steps, None);
    }

    pub fn is_behind(&self, steps: u64, copies: usize) -> bool {
        self.steps.saturating_add(copies as u64) <= steps
    }
}

impl Checkpoint for Goal {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("stops", &mut self.stops)?;
        archive.value("episode_budgets", &mut self.episode_budgets)
    }
}
