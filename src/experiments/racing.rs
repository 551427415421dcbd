//! What an experiment does for `auto` beyond any other agent.

use super::Experiment;
use super::run_folder::config;
use crate::Result;
use crate::checkpoint::write_atomically;
use crate::run_files::WINNER_FILE;

impl Experiment {
    /// Where no budget was stated, a call of `train` for other than all that the preset allows gives `auto` one.
    pub(super) fn plan_race(&self, last_step: u64) -> Result<()> {
        let preset = self.preset();
        let is_first_budget = !preset.has_stated_budget && self.run.steps() == self.first_step;
        match preset.race().filter(|_| last_step != preset.schedule_steps()) {
            Some(mut race) if is_first_budget || last_step > race.end() => race.set_end(last_step),
            _ => Ok(()),
        }
    }

    /// The step at which the present call ends, unless that is only the most that `auto` may take.
    pub(super) fn known_last_step(&self) -> Option<u64> {
        let is_limit = |&last: &u64| {
            last == self.preset().schedule_steps() && self.preset().race().is_some_and(|race| race.finds_its_own_end())
        };
        self.run.budget.last_step().filter(|last| !is_limit(last))
    }

    /// Tells the user of a change of candidate, and stops a run that has come to an end of its own.
    pub(super) fn follow_race(&mut self) {
        let Some(mut race) = self.run.preset.race() else { return };
        let has_ended = race.has_ended(self.run.record.seconds);
        race.notes.drain(..).for_each(|note| self.say(note));
        drop(race);
        if has_ended && !self.run.has_spent_budget() {
            self.run.budget.finish_at(self.run.steps());
        }
    }

    /// Says what was chosen, and writes the preset file that repeats it.
    pub(super) fn explain_race(&self) -> Result<()> {
        let Some(race) = self.preset().race() else { return Ok(()) };
        let warm_up = race.model().steps_before_learning();
        if race.model().body.borrow().updates() == 0 {
            self.warn(format!("nothing has been learned, since the agent first updates after {warm_up} steps of its own; raise the budget"));
            return Ok(());
        }
        self.say(race.explanation());
        let (Some(folder), winner) = (self.run_dir(), race.model()) else { return Ok(()) };
        let path = folder.join(WINNER_FILE);
        write_atomically(&path, config(winner, &self.environment).as_bytes())?;
        self.say(format!(
            "To train the chosen agent alone, give `{}` the preset file {}.",
            winner.name(),
            path.display()
        ));
        Ok(())
    }
}
