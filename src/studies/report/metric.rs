//! Puts any logged number in the place of a run's returns.

use super::monitor::{Episode, MAX_MAGNITUDE};
use super::runs::ReportedRun;
use crate::Result;
use crate::logging::ProgressTable;
use crate::studies::metric::{column_named, test_column};

/// Gives the column that `name` stands for. It is an error if no run has one.
pub(super) fn replace_returns(runs: Vec<&mut ReportedRun>, name: &str) -> Result<String> {
    let tables = runs.iter().map(|run| ProgressTable::read(&run.path)).collect::<Result<Vec<_>>>()?;
    let column = column_named(name, &tables)?;
    let of_test = test_column(&column);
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
