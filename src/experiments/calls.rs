//! What comes before a call of `train` trains: passing over one that is finished, or extending the run for it.

use super::budget::{CallBudget, FirstCall};
use super::run_folder::{extending_option, fresh_option, resume_command};
use super::{Experiment, Length, Needs, Progress};
use crate::run_files::{MODEL_FILE, numbered_model};
use crate::{Error, Result};

impl Experiment {
    /// Ends a call that has nothing to train. If the run has gone further, the user is shown the model of this point.
    pub(super) fn pass_over(&mut self, present: Progress) -> Result<Progress> {
        let (steps, last_step) = (present.steps, self.run.budget.last_step().unwrap_or(0));
        if !self.run.is_ahead_of_program() {
            let task = &self.environment;
            let more = if task.is_stepped_by_caller {
                extending_option(task).to_owned()
            } else {
                format!("{} with more steps", resume_command(task))
            };
            self.say(format!(
                "the run is at step {steps} already, so nothing was trained now; {} starts it again, and {more} extends it",
                fresh_option(task),
            ));
            if self.run_dir().is_some_and(|folder| !folder.join(MODEL_FILE).exists()) {
                self.save_model(MODEL_FILE)?;
            }
            return self.save_status().map(|()| present);
        }
        let end = self.run.budget.earlier_end(self.run.steps_at_once());
        let folder = self.folder_path.clone().unwrap_or_default();
        let refusal = Error::invalid(format!(
            "the run in {} has come to step {steps}, and kept no model from step {last_step}. Budgets count from the start of \
             a run, so ask for more than {steps} steps in all to train on, or start again with {}",
            folder.display(),
            fresh_option(&self.environment)
        ));
        if end.is_none() && self.run.budget.first_call.is_some() {
            return Err(refusal);
        }
        let model = folder.join(numbered_model(end.map_or(last_step, |end| end.steps)));
        self.run.preset.earlier_model = Some(if model.exists() { Ok(model) } else { Err(refusal) });
        self.say(format!("training to step {last_step} was finished before, and is passed over"));
        Ok(end.unwrap_or(present))
    }

    /// Checks that the call fits in memory, keeps the model that it would replace, and stretches the schedules if it must.
    pub(super) fn begin_call(&mut self, budget: CallBudget) -> Result<()> {
        let last_step = self.run.budget.last_step();
        let needs = Needs::after(self.preset(), &self.footprint, last_step.unwrap_or(self.preset().steps()));
        needs.check()?;
        if needs.memory > 1_000_000_000 {
            self.say(format!("it will need about {needs}"));
        }
        if self.run.steps() == self.first_step {
            self.run.budget.first_call = Some(FirstCall::new(self.preset(), Length::of(self.preset()), budget));
        }
        // A resumed program needs each model that it has read, and a run that is extended keeps its finished one.
        let steps = self.run.steps();
        if self.preset().model_was_read.get() || steps >= self.run.budget.run_budget {
            // The file states the budget that the run had then, and not the one that it is being extended to.
            let (file, budget) = (numbered_model(steps), self.preset().steps());
            self.run.preset.set_budget(budget.min(self.run.budget.run_budget));
            let saved = self.save_model(&file);
            self.run.preset.set_budget(budget);
            saved?;
            if self.folder.is_some() && steps >= self.run.budget.run_budget {
                self.say(format!("the run is extended, and its finished model is kept as {file}"));
            }
        }
        if let Some(last) = last_step {
            self.plan_race(last)?;
            self.extend_to(last)?;
            self.warn_if_nothing_is_learned(last);
        }
        self.describe()?;
        self.save_status()
    }

    /// Past the run's budget, schedules stretch to the new end. A length that the user has fixed stays, unless nothing could then be
    /// learned.
    pub(super) fn extend_to(&mut self, last_step: u64) -> Result<()> {
        let end = self.end_of_extension(last_step);
        self.raise_budget(last_step);
        if last_step <= self.run.budget.run_budget {
            return Ok(());
        }
        self.run.budget.run_budget = end;
        let (has_trained, preset) = (self.run.steps() > 0, self.preset());
        let stretches = preset.schedule_follows_budget || has_trained && preset.ends_at_learning_rate_zero();
        if stretches && end > preset.schedule_steps() {
            // Half of an agent must not be saved, should making it anew fail.
            self.is_consistent = false;
            self.run.preset.set_schedule_steps(end)?;
            self.is_consistent = true;
            if has_trained && self.preset().depends_on_schedule_steps() {
                self.say(format!("its schedules now stretch to step {end}"));
            }
        }
        Ok(())
    }

    /// In a loop of short calls, a schedule that ended with each would keep the learning rate near 0, so there it doubles.
    /// A call is short if it adds under a quarter of the run's steps.
    fn end_of_extension(&self, last_step: u64) -> u64 {
        let (steps, preset) = (self.run.steps(), self.preset());
        let was_stretched =
            self.run.budget.first_call.is_some_and(|call| call.schedule_steps < preset.schedule_steps());
        let is_short = last_step.saturating_sub(steps) < steps / 4;
        let doubles = last_step > preset.steps() && was_stretched && is_short;
        if doubles { steps.saturating_mul(2) } else { last_step.max(preset.steps()) }
    }

    pub(super) fn raise_budget(&mut self, last_step: u64) {
        if last_step > self.preset().steps() {
            self.run.preset.set_budget(last_step);
        }
    }

    fn warn_if_nothing_is_learned(&self, last_step: u64) {
        let (schedule_steps, warm_up) = (self.preset().schedule_steps(), self.preset().steps_before_learning());
        if last_step > schedule_steps && self.preset().ends_at_learning_rate_zero() {
            self.warn(format!(
                "the learning rate falls to 0 at step {schedule_steps}, so nothing is learned from there to step \
                 {last_step}; raise `schedule_steps`, or leave it out"
            ));
        }
        // A call within a larger budget that the user has stated is only a stage of the run.
        let end = if self.preset().has_stated_budget { self.preset().steps() } else { last_step };
        if end <= warm_up {
            self.warn(format!(
                "the agent first updates after step {warm_up}, and this budget ends at step {end}, so nothing is learned by \
                 then; raise it, or lower `replay_start_size` or `n_steps`"
            ));
        }
    }
}
