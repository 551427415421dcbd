//! How long the run in a folder is, which the hash in the folder's name does not say.

use std::path::Path;

use super::Status;
use crate::presets::Preset;
use crate::run_files::CONFIG_FILE;
use crate::settings::{parse_document, read_text};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Length {
    pub budget: u64,
    pub schedule_steps: u64,
    /// Whether the run began under shorter schedules.
    is_stretched: bool,
}

impl Length {
    pub fn of(preset: &Preset) -> Self {
        Self { budget: preset.steps(), schedule_steps: preset.schedule_steps(), is_stretched: false }
    }

    /// `None` if the folder holds no run. One that a study has announced and not begun has a status and no settings file.
    pub fn stored(folder: &Path, status: Option<&Status>) -> Option<Self> {
        let config = read_text(&folder.join(CONFIG_FILE), 1 << 20).and_then(|text| parse_document(&text)).ok();
        let configured = |key: &str| u64::try_from(config.as_ref()?.get(key)?.as_integer()?).ok();
        let budget = status.map(|status| status.budget).or_else(|| configured("steps"))?;
        let announced = || status?.settings.get("schedule_steps")?.parse().ok();
        let schedule_steps = configured("schedule_steps").or_else(announced).unwrap_or(budget);
        let first_call = status.and_then(|status| status.first_call);
        let is_stretched = first_call.is_some_and(|call| call.schedule_steps != schedule_steps);
        Some(Self { budget, schedule_steps, is_stretched })
    }

    /// Whether the run has had schedules of this length from its start.
    pub fn has_schedules_over(self, steps: u64) -> bool {
        !self.is_stretched && self.schedule_steps == steps
    }

    /// Whether a run of this length, trained on, ends as one that had `wanted` from its start.
    pub fn leads_to(self, wanted: Self) -> bool {
        self.has_schedules_over(wanted.schedule_steps) && self.budget <= wanted.budget
    }
}
