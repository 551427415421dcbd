//! What a run's own logs say of why it has not learned.

mod history;
mod symptoms;

use std::fmt;
use std::path::Path;

use serde::Serialize;

pub(super) use self::history::History;
use self::symptoms::Evidence;
use super::status::TestSummary;
use super::{Experiment, Status};
use crate::environments::Task;
use crate::error::ensure;
use crate::logging::PROGRESS_FILE;
use crate::presets::{AUTO, task_of_model};
use crate::run_files::{CONFIG_FILE, STATUS_FILE};
use crate::settings::{parse_document, read_text};
use crate::{Error, Result};

/// A run logs at most once in 1,000 steps, and a trend needs ten rows.
const FEWEST_STEPS: u64 = 10_000;

/// A row of the manual's page on troubleshooting that a run's logs match. It prints as two sentences.
///
/// ```no_run
/// for finding in autodidact::experiments::diagnose("runs/CartPole-v1_dqn_seed0_1a2b3c4d")? {
///     println!("{finding}");
/// }
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The row's name, such as `collapse`.
    pub symptom: &'static str,
    /// What the logs show, with their numbers.
    pub evidence: String,
    /// What to try.
    pub advice: &'static str,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}. Try {}.", self.symptom, self.evidence, self.advice)
    }
}

fn has_one_learning_curve(agent: &str, task: &Task) -> bool {
    agent != AUTO && task.game.as_ref().is_none_or(|game| !game.is_duel())
}

/// The findings of the run in a folder, as [`Experiment::diagnose`] gives them. It is an error if the run is too short to have
/// any, or is of `auto` or of self-play.
pub fn diagnose(folder: impl AsRef<Path>) -> Result<Vec<Finding>> {
    let (folder, name) = (folder.as_ref(), folder.as_ref().display());
    let none = || Error::invalid(format!("{name} is not a run's folder, since it has no {STATUS_FILE}"));
    let status = Status::read(folder)?.ok_or_else(none)?;
    ensure!(folder.join(PROGRESS_FILE).exists(), "the run in {name} wrote no {PROGRESS_FILE}, which a diagnosis reads");
    let evidence = Evidence {
        history: &History::read(folder)?,
        settings: &parse_document(&read_text(&folder.join(CONFIG_FILE), 1 << 20)?)?,
        test: status.test.filter(|_| status.options.is_none_or(|options| options.eval_environment.is_none())),
        is_fine_tuning: status.settings.contains_key(crate::presets::INITIAL_MODEL),
        has_one_learning_curve: has_one_learning_curve(&status.agent, &task_of_model(folder)?),
    };
    ensure!(
        evidence.has_one_learning_curve,
        "the returns of `auto` and of self-play are of several agents, so they have no diagnosis"
    );
    ensure!(
        status.steps >= FEWEST_STEPS,
        "a diagnosis needs {FEWEST_STEPS} steps, and the run in {name} has had {}",
        status.steps
    );
    Ok(evidence.findings())
}

impl Experiment {
    /// The known faults that the run's logs and its last test match. A run whose return rose and stayed there has none, and nor has
    /// one of under 10,000 steps. They are also printed when the run ends.
    pub fn diagnose(&self) -> Result<Vec<Finding>> {
        let (preset, test) = (self.preset(), self.run.record.test());
        let evidence = Evidence {
            history: &self.run.logs.history,
            settings: &parse_document(&preset.config())?,
            test: test.filter(|_| self.options.stored.eval_environment.is_none()).as_ref().map(TestSummary::of),
            is_fine_tuning: preset.has_initial_model(),
            has_one_learning_curve: has_one_learning_curve(preset.name(), preset.task()),
        };
        Ok(evidence.findings())
    }

    /// Prints each finding that has not been printed before, once the run's budget is spent.
    pub(super) fn say_findings(&mut self) -> Result<()> {
        let is_only_a_stage = self.preset().has_stated_budget && self.run.steps() < self.preset().steps();
        if self.options.quiet || is_only_a_stage && self.run.record.test.is_empty() {
            return Ok(());
        }
        for finding in self.diagnose()? {
            if self.said_symptoms.insert(finding.symptom) {
                self.say(format!("diagnosis, {finding}"));
            }
        }
        Ok(())
    }
}
