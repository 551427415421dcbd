//! Starting a run's replay buffer with that of an earlier run.

use std::path::Path;

use super::facts::FactSettings;
use super::model::{Description, Model};
use crate::agents::Body;
use crate::checkpoint::Store;
use crate::error::ensure;
use crate::policies::{NoveltySettings, Preprocessing};
use crate::run_files::CHECKPOINT_FOLDER;
use crate::settings::from_table;
use crate::settings::to_table;
use crate::{Error, Result};

/// Where a run's checkpoint has the buffer of an agent with an `OffPolicyCore`.
const PLACE: &str = "body.agent.replay";
/// With preprocessing, these settings decide what a buffer holds and where.
const SETTINGS_OF_REPLAY: [&str; 5] =
    ["n_envs", "replay_buffer_size", "prioritized", "priority_exponent", "hindsight_goals"];
/// These settings of preprocessing apply only as transitions are drawn.
const APPLIED_LATER: [&str; 2] = ["return_scale", "max_scaled_reward"];

/// Fills the agent's buffer from the checkpoint in a run's folder. `weights` is the checksum of the model that the agent
/// starts from. Returns what tells that buffer from others.
pub(super) fn restore(
    folder: &Path,
    description: &Description,
    weights: Option<u32>,
    body: &mut Body,
) -> Result<String> {
    let (run, what) = (folder.display(), format!("the replay of {}", folder.display()));
    let no_buffer = || Error::invalid(format!("this agent has no replay buffer for {what}; an off-policy one has"));
    let buffer = body.agent.replay().ok_or_else(no_buffer)?;
    ensure!(description.task.game.is_none(), "a game for several players cannot start from another run's replay");
    let is_run = folder.join(CHECKPOINT_FOLDER).is_dir();
    ensure!(
        is_run,
        "{run} is not a run's folder; to take a replay along, name the folder that holds `{CHECKPOINT_FOLDER}`"
    );
    let model = Model::read(folder)?;
    let Description { task, settings, preset, .. } = &model.description;
    ensure!(settings.contains_key("replay_buffer_size"), "the run in {run} is of {preset}, which keeps no replay");
    task.ensure_steps_serve(&description.task, &what)?;
    if let Some(difference) = task.change_of_meaning(&description.task) {
        return Err(Error::invalid(format!("{what} is of another task: {difference}")));
    }
    let preprocessing = to_table(&Preprocessing::default())?;
    let matters = |key: &str| {
        SETTINGS_OF_REPLAY.contains(&key) || preprocessing.contains_key(key) && !APPLIED_LATER.contains(&key)
    };
    let differences = model.description.differences_from(description, matters);
    ensure!(differences.is_empty(), "{what} was kept under other settings: {differences}");
    let [there, here] = [settings, &description.settings].map(from_table::<FactSettings>);
    ensure!(there? == here?, "{what} was kept under other `sets`, `picks`, `privileged` or `limits`");
    let [there, here] = [settings, &description.settings].map(from_table::<NoveltySettings>);
    let keeps_bonuses = there? == NoveltySettings::default() || here? != NoveltySettings::default();
    ensure!(
        keeps_bonuses,
        "{what} has bonuses for novelty, so this run needs `novelty` too; `linear(1, 0, 1)` gives them no weight"
    );
    let is_there = Store::restore_part(&folder.join(CHECKPOINT_FOLDER), PLACE, buffer)?;
    ensure!(is_there, "{run} has no checkpoint with a replay buffer");
    if weights != Some(model.checksum()) {
        buffer.forget_hidden_states();
    }
    Ok(format!("{} steps, {:08x}", buffer.len(), model.checksum()))
}
