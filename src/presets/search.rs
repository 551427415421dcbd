//! The preset `alphazero`, and what an agent that searches needs of its task and its settings.

use toml::Table;

use super::{GameSettings, PresetBuilder};
use crate::agents::AlphaZeroHyperparameters;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::policies::{NoveltySettings, Preprocessing};
use crate::settings::{from_table, to_table};
use crate::{Error, Result};

pub(crate) const ALPHAZERO: &str = "alphazero";

/// The settings of preprocessing and of games that a search can have. The others need an episode's history, or a pool.
const ALLOWED: [&str; 7] = ["grey", "resize", "max_image_size", "scale_images", "unit_free", "observe_seat", "ladder"];

/// Gumbel AlphaZero: self-play with search, for a zero-sum game of two that can be
/// [cloned](crate::environments::MultiAgentEnvironment::try_clone).
pub fn alphazero() -> PresetBuilder<AlphaZeroHyperparameters> {
    PresetBuilder::built_in(ALPHAZERO)
}

/// Refuses a task that the agent of this `name` cannot search, and settings that it would ignore.
pub(super) fn check(name: &str, environment: &EnvironmentFactory, settings: &Table) -> Result<()> {
    let advice = |cause| Error::invalid(format!("`{name}` cannot search here, since {cause}; `ppo` fits"));
    environment.ensure_searchable().map_err(advice)?;
    environment.check_search()?;
    let none = Table::new();
    let defaults = [
        to_table(&Preprocessing::default())?,
        to_table(&GameSettings::default())?,
        to_table(&from_table::<NoveltySettings>(&none)?)?,
        to_table(&from_table::<super::facts::FactSettings>(&none)?)?,
    ];
    for (key, default) in defaults.into_iter().flatten().filter(|(key, _)| !ALLOWED.contains(&&**key)) {
        let is_default = settings.get(&key).is_none_or(|value| *value == default);
        ensure!(is_default, "`{name}` plays both sides and values each position by itself, so it cannot have `{key}`");
    }
    Ok(())
}
