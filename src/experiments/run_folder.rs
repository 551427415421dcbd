//! The folder of one run: its lock, its checkpoint, its settings and its manifest.

use std::path::{Path, PathBuf};
use std::process::Command;

use toml::Table;

use super::earlier_runs::{EarlierRun, RunRequest};
use super::identity::Identity;
use super::run::Run;
use super::status::TestSummary;
use super::{Experiment, Status};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint, Snapshot, Store, remove_unfinished, write_atomically};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::host::by_interface;
use crate::logging::{LogPositions, MONITOR_FILE, PROGRESS_FILE};
use crate::presets::{Preset, task_of_model};
use crate::run_files::{CHECKPOINT_FOLDER, CONFIG_FILE, MANIFEST_FILE, MODEL_FILE};

const IDENTITY: &str = "identity";

pub(super) struct RunFolder {
    pub path: PathBuf,
    store: Store,
    identity: Identity,
    /// The status that the folder had, or that of a run before training.
    pub when_opened: Status,
}

/// A run, with what its folder adds to a checkpoint.
struct Contents<'a> {
    /// Only when saving: it is read before all the rest.
    identity: Option<&'a mut Identity>,
    positions: LogPositions,
    run: &'a mut Run,
}

impl Checkpoint for Contents<'_> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.identity.iter_mut().try_for_each(|identity| archive.value(IDENTITY, *identity))?;
        archive.value("marks", &mut self.positions)?;
        self.run.checkpoint(archive)
    }
}

/// The checkpoint in a folder, if it has one, and the identity of its run.
pub(super) fn read_checkpoint(folder: &Path) -> Result<Option<(Snapshot, Identity)>> {
    let checkpoint = folder.join(CHECKPOINT_FOLDER);
    let Some(mut saved) = Store::read(&checkpoint)? else { return Ok(None) };
    let identity = saved.take(IDENTITY).map_err(|error| error.context(Store::main_file(&checkpoint).display()))?;
    Ok(Some((saved, identity)))
}

/// How messages name the way to start a run on this task again.
pub(super) fn fresh_option(task: &EnvironmentFactory) -> &'static str {
    let rust = if task.is_stepped_by_caller { "`TrainerBuilder::fresh`" } else { "`ExperimentBuilder::fresh`" };
    by_interface("`--fresh`", rust, "`fresh=True`")
}

/// How messages name the way to go on with the run in a folder.
pub(super) fn resume_command(task: &EnvironmentFactory) -> &'static str {
    match task.is_stepped_by_caller {
        true => "a trainer that has the run's own settings and its `run_dir`",
        false => by_interface("`autodidact resume`", "`SavedRun`", "`Experiment.resume`"),
    }
}

/// How messages name the option of that which extends the run.
pub(super) fn extending_option(task: &EnvironmentFactory) -> &'static str {
    if task.is_stepped_by_caller { "`extend`" } else { by_interface("`--steps`", "`steps`", "`steps`") }
}

/// The checkpoint in a folder, with its identity, if it has one and that is of this run.
pub(super) fn saved_run(folder: &Path, request: &RunRequest) -> Result<Option<(Snapshot, Identity)>> {
    let RunRequest { preset, environment, options, .. } = *request;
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
    let mut differences = Identity::of(preset, environment)?.differences_from(&theirs);
    // A run that has no model yet has learned nothing that could change its meaning.
    if let Some(task) = task_of_model(folder).ok().filter(|_| differences.is_empty()) {
        differences.extend(task.change_of_meaning(preset.task()));
    }
    ensure!(
        differences.is_empty() || !options.has_stored_settings,
        "the run in {name} was on another task: {}; give it the same environment, with the same options and spaces",
        differences.join(", ")
    );
    let mut resume = resume_command(environment).to_owned();
    if differences.is_empty() && !options.has_stored_settings && !has_length_of(preset, folder, &theirs) {
        let key = if preset.schedule_follows_budget { "steps" } else { "schedule_steps" };
        differences.push(format!("`{key}` is {} there and {} here", theirs.schedule_steps, preset.schedule_steps()));
        resume += &format!(", whose {} extends it", extending_option(environment));
    }
    ensure!(
        differences.is_empty(),
        "{name} holds a run with other settings: {}; choose another folder, start again with {}, or go on with that run by \
         {resume}",
        differences.join(", "),
        fresh_option(environment)
    );
    Ok(Some((saved, theirs)))
}

/// The budget is part of a run's identity wherever a schedule depends on it.
fn has_length_of(preset: &Preset, folder: &Path, saved: &Identity) -> bool {
    [Some(saved.schedule_steps), saved.preset_schedule_steps].contains(&Some(preset.schedule_steps()))
        || preset.schedule_follows_budget
            && (!preset.depends_on_schedule_steps() || stored_budget(folder) == Some(preset.steps()))
}

pub(super) fn stored_budget(folder: &Path) -> Option<u64> {
    EarlierRun::at(folder.to_owned()).length.map(|length| length.budget)
}

impl RunFolder {
    /// Takes the folder's lock, and gives the checkpoint to go on from, if there is one, with the length of its schedules.
    pub fn open(path: PathBuf, request: &RunRequest) -> Result<(Self, Option<(Snapshot, u64)>)> {
        let RunRequest { preset, environment, options, .. } = *request;
        let checkpoint = path.join(CHECKPOINT_FOLDER);
        if !checkpoint.exists() {
            // A folder that is refused is left as it was found.
            saved_run(&path, request)?;
        }
        let store = Store::open(&checkpoint)?;
        let saved = saved_run(&path, request)?;
        // The same run can be asked for in two ways, with or without its `schedule_steps`. The first stands.
        let fingerprint = options.fingerprint.clone();
        let mut when_opened = match saved.as_ref().and_then(|_| Status::read(&path).ok().flatten()) {
            Some(earlier) => earlier,
            None => Status { fingerprint, ..Status::before_training(preset, environment)? },
        };
        let dataset = when_opened.options.take().and_then(|earlier| earlier.dataset);
        let stored = when_opened.options.insert(options.stored.clone());
        stored.dataset = stored.dataset.take().or(dataset);
        let mut identity = Identity::of(preset, environment)?;
        if let Some((_, theirs)) = &saved {
            identity.preset_schedule_steps = theirs.preset_schedule_steps.or(Some(theirs.schedule_steps));
        }
        let saved = saved.map(|(snapshot, theirs)| (snapshot, theirs.schedule_steps));
        Ok((Self { identity, when_opened, path, store }, saved))
    }

    /// Puts the run, and the logs, back to the checkpoint.
    pub fn restore(&mut self, saved: Snapshot, run: &mut Run) -> Result<()> {
        let mut contents = Contents { identity: None, positions: LogPositions::default(), run };
        self.store.restore(saved, &mut contents)?;
        remove_unfinished(&self.path);
        contents.positions.cut_back(&self.path)
    }
}

impl Experiment {
    pub(super) fn save_state(&mut self) -> Result<()> {
        self.run.collect_ranks()?;
        let Self { folder: Some(RunFolder { path, store, identity, .. }), run, .. } = self else { return Ok(()) };
        run.logs.flush()?;
        identity.schedule_steps = run.preset.schedule_steps();
        store.save(&mut Contents { identity: Some(identity), positions: LogPositions::of(path)?, run })
    }

    pub(super) fn save_status(&mut self) -> Result<()> {
        let run = &mut self.run;
        let Some(folder) = self.folder.as_ref().filter(|_| !run.is_ahead_of_program()) else { return Ok(()) };
        let steps = run.steps();
        // A call of `train` is the whole run, unless the user has stated a larger budget.
        let stated = if run.preset.has_stated_budget || run.budget.calls == 0 { run.preset.steps() } else { 0 };
        let budget = run.budget.asked_end().unwrap_or(steps).max(stated);
        let status = Status {
            budget,
            steps,
            seconds: run.record.seconds,
            finished: run.has_spent_budget() && (steps >= budget || run.budget.unmet.is_some()),
            first_call: run.budget.first_call,
            recent_return: run.logs.recent_return,
            test: run.record.test().as_ref().map(TestSummary::of),
            ..folder.when_opened.clone()
        };
        status.write(&folder.path)
    }

    /// Writes `config.toml`, and `manifest.json` unless the run has one from its start.
    pub(super) fn describe(&self) -> Result<()> {
        let Some(folder) = self.run_dir() else { return Ok(()) };
        let (preset, environment) = (self.preset(), &self.environment);
        write_atomically(&folder.join(CONFIG_FILE), config(preset, environment).as_bytes())?;
        let path = folder.join(MANIFEST_FILE);
        if !path.exists() {
            write_atomically(&path, format!("{:#}\n", manifest(preset, environment)).as_bytes())?;
        }
        Ok(())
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

/// The commit of the git repository that the working folder is in, if there is one.
fn commit() -> Option<String> {
    let output = Command::new("git").args(["rev-parse", "HEAD"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
