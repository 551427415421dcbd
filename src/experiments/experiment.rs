use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::builder::Options;
use super::callbacks::Requests;
use super::logs::Logs;
use super::run::{InitialState, Run};
use super::run_folder::RunFolder;
#[cfg(feature = "cli")]
use super::watching::Viewer;
use super::{ExperimentBuilder, Needs, SavedRun, survive_file_size_limit};
use crate::checkpoint::Footprint;
use crate::environments::EnvironmentFactory;
use crate::error::{ensure, say, warn};
use crate::host::by_interface;
use crate::presets::Preset;
use crate::run_files::MODEL_FILE;
use crate::{Error, Result};

/// Trains a preset on an environment, tests it, and records both in a folder.
///
/// On a built-in environment, a program that is started again goes on with its run. On any other it starts a new one, unless
/// it [asks to resume](ExperimentBuilder::resume). Budgets add up from the start of the run, so a resumed program passes over
/// the calls of `train` that it has finished, and after each of them it has the model that it had then.
#[derive(derive_more::Debug)]
#[debug("Experiment {{ preset: {:?}, folder: {:?}, .. }}", run.preset, self.run_dir())]
pub struct Experiment {
    pub(super) run: Run,
    pub(super) environment: EnvironmentFactory,
    pub(super) eval_environment: EnvironmentFactory,
    pub(super) requests: Requests,
    pub(super) folder: Option<RunFolder>,
    /// Every rank knows this, though only the first has the folder.
    pub(super) folder_path: Option<PathBuf>,
    /// Kept until the first call of `train` shows whether the run that was found is the one that is wanted.
    pub(super) initial_state: Option<InitialState>,
    /// The steps that the agent had taken before the run, as in a loop of the user's.
    pub(super) first_step: u64,
    pub(super) options: Options,
    pub(super) footprint: Footprint,
    pub(super) last_checkpoint: Instant,
    /// False from when a step begins until it has ended, and so for good after one that failed.
    pub(super) is_consistent: bool,
    pub(super) said_symptoms: BTreeSet<&'static str>,
    #[cfg(feature = "cli")]
    viewer: Option<Viewer>,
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

    /// Goes on with the run in a folder, under the settings that it stored, whatever the preset's are by now.
    /// [`SavedRun`] resumes with other options, and with an environment or an algorithm of your own.
    ///
    /// ```no_run
    /// let mut experiment = autodidact::Experiment::resume("runs/CartPole-v1_dqn_seed0_1a2b3c4d")?;
    /// // Budgets count from the start of the run, and the preset's is the one that the run had.
    /// experiment.train(experiment.preset().steps())?;
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn resume(folder: impl AsRef<Path>) -> Result<Self> {
        SavedRun::open(folder)?.resume()?.build()
    }

    pub(super) fn start(builder: ExperimentBuilder) -> Result<Self> {
        let ExperimentBuilder { preset, environment, eval_environment, callbacks, mut loggers, mut options } = builder;
        // Making the environments, or reading a checkpoint, could itself run out of memory.
        let footprint = preset.footprint()?;
        Needs::after(&preset, &footprint, 0).check()?;
        if options.handles_signals {
            survive_file_size_limit()?;
        }
        ensure!(
            !preset.body.borrow().awaits_transitions(),
            "the agent has acted, and `observe` must follow before a run"
        );
        if let (Ok(rewards), false) = (&preset.setup.goal_rewards, environment.is_stepped_by_caller) {
            // A preset that was loaded from a model has had no environment that hindsight could ask for rewards.
            rewards.ask(&environment);
        }
        let ranks = preset.ranks();
        loggers.retain(|_| ranks.is_first());
        options.quiet |= !ranks.is_first();
        #[cfg(feature = "cli")]
        let viewer = match options.render_fps {
            Some(fps) if ranks.is_first() => Some(Viewer::open(&preset, &environment, fps)?),
            _ => None,
        };
        let run = Run::new(preset, &environment, Logs::new(loggers), callbacks)?;
        let mut experiment = Self {
            footprint,
            first_step: run.steps(),
            run,
            eval_environment: eval_environment.unwrap_or_else(|| environment.clone()),
            environment,
            requests: Requests::default(),
            folder: None,
            folder_path: None,
            initial_state: None,
            options,
            last_checkpoint: Instant::now(),
            is_consistent: true,
            said_symptoms: BTreeSet::new(),
            #[cfg(feature = "cli")]
            viewer,
        };
        experiment.open_run(None)?;
        Ok(experiment)
    }

    /// A window that fails is closed, and training goes on.
    #[cfg(feature = "cli")]
    pub(super) fn refresh_window(&mut self, now: Instant) {
        let Some(viewer) = &mut self.viewer else { return };
        let is_open = viewer.refresh(&self.run.preset, now);
        if !is_open.inspect_err(|error| self.say(format!("the window is closed: {error}"))).unwrap_or(false) {
            self.viewer = None;
        }
    }

    /// The model goes first, so that a checkpoint which says that the run is finished always has it.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.save_model(MODEL_FILE)?;
        self.save_state()?;
        self.last_checkpoint = Instant::now();
        self.save_status()
    }

    pub(super) fn save_model(&self, name: &str) -> Result<()> {
        self.run_dir().map_or(Ok(()), |folder| self.preset().present_model()?.save(folder.join(name)))
    }

    /// Ends the present call where it is, and says in an interrupt's message that nothing is lost.
    pub(super) fn stopped(&mut self, error: Error) -> Error {
        let steps = self.run.steps();
        self.run.budget.stop_at(steps);
        if error.is_interrupt() && self.folder.is_some() {
            return Error::new(error.kind(), format!("{error}, and saved at step {steps}; {}", self.way_to_go_on()));
        }
        error
    }

    pub(super) fn way_to_go_on(&self) -> String {
        let folder = self.folder_path.clone().unwrap_or_default();
        let command = format!("`autodidact resume {}` goes on", folder.display());
        let rust = "start the program again with `ExperimentBuilder::resume` to go on";
        by_interface(&command, rust, "make the experiment again with `resume=True` to go on").to_owned()
    }

    /// The preset, with all that it has learned.
    pub fn preset(&self) -> &Preset {
        &self.run.preset
    }

    /// What its calls of `train` have left of the preset's budget.
    #[cfg(feature = "cli")]
    pub(crate) fn budget_left(&self) -> u64 {
        self.preset().steps().saturating_sub(self.run.budget.last_step().unwrap_or(0))
    }

    /// Ends the experiment, and gives the preset back.
    pub fn into_preset(self) -> Preset {
        self.run.preset.load_earlier_model().and_then(Result::ok).unwrap_or(self.run.preset)
    }

    /// The run's folder, unless it has none. If the first call of `train` asks for another run than the one that was found there,
    /// the experiment moves to that run's folder.
    pub fn run_dir(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| folder.path.as_path())
    }

    /// Warnings are given however quiet the run is, by the first rank alone.
    pub(super) fn warn(&self, message: String) {
        if self.preset().ranks().is_first() {
            warn(message);
        }
    }

    pub(super) fn say(&self, message: String) {
        if !self.options.quiet {
            say(message);
        }
    }
}
