use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use super::builder::Options;
use super::evaluation::evaluate_until;
use super::goal::Goal;
use super::logs::Logs;
use super::progress::Display;
use super::run::{Record, Run};
use super::run_folder::{self, RunFolder};
use super::signals::Listener;
use super::{Budget, Evaluation, ExperimentBuilder, Needs, Progress, say};
use crate::checkpoint::Footprint;
use crate::environments::{EnvironmentFactory, VectorEnvironment};
use crate::error::ensure;
use crate::presets::{MODEL_FILE, Preset};
use crate::random::derive_seed;
use crate::{Error, ErrorKind, Result};

/// Trains a preset on an environment, tests it, and records both in a folder.
///
/// If that folder holds a checkpoint of the same run, the experiment goes on from there. Budgets add up from the start
/// of the run, so a program that is started again trains only for what it had not finished.
pub struct Experiment {
    run: Run,
    environment: EnvironmentFactory,
    folder: Option<RunFolder>,
    options: Options,
    footprint: Footprint,
    last_checkpoint: Instant,
    /// False from when a step begins until it has ended, and so for good after one that failed.
    is_whole: bool,
}

/// The start of one call of `train`.
#[derive(Clone, Copy)]
struct Start {
    time: Instant,
    steps: u64,
    /// The training time before it.
    seconds: f64,
}

impl Experiment {
    /// An experiment with a folder under `runs`, which shows its progress on standard error.
    pub fn new(preset: Preset, environment: &EnvironmentFactory) -> Result<Self> {
        Self::builder(preset, environment).build()
    }

    /// Starts to make one with other options.
    pub fn builder(preset: Preset, environment: &EnvironmentFactory) -> ExperimentBuilder {
        ExperimentBuilder::new(preset, environment)
    }

    pub(super) fn start(builder: ExperimentBuilder) -> Result<Self> {
        let ExperimentBuilder { mut preset, environment, place, writers, loggers, options } = builder;
        let (seed, threads) = (derive_seed(preset.seed(), "training", 0), environment.useful_threads(preset.threads()));
        let copies = VectorEnvironment::with_threads(&environment, preset.n_envs(), seed, threads)?;
        let path = run_folder::locate(&place, &preset, &environment)?;
        let (mut folder, saved) =
            path.map(|path| RunFolder::open(path, &mut preset, &environment)).transpose()?.unzip();
        let (footprint, first_step) = (Footprint::of(preset.agent())?, preset.agent().steps());
        let logs = Logs::new(loggers);
        let mut run = Run { preset, copies, logs, goal: Goal::new(first_step), record: Record::default() };
        if let Some(folder) = &mut folder {
            match saved.flatten() {
                Some(saved) => folder.restore(saved, &mut run)?,
                None => folder.save(&mut run)?,
            }
            run.logs.write_to(folder.path(), &writers, environment.name())?;
        }
        let steps = run.steps();
        if steps == first_step {
            folder.iter().try_for_each(|folder| folder.describe(&run.preset, &environment))?;
            run.logs.text(steps, "config", &run_folder::config(&run.preset, &environment))?;
        } else {
            run.logs.resume(steps)?;
        }
        let last_checkpoint = Instant::now();
        let experiment = Self { run, environment, folder, options, footprint, last_checkpoint, is_whole: true };
        experiment.introduce((steps > first_step).then_some(steps));
        Ok(experiment)
    }

    fn introduce(&self, resumed_at: Option<u64>) {
        let place = self.run_dir().map(|folder| format!(", in {}", folder.display())).unwrap_or_default();
        let resumed = resumed_at.map(|steps| format!(", from its checkpoint at step {steps}")).unwrap_or_default();
        let (agent, device, task) = (self.preset().name(), self.preset().device(), self.environment.name());
        self.say(format!("{agent} on {task}, device {device}{place}{resumed}"));
        if let restarted @ 1.. = self.run.copies.restarted() {
            let copies = format!("{restarted} of {} copies of {task}", self.preset().n_envs());
            self.say(format!("{copies} could not be replayed and start new episodes, so this resume is not exact"));
        }
    }

    /// Trains for this many more environment steps, and saves the model and a checkpoint. Training in two calls equals
    /// training in one.
    pub fn train(&mut self, steps: u64) -> Result<Progress> {
        self.train_with(Budget::Steps(steps), |_| ControlFlow::Continue(()))
    }

    /// Trains for any kind of budget. `callback` sees the progress after each step of the copies, and can stop the run.
    pub fn train_with(
        &mut self,
        budget: Budget,
        callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        ensure!(self.is_whole, "training has failed; make the experiment again, to go on from its checkpoint");
        self.run.goal.begin(budget, self.environment.frames_per_step(), self.run.logs.episodes());
        let start = Start { time: Instant::now(), steps: self.run.steps(), seconds: self.run.record.seconds };
        if self.run.has_met_goal() && !self.run.record.evaluation_is_due {
            self.say(format!("the run is finished, at step {}; a larger budget extends it", start.steps));
            if self.run_dir().is_some_and(|folder| !folder.join(MODEL_FILE).exists()) {
                self.save_model(MODEL_FILE)?;
            }
            return Ok(self.progress(start));
        }
        self.prepare().inspect_err(|_| self.run.goal.stop_at(start.steps))?;
        let signals = Listener::new(self.options.handles_signals)?;
        let trained = self.train_to_goal(start, &signals, callback);
        if trained.as_ref().is_ok() || trained.as_ref().is_err_and(is_interrupt) {
            self.checkpoint()?;
        }
        trained.and_then(|progress| signals.check().map(|()| progress)).map_err(|error| self.stopped(error))
    }

    fn prepare(&mut self) -> Result<()> {
        let (last_step, schedule_steps) = (self.run.goal.last_step(), self.preset().schedule_steps());
        let needs = Needs::after(&self.footprint, last_step.unwrap_or(self.preset().steps()));
        needs.check()?;
        if needs.memory > 1_000_000_000 {
            self.say(format!("it will need about {needs}"));
        }
        if last_step > Some(schedule_steps) {
            self.say(format!("schedules end at step {schedule_steps}, and hold their last values from there"));
        }
        self.folder.iter().try_for_each(|folder| folder.describe(&self.run.preset, &self.environment))
    }

    fn train_to_goal(
        &mut self,
        start: Start,
        signals: &Listener,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        let log_period = (self.preset().schedule_steps() / 1000).clamp(1000, 10_000);
        let mut display = (!self.options.quiet).then(|| Display::new(start.steps, self.run.goal.last_step()));
        self.keep_if_best(signals)?;
        let mut progress = self.progress(start);
        while !self.run.has_met_goal() {
            signals.check()?;
            self.is_whole = false;
            self.run.step()?;
            let before = std::mem::replace(&mut progress, self.progress(start)).steps;
            let has_reached = |period: u64| progress.steps / period > before / period;
            self.run.record.seconds = start.seconds + progress.seconds;
            if callback(&progress).is_break() {
                self.run.goal.stop_at(progress.steps);
            }
            if self.run.has_met_goal() || has_reached(log_period) {
                self.run.logs.progress(&progress, self.run.record.seconds, self.run.preset.agent())?;
            }
            if self.options.save_every.is_some_and(has_reached) {
                self.save_model(&format!("model-{}.safetensors", progress.steps))?;
                self.save_model(MODEL_FILE)?;
            }
            self.is_whole = true;
            self.run.record.evaluation_is_due = self.options.eval_every.is_some_and(|(period, _)| has_reached(period));
            self.keep_if_best(signals)?;
            let now = start.time + std::time::Duration::from_secs_f64(progress.seconds);
            let is_late = now.saturating_duration_since(self.last_checkpoint) >= self.options.checkpoint_period;
            if is_late || self.options.checkpoint_every.is_some_and(has_reached) {
                self.checkpoint()?;
            }
            if let Some(display) = display.as_mut().filter(|display| display.is_due(now)) {
                display.show(&progress);
            }
        }
        display.into_iter().for_each(|display| display.finish(&progress));
        Ok(progress)
    }

    fn progress(&mut self, start: Start) -> Progress {
        let (agent, seconds) = (self.run.preset.agent(), start.time.elapsed().as_secs_f64());
        Progress {
            steps: agent.steps(),
            updates: agent.updates(),
            episodes: self.run.logs.episodes(),
            recent_return: self.run.logs.recent_return(),
            seconds,
            steps_per_second: (agent.steps() - start.steps) as f64 / seconds.max(f64::MIN_POSITIVE),
        }
    }

    /// The model goes first, so that a checkpoint which says that the run is finished always has it.
    fn checkpoint(&mut self) -> Result<()> {
        self.save_model(MODEL_FILE)?;
        self.folder.iter_mut().try_for_each(|folder| folder.save(&mut self.run))?;
        self.last_checkpoint = Instant::now();
        Ok(())
    }

    fn save_model(&self, name: &str) -> Result<()> {
        self.run_dir().map_or(Ok(()), |folder| self.run.preset.save(folder.join(name)))
    }

    fn stopped(&mut self, error: Error) -> Error {
        let steps = self.run.steps();
        self.run.goal.stop_at(steps);
        match self.folder {
            Some(_) if is_interrupt(&error) => {
                Error::new(error.kind(), format!("{error}, and saved at step {steps}; start it again to go on"))
            }
            _ => error,
        }
    }

    /// Plays whole episodes with the agent as it is now, on environments of their own. Training is not disturbed.
    pub fn test(&mut self, episodes: u64) -> Result<Evaluation> {
        if episodes > 0 && self.run.record.test.len() as u64 == episodes && self.is_whole {
            return Ok(Evaluation::of(self.run.record.test.clone()));
        }
        let (signals, steps) = (Listener::new(self.options.handles_signals)?, self.run.steps());
        let test = self.evaluate(episodes, self.preset().seed(), &signals).map_err(|error| self.stopped(error))?;
        // A program that is passing over what it has done before has logged its tests of those steps already.
        if self.is_whole && !self.run.goal.is_behind(steps, self.run.preset.n_envs()) {
            self.run.logs.evaluation(steps, "test", &test)?;
            self.run.record.test = test.episodes().to_vec();
            self.folder.iter_mut().try_for_each(|folder| folder.save(&mut self.run))?;
        }
        signals.check().map_err(|error| self.stopped(error))?;
        Ok(test)
    }

    /// Its episodes are not the test's, so that choosing the best model does not flatter that.
    fn keep_if_best(&mut self, signals: &Listener) -> Result<()> {
        if let Some((_, episodes)) = self.options.eval_every.filter(|_| self.run.record.evaluation_is_due) {
            let evaluation = self.evaluate(episodes, derive_seed(self.preset().seed(), "evaluation", 0), signals)?;
            if self.run.record.best_mean.is_none_or(|best| evaluation.mean() >= best) {
                self.save_model("best.safetensors")?;
                self.run.record.best_mean = Some(evaluation.mean());
            }
            self.run.logs.evaluation(self.run.preset.agent().steps(), "eval", &evaluation)?;
        }
        self.run.record.evaluation_is_due = false;
        Ok(())
    }

    fn evaluate(&self, episodes: u64, seed: u64, signals: &Listener) -> Result<Evaluation> {
        let (agent, threads) = (self.preset().test_agent()?, self.preset().threads());
        evaluate_until(&agent, &self.environment, episodes, seed, threads, &|| signals.check())
    }

    /// The preset, with all that it has learned.
    pub fn preset(&self) -> &Preset {
        &self.run.preset
    }

    /// Ends the experiment, and gives the preset back.
    pub fn into_preset(self) -> Preset {
        self.run.preset
    }

    /// The run's folder, unless it has none.
    pub fn run_dir(&self) -> Option<&Path> {
        self.folder.as_ref().map(RunFolder::path)
    }

    fn say(&self, message: String) {
        if !self.options.quiet {
            say(message);
        }
    }
}

fn is_interrupt(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted { .. })
}

impl std::fmt::Debug for Experiment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Experiment");
        fields.field("preset", self.preset()).field("folder", &self.run_dir()).finish_non_exhaustive()
    }
}
