//! The folder of one run: its lock, its checkpoint, its settings and its manifest.

use std::path::{Path, PathBuf};
use std::process::Command;

use toml::Table;

use super::Status;
use super::identity::Identity;
use super::run::Run;
use super::status::RunOptions;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint, Snapshot, Store, remove_unfinished, write_atomically};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::logging::{MONITOR_FILE, Marks, PROGRESS_FILE};
use crate::presets::{MODEL_FILE, Preset};

pub(crate) const CONFIG_FILE: &str = "config.toml";
pub(super) const BEST_FILE: &str = "best.safetensors";
pub(super) const MANIFEST_FILE: &str = "manifest.json";
pub(super) const CHECKPOINT_FOLDER: &str = "checkpoint";
const IDENTITY: &str = "identity";

pub(super) struct RunFolder {
    path: PathBuf,
    store: Store,
    identity: Identity,
    before_training: Status,
}

/// A run, with what its folder adds to a checkpoint.
struct Contents<'a> {
    /// Only when saving: it is read before all the rest.
    identity: Option<&'a mut Identity>,
    marks: Marks,
    run: &'a mut Run,
}

impl Checkpoint for Contents<'_> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.identity.iter_mut().try_for_each(|identity| archive.value(IDENTITY, *identity))?;
        archive.value("marks", &mut self.marks)?;
        self.run.checkpoint(archive)
    }
}

/// Whether this is, or would be, one of a run's own files, or another library's monitor.
#[cfg(feature = "cli")]
pub(crate) fn is_record_of_a_run(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let number = name.strip_prefix("model-").and_then(|rest| rest.strip_suffix(".safetensors"));
    let is_ours = [CONFIG_FILE, MANIFEST_FILE, MODEL_FILE, PROGRESS_FILE, BEST_FILE, super::STATUS_FILE]
        .contains(&&*name)
        || number.is_some_and(|number| number.parse::<u64>().is_ok())
        || crate::logging::is_event_file(&name);
    let is_in_a_run = [folder.join(super::STATUS_FILE), Store::main_file(&folder.join(CHECKPOINT_FOLDER))];
    is_ours && is_in_a_run.iter().any(|file| file.exists())
        || folder.ends_with(CHECKPOINT_FOLDER) && Store::main_file(&folder).exists()
        || name.ends_with(MONITOR_FILE) && path.exists()
}

pub(super) fn holds_a_checkpoint(folder: &Path) -> bool {
    Store::main_file(&folder.join(CHECKPOINT_FOLDER)).exists()
}

/// The checkpoint in a folder, if it has one, and the identity of its run.
pub(super) fn read_checkpoint(folder: &Path) -> Result<Option<(Snapshot, Identity)>> {
    let checkpoint = folder.join(CHECKPOINT_FOLDER);
    let Some(mut saved) = Store::read(&checkpoint)? else { return Ok(None) };
    let identity = saved.take(IDENTITY).map_err(|error| error.context(Store::main_file(&checkpoint).display()))?;
    Ok(Some((saved, identity)))
}

/// The checkpoint in a folder, if it has one and that is of this run. The preset then takes on the run's schedules.
pub(super) fn saved_run(
    folder: &Path,
    preset: &mut Preset,
    environment: &EnvironmentFactory,
) -> Result<Option<Snapshot>> {
    let name = folder.display();
    let Some((saved, theirs)) = read_checkpoint(folder)? else {
        // A run's first file is its checkpoint, so these are someone else's, or what is left of a run that has ended.
        let found = [CONFIG_FILE, MANIFEST_FILE, MODEL_FILE, MONITOR_FILE, PROGRESS_FILE];
        let found = found.into_iter().find(|file| folder.join(file).exists()).unwrap_or_default();
        ensure!(
            found.is_empty(),
            "{name} holds a {found} and no checkpoint to go on from; choose another folder, or move this one"
        );
        return Ok(None);
    };
    let differences = Identity::of(preset, environment)?.differences_from(&theirs).join(", ");
    ensure!(
        differences.is_empty(),
        "{name} holds a run with other settings: {differences}; choose another folder, start again with `--fresh`, or \
         go on with that run by `autodidact resume`"
    );
    preset.keep_schedules_over(theirs.schedule_steps)?;
    Ok(Some(saved))
}

impl RunFolder {
    /// Takes the folder's lock, and gives the checkpoint to go on from, if there is one.
    pub fn open(
        path: PathBuf,
        preset: &mut Preset,
        environment: &EnvironmentFactory,
        options: RunOptions,
    ) -> Result<(Self, Option<Snapshot>)> {
        let checkpoint = path.join(CHECKPOINT_FOLDER);
        if !checkpoint.exists() {
            // A folder that is refused is left as it was found.
            saved_run(&path, preset, environment)?;
        }
        let store = Store::open(&checkpoint)?;
        let saved = saved_run(&path, preset, environment)?;
        // The same run can be asked for in two ways, with or without its `schedule_steps`. The first stands.
        let earlier = saved.as_ref().and_then(|_| Status::read(&path).ok().flatten());
        let before_training = earlier.map_or_else(|| Status::before_training(preset, environment), Ok)?;
        let before_training = Status { options: Some(options), ..before_training };
        Ok((Self { identity: Identity::of(preset, environment)?, before_training, path, store }, saved))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the run, and the logs, back to the checkpoint.
    pub fn restore(&mut self, saved: Snapshot, run: &mut Run) -> Result<()> {
        let mut contents = Contents { identity: None, marks: Marks::default(), run };
        self.store.restore(saved, &mut contents)?;
        remove_unfinished(&self.path);
        contents.marks.cut_back(&self.path)
    }

    pub fn save(&mut self, run: &mut Run) -> Result<()> {
        run.logs.flush()?;
        self.store.save(&mut Contents { identity: Some(&mut self.identity), marks: Marks::of(&self.path)?, run })
    }

    pub fn save_status(&self, run: &mut Run) -> Result<()> {
        if run.is_ahead_of_goal() {
            return Ok(());
        }
        let steps = run.steps();
        let status = Status {
            budget: run.goal.budget().unwrap_or(steps),
            steps,
            seconds: run.record.seconds,
            finished: run.has_met_goal(),
            recent_return: run.logs.recent_return(),
            test: run.record.test().as_ref().map(Into::into),
            ..self.before_training.clone()
        };
        status.write(&self.path)
    }

    /// Writes `config.toml`, and `manifest.json` unless the run has one from its start.
    pub fn describe(&self, preset: &Preset, environment: &EnvironmentFactory) -> Result<()> {
        write_atomically(&self.path.join(CONFIG_FILE), config(preset, environment).as_bytes())?;
        let path = self.path.join(MANIFEST_FILE);
        if path.exists() {
            Ok(())
        } else {
            write_atomically(&path, format!("{:#}\n", manifest(preset, environment)).as_bytes())
        }
    }
}

/// Every resolved value, in the form of a preset file.
pub(crate) fn config(preset: &Preset, environment: &EnvironmentFactory) -> String {
    let nest = |key: &str, inner: Table| Table::from_iter([(key.to_owned(), inner.into())]);
    let options = nest("environments", nest(environment.name(), nest("options", environment.options().clone())));
    format!("{}\n{options}", preset.config())
}

fn manifest(preset: &Preset, environment: &EnvironmentFactory) -> serde_json::Value {
    serde_json::json!({
        "versions": crate::features::versions(),
        "environment": environment.name(),
        "frames_per_step": environment.frames_per_step(),
        "agent": preset.name(),
        "seed": preset.seed(),
        "device": preset.device().to_string(),
        "threads": preset.threads(),
        "ranks": preset.ranks().count(),
        "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "processor": crate::machine::processor(),
        "command": crate::host::arguments().iter().map(|argument| argument.to_string_lossy().into_owned()).collect::<Vec<_>>(),
        "commit": commit(),
    })
}

/// Of the git repository that the working folder is in, if there is one.
fn commit() -> Option<String> {
    let output = Command::new("git").args(["rev-parse", "HEAD"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
