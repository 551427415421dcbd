//! Checks a file that a command is to write, before the work and so that nothing else is lost to it.

use std::path::Path;

use crate::checkpoint::{Scope, Snapshot, unfinished_file};
use crate::error::ensure;
use crate::experiments::is_record_of_a_run;
use crate::{Error, Result};

/// An earlier file of the same kind may be replaced. `kind` is `None` for what is not one of our safetensors files.
pub(crate) fn check(path: &Path, kind: Option<Scope>) -> Result<()> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name} is a folder; give the name of a file");
    ensure!(!is_record_of_a_run(path), "{name} is part of a run's record; choose another name");
    if let Some(found) = Snapshot::load(path).ok().map(|snapshot| snapshot.scope()) {
        ensure!(Some(found) == kind, "{name} holds a {found}, which would be lost; choose another name");
    }
    unfinished_file(path).map(drop).map_err(|cause| Error::io("write", path, cause))
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
