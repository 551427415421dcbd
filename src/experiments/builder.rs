use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::callbacks::Callbacks;
use super::earlier_runs::{RunRequest, slurm_job};
use super::run_directory::{RunDirectory, holds_a_run};
use super::status::{EvalEnvironment, RunOptions};
use super::{Callback, Experiment, Fingerprint, Needs, behaviour_of, code_hash, run_folder};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::host::by_interface;
use crate::logging::Logger;
use crate::presets::Preset;
use crate::{Error, Result};

/// A kind of log in the run's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumIter, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Writer {
    /// `tensorboard`: an event file.
    TensorBoard,
    /// `csv`: `monitor.csv` and `progress.csv`.
    Csv,
}

impl FromStr for Writer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::settings::variant("writer", name)
    }
}

/// Makes an [`Experiment`] with other than the usual options. None but a callback changes what is learned.
#[derive(derive_more::Debug)]
#[debug("ExperimentBuilder {{ directory: {:?}, .. }}", options.directory)]
#[must_use]
pub struct ExperimentBuilder {
    pub(super) preset: Preset,
    pub(super) environment: EnvironmentFactory,
    pub(super) eval_environment: Option<EnvironmentFactory>,
    pub(super) callbacks: Callbacks,
    pub(super) loggers: Vec<Box<dyn Logger>>,
    pub(super) options: Options,
}

#[derive(Default)]
pub(super) struct Options {
    pub directory: RunDirectory,
    pub is_fresh: bool,
    /// Whether the user has asked to go on with an earlier run.
    pub is_resumed: bool,
    /// Whether the preset was made from the folder's own settings.
    pub has_stored_settings: bool,
    pub fingerprint: Fingerprint,
    pub quiet: bool,
    pub stored: RunOptions,
    pub checkpoint_period: Duration,
    pub handles_signals: bool,
    #[cfg(feature = "cli")]
    pub render_fps: Option<f64>,
}

/// What an experiment would do, from [`ExperimentBuilder::dry_run`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DryRun {
    /// Every resolved setting, as `config.toml` would have them.
    pub config: String,
    /// The run's folder, unless it would have none.
    pub run_dir: Option<PathBuf>,
    /// Whether that holds a checkpoint, from which the run would go on.
    pub resumes: bool,
    /// What the preset's budget of steps takes.
    pub needs: Needs,
}

impl ExperimentBuilder {
    pub(super) fn new(preset: Preset, environment: &EnvironmentFactory) -> Self {
        let dataset = preset.body.borrow().dataset.as_ref().and_then(|dataset| std::path::absolute(&dataset.path).ok());
        let stored = RunOptions {
            writers: vec![Writer::TensorBoard, Writer::Csv],
            is_named_environment: environment.is_named,
            dataset: dataset.map(|path| path.to_string_lossy().into_owned()),
            is_on_dataset_alone: environment.is_stand_in,
            ..RunOptions::default()
        };
        let directory = RunDirectory::Under("runs".into());
        Self {
            environment: environment.for_observations(&preset.task().observation_space),
            preset,
            eval_environment: None,
            callbacks: Callbacks::default(),
            loggers: Vec::new(),
            options: Options { directory, stored, checkpoint_period: Duration::from_secs(300), ..Options::default() },
        }
    }

    /// Puts the run's folder under this one, and not under `runs`. Its name follows from the environment, the
    /// agent, the seed and the settings that shape learning.
    pub fn logdir(self, folder: impl Into<PathBuf>) -> Self {
        Self { options: Options { directory: RunDirectory::Under(folder.into()), ..self.options }, ..self }
    }

    /// Uses exactly this folder, and goes on with the run that is there. A run with other settings is refused.
    pub fn run_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { options: Options { directory: RunDirectory::Exactly(folder.into()), ..self.options }, ..self }
    }

    /// Starts the run again. A folder that holds an earlier one is first renamed to `NAME.replaced-N`, and nothing is
    /// deleted.
    pub fn fresh(self) -> Self {
        Self { options: Options { is_fresh: true, ..self.options }, ..self }
    }

    /// Goes on with the latest run that has the same settings and budget, if there is one and its task is not known to play
    /// otherwise. Without this, a run goes on only where the code is known to be the same, which it never is for an environment
    /// of your own or one of Python's.
    pub fn resume(self) -> Self {
        Self { options: Options { is_resumed: true, ..self.options }, ..self }
    }

    /// For a study, whose runs are each finished at the step that it trains them to.
    pub(crate) fn of_study(mut self, behaviour: Option<String>) -> Self {
        (self.preset.has_stated_budget, self.options.fingerprint.behaviour) = (false, behaviour);
        self
    }

    pub(crate) fn storing(mut self, edit: impl FnOnce(&mut RunOptions)) -> Self {
        edit(&mut self.options.stored);
        self
    }

    /// Notes the size of the final test, for `autodidact resume`.
    #[cfg(feature = "cli")]
    pub(crate) fn test_episodes(self, episodes: u64) -> Self {
        self.storing(|stored| stored.test_episodes = Some(episodes))
    }

    /// Writes no files at all.
    pub fn without_files(self) -> Self {
        Self { options: Options { directory: RunDirectory::Nowhere, ..self.options }, ..self }
    }

    /// The logs to write. The default is all of them.
    pub fn writers(self, writers: impl IntoIterator<Item = Writer>) -> Self {
        self.storing(|stored| stored.writers = writers.into_iter().collect())
    }

    /// Sends the run's numbers to a logger of your own as well.
    pub fn logger(mut self, logger: impl Logger + 'static) -> Self {
        self.loggers.push(Box::new(logger));
        self
    }

    /// Prints nothing but warnings. Otherwise progress goes to standard error.
    pub fn quiet(self) -> Self {
        Self { options: Options { quiet: true, ..self.options }, ..self }
    }

    /// Keeps a numbered model every so many steps.
    pub fn save_every(self, steps: u64) -> Self {
        self.storing(|stored| stored.save_every = Some(steps))
    }

    /// Plays `episodes` on environments of their own every so many steps, and keeps the model with the highest mean
    /// as `best.safetensors`. In self-play, a model must beat the best so far.
    pub fn eval_every(self, steps: u64, episodes: u64) -> Self {
        self.storing(|stored| stored.eval_every = Some((steps, episodes)))
    }

    /// Plays evaluations and tests on this environment, which must have the same spaces, and not on more of the training one.
    pub fn eval_env(mut self, environment: &EnvironmentFactory) -> Self {
        self.options.stored.eval_environment = Some(EvalEnvironment::of(environment, &self.environment));
        Self { eval_environment: Some(environment.clone()), ..self }
    }

    /// Stops training at this mean return: that of an evaluation if there [are any](Self::eval_every), and otherwise that of the last
    /// hundred training episodes.
    pub fn stop_at_score(self, score: f64) -> Self {
        self.storing(|stored| stored.stop_at_score = Some(score))
    }

    /// Stops training after so many [evaluations](Self::eval_every) in a row with no new best mean.
    pub fn stop_without_improvement(self, evaluations: u64) -> Self {
        self.storing(|stored| stored.stop_without_improvement = Some(evaluations))
    }

    /// Adds a callback. Its name stands in errors, and is what a checkpoint keeps its state under.
    pub fn callback(mut self, name: impl Into<String>, callback: impl Callback + 'static) -> Self {
        self.callbacks.add(name.into(), Box::new(callback));
        self
    }

    /// Writes a checkpoint every so many steps, as well as by time and at the end.
    pub fn checkpoint_every(self, steps: u64) -> Self {
        self.storing(|stored| stored.checkpoint_every = Some(steps))
    }

    /// Writes a checkpoint when the last is this old. The default is five minutes.
    pub fn checkpoint_period(self, checkpoint_period: Duration) -> Self {
        Self { options: Options { checkpoint_period, ..self.options }, ..self }
    }

    /// Lets SIGINT (Ctrl-C), and on Unix SIGTERM, SIGHUP and SIGUSR1, stop training and testing with a checkpoint and an error of
    /// kind [`Interrupted`](crate::ErrorKind::Interrupted). A second SIGINT ends the process at once, and so does an
    /// environment that has not answered five seconds after the signal. At any other time they end it as they always
    /// do, and without this call no handler is installed. With it, passing a limit on the size of files is an error.
    pub fn handle_signals(self) -> Self {
        Self { options: Options { handles_signals: true, ..self.options }, ..self }
    }

    /// Opens a window in which the agent plays an environment of its own, at `fps` steps a second, while training goes
    /// on at its own pace. Each episode there has the latest weights. Closing the window does not stop the run.
    #[cfg(feature = "cli")]
    pub fn render(self, fps: f64) -> Self {
        Self { options: Options { render_fps: Some(fps), ..self.options }, ..self }
    }

    /// The folder that it would take.
    #[cfg(feature = "cli")]
    pub(crate) fn folder(&mut self) -> Result<Option<PathBuf>> {
        Ok(self.request()?.choose_folder()?.map(|choice| choice.folder))
    }

    /// Checks the options, and adds to them what is known of the job and the code.
    fn complete_options(&mut self) -> Result<()> {
        self.validate()?;
        self.options.stored.slurm_job = slurm_job();
        if !matches!(self.options.directory, RunDirectory::Nowhere) {
            self.options.fingerprint.code = code_hash(&self.preset, &self.environment)?;
        }
        let Options { directory, is_resumed, fingerprint, .. } = &mut self.options;
        if *is_resumed && matches!(directory, RunDirectory::Under(_)) && fingerprint.behaviour.is_none() {
            // A program that always asks to resume may have two tasks that look alike.
            fingerprint.behaviour = behaviour_of(&self.environment);
        }
        Ok(())
    }

    fn request(&mut self) -> Result<RunRequest<'_>> {
        self.complete_options()?;
        let Self { preset, environment, options, callbacks, .. } = self;
        Ok(RunRequest { preset, environment, options, has_callbacks: !callbacks.is_empty(), first_call: None })
    }

    /// Checks all that [`build`](Self::build) would without making the environments, and writes nothing.
    pub fn dry_run(mut self) -> Result<DryRun> {
        let request = self.request()?;
        let choice = request.choose_folder()?;
        let resumes = match choice.as_ref().filter(|choice| !(choice.replaces && holds_a_run(&choice.folder))) {
            Some(kept) => run_folder::saved_run(&kept.folder, &request)?.is_some(),
            None => false,
        };
        if !resumes {
            self.preset.ensure_dataset()?;
        }
        let (run_dir, needs) = (choice.map(|choice| choice.folder), Needs::of_budget(&self.preset)?);
        Ok(DryRun { config: run_folder::config(&self.preset, &self.environment), run_dir, resumes, needs })
    }

    /// Makes the environments and the run's folder, or goes on from the checkpoint that is there.
    pub fn build(mut self) -> Result<Experiment> {
        self.complete_options()?;
        Experiment::start(self)
    }

    fn validate(&self) -> Result<()> {
        let Options { is_fresh, is_resumed, ref stored, .. } = self.options;
        ensure!(!(is_fresh && is_resumed), "`fresh` starts a run again and `resume` goes on with it; choose one");
        ensure!(stored.save_every != Some(0), "`save_every` must be at least one step");
        ensure!(stored.checkpoint_every != Some(0), "`checkpoint_every` must be at least one step");
        let RunOptions { eval_every, stop_at_score, stop_without_improvement, .. } = *stored;
        let is_positive = |(steps, episodes)| steps > 0 && episodes > 0;
        ensure!(eval_every.is_none_or(is_positive), "`eval_every` needs at least one step and one episode");
        ensure!(stop_at_score.is_none_or(f64::is_finite), "`stop_at_score` must be a finite number");
        ensure!(stop_without_improvement != Some(0), "`stop_without_improvement` must be at least one evaluation");
        let by_evaluations = stop_without_improvement.is_some() || stop_at_score.is_some() && self.preset.is_offline();
        let can_stop = eval_every.is_some() || !by_evaluations;
        ensure!(can_stop, "this run can stop early only by its evaluations, so it needs `eval_every`");
        if let (Some(EvalEnvironment { name, .. }), None) = (&stored.eval_environment, &self.eval_environment) {
            let cure = by_interface(
                "its own program can go on with it",
                "give that to `ExperimentBuilder::eval_env`",
                "give that as `eval_env`",
            );
            let message = format!("this run is evaluated on an environment of its own, `{name}`; {cure}");
            return Err(Error::invalid(message));
        }
        self.callbacks.validate()?;
        let fits = |own| self.preset.check_fits(own).map_err(|error| error.context("the evaluation environment"));
        self.eval_environment.iter().try_for_each(fits)?;
        self.preset.check_fits(&self.environment)
    }
}
