use std::path::Path;
use std::time::Instant;

use super::builder::Options;
use super::callbacks::Requests;
use super::identity::Identity;
use super::logs::Logs;
use super::place::move_aside;
use super::run::Run;
use super::run_folder::{self, RunFolder, holds_a_checkpoint};
#[cfg(feature = "cli")]
use super::watching::Viewer;
use super::{ExperimentBuilder, SavedRun, signals};
use crate::checkpoint::Footprint;
use crate::environments::EnvironmentFactory;
use crate::error::{ensure, say, warn};
use crate::host::by_interface;
use crate::presets::{MODEL_FILE, Preset};
use crate::{Error, Result};

/// How messages name the way to start a run again.
pub(super) fn fresh() -> &'static str {
    by_interface("`--fresh`", "`ExperimentBuilder::fresh`", "`fresh=True`")
}

/// Trains a preset on an environment, tests it, and records both in a folder.
///
/// If that folder holds a checkpoint of the same run, the experiment goes on from there. Budgets add up from the start
/// of the run, so a program that is started again trains only for what it had not finished.
pub struct Experiment {
    pub(super) run: Run,
    pub(super) environment: EnvironmentFactory,
    pub(super) eval_environment: EnvironmentFactory,
    pub(super) requests: Requests,
    pub(super) folder: Option<RunFolder>,
    pub(super) options: Options,
    pub(super) footprint: Footprint,
    pub(super) last_checkpoint: Instant,
    /// False from when a step begins until it has ended, and so for good after one that failed.
    pub(super) is_whole: bool,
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
    /// [`SavedRun`] has the same with other options, and for an environment or an algorithm of your own.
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
        let ExperimentBuilder {
            preset,
            environment,
            eval_environment,
            callbacks,
            place,
            is_fresh,
            mut loggers,
            mut options,
        } = builder;
        options.handles_signals.then(signals::survive_file_size_limit).transpose()?;
        preset.ask_for_goals(&environment);
        let ranks = preset.ranks();
        loggers.retain(|_| ranks.is_first());
        options.quiet |= !ranks.is_first();
        #[cfg(feature = "cli")]
        let viewer =
            options.render_fps.filter(|_| ranks.is_first()).map(|fps| Viewer::open(&preset, &environment, fps));
        #[cfg(feature = "cli")]
        let viewer = viewer.transpose()?;
        let mut run = Run::new(preset, &environment, Logs::new(loggers), callbacks)?;
        let path = place.locate(&run.preset, &environment)?.filter(|_| ranks.is_first());
        if is_fresh || !path.as_deref().is_some_and(holds_a_checkpoint) {
            run.preset.ensure_dataset()?;
        }
        let aside = path.as_deref().filter(|_| is_fresh).map(move_aside).transpose()?.flatten();
        if let Some(aside) = aside.filter(|_| !options.quiet) {
            say(format!("the earlier run is now in {}", aside.display()));
        }
        let open = |path| RunFolder::open(path, &mut run.preset, &environment, options.stored.clone());
        let (mut folder, saved) = path.map(open).transpose()?.unzip();
        let saved = saved.flatten();
        let resumes = follow_first_rank(&mut run.preset, &environment, saved.is_some())?;
        let (footprint, first_step) = (run.preset.footprint()?, run.steps());
        if resumes {
            folder.as_mut().zip(saved).map(|(folder, saved)| folder.restore(saved, &mut run)).transpose()?;
            run.deal_ranks()?;
        }
        (run.steps() == first_step).then(|| run.preset.ensure_dataset()).transpose()?;
        run.go_on_under(&options.stored);
        let last_checkpoint = Instant::now();
        let mut experiment = Self {
            run,
            eval_environment: eval_environment.unwrap_or_else(|| environment.clone()),
            environment,
            requests: Requests::default(),
            folder,
            options,
            footprint,
            last_checkpoint,
            is_whole: true,
            #[cfg(feature = "cli")]
            viewer,
        };
        if !resumes {
            experiment.save_state()?;
        }
        if let Some(folder) = &experiment.folder {
            experiment.run.logs.write_to(
                folder.path(),
                &experiment.options.stored.writers,
                experiment.environment.name(),
            )?;
        }
        experiment.introduce(first_step)?;
        Ok(experiment)
    }

    fn introduce(&mut self, first_step: u64) -> Result<()> {
        let steps = self.run.steps();
        let mut line = format!("{} on {}", self.preset().name(), self.environment.name());
        line.extend(self.preset().family().map(|family| format!(", family {family}")));
        line += &format!(", device {}", self.preset().device());
        line += &format!(", threads {}", self.preset().threads());
        line.extend(
            Some(self.preset().ranks().count()).filter(|&count| count > 1).map(|count| format!(", {count} ranks")),
        );
        line.extend(self.run_dir().map(|folder| format!(", in {}", folder.display())));
        if steps == first_step {
            self.describe()?;
            self.run.logs.text(steps, "config", &run_folder::config(&self.run.preset, &self.environment))?;
        } else {
            self.run.logs.resume(steps)?;
            line += &format!(", from its checkpoint at step {steps}");
        }
        if !self.options.quiet {
            crate::features::warn_if_unoptimized();
        }
        self.say(line);
        if !self.options.quiet {
            self.preset().outline()?.into_iter().for_each(say);
        }
        if let restarted @ 1.. = self.run.restarted() {
            let copies = format!("{restarted} of {} parallel environments", self.preset().n_envs());
            self.warn_of_change(&format!(
                "{copies} could not be replayed and start new episodes, so this resume is not exact"
            ));
        }
        Ok(())
    }

    pub(super) fn warn_of_change(&self, evidence: &str) {
        self.warn(format!(
            "{} has changed since this run was saved, or does not repeat itself: {evidence}. To train on it as \
             it is now, start again with {}",
            self.environment.name(),
            fresh()
        ));
    }

    /// A window that fails is not worth a run.
    #[cfg(feature = "cli")]
    pub(super) fn refresh_window(&mut self, now: Instant) {
        let Some(viewer) = &mut self.viewer else { return };
        let is_open = viewer.refresh(&self.run.preset, now);
        if !is_open.inspect_err(|error| self.say(format!("the window is closed: {error}"))).unwrap_or(false) {
            self.viewer = None;
        }
    }

    pub(super) fn describe(&self) -> Result<()> {
        self.folder.iter().try_for_each(|folder| folder.describe(&self.run.preset, &self.environment))
    }

    /// The model goes first, so that a checkpoint which says that the run is finished always has it.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.save_model(MODEL_FILE)?;
        self.save_state()?;
        self.last_checkpoint = Instant::now();
        self.save_status()
    }

    pub(super) fn save_state(&mut self) -> Result<()> {
        self.run.collect_ranks()?;
        self.folder.iter_mut().try_for_each(|folder| folder.save(&mut self.run))
    }

    pub(super) fn save_status(&mut self) -> Result<()> {
        self.folder.iter().try_for_each(|folder| folder.save_status(&mut self.run))
    }

    pub(super) fn save_model(&self, name: &str) -> Result<()> {
        self.run_dir().map_or(Ok(()), |folder| self.run.preset.save(folder.join(name)))
    }

    /// Ends the present call where it is, and says in an interrupt's message that nothing is lost.
    pub(super) fn stopped(&mut self, error: Error) -> Error {
        let steps = self.run.steps();
        self.run.goal.stop_at(steps);
        match self.folder {
            Some(_) if error.is_interrupt() => Error::new(
                error.kind(),
                format!("{error}, and saved at step {steps}; the same command, or `autodidact resume`, goes on"),
            ),
            _ => error,
        }
    }

    /// The preset, with all that it has learned.
    pub fn preset(&self) -> &Preset {
        &self.run.preset
    }

    /// What its calls of `train` have left of the preset's budget.
    #[cfg(all(feature = "cli", unix))]
    pub(crate) fn budget_left(&self) -> u64 {
        self.preset().steps().saturating_sub(self.run.goal.last_step().unwrap_or(0))
    }

    /// Ends the experiment, and gives the preset back.
    pub fn into_preset(self) -> Preset {
        self.run.preset
    }

    /// The run's folder, unless it has none.
    pub fn run_dir(&self) -> Option<&Path> {
        self.folder.as_ref().map(RunFolder::path)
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

/// Only the first rank reads the folder. It tells the others whether the run resumes, and over which schedules.
fn follow_first_rank(preset: &mut Preset, environment: &EnvironmentFactory, has_checkpoint: bool) -> Result<bool> {
    if preset.ranks().count() == 1 {
        return Ok(has_checkpoint);
    }
    let own = Identity::of(preset, environment)?;
    let (first, resumes) = preset.ranks().announce(|| Ok((own.clone(), has_checkpoint)))?;
    let differences = own.differences_from(&first).join(", ");
    ensure!(differences.is_empty(), "rank 0 has other settings: {differences}");
    preset.keep_schedules_over(first.schedule_steps)?;
    Ok(resumes)
}

impl std::fmt::Debug for Experiment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Experiment");
        fields.field("preset", self.preset()).field("folder", &self.run_dir()).finish_non_exhaustive()
    }
}
