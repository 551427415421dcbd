//! Which column of a run's logs a metric's name stands for.

use std::collections::BTreeSet;
use std::path::Path;

use crate::environments::SUCCESS;
use crate::logging::ProgressTable;
use crate::{Error, Result};

/// What may be left out of a name, in the order in which they are tried.
const PREFIXES: [&str; 6] = ["", "rollout/step_info/", "rollout/info/", "custom/", "parameters/", "rollout/"];

/// The column that `name` stands for. It is an error if none of the tables has one.
pub(super) fn column_named(name: &str, tables: &[ProgressTable]) -> Result<String> {
    let known = BTreeSet::from_iter(tables.iter().flat_map(ProgressTable::names));
    // Whether an episode has succeeded is known only at its end.
    let prefixes = SUCCESS.contains(&name).then_some("rollout/info/").into_iter().chain(PREFIXES);
    // An evaluation's table has its own names for these two.
    let aliases = [("return", "rollout/ep_rew_mean"), ("length", "rollout/ep_len_mean")];
    let alias = aliases.into_iter().find(|&(alias, _)| alias == name).map(|(_, column)| column.to_owned());
    let mut columns = prefixes.map(|prefix| format!("{prefix}{name}")).chain(alias);
    columns.find(|column| known.contains(&column[..])).ok_or_else(|| {
        let short = known
            .iter()
            .map(|known| PREFIXES[1..].iter().find_map(|prefix| known.strip_prefix(prefix)).unwrap_or(known));
        Error::unknown(format!("no run has logged `{name}`"), name, BTreeSet::from_iter(short))
    })
}

/// The column under which a test logs the same number, if it can.
pub(super) fn test_column(column: &str) -> Option<String> {
    let name = ["rollout/", "eval/", "test/"].iter().find_map(|stage| column.strip_prefix(stage))?;
    // Stable-Baselines3 names these two differently in training and in tests, and our logs keep its names.
    let name = match name {
        "ep_rew_mean" => "mean_reward",
        "ep_len_mean" => "mean_ep_length",
        _ => name,
    };
    Some(format!("test/{name}"))
}

/// For the run in each folder, the metric in its last test, or else the metric's last value in training.
pub(super) fn final_values(name: &str, folders: &[&Path]) -> Result<Vec<Option<f64>>> {
    let tables = folders.iter().map(|folder| ProgressTable::read(folder)).collect::<Result<Vec<_>>>()?;
    let column = column_named(name, &tables)?;
    let of_test = test_column(&column).filter(|test| tables.iter().any(|table| table.names().any(|own| own == test)));
    let column = of_test.unwrap_or(column);
    let last = |table: &ProgressTable| Some(table.column(&column).last()?.1).filter(|value| value.is_finite());
    Ok(tables.iter().map(last).collect())
}
