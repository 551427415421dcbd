//! Model files: what an agent has learned, and all that it takes to make that agent again.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::facts::FactSettings;
use crate::agents::Body;
use crate::checkpoint::{OpenFile, Scope, Snapshot};
use crate::environments::{Part, Task, limit_hint};
use crate::error::ensure;
use crate::host::by_interface;
use crate::run_files::{CHECKPOINT_FOLDER, MODEL_FILE};
use crate::settings::from_table;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Description {
    /// As in `atari/dqn`.
    pub preset: String,
    #[serde(flatten)]
    pub task: Task,
    pub settings: Table,
    pub custom_trunks: Vec<String>,
}

impl Description {
    /// Whether `other` differs from its task in nothing but the most members of sets, and so the options that pick one. No weight
    /// depends on those.
    pub fn resizes_to(&self, other: &Task) -> bool {
        let outline = |task: &Task| {
            let facts = from_table::<FactSettings>(&self.settings).ok()?.of(task).ok()?;
            let of_part = |part: &Part| {
                let member_size = facts.padded_size(part.name()).or(part.space().set_sizes().map(|[_, size]| size));
                (part.name().to_owned(), member_size.ok_or_else(|| part.space().to_string()))
            };
            let (parts, actions) = (task.observation_space.as_dictionary(), &task.action_space);
            let mut others = Vec::from_iter(actions.choice_sizes());
            facts.picks.iter().for_each(|pick| others[pick.choice] -= pick.members);
            let outline = Vec::from_iter(parts.parts().iter().map(of_part));
            outline.iter().any(|(_, size)| size.is_ok()).then(|| (outline, others, actions.axes()))
        };
        outline(&self.task).is_some_and(|own| Some(own) == outline(other))
    }

    /// Lists the settings that matter and are not the same `here`.
    pub fn differences_from(&self, here: &Self, matters: impl Fn(&str) -> bool) -> String {
        let differences = self.settings.iter().filter(|(key, _)| matters(key)).filter_map(|(key, there)| {
            let here = here.settings.get(key).filter(|&here| here != there)?;
            Some(format!("`{key}` is {there} there and {here} here"))
        });
        Vec::from_iter(differences).join(", ")
    }
}

#[derive(Clone, Debug)]
pub(super) struct Model {
    path: PathBuf,
    pub description: Description,
    weights: Snapshot,
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let path = model_file(path)?;
        Self::of(Snapshot::load(&path)?, path)
    }

    /// Reads the description out of a model's snapshot. Errors call the model `path`.
    pub fn of(mut weights: Snapshot, path: PathBuf) -> Result<Self> {
        let description = weights.take_description(Scope::Model).map_err(|error| error.context(path.display()))?;
        Ok(Self { path, description, weights })
    }

    pub fn checksum(&self) -> u32 {
        self.weights.checksum()
    }

    /// Puts the model's path in front of an error.
    pub fn in_context(&self, error: Error) -> Error {
        error.context(self.path.display())
    }

    /// Puts the weights into the agent that `description` describes, and returns their checksum.
    pub fn restore(self, description: &Description, body: &mut Body) -> Result<u32> {
        let Self { path, description: saved, weights } = self;
        let (path, task) = (path.display(), &description.task);
        let fits = saved.task.is_shaped_like(task) || saved.resizes_to(task);
        let hint = limit_hint(&saved.task.observation_space, &task.observation_space);
        ensure!(fits, "{path} is for {}, but this is {task}{hint}", saved.task);
        if let Some(difference) = saved.task.change_of_meaning(task) {
            return Err(Error::invalid(format!(
                "{path} would act otherwise on this task: {difference}; give the task the spaces that the model had"
            )));
        }
        ensure!(
            saved.custom_trunks == description.custom_trunks,
            "{path} was saved with the custom trunks {:?}, and this agent has {:?}; {}",
            saved.custom_trunks,
            description.custom_trunks,
            by_interface(
                "give the same by `--network`, in the program that has them",
                "give the same to `PresetBuilder::trunk`, and load with `PresetBuilder::saved`",
                "only the Rust program that has them can use it"
            )
        );
        let checksum = weights.checksum();
        let mut misfit = format!("{path}, a model of {}, does not fit this agent", saved.preset);
        let differences = saved.differences_from(description, |key| !is_run_setting(key));
        if !differences.is_empty() {
            misfit += &format!(" ({differences})");
        }
        weights.restore(body).map_err(|error| error.context(misfit))?;
        // The deviation is among the weights, so another `initial_log_std` must move it, or would be ignored.
        let log_stds = [&saved, description].map(|own| own.settings.get("initial_log_std").and_then(Value::as_float));
        if let ([Some(there), Some(here)], Some(actor)) = (log_stds, body.agent.acting_network())
            && there != here
            && saved.preset == description.preset
            && task.action_space.axes() > 0
        {
            actor.map_last_constant(
                |learned| if here < there { learned.min(here as f32) } else { learned.max(here as f32) },
            )?;
        }
        let activations = saved.differences_from(description, |key| key == "activation");
        if !activations.is_empty() {
            crate::error::warn(format!("{path} will not act as it did, since {activations}"));
        }
        Ok(checksum)
    }
}

/// A run's folder stands for its latest model.
fn model_file(path: &Path) -> Result<PathBuf> {
    let (folder, path) = (path.display(), if path.is_dir() { path.join(MODEL_FILE) } else { path.to_owned() });
    ensure!(
        path.exists() || !path.with_file_name(CHECKPOINT_FOLDER).is_dir() || !path.ends_with(MODEL_FILE),
        "the run in {folder} has no model yet; one is written with each checkpoint after the first step"
    );
    Ok(path)
}

/// The task of a model, whose weights are checked for damage and never held in memory.
pub(crate) fn task_of_model(path: &Path) -> Result<Task> {
    let path = model_file(path)?;
    let file = OpenFile::new(&path)?;
    file.verify()?;
    Ok(Model::of(file.snapshot, path)?.description.task)
}

/// Whether a setting belongs to one run, and so does not come along with its model.
pub(super) fn is_run_setting(key: &str) -> bool {
    ["seed", "steps", "schedule_steps", "fine_tuning_steps"].contains(&key)
}
