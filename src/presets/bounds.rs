//! The setting that says how a task's huge bounds are read.

use serde::{Deserialize, Serialize};
use toml::Table;

use crate::Result;
use crate::environments::Task;
use crate::settings::from_table;

pub(super) const OPEN_HUGE_BOUNDS: &str = "open_huge_bounds";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct BoundSettings {
    /// Take a bound such as the largest float for no bound. Runs from before this setting scaled actions and images to it.
    #[serde(default)]
    pub open_huge_bounds: bool,
}

/// Gives each task the spaces that its agent is made for. Where that could change none, `settings` lose the setting, so
/// that it is no part of the run's identity.
pub(super) fn open<'a>(tasks: impl Iterator<Item = &'a mut Task>, settings: &mut Table) -> Result<()> {
    let (opens, mut matters) = (from_table::<BoundSettings>(settings)?.open_huge_bounds, false);
    for task in tasks {
        // Of observations, only images are scaled by their bounds.
        let images = task.observation_space.has_images().then_some(&mut task.observation_space);
        for space in images.into_iter().chain([&mut task.action_space]) {
            let opened = space.with_huge_bounds_open();
            matters |= opened != *space;
            if opens {
                *space = opened;
            }
        }
    }
    if !matters {
        settings.remove(OPEN_HUGE_BOUNDS);
    }
    Ok(())
}
