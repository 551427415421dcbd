//! The settings of a stock algorithm, when an algorithm of the user's own holds them and may not read them all.

use toml::Table;

use super::recipe::Recipe;
use crate::agents::{Algorithm, CommonHyperparameters, OffPolicyHyperparameters, OnPolicyHyperparameters};
use crate::environments::Task;
use crate::error::{ensure, warn};
use crate::settings::{from_table, to_table};
use crate::{Error, Result};

/// The names of the settings that belong to the algorithm alone. The library's helpers read all the others.
pub(super) fn own_settings<H: Algorithm>(settings: &Table) -> Result<Vec<String>> {
    let shared = [
        from_table::<CommonHyperparameters>(settings).and_then(|shared| to_table(&shared)),
        from_table::<OffPolicyHyperparameters>(settings).and_then(|shared| to_table(&shared)),
        from_table::<OnPolicyHyperparameters>(settings).and_then(|shared| to_table(&shared)),
    ];
    let all = to_table(&from_table::<H>(settings)?)?.into_iter().map(|(key, _)| key);
    Ok(all.filter(|key| !shared.iter().flatten().any(|shared| shared.contains_key(key))).collect())
}

/// Refuses a borrowed setting that is not as in the stock preset, unless it is among those that the agent has `read`.
pub(super) fn check(recipe: &Recipe, task: &Task, read: Option<&[String]>) -> Result<()> {
    let Recipe { stock: Some(_), borrowed, .. } = recipe else { return Ok(()) };
    let (agent, settings) = (recipe.agent_name(), recipe.settings(task));
    let changed = borrowed.iter().filter(|key| !recipe.is_unedited(task, key));
    let changed = changed.filter_map(|key| Some((key, settings.get(key)?)));
    let Some(read) = read else {
        for (key, _) in changed.filter(|(_, value)| value.is_bool()) {
            warn(format!(
                "`{key}` is a switch of the stock agent, and does nothing unless `{agent}` reads it; \
                 `Algorithm::borrowed_settings` says which it reads"
            ));
        }
        return Ok(());
    };
    if let Some(unknown) = read.iter().find(|key| !settings.contains_key(*key)) {
        return Err(Error::unknown(format!("`{agent}` borrows an unknown setting, `{unknown}`"), unknown, borrowed));
    }
    for (key, value) in changed {
        let is_read = read.contains(key);
        ensure!(is_read, "`{agent}` never reads `{key}`, so {key}={value} would change nothing; leave it out");
    }
    Ok(())
}
