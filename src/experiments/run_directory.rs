//! Where a run's folder is, and moving an old one out of the way.

use std::path::{Path, PathBuf};

use super::Status;
use super::identity::Identity;
use crate::checkpoint::Store;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::presets::Preset;
use crate::run_files::{CHECKPOINT_FOLDER, MODEL_FILE, STATUS_FILE, holds_a_checkpoint};
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(super) enum RunDirectory {
    /// In a folder under this one, named for the run.
    Under(PathBuf),
    Exactly(PathBuf),
    #[default]
    Nowhere,
}

/// The folder of the first run with these settings under `parent`, as in `CartPole-v1_dqn_seed0_1a2b3c4d`. The names of
/// later ones start with its name.
pub(crate) fn folder_under(parent: &Path, preset: &Preset, environment: &EnvironmentFactory) -> Result<PathBuf> {
    let identity = Identity::of(preset, environment)?;
    let stem = format!("{}_{}_seed{}_", portable(environment.name()), portable(preset.name()), preset.seed());
    let name = format!("{stem}{:08x}", identity.hash());
    if preset.is_built_in() || parent.join(&name).exists() {
        return Ok(parent.join(name));
    }
    // The first release hashed every setting of a user's algorithm, those that have a serde default too.
    let entries = std::fs::read_dir(parent).into_iter().flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let siblings = names.filter(|other| other.len() == name.len() && other.starts_with(&stem));
    let settings = |folder: &PathBuf| Some(Status::read(folder).ok()??.settings);
    let is_same = |folder: &PathBuf| settings(folder).is_some_and(|settings| identity.is_written_as(&settings));
    Ok(siblings.map(|other| parent.join(other)).find(is_same).unwrap_or_else(|| parent.join(&name)))
}

/// A name as any file system takes it.
pub(crate) fn portable(name: &str) -> String {
    name.chars().take(50).map(|letter| if letter.is_alphanumeric() { letter } else { '-' }).collect()
}

pub(super) fn holds_a_run(folder: &Path) -> bool {
    holds_a_checkpoint(folder) || [STATUS_FILE, MODEL_FILE].iter().any(|file| folder.join(file).exists())
}

/// Renames a run's folder to `NAME.replaced-N`, and gives that path. A folder with no run in it stays.
pub(super) fn move_aside(folder: &Path) -> Result<Option<PathBuf>> {
    if !holds_a_run(folder) {
        return Ok(None);
    }
    let failed = |cause| Error::io("move aside", folder, cause);
    let real = folder.canonicalize().map_err(failed)?;
    ensure!(
        !std::env::current_dir().map_err(failed)?.starts_with(&real),
        "{} cannot be moved aside, since this program is working in it; give the run a folder of its own",
        folder.display()
    );
    // A run that is going on keeps its folder.
    let checkpoint = real.join(CHECKPOINT_FOLDER);
    let lock = if checkpoint.exists() { Some(Store::open(&checkpoint)?) } else { None };
    // Windows renames no folder that has an open file, so there the system itself keeps a run that is going on in place.
    let _lock = lock.filter(|_| cfg!(unix));
    let mut names = (1_u64..).map(|number| real.with_added_extension(format!("replaced-{number}")));
    let aside = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    // The folder is made again, for the sake of any link to it.
    std::fs::rename(&real, &aside).and_then(|()| std::fs::create_dir(&real)).map_err(failed)?;
    Ok(Some(aside))
}
