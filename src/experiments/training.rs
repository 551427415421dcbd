//! An experiment's training loop.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::budget::CallBudget;
use super::callbacks::Requests;
use super::metrics::RECENT_EPISODES;
use super::progress::ProgressDisplay;
use super::signals::Listener;
use super::time_split::{TimeSplit, timed};
use super::{Budget, Experiment, Progress};
use crate::error::ensure;
use crate::policies::Limit;
use crate::run_files::{MODEL_FILE, numbered_model};
use crate::{Error, Result};

/// The start of one call of `train`.
#[derive(Clone, Copy)]
struct Start {
    time: Instant,
    steps: u64,
    /// The training time before it.
    seconds: f64,
}

/// A call of `train` that is under way.
pub(super) struct Call {
    start: Start,
    signals: Listener,
    display: Option<ProgressDisplay>,
    /// The steps between two rows of the logs.
    log_period: u64,
    pub progress: Progress,
    times: TimeSplit,
}

/// What is to be written after a step.
#[derive(Clone, Copy, Default, PartialEq)]
struct Due {
    log: bool,
    model: bool,
    evaluation: bool,
    checkpoint: bool,
    /// Whether a callback or a stopping rule of some rank has asked for something.
    requests: bool,
}

impl Experiment {
    /// Trains for this many more environment steps, and saves the model and a checkpoint. Within the preset's budget,
    /// training in two calls equals training in one. A call that passes the budget raises it, and schedules stretch to the new end.
    pub fn train(&mut self, steps: u64) -> Result<Progress> {
        self.train_with(Budget::Steps(steps), |_| ControlFlow::Continue(()))
    }

    /// Trains for any kind of budget. `callback` sees the progress after each step of the environments, and can stop the run.
    pub fn train_with(
        &mut self,
        budget: Budget,
        callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        let mut call = match self.open_call(budget)? {
            ControlFlow::Break(progress) => return Ok(progress),
            ControlFlow::Continue(call) => call,
        };
        let trained = self.start_call(&mut call).and_then(|()| self.train_through_budget(&mut call, callback));
        self.close_call(call, trained)
    }

    /// A call that has nothing to train ends at once, with the progress that it had.
    pub(super) fn open_call(&mut self, budget: Budget) -> Result<ControlFlow<Progress, Call>> {
        ensure!(self.is_consistent, "training has failed; make the experiment again, to go on from its checkpoint");
        let is_endless = self.preset().is_offline() && matches!(budget, Budget::Episodes(_));
        ensure!(!is_endless, "an offline agent plays no episodes in training; give it a budget of steps");
        self.choose_run_for(budget)?;
        let budget = CallBudget::of(budget, &self.environment);
        let (before, shown) = (self.run.budget.last_step(), self.run.preset.earlier_model.take());
        self.run.budget.begin(budget, self.run.logs.episodes);
        let start = Start { time: Instant::now(), steps: self.run.steps(), seconds: self.run.record.seconds };
        if budget == CallBudget::Steps(0) && self.run.is_ahead_of_program() {
            self.run.preset.earlier_model = shown;
            let end = self.run.budget.earlier_end(self.run.steps_at_once());
            return Ok(ControlFlow::Break(end.unwrap_or(self.progress(start))));
        }
        if self.run.has_spent_budget() && (self.run.is_ahead_of_program() || !self.run.record.evaluation_is_due) {
            self.raise_budget(self.run.budget.asked_end().unwrap_or(0));
            let present = self.progress(start);
            return self.pass_over(present).map(ControlFlow::Break).inspect_err(|_| {
                self.run.budget.stop_at(before.unwrap_or(start.steps));
                self.run.preset.earlier_model = shown;
            });
        }
        self.begin_call(budget).inspect_err(|_| self.run.budget.stop_at(start.steps))?;
        Ok(ControlFlow::Continue(Call {
            start,
            signals: Listener::new(self.options.handles_signals)?,
            display: (!self.options.quiet).then(|| ProgressDisplay::new(start.steps, self.known_last_step())),
            log_period: (self.preset().schedule_steps() / 1000).clamp(1000, 10_000),
            progress: self.progress(start),
            times: TimeSplit::default(),
        }))
    }

    /// Saves the run, unless `trained` is a failure of the agent or of the disk.
    pub(super) fn close_call(&mut self, call: Call, trained: Result<()>) -> Result<Progress> {
        let Call { signals, display, progress, times, .. } = call;
        if let Some(display) = display.filter(|_| trained.is_ok()) {
            display.finish(&progress, (!self.environment.is_stepped_by_caller).then_some(times));
        }
        let trained = trained.map(|()| progress);
        self.preset().model_was_read.set(false);
        match &trained {
            Ok(progress) if self.run.has_spent_budget() => self.run.budget.record_end(progress),
            Err(error) if !error.is_interrupt() || !self.is_consistent => return Err(self.save_after(error.clone())),
            _ => {}
        }
        self.checkpoint()?;
        let trained = self.requests.failure.take().or(self.run.logs.failure.take()).map_or(trained, Err);
        if trained.is_ok() {
            self.explain_race()?;
            self.say_findings()?;
        }
        let ranks = self.preset().ranks();
        trained.and_then(|progress| signals.check_all(ranks).map(|()| progress)).map_err(|error| self.stopped(error))
    }

    /// Writes a checkpoint if what has failed is an environment, and not the agent or the disk.
    fn save_after(&mut self, failure: Error) -> Error {
        let is_in_evaluation =
            self.is_consistent && self.run.record.evaluation_is_due && self.preset().ranks().count() == 1;
        if self.folder.is_none() || !is_in_evaluation && !self.run.abandon_episodes().unwrap_or(false) {
            return failure;
        }
        match self.checkpoint() {
            Ok(()) => self.say(format!("the run is saved at step {}; {}", self.run.steps(), self.way_to_go_on())),
            Err(error) => self.warn(format!("the run could not be saved, so its last checkpoint stands: {error}")),
        }
        failure
    }

    pub(super) fn start_call(&mut self, call: &mut Call) -> Result<()> {
        self.call_at_start(call.progress);
        self.keep_if_best(call.progress, &call.signals)?;
        self.requests.checkpoint = self.grant_requests(call.progress.steps);
        Ok(())
    }

    pub(super) fn is_call_over(&mut self) -> bool {
        self.run.has_spent_budget() || self.requests.failure.is_some()
    }

    fn train_through_budget(
        &mut self,
        call: &mut Call,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut turn = 0;
        while !self.is_call_over() {
            call.signals.check_all(self.preset().ranks())?;
            if call.progress.steps >= self.run.budget.run_budget {
                // A budget of episodes does not say at which step it will end.
                self.extend_to(call.progress.steps.saturating_mul(2))?;
            }
            self.is_consistent = false;
            turn += 1;
            self.run.step(turn, &mut call.times, &call.signals)?;
            self.after_step(call, &mut callback)?;
        }
        Ok(())
    }

    /// Calls the callbacks, and writes whatever is due.
    pub(super) fn after_step(
        &mut self,
        call: &mut Call,
        callback: impl FnOnce(&Progress) -> ControlFlow<()>,
    ) -> Result<()> {
        let (start, progress) = (call.start, self.progress(call.start));
        let before = std::mem::replace(&mut call.progress, progress);
        let has_reached = |period: u64| progress.steps / period > before.steps / period;
        (self.run.record.seconds, call.times.total) = (start.seconds + progress.seconds, progress.seconds);
        let now = start.time + Duration::from_secs_f64(progress.seconds);
        let is_late = now.saturating_duration_since(self.last_checkpoint) >= self.options.checkpoint_period;
        self.call_after_step(&before, progress);
        self.follow_race();
        self.requests.stop |= self.has_training_score(&progress);
        let (Requests { stop, checkpoint, failure }, ranks) = (&self.requests, self.preset().ranks());
        let [breaks, is_late, has_requests] =
            ranks.any([callback(&progress).is_break(), is_late, *stop || *checkpoint || failure.is_some()]);
        if breaks {
            self.run.budget.stop_at(progress.steps);
        }
        let due = Due {
            log: self.run.has_spent_budget() || has_reached(call.log_period),
            model: self.options.stored.save_every.is_some_and(has_reached),
            evaluation: self.options.stored.eval_every.is_some_and(|(period, _)| has_reached(period)),
            checkpoint: is_late || self.options.stored.checkpoint_every.is_some_and(has_reached),
            requests: has_requests,
        };
        timed(&mut call.times.files, u64::from(due != Due::default()), || {
            self.end_step(due, &progress, &call.signals)
        })?;
        #[cfg(feature = "cli")]
        self.refresh_window(now);
        call.display.iter_mut().for_each(|display| display.show_if_due(&progress, now));
        Ok(())
    }

    fn end_step(&mut self, due: Due, progress: &Progress, signals: &Listener) -> Result<()> {
        if due.log {
            self.run.log_progress(progress)?;
        }
        if due.model {
            self.save_model(&numbered_model(progress.steps))?;
            self.save_model(MODEL_FILE)?;
        }
        self.is_consistent = true;
        self.run.record.evaluation_is_due = due.evaluation;
        self.keep_if_best(*progress, signals)?;
        let is_asked = (due.requests || due.evaluation || due.log) && self.grant_requests(progress.steps);
        if !due.log && due != Due::default() && self.run.has_spent_budget() {
            self.run.log_progress(progress)?;
        }
        if due.checkpoint || is_asked { self.checkpoint() } else { Ok(()) }
    }

    /// Agrees among the ranks on what callbacks and stopping rules have asked for, and says whether that is a checkpoint.
    fn grant_requests(&mut self, steps: u64) -> bool {
        let Requests { stop, checkpoint, failure } = std::mem::take(&mut self.requests);
        let failure = failure.or(self.run.logs.failure.take());
        let [stop, checkpoint, has_failed] = self.preset().ranks().any([stop, checkpoint, failure.is_some()]);
        self.requests.failure =
            failure.or_else(|| has_failed.then(|| Error::invalid("a callback or a logger of another rank has failed")));
        if stop && !self.run.has_spent_budget() {
            self.say(format!("training stops early, at step {steps}"));
            self.run.budget.finish_at(steps);
        }
        checkpoint
    }

    fn has_training_score(&self, progress: &Progress) -> bool {
        let (score, counts) = (self.options.stored.stop_at_score, progress.episodes >= RECENT_EPISODES as u64);
        let is_kept = |limit: &Limit| {
            self.run.logs.latest.get(&limit.label("rollout/limits/")).is_some_and(|&mean| mean <= limit.most)
        };
        let has_score = score.is_some() && counts && progress.recent_return >= score;
        has_score && self.options.stored.eval_every.is_none() && self.preset().setup.limits().iter().all(is_kept)
    }

    fn progress(&mut self, start: Start) -> Progress {
        let (agent, seconds) = (self.run.preset.agent_mut(), start.time.elapsed().as_secs_f64());
        Progress {
            steps: agent.steps(),
            updates: agent.updates(),
            episodes: self.run.logs.episodes,
            recent_return: self.run.logs.recent_return,
            seconds,
            steps_per_second: (agent.steps() - start.steps) as f64 / seconds.max(f64::MIN_POSITIVE),
        }
    }
}
