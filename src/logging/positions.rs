//! How far a folder's logs had come at a checkpoint, so that they can be cut back to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{MONITOR_FILE, PROGRESS_FILE, monitor, progress_csv, tensorboard};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogPositions {
    /// The lengths of the files that only ever grow at their ends.
    lengths: BTreeMap<String, u64>,
    /// The rows and columns of `progress.csv`, which is rewritten when it gains a column.
    table: Option<(usize, usize)>,
    /// The number of metric columns that `monitor.csv` had.
    #[serde(default)]
    metrics: usize,
}

fn growing_logs(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(|cause| Error::io("read", folder, cause))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Ok(names.filter(|name| name == MONITOR_FILE || tensorboard::is_event_file(name)).collect())
}

fn monitor_metrics(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(MONITOR_FILE);
    if path.exists() { monitor::metrics_in(&path) } else { Ok(Vec::new()) }
}

impl LogPositions {
    /// Flushes the logs to the disk, and notes where each ends.
    pub fn of(folder: &Path) -> Result<Self> {
        let synced_length = |path: &Path| {
            let length = |file: File| file.sync_all().and_then(|()| Ok(file.metadata()?.len()));
            File::options().append(true).open(path).and_then(length).map_err(|cause| Error::io("write", path, cause))
        };
        let logs = growing_logs(folder)?;
        let lengths = logs.iter().map(|name| Ok((name.clone(), synced_length(&folder.join(name))?)));
        let table = folder.join(PROGRESS_FILE);
        let table =
            if table.exists() { Some(synced_length(&table).and_then(|_| progress_csv::size(&table))?) } else { None };
        Ok(Self { lengths: lengths.collect::<Result<_>>()?, table, metrics: monitor_metrics(folder)?.len() })
    }

    /// Removes what has been logged since. A log that has been deleted, or is already shorter, is left so.
    pub fn cut_back(&self, folder: &Path) -> Result<()> {
        if let Some((kept, [_, ..])) = monitor_metrics(folder)?.split_at_checked(self.metrics) {
            monitor::set_metrics(&folder.join(MONITOR_FILE), kept)?;
        }
        for name in growing_logs(folder)? {
            let path = folder.join(&name);
            let cut = || match self.lengths.get(&name) {
                None => std::fs::remove_file(&path),
                Some(&length) if path.metadata()?.len() > length => {
                    File::options().write(true).open(&path)?.set_len(length)
                }
                Some(_) => Ok(()),
            };
            cut().map_err(|cause| Error::io("cut back", &path, cause))?;
        }
        let path = folder.join(PROGRESS_FILE);
        match self.table {
            _ if !path.exists() => Ok(()),
            Some(size) => progress_csv::reshape(&path, size, None),
            None => std::fs::remove_file(&path).map_err(|cause| Error::io("cut back", &path, cause)),
        }
    }
}
