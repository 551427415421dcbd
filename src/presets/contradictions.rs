//! Settings of the network that would be ignored, because another takes their place.

use toml::{Table, Value};

use crate::approximation::{CustomTrunk, Role};
use crate::{Error, Result};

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
    let refuse = |winner: String, replaced: &[&str]| match replaced.iter().find(|key| is_on(key) && is_chosen(key)) {
        Some(key) => {
            let off = if settings[*key].is_bool() { "false" } else { "[]" };
            Err(Error::invalid(format!(
                "{winner} takes the place of `{key}`, and both are given; leave one out, or set {key}={off}"
            )))
        }
        None => Ok(()),
    };
    // A trunk for the actor alone, or for the critic alone, leaves those settings to the other.
    if let Some((_, trunk)) = trunks.iter().find(|(role, _)| *role == Role::Both) {
        refuse(format!("the trunk `{}`", trunk.name()), &REPLACED_BY_A_TRUNK)?;
    }
    REPLACEMENTS
        .iter()
        .filter(|(key, _)| is_on(key))
        .try_for_each(|(key, replaced)| refuse(format!("`{key}`"), replaced))
}
