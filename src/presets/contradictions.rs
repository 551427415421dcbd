//! Settings of the network that would be ignored, because another takes their place.

use toml::{Table, Value};

use crate::Result;
use crate::approximation::{CustomTrunk, Role};
use crate::error::ensure;

/// Each setting, with the settings that it replaces.
const REPLACEMENTS: [(&str, &[&str]); 2] =
    [("layers", &["convolutions", "fit_convolutions"]), ("convolutions", &["fit_convolutions"])];
const REPLACED_BY_A_TRUNK: [&str; 4] = ["layers", "convolutions", "fit_convolutions", "hidden_layers"];

/// Refuses a value of the user's that another setting would replace. `is_chosen` tells the user's values from the preset's, which give way.
pub(super) fn check(settings: &Table, trunks: &[(Role, CustomTrunk)], is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let is_on = |key: &str| match settings.get(key) {
        Some(Value::Array(values)) => !values.is_empty(),
        other => other.and_then(Value::as_bool).unwrap_or(false),
    };
    // A trunk for the actor alone, or for the critic alone, leaves those settings to the other.
    let trunk = trunks.iter().find(|(role, _)| *role == Role::Both);
    let trunk = trunk.map(|(_, trunk)| (format!("the trunk `{}`", trunk.name()), &REPLACED_BY_A_TRUNK[..]));
    let others = REPLACEMENTS.into_iter().filter(|(key, _)| is_on(key));
    for (winner, replaced) in trunk.into_iter().chain(others.map(|(key, replaced)| (format!("`{key}`"), replaced))) {
        for key in replaced {
            let off = if settings.get(*key).is_some_and(Value::is_bool) { "false" } else { "[]" };
            ensure!(
                !(is_on(key) && is_chosen(key)),
                "{winner} takes the place of `{key}`, and both are given; leave one out, or set {key}={off}"
            );
        }
    }
    Ok(())
}
