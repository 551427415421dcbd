//! An experiment's training loop.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::callbacks::Requests;
use super::experiment::fresh;
use super::metrics::RECENT_EPISODES;
use super::progress::Display;
use super::signals::Listener;
use super::time_split::{TimeSplit, timed};
use super::{Budget, Experiment, Needs, Progress};
use crate::error::ensure;
use crate::presets::MODEL_FILE;
use crate::{Error, Result};

/// The start of one call of `train`.
#[derive(Clone, Copy)]
struct Start {
    time: Instant,
    steps: u64,
    /// The training time before it.
    seconds: f64,
}

/// What is to be written after a step.
#[derive(Clone, Copy, Default, PartialEq)]
struct Due {
    log: bool,
    model: bool,
    evaluation: bool,
    checkpoint: bool,
    /// Of some rank.
    requests: bool,
}

impl Experiment {
    /// Trains for this many more environment steps, and saves the model and a checkpoint. Training in two calls equals
    /// training in one.
    pub fn train(&mut self, steps: u64) -> Result<Progress> {
        self.train_with(Budget::Steps(steps), |_| ControlFlow::Continue(()))
    }

    /// Trains for any kind of budget. `callback` sees the progress after each step of the environments, and can stop the run.
    pub fn train_with(
        &mut self,
        budget: Budget,
        callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        ensure!(self.is_whole, "training has failed; make the experiment again, to go on from its checkpoint");
        ensure!(
            !self.preset().is_offline() || !matches!(budget, Budget::Episodes(_)),
            "an offline agent plays no episodes in training; give it a budget of steps"
        );
        self.run.goal.begin(budget, self.environment.frames_per_step(), self.run.logs.episodes());
        let start = Start { time: Instant::now(), steps: self.run.steps(), seconds: self.run.record.seconds };
        if self.run.has_met_goal() && !self.run.record.evaluation_is_due {
            self.say(format!(
                "the run is finished, at step {}, and nothing was trained now; a larger budget extends it, and {} \
                 starts it again",
                start.steps,
                fresh()
            ));
            if self.run_dir().is_some_and(|folder| !folder.join(MODEL_FILE).exists()) {
                self.save_model(MODEL_FILE)?;
            }
            return self.save_status().map(|()| self.progress(start));
        }
        self.prepare().inspect_err(|_| self.run.goal.stop_at(start.steps))?;
        let signals = Listener::new(self.options.handles_signals)?;
        let trained = self.train_to_goal(start, &signals, callback);
        if trained.as_ref().err().is_none_or(Error::is_interrupt) {
            self.checkpoint()?;
        }
        let trained = self.requests.failure.take().map_or(trained, Err);
        let ranks = self.preset().ranks();
        trained.and_then(|progress| signals.check_all(ranks).map(|()| progress)).map_err(|error| self.stopped(error))
    }

    fn prepare(&mut self) -> Result<()> {
        let (last_step, schedule_steps) = (self.run.goal.last_step(), self.preset().schedule_steps());
        let needs = Needs::after(self.preset(), &self.footprint, last_step.unwrap_or(self.preset().steps()));
        needs.check()?;
        if needs.memory > 1_000_000_000 {
            self.say(format!("it will need about {needs}"));
        }
        if last_step > Some(schedule_steps) {
            self.say(format!("schedules end at step {schedule_steps}, and hold their last values from there"));
            if self.preset().final_learning_rate()? == 0.0 {
                self.warn(format!(
                    "the learning rate is then 0, so nothing is learned past step {schedule_steps}; start a run with a \
                     larger budget in another folder, from this one's model if you like (`--from`, `weights_from`)"
                ));
            }
        }
        if let (Some(last), idle) = (last_step, self.preset().steps_before_learning())
            && last <= idle
        {
            self.warn(format!(
                "the agent first updates after step {idle}, and this budget ends at step {last}, so nothing is \
                 learned by then; raise it, or lower `replay_start_size` or `n_steps`"
            ));
        }
        self.describe()?;
        self.save_status()
    }

    fn train_to_goal(
        &mut self,
        start: Start,
        signals: &Listener,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        let (ranks, log_period) = (self.preset().ranks(), (self.preset().schedule_steps() / 1000).clamp(1000, 10_000));
        let mut display = (!self.options.quiet).then(|| Display::new(start.steps, self.run.goal.last_step()));
        let (mut progress, mut times, mut turn) = (self.progress(start), TimeSplit::default(), 0);
        self.call_at_start(progress);
        self.keep_if_best(progress, signals)?;
        self.requests.checkpoint = self.grant_requests(progress.steps);
        while !self.run.has_met_goal() && self.requests.failure.is_none() {
            signals.check_all(ranks)?;
            self.is_whole = false;
            turn += 1;
            self.run.step(turn, &mut times, signals)?;
            let before = std::mem::replace(&mut progress, self.progress(start));
            let has_reached = |period: u64| progress.steps / period > before.steps / period;
            (self.run.record.seconds, times.total) = (start.seconds + progress.seconds, progress.seconds);
            let now = start.time + Duration::from_secs_f64(progress.seconds);
            let is_late = now.saturating_duration_since(self.last_checkpoint) >= self.options.checkpoint_period;
            self.call_after_step(&before, progress);
            self.requests.stop |= self.has_training_score(&progress);
            let Requests { stop, checkpoint, failure } = &self.requests;
            let [breaks, is_late, has_requests] =
                ranks.any([callback(&progress).is_break(), is_late, *stop || *checkpoint || failure.is_some()]);
            if breaks {
                self.run.goal.stop_at(progress.steps);
            }
            let due = Due {
                log: self.run.has_met_goal() || has_reached(log_period),
                model: self.options.stored.save_every.is_some_and(has_reached),
                evaluation: self.options.stored.eval_every.is_some_and(|(period, _)| has_reached(period)),
                checkpoint: is_late || self.options.stored.checkpoint_every.is_some_and(has_reached),
                requests: has_requests,
            };
            timed(&mut times.files, u64::from(due != Due::default()), || self.end_step(due, &progress, signals))?;
            #[cfg(feature = "cli")]
            self.refresh_window(now);
            if let Some(display) = display.as_mut().filter(|display| display.is_due(now)) {
                display.show(&progress);
            }
        }
        display.into_iter().for_each(|display| display.finish(&progress, times));
        Ok(progress)
    }

    fn end_step(&mut self, due: Due, progress: &Progress, signals: &Listener) -> Result<()> {
        if due.log {
            self.run.log_progress(progress)?;
        }
        if due.model {
            self.save_model(&format!("model-{}.safetensors", progress.steps))?;
            self.save_model(MODEL_FILE)?;
        }
        self.is_whole = true;
        self.run.record.evaluation_is_due = due.evaluation;
        self.keep_if_best(*progress, signals)?;
        let is_asked = (due.requests || due.evaluation) && self.grant_requests(progress.steps);
        if !due.log && due != Due::default() && self.run.has_met_goal() {
            self.run.log_progress(progress)?;
        }
        if due.checkpoint || is_asked { self.checkpoint() } else { Ok(()) }
    }

    /// Agrees among the ranks on what callbacks and stopping rules have asked for, and says whether that is a checkpoint.
    fn grant_requests(&mut self, steps: u64) -> bool {
        let Requests { stop, checkpoint, failure } = std::mem::take(&mut self.requests);
        let [stop, checkpoint, has_failed] = self.preset().ranks().any([stop, checkpoint, failure.is_some()]);
        self.requests.failure =
            failure.or_else(|| has_failed.then(|| Error::invalid("a callback of another rank has failed")));
        if stop && !self.run.has_met_goal() {
            self.say(format!("training stops early, at step {steps}"));
            self.run.goal.finish_at(steps);
        }
        checkpoint
    }

    fn has_training_score(&self, progress: &Progress) -> bool {
        let (score, counts) = (self.options.stored.stop_at_score, progress.episodes >= RECENT_EPISODES as u64);
        score.is_some() && counts && self.options.stored.eval_every.is_none() && progress.recent_return >= score
    }

    fn progress(&mut self, start: Start) -> Progress {
        let (agent, seconds) = (self.run.preset.agent_mut(), start.time.elapsed().as_secs_f64());
        Progress {
            steps: agent.steps(),
            updates: agent.updates(),
            episodes: self.run.logs.episodes(),
            recent_return: self.run.logs.recent_return(),
            seconds,
            steps_per_second: (agent.steps() - start.steps) as f64 / seconds.max(f64::MIN_POSITIVE),
        }
    }
}
