//! What makes two runs the same run: the task, and every setting that shapes learning.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::presets::Preset;

const PYTHON_OBJECTS: &str = "options.python_objects";

/// Each value is kept as the text that an error shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub settings: BTreeMap<String, String>,
    /// The present length of the run's schedules.
    pub schedule_steps: u64,
    /// Their length in the preset that the run was made from, before any call of `train` stretched them.
    pub preset_schedule_steps: Option<u64>,
    /// The value of each added setting that leaves it out of `settings`.
    #[serde(skip)]
    former: BTreeMap<String, String>,
}

impl Identity {
    pub fn of(preset: &Preset, environment: &EnvironmentFactory) -> Result<Self> {
        let as_text =
            |table: toml::Table| BTreeMap::from_iter(table.into_iter().map(|(key, value)| (key, value.to_string())));
        let (mut settings, former) = (as_text(preset.identity()?), as_text(preset.former_values()));
        settings.retain(|key, value| former.get(key) != Some(value));
        settings.extend(environment.options().iter().map(|(key, value)| (format!("options.{key}"), value.to_string())));
        settings.insert("environment".to_owned(), environment.name().to_owned());
        settings.insert("observations".to_owned(), environment.observation_space().outline());
        settings.insert("actions".to_owned(), environment.action_space().to_string());
        let schedule_steps = preset.schedule_steps();
        Ok(Self { settings, schedule_steps, preset_schedule_steps: Some(schedule_steps), former })
    }

    pub fn hash(&self) -> u32 {
        let lines = String::from_iter(self.settings.iter().map(|(key, value)| format!("{key}={value}\n")));
        crc32c::crc32c(lines.as_bytes())
    }

    /// Whether these are the same settings, though they may spell out some that are at their former values.
    pub fn is_written_as(&self, settings: &BTreeMap<String, String>) -> bool {
        settings.iter().filter(|&(key, value)| self.former.get(key) != Some(value)).eq(&self.settings)
    }

    /// How a saved run differs from this one in anything but its length, as in "`seed` is 1 there and 2 here".
    pub fn differences_from(&self, saved: &Self) -> Vec<String> {
        let mut theirs = saved.settings.clone();
        // Release 0.1.1 did not record which options were Python's own objects.
        if let Some(objects) = self.settings.get(PYTHON_OBJECTS).filter(|_| saved.preset_schedule_steps.is_none()) {
            theirs.insert(PYTHON_OBJECTS.to_owned(), objects.clone());
        }
        // A task may have moved to another family since. The settings say whether it is the same run.
        let agent =
            |all: &BTreeMap<String, String>| all.get("preset")?.split_once('/').map(|(_, agent)| agent.to_owned());
        if agent(&theirs).is_some() && agent(&theirs) == agent(&self.settings) {
            theirs.insert("preset".to_owned(), self.settings["preset"].clone());
        }
        let keys = match ["environment", "preset"].into_iter().find(|&key| self.settings.get(key) != theirs.get(key)) {
            // Everything else would differ too.
            Some(key) => BTreeSet::from([key]),
            None => self.settings.keys().chain(theirs.keys()).map(String::as_str).collect(),
        };
        let difference = |key: &str| {
            let [there, here] = [&theirs, &self.settings]
                .map(|all| all.get(key).or(self.former.get(key)).map_or("not set", String::as_str));
            (there != here).then(|| format!("`{key}` is {there} there and {here} here"))
        };
        keys.into_iter().filter(|&key| key != "schedule_steps").filter_map(difference).collect()
    }
}
