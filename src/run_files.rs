//! The names of a run's files, and the check that keeps anything else from being written over them.

use std::path::Path;

use crate::checkpoint::{Scope, Snapshot, Store, unfinished_file};
use crate::error::ensure;
use crate::logging::{MONITOR_FILE, PROGRESS_FILE, is_event_file};
use crate::{Error, Result};

/// The latest model.
pub(crate) const MODEL_FILE: &str = "model.safetensors";
pub(crate) const BEST_FILE: &str = "best.safetensors";
pub(crate) const CONFIG_FILE: &str = "config.toml";
/// The settings of the agent that `auto` has chosen.
pub(crate) const WINNER_FILE: &str = "winner.toml";
pub(crate) const MANIFEST_FILE: &str = "manifest.json";
pub(crate) const STATUS_FILE: &str = "status.json";
pub(crate) const CHECKPOINT_FOLDER: &str = "checkpoint";

/// The file of the model that a run had after so many steps.
pub(crate) fn numbered_model(steps: u64) -> String {
    format!("model-{steps}.safetensors")
}

pub(crate) fn holds_a_checkpoint(folder: &Path) -> bool {
    Store::main_file(&folder.join(CHECKPOINT_FOLDER)).exists()
}

/// Refuses a path at which something would be lost, or that cannot be written. An earlier file of the same kind may be replaced.
/// `kind` is `None` for what is not one of our safetensors files.
pub(crate) fn check_overwrite(path: &Path, kind: Option<Scope>) -> Result<()> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name} is a folder; give the name of a file");
    ensure!(!is_record_of_a_run(path), "{name} is part of a run's record; choose another name");
    if let Some(found) = Snapshot::load(path).ok().map(|snapshot| snapshot.scope) {
        ensure!(Some(found) == kind, "{name} holds a {found}, which would be lost; choose another name");
    }
    unfinished_file(path).map(drop).map_err(|cause| Error::io("write", path, cause))
}

/// Whether this is, or would be, one of a run's own files, or another library's monitor.
fn is_record_of_a_run(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let number = name.strip_prefix("model-").and_then(|rest| rest.strip_suffix(".safetensors"));
    let is_ours = [CONFIG_FILE, MANIFEST_FILE, MODEL_FILE, PROGRESS_FILE, BEST_FILE, STATUS_FILE, WINNER_FILE]
        .contains(&&*name)
        || number.is_some_and(|number| number.parse::<u64>().is_ok())
        || is_event_file(&name);
    is_ours && (folder.join(STATUS_FILE).exists() || holds_a_checkpoint(&folder))
        || folder.ends_with(CHECKPOINT_FOLDER) && Store::main_file(&folder).exists()
        || name.ends_with(MONITOR_FILE) && path.exists()
}
