//! Opening a run's folder, and going on from the checkpoint that is there.

use super::budget::{CallBudget, FirstCall};
use super::earlier_runs::{EarlierRun, FolderChoice, RunRequest};
use super::identity::Identity;
use super::run_directory::{RunDirectory, move_aside};
use super::run_folder::{self, RunFolder, fresh_option, resume_command, stored_budget};
use super::{Budget, Experiment};
use crate::Result;
use crate::checkpoint::Snapshot;
use crate::error::ensure;
use crate::host::by_interface;
use crate::run_files::{holds_a_checkpoint, numbered_model};

impl Experiment {
    /// Opens the run's folder, and goes on from any checkpoint there. The run must be at its beginning.
    pub(super) fn open_run(&mut self, first_call: Option<FirstCall>) -> Result<()> {
        let ranks = self.preset().ranks();
        // Only the first rank reads the folder.
        let saved = if ranks.is_first() { self.open_folder(first_call)? } else { None };
        let mut length =
            saved.as_ref().map(|(_, schedule_steps)| (*schedule_steps, self.run_dir().and_then(stored_budget)));
        self.folder_path = self.run_dir().map(Into::into);
        if ranks.count() > 1 {
            self.folder_path = ranks.announce(|| Ok(self.run_dir().map(Into::into)))?;
            let own = Identity::of(self.preset(), &self.environment)?;
            let first;
            (first, length) = ranks.announce(|| Ok((own.clone(), length)))?;
            let differences = own.differences_from(&first).join(", ");
            ensure!(differences.is_empty(), "rank 0 has other settings: {differences}");
            ensure!(own.schedule_steps == first.schedule_steps, "rank 0 has another budget");
        }
        if let Some((schedule_steps, budget)) = length {
            if first_call.is_none() && matches!(self.options.directory, RunDirectory::Under(_)) {
                // A callback may have no state to give before it has started. The run that was found then stands.
                self.initial_state = self.run.initial_state().ok();
            }
            self.restore(saved.map(|(snapshot, _)| snapshot), schedule_steps, budget)?;
        }
        if self.run.steps() == self.first_step {
            self.preset().ensure_dataset()?;
        }
        self.run.go_on_under(&self.options.stored);
        if length.is_none() {
            self.save_state()?;
            self.save_status()?;
        }
        if let Some(folder) = &self.folder {
            self.run.logs.write_to(&folder.path, &self.options.stored.writers, self.environment.name())?;
        }
        self.show_first_model();
        self.introduce()
    }

    /// Gives the checkpoint to go on from, if there is one, with the length of its schedules.
    fn open_folder(&mut self, first_call: Option<FirstCall>) -> Result<Option<(Snapshot, u64)>> {
        let (preset, environment, options) = (self.preset(), &self.environment, &self.options);
        let request =
            RunRequest { preset, environment, options, has_callbacks: !self.run.callbacks.is_empty(), first_call };
        let choice = request.choose_folder()?;
        // A run that is refused leaves no folder behind, and moves none aside.
        if !choice.as_ref().is_some_and(|choice| !choice.replaces && holds_a_checkpoint(&choice.folder)) {
            preset.ensure_dataset()?;
        }
        let Some(mut choice) = choice else { return Ok(None) };
        choice.claim()?;
        let FolderChoice { folder, replaces, unfinished, .. } = choice;
        if replaces && let Some(aside) = move_aside(&folder)? {
            self.say(format!("the earlier run is now in {}", aside.display()));
        }
        if let Some(unfinished) = unfinished {
            let rust = if environment.is_stepped_by_caller {
                "`TrainerBuilder::resume`"
            } else {
                "`ExperimentBuilder::resume`"
            };
            let option = by_interface("`--resume`", rust, "`resume=True`");
            let cause = match options.is_resumed {
                true => "its task played otherwise".to_owned(),
                false => format!("the code may have changed. {option} goes on with the latest run"),
            };
            self.say(format!(
                "{} holds an unfinished run with the same settings, which {} goes on with; this run is new, since {cause}",
                unfinished.display(),
                resume_command(environment)
            ));
        }
        let (folder, saved) = RunFolder::open(folder, &request)?;
        self.folder = Some(folder);
        Ok(saved)
    }

    /// `budget` is what the folder's other files say, for a checkpoint that does not.
    fn restore(&mut self, saved: Option<Snapshot>, schedule_steps: u64, budget: Option<u64>) -> Result<()> {
        if schedule_steps != self.preset().schedule_steps() {
            self.run.preset.replace_agents(schedule_steps)?;
        }
        self.run.budget.run_budget = budget.unwrap_or(schedule_steps);
        if let Some((folder, saved)) = self.folder.as_mut().zip(saved) {
            folder.restore(saved, &mut self.run)?;
        }
        self.run.scatter_ranks()
    }

    /// A program that looked at its model before it trained is shown that model again.
    fn show_first_model(&mut self) {
        let path = self.folder_path.as_ref().map(|folder| folder.join(numbered_model(self.first_step)));
        let is_behind = self.run.steps() > self.first_step && !self.options.has_stored_settings;
        self.run.preset.earlier_model = path.filter(|path| is_behind && path.exists()).map(Ok);
        // The process that ended there may have read its model, which must then be kept if the run goes further.
        let was_finished = self.folder.as_ref().is_some_and(|folder| folder.when_opened.finished);
        self.preset().model_was_read.set(was_finished || self.run.budget.has_ended_at(self.run.steps()));
    }

    /// The folder was chosen before the budget of this first call was known. If its run is not what that asks for, this moves on.
    pub(crate) fn choose_run_for(&mut self, budget: Budget) -> Result<()> {
        let budget = CallBudget::of(budget, &self.environment);
        let Some(initial_state) = self.initial_state.take_if(|_| budget != CallBudget::Steps(0)) else { return Ok(()) };
        let call = FirstCall::new(self.preset(), initial_state.length, budget);
        let is_wanted = || Ok(self.run_dir().is_none_or(|folder| EarlierRun::at(folder.into()).leads_to(call)));
        if self.preset().ranks().announce(is_wanted)? {
            return Ok(());
        }
        self.say("that run has another budget, so this is a run of its own".to_owned());
        (self.folder, self.is_consistent) = (None, false);
        self.run.start_over(initial_state, &self.environment)?;
        self.is_consistent = true;
        self.open_run(Some(call)).inspect_err(|_| self.is_consistent = false)
    }

    fn introduce(&mut self) -> Result<()> {
        let (steps, preset) = (self.run.steps(), &self.run.preset);
        let mut line = format!("{} on {}", preset.name(), self.environment.name());
        line.extend(preset.family().map(|family| format!(", family {family}")));
        line += &format!(", device {}, threads {}", preset.device(), preset.threads());
        line.extend(Some(preset.ranks().count()).filter(|&count| count > 1).map(|count| format!(", {count} ranks")));
        line.extend(self.run_dir().map(|folder| format!(", in {}", folder.display())));
        if steps == self.first_step {
            self.describe()?;
            let config = run_folder::config(preset, &self.environment);
            self.run.logs.loggers.iter_mut().try_for_each(|logger| logger.text(steps, "config", &config))?;
        } else {
            self.run.logs.loggers.iter_mut().try_for_each(|logger| logger.resume(steps))?;
            line += &format!(", from its checkpoint at step {steps}");
        }
        if !self.options.quiet {
            crate::features::warn_if_unoptimized();
            self.say(line);
            self.preset().outline()?.into_iter().for_each(|line| self.say(line));
        }
        let code = self.folder.as_ref().and_then(|folder| folder.when_opened.fingerprint.code.as_ref());
        if code.is_some_and(|code| Some(code) != self.options.fingerprint.code.as_ref()) {
            self.warn(format!(
                "the code has changed since this run began, and it goes on with what it learned before; if the task has \
                 changed too, start again with {}",
                fresh_option(&self.environment)
            ));
        }
        if std::mem::take(&mut self.run.record.follows_failure) {
            self.say("that was written when an environment failed, so all start new episodes".to_owned());
        } else if let restarted @ 1.. = self.run.restarted() {
            self.warn(format!(
                "{restarted} of {} parallel environments of {} could not be brought back to the middle of their episodes. \
                 They start new ones, so this resume is not exact",
                self.preset().n_envs(),
                self.environment.name()
            ));
        }
        Ok(())
    }
}
