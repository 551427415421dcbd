//! Where each call of `train` ends. Budgets add up from the start of the run, so a program that is started again
//! passes over the calls that it has finished, and ends where it would have ended.

use serde::{Deserialize, Serialize};

use super::length::Length;
use super::{Budget, Progress};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::EnvironmentFactory;
use crate::presets::Preset;

/// The budget of one call of `train`, with any frames turned into steps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallBudget {
    Steps(u64),
    Episodes(u64),
}

impl CallBudget {
    pub fn of(budget: Budget, environment: &EnvironmentFactory) -> Self {
        match budget {
            Budget::Steps(steps) => Self::Steps(steps),
            Budget::Frames(frames) => Self::Steps(frames.div_ceil(environment.frames_per_step())),
            Budget::Episodes(episodes) => Self::Episodes(episodes),
        }
    }
}

/// A run's first call of `train`, which settles the length of its schedules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FirstCall {
    /// In steps, or in episodes.
    pub ends_at: u64,
    pub counts_episodes: bool,
    pub schedule_steps: u64,
    /// The preset's budget before the call.
    pub preset_steps: u64,
}

impl FirstCall {
    /// `length` is the preset's, as it was before any checkpoint was loaded.
    pub(super) fn new(preset: &Preset, length: Length, budget: CallBudget) -> Self {
        let (CallBudget::Steps(ends_at) | CallBudget::Episodes(ends_at)) = budget;
        let counts_episodes = matches!(budget, CallBudget::Episodes(_));
        let stretched_to = if preset.schedule_follows_budget && !counts_episodes { ends_at } else { 0 };
        let schedule_steps = length.schedule_steps.max(stretched_to);
        Self { ends_at, counts_episodes, schedule_steps, preset_steps: length.budget }
    }
}

#[derive(Debug, Default)]
pub(super) struct BudgetTracker {
    /// The sum of this process's budgets. Parallel environments step together, so the run may be a few steps past it.
    steps: u64,
    /// For each budget of episodes, the episodes before it and the step at which it was met.
    episode_budgets: Vec<(u64, Option<u64>)>,
    /// How many of those this process has come to.
    episode_budgets_begun: usize,
    /// The count of episodes that ends the present call.
    last_episode: Option<u64>,
    /// The calls that this process has begun.
    pub calls: u64,
    /// Each call that a callback or a stopping rule has ended, and the step at which.
    pub stops: Vec<(Call, u64)>,
    /// The step that the present call was to end at, if it is one of those.
    pub unmet: Option<u64>,
    /// The largest budget that the run has had, in any process. Training past it extends the run.
    pub run_budget: u64,
    /// Runs of release 0.1.1 lack this, and `ends`.
    pub first_call: Option<FirstCall>,
    /// For each call that has ended: the run's steps, updates and episodes, and the bits of its recent return.
    ends: Vec<u64>,
}

/// Its number, and the step or the count of episodes that it was to end at.
type Call = (u64, u64);

impl BudgetTracker {
    pub fn new(steps: u64, run_budget: u64) -> Self {
        Self { steps, run_budget, ..Self::default() }
    }

    pub fn record_end(&mut self, progress: &Progress) {
        let recent_return = progress.recent_return.unwrap_or(f64::NAN).to_bits();
        self.ends.extend([progress.steps, progress.updates, progress.episodes, recent_return]);
    }

    /// Whether the last call that has ended did so at this step.
    pub fn has_ended_at(&self, steps: u64) -> bool {
        self.ends.as_chunks::<4>().0.last().is_some_and(|end| end[0] == steps)
    }

    /// How the present call ended in an earlier process, if it did.
    pub fn earlier_end(&self, n_envs: usize) -> Option<Progress> {
        let ends = self.ends.as_chunks().0;
        let &[steps, updates, episodes, bits] = ends.get(ends.partition_point(|end| end[0] < self.steps))?;
        let recent_return = Some(f64::from_bits(bits)).filter(|mean| !mean.is_nan());
        let progress = Progress { steps, updates, episodes, recent_return, seconds: 0.0, steps_per_second: 0.0 };
        (!self.is_behind(steps, n_envs)).then_some(progress)
    }

    /// `episodes` have ended in the run so far.
    pub fn begin(&mut self, budget: CallBudget, episodes: u64) {
        (self.last_episode, self.unmet, self.calls) = (None, None, self.calls + 1);
        match budget {
            CallBudget::Steps(steps) => self.steps = self.steps.saturating_add(steps),
            CallBudget::Episodes(count) => {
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
    pub fn asked_end(&self) -> Option<u64> {
        self.unmet.or(self.last_step())
    }

    /// As [`stop_at`](Self::stop_at), and the same call of a program that is started again ends there too.
    pub fn finish_at(&mut self, steps: u64) {
        self.stops.push((self.call(), steps));
        self.unmet = self.asked_end();
        self.stop_at(steps);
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

    pub fn is_behind(&self, steps: u64, n_envs: usize) -> bool {
        self.steps.saturating_add(n_envs as u64) <= steps
    }
}

impl Checkpoint for BudgetTracker {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("stops", &mut self.stops)?;
        if archive.holds("run_budget") {
            archive.value("run_budget", &mut self.run_budget)?;
            archive.value("first_call", &mut self.first_call)?;
            archive.vec("ends", &mut self.ends)?;
        }
        archive.value("episode_budgets", &mut self.episode_budgets)
    }
}
