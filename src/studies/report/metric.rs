//! Puts any logged number in the place of a run's returns.

use std::collections::BTreeSet;

use super::monitor::{Episode, MAX_MAGNITUDE};
use super::runs::ReportedRun;
use crate::environments::SUCCESS;
use crate::logging::ProgressTable;
use crate::{Error, Result};

/// What may be left out of a name, in the order in which they are tried.
const PREFIXES: [&str; 6] = ["", "rollout/step_info/", "rollout/info/", "custom/", "parameters/", "rollout/"];

/// Gives the column that `name` stands for. It is an error if no run has one.
pub(super) fn replace_returns(runs: Vec<&mut ReportedRun>, name: &str) -> Result<String> {
    let tables = runs.iter().map(|run| ProgressTable::read(&run.path)).collect::<Result<Vec<_>>>()?;
    let known = BTreeSet::from_iter(tables.iter().flat_map(ProgressTable::names));
    // Whether an episode has succeeded is known only at its end.
    let prefixes = SUCCESS.contains(&name).then_some("rollout/info/").into_iter().chain(PREFIXES);
    let mut columns = prefixes.map(|prefix| format!("{prefix}{name}"));
    let Some(column) = columns.find(|column| known.contains(&column[..])) else {
        let short = known
            .iter()
            .map(|known| PREFIXES[1..].iter().find_map(|prefix| known.strip_prefix(prefix)).unwrap_or(known));
        return Err(Error::unknown(format!("no run has logged `{name}`"), name, BTreeSet::from_iter(short)));
    };
    let of_test = column.strip_prefix("rollout/").or(column.strip_prefix("eval/")).map(|name| format!("test/{name}"));
    for (run, table) in runs.into_iter().zip(&tables) {
        let values =
            |column: &str| Vec::from_iter(table.column(column).filter(|(_, value)| value.abs() <= MAX_MAGNITUDE));
        let times = values("time/time_elapsed");
        let time = |step| {
            times.get(times.partition_point(|&(at, _)| at < step)).or(times.last()).map_or(0.0, |&(_, time)| time)
        };
        let point = |(step, value)| Episode { total_reward: value, length: 0.0, step: step as f64, time: time(step) };
        run.episodes = values(&column).into_iter().map(point).collect();
        run.n_envs = 1;
        run.training_mean = run.episodes.last().map(|last| last.total_reward);
        run.test_mean =
            of_test.as_deref().filter(|_| run.test_mean.is_some()).and_then(|name| Some(values(name).last()?.1));
    }
    Ok(column)
}
