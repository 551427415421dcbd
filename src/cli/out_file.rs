//! The file that a command is to write.

use std::path::Path;

// Commands check before their work, so that none is done in vain.
pub(crate) use crate::run_files::check_overwrite as check;

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
