use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::logs::Logs;
use super::progress::Display;
use super::{Budget, Evaluation, ExperimentBuilder, Progress, evaluate, run_folder, say};
use crate::Result;
use crate::environments::{EnvironmentFactory, VectorEnvironment};
use crate::error::ensure;
use crate::logging::Scalars;
use crate::presets::{MODEL_FILE, Preset};
use crate::random::derive_seed;

/// Trains a preset on an environment, tests it, and records both in a folder.
pub struct Experiment {
    preset: Preset,
    environment: EnvironmentFactory,
    copies: VectorEnvironment,
    folder: Option<PathBuf>,
    logs: Logs,
    quiet: bool,
    save_every: Option<u64>,
    /// The steps between evaluations, and the episodes of each.
    eval_every: Option<(u64, u64)>,
    /// The highest mean of any of them.
    best: f64,
    /// The sum of what `train` has been asked for. Copies step together, so the run may be a few steps past it.
    goal: u64,
    /// The training time of earlier calls.
    seconds: f64,
}

/// The start of one call of `train`.
#[derive(Clone, Copy)]
struct Start {
    time: Instant,
    steps: u64,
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
        let ExperimentBuilder { mut preset, environment, place, writers, loggers, quiet, save_every, eval_every } =
            builder;
        preset.check_fits(&environment)?;
        ensure!(save_every != Some(0), "`save_every` must be at least one step");
        ensure!(
            eval_every.is_none_or(|(steps, episodes)| steps > 0 && episodes > 0),
            "`eval_every` needs at least one step and one episode"
        );
        let (seed, threads) = (derive_seed(preset.seed(), "training", 0), environment.useful_threads(preset.threads()));
        let copies = VectorEnvironment::with_threads(&environment, preset.n_envs(), seed, threads)?;
        let folder = run_folder::create(&place, &preset, &environment)?;
        let mut logs = Logs::open(folder.as_deref(), &writers, loggers, environment.name())?;
        logs.text(0, "config", &run_folder::config(&preset, &environment))?;
        let goal = preset.agent().steps();
        let experiment = Self {
            preset,
            environment,
            copies,
            folder,
            logs,
            quiet,
            save_every,
            eval_every,
            best: f64::NEG_INFINITY,
            goal,
            seconds: 0.0,
        };
        let place = experiment.run_dir().map(|folder| format!(", in {}", folder.display())).unwrap_or_default();
        let (agent, device) = (experiment.preset.name(), experiment.preset.device());
        experiment.say(format!("{agent} on {}, device {device}{place}", experiment.environment.name()));
        Ok(experiment)
    }

    /// Trains for this many more environment steps, and saves the model. Training in two calls equals training in one.
    pub fn train(&mut self, steps: u64) -> Result<Progress> {
        self.train_with(Budget::Steps(steps), |_| ControlFlow::Continue(()))
    }

    /// Trains for any kind of budget. `callback` sees the progress after each step of the copies, and can stop the run.
    pub fn train_with(
        &mut self,
        budget: Budget,
        mut callback: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Progress> {
        let (more_steps, last_episode) = match budget {
            Budget::Steps(steps) => (steps, u64::MAX),
            Budget::Frames(frames) => (frames.div_ceil(self.environment.frames_per_step()), u64::MAX),
            Budget::Episodes(episodes) => (u64::MAX, self.logs.episodes().saturating_add(episodes)),
        };
        self.goal = self.goal.saturating_add(more_steps);
        let known_goal = (more_steps < u64::MAX).then_some(self.goal);
        let schedule_steps = self.preset.schedule_steps();
        if known_goal > Some(schedule_steps) {
            self.say(format!("schedules end at step {schedule_steps}, and hold their last values from there"));
        }
        let log_period = (schedule_steps / 1000).clamp(1000, 10_000);
        let start = Start { time: Instant::now(), steps: self.preset.agent().steps() };
        let mut display = (!self.quiet).then(|| Display::new(start.steps, known_goal));
        let mut steps = start.steps;
        while steps < self.goal && self.logs.episodes() < last_episode {
            let before = std::mem::replace(&mut steps, self.step()?);
            let has_reached = |period: u64| steps / period > before / period;
            let progress = self.progress(start);
            if callback(&progress).is_break() || progress.episodes >= last_episode {
                self.goal = steps;
            }
            if has_reached(log_period) || steps >= self.goal {
                self.log(start)?;
            }
            if let Some((_, episodes)) = self.eval_every.filter(|&(period, _)| has_reached(period)) {
                self.keep_if_best(episodes)?;
            }
            if self.save_every.is_some_and(has_reached) {
                self.save(&format!("model-{steps}.safetensors"))?;
                self.save(MODEL_FILE)?;
            }
            if let Some(display) = display.as_mut().filter(|display| display.is_due()) {
                display.show(&progress);
            }
        }
        self.goal = self.goal.min(steps);
        let progress = self.progress(start);
        self.seconds += progress.seconds;
        display.into_iter().for_each(|display| display.finish(&progress));
        self.save(MODEL_FILE)?;
        Ok(progress)
    }

    /// Steps every copy once, and returns the run's count of steps.
    fn step(&mut self) -> Result<u64> {
        let agent = self.preset.agent();
        let steps = agent.steps();
        let learned = agent.act(self.copies.states()).and_then(|actions| agent.observe(self.copies.step(actions)?));
        learned.map_err(|error| error.context(format!("after {steps} steps of training")))?;
        self.copies.finished().iter().try_for_each(|&episode| self.logs.episode(episode))?;
        Ok(agent.steps())
    }

    fn progress(&mut self, start: Start) -> Progress {
        let (agent, seconds) = (self.preset.agent(), start.time.elapsed().as_secs_f64());
        Progress {
            steps: agent.steps(),
            updates: agent.updates(),
            episodes: self.logs.episodes(),
            recent_return: self.logs.recent_return(),
            seconds,
            steps_per_second: (agent.steps() - start.steps) as f64 / seconds.max(f64::MIN_POSITIVE),
        }
    }

    /// The names are Stable-Baselines3's, so that tools made for its logs read ours.
    fn log(&mut self, start: Start) -> Result<()> {
        let (progress, mut scalars) = (self.progress(start), Scalars::default());
        scalars.set("time/episodes", progress.episodes as f64);
        scalars.set("time/fps", progress.steps_per_second.round());
        scalars.set("time/time_elapsed", self.seconds + progress.seconds);
        if let Some((mean, length)) = progress.recent_return.zip(self.logs.recent_length()) {
            scalars.set("rollout/ep_rew_mean", mean);
            scalars.set("rollout/ep_len_mean", length);
        }
        scalars.set("train/n_updates", progress.updates as f64);
        self.preset.agent().diagnostics(&mut scalars)?;
        self.logs.scalars(progress.steps, &scalars)
    }

    fn save(&self, name: &str) -> Result<()> {
        self.folder.iter().try_for_each(|folder| self.preset.save(folder.join(name)))
    }

    /// Plays whole episodes with the agent as it is now, on environments of their own. Training is not disturbed.
    pub fn test(&mut self, episodes: u64) -> Result<Evaluation> {
        self.evaluate("test", episodes, self.preset.seed())
    }

    /// Its episodes are not the test's, so that choosing the best model does not flatter that.
    fn keep_if_best(&mut self, episodes: u64) -> Result<()> {
        let mean = self.evaluate("eval", episodes, derive_seed(self.preset.seed(), "evaluation", 0))?.mean();
        if mean < self.best {
            return Ok(());
        }
        self.best = mean;
        self.save("best.safetensors")
    }

    fn evaluate(&mut self, label: &str, episodes: u64, seed: u64) -> Result<Evaluation> {
        let evaluation =
            evaluate(&self.preset.test_agent()?, &self.environment, episodes, seed, self.preset.threads())?;
        let mut scalars = Scalars::default();
        scalars.set(&format!("{label}/mean_reward"), evaluation.mean());
        scalars.set(&format!("{label}/std_reward"), evaluation.std());
        scalars.set(&format!("{label}/mean_ep_length"), evaluation.mean_length());
        self.logs.scalars(self.preset.agent().steps(), &scalars)?;
        Ok(evaluation)
    }

    /// The preset, with all that it has learned.
    pub fn preset(&self) -> &Preset {
        &self.preset
    }

    /// Ends the experiment, and gives the preset back.
    pub fn into_preset(self) -> Preset {
        self.preset
    }

    /// The run's folder, unless it has none.
    pub fn run_dir(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    fn say(&self, message: String) {
        if !self.quiet {
            say(message);
        }
    }
}

impl std::fmt::Debug for Experiment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Experiment")
            .field("preset", &self.preset)
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}
