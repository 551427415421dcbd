//! Finds the files of the runs under some paths.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::error::ensure;
use crate::logging::MONITOR_FILE;
use crate::run_files::STATUS_FILE;
use crate::{Error, Result};

/// The files in one folder, before they are read.
pub(super) struct RunFiles {
    pub path: PathBuf,
    /// The names of the folders that lead to it, starting with the one that was given.
    pub names: Vec<String>,
    pub monitors: Vec<PathBuf>,
}

/// Finds runs in the order of the paths, and by name under each. A folder that cannot be listed is an error in its place.
pub(super) fn find(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Result<RunFiles>>> {
    let (mut found, mut indices, mut seen) = (Vec::new(), BTreeMap::new(), HashSet::new());
    for root in paths {
        let (root, mut holds_runs) = (root.as_ref(), false);
        let whole = |path: &Path| path.canonicalize().map_err(|cause| Error::io("read", path, cause));
        let top =
            if root.is_file() { whole(root)?.parent().map(Path::to_owned).unwrap_or_default() } else { whole(root)? };
        let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_replaced(entry)) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(cause) => {
                    // A run that is going on replaces its files, and a link may lead nowhere.
                    if let Some(io) = cause.io_error().filter(|io| io.kind() != std::io::ErrorKind::NotFound) {
                        found.push(Err(Error::io("read", cause.path().unwrap_or(root), io)));
                        holds_runs = true;
                    }
                    continue;
                }
            };
            let (name, is_given) = (entry.file_name().to_string_lossy().to_lowercase(), entry.depth() == 0);
            // macOS leaves `._NAME` beside a file, and Excel `~$NAME`.
            let is_monitor =
                name != STATUS_FILE && (is_given || name.ends_with(MONITOR_FILE) && !name.starts_with(['.', '~']));
            if !entry.file_type().is_file() || !is_monitor && name != STATUS_FILE {
                continue;
            }
            holds_runs = true;
            if !seen.insert(whole(entry.path())?) {
                continue;
            }
            let folder = entry.path().parent().unwrap_or(root);
            let is_alone = is_given && !name.ends_with(MONITOR_FILE) && name != STATUS_FILE;
            let path = if is_alone { entry.path() } else { folder }.to_owned();
            let index = *indices.entry(path.clone()).or_insert_with(|| {
                let below = folder.strip_prefix(root).into_iter().flat_map(Path::iter);
                let names =
                    top.file_name().into_iter().chain(below).chain(entry.path().file_stem().filter(|_| is_alone));
                let names = names.map(|name| name.to_string_lossy().into_owned()).collect();
                found.push(Ok(RunFiles { path, names, monitors: Vec::new() }));
                found.len() - 1
            });
            if let (Ok(run), true) = (&mut found[index], is_monitor) {
                run.monitors.push(entry.into_path());
            }
        }
        ensure!(holds_runs, "{} holds no run: there is no {STATUS_FILE} or *{MONITOR_FILE} under it", root.display());
    }
    ensure!(!found.is_empty(), "a report needs a folder of runs");
    Ok(found)
}

/// Whether a folder is a run that `train --fresh` has moved aside, as `NAME.replaced-1`.
fn is_replaced(entry: &DirEntry) -> bool {
    let number = entry.path().extension().and_then(|end| end.to_str()?.strip_prefix("replaced-"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}
