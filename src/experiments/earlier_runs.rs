//! Chooses between going on with an earlier run that has the same settings, and a new folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::budget::{CallBudget, FirstCall};
use super::builder::Options;
use super::length::Length;
use super::run_directory::{RunDirectory, folder_under};
use super::{Fingerprint, Status};
use crate::environments::EnvironmentFactory;
use crate::machine::variable;
use crate::presets::Preset;
use crate::run_files::holds_a_checkpoint;
use crate::{Error, Result};

pub(super) struct RunRequest<'a> {
    pub preset: &'a Preset,
    pub environment: &'a EnvironmentFactory,
    pub options: &'a Options,
    pub has_callbacks: bool,
    /// Unknown until `train` is first called.
    pub first_call: Option<FirstCall>,
}

pub(super) struct FolderChoice {
    pub folder: PathBuf,
    /// Whether a run that is there is to be moved aside.
    pub replaces: bool,
    /// An unfinished run with the same settings, which is left as it is.
    pub unfinished: Option<PathBuf>,
    /// Present if the folder is still to be made.
    names: Option<FreeNames>,
}

/// The names that a new run's folder may have: `NAME`, `NAME_50000steps` if there is such a `length`, `NAME_2`, `NAME_3` and so on.
struct FreeNames {
    usual: PathBuf,
    length: Option<String>,
}

/// What a folder says of the run in it.
pub(crate) struct EarlierRun {
    pub folder: PathBuf,
    pub status: Option<Status>,
    pub length: Option<Length>,
}

impl RunRequest<'_> {
    /// Chooses the folder of an earlier run to go on with, or a new one, and writes nothing.
    pub fn choose_folder(&self) -> Result<Option<FolderChoice>> {
        let choice = |run: EarlierRun| FolderChoice {
            replaces: self.options.is_fresh && !run.is_of_this_requeued_job(),
            folder: run.folder,
            unfinished: None,
            names: None,
        };
        let parent = match &self.options.directory {
            RunDirectory::Nowhere => return Ok(None),
            RunDirectory::Exactly(folder) => return Ok(Some(choice(EarlierRun::at(folder.clone())))),
            RunDirectory::Under(parent) => parent,
        };
        let usual = folder_under(parent, self.preset, self.environment)?;
        let length = Length::of(self.preset);
        let call = self.first_call.unwrap_or(FirstCall::new(self.preset, length, CallBudget::Steps(length.budget)));
        let (mut runs, others): (Vec<_>, Vec<_>) =
            runs_named_like(&usual).into_iter().partition(|run| run.leads_to(call));
        if !self.options.is_resumed {
            // A run that was made for this very call goes before a later one that could be trained on to it.
            runs.sort_by_key(|run| !run.began_with(call));
        }
        let has_other_length = others.iter().any(|run| run.folder == usual);
        if self.first_call.is_none() {
            // The program may be about to make the same first call as it did before, which need not be for its whole budget.
            let had_budget = |run: &EarlierRun| run.first_call().is_some_and(|call| call.preset_steps == length.budget);
            runs.extend(others.into_iter().filter(had_budget));
        }
        if let Some(place) = runs.iter().position(|run| self.may_take(run)) {
            return Ok(Some(choice(runs.swap_remove(place))));
        }
        let latest = runs.into_iter().next().filter(|_| !self.options.is_fresh);
        let is_under_way = |status: &Status| !status.finished && status.steps > 0;
        let unfinished = latest.filter(|run| run.status.as_ref().is_some_and(is_under_way)).map(|run| run.folder);
        let length = has_other_length.then(|| format!("_{}steps", call.ends_at.max(call.schedule_steps)));
        let names = FreeNames { usual, length };
        Ok(Some(FolderChoice { folder: names.first(), replaces: false, unfinished, names: Some(names) }))
    }

    /// Nothing is reused unless the user asks for that, or it is known to be the same.
    fn may_take(&self, run: &EarlierRun) -> bool {
        let Options { is_resumed, is_fresh, ref fingerprint, .. } = *self.options;
        let stored = run.status.as_ref().map(|status| &status.fingerprint);
        let is_same_code = (self.environment.is_built_in() || self.environment.is_stand_in)
            && stored.unwrap_or(&Fingerprint::default()).code == fingerprint.code;
        let is_complete = || !run.status.as_ref().is_some_and(|status| status.finished && self.wants_more_than(status));
        let behaviours = stored.and_then(|stored| stored.behaviour.as_ref()).zip(fingerprint.behaviour.as_ref());
        let plays_alike = behaviours.is_none_or(|(there, here)| there == here);
        is_resumed && plays_alike || run.is_of_this_requeued_job() || is_same_code && (is_fresh || is_complete())
    }

    /// Whether it asks for something to be done during training that a finished run has not done.
    fn wants_more_than(&self, finished: &Status) -> bool {
        fn lacks<T: PartialEq>(had: Option<T>, wanted: Option<T>) -> bool {
            wanted.is_some() && wanted != had
        }
        let (had, wanted) = (finished.options.clone().unwrap_or_default(), &self.options.stored);
        self.has_callbacks
            || lacks(had.eval_every, wanted.eval_every)
            || lacks(had.save_every, wanted.save_every)
            || lacks(had.stop_at_score, wanted.stop_at_score)
            || lacks(had.stop_without_improvement, wanted.stop_without_improvement)
    }
}

impl EarlierRun {
    pub fn at(folder: PathBuf) -> Self {
        // A damaged status is written again from the checkpoint.
        let status = Status::read(&folder).ok().flatten();
        Self { length: Length::stored(&folder, status.as_ref()), status, folder }
    }

    /// Whether going on with it gives what this call would give in a new folder.
    pub fn leads_to(&self, call: FirstCall) -> bool {
        let Some(length) = self.length else { return true };
        let steps = self.status.as_ref().map_or(length.budget, |status| status.steps.min(length.budget));
        let is_not_past = steps <= if call.counts_episodes { 0 } else { call.ends_at };
        self.began_with(call) || is_not_past && length.has_schedules_over(call.schedule_steps)
    }

    fn first_call(&self) -> Option<FirstCall> {
        self.status.as_ref()?.first_call
    }

    fn began_with(&self, call: FirstCall) -> bool {
        self.first_call().is_some_and(|first| FirstCall { preset_steps: call.preset_steps, ..first } == call)
    }

    /// Slurm gives a requeued job the same command, and that must go on.
    fn is_of_this_requeued_job(&self) -> bool {
        let job = self.status.as_ref().and_then(|status| status.options.as_ref()?.slurm_job);
        is_requeued() && job == slurm_job()
    }
}

pub(super) fn slurm_job() -> Option<u64> {
    variable("SLURM_JOB_ID")
}

pub(crate) fn is_requeued() -> bool {
    variable("SLURM_RESTART_COUNT").is_some_and(|count| count > 0)
}

/// The runs in folders whose names start with that of `usual`, the latest first.
fn runs_named_like(usual: &Path) -> Vec<EarlierRun> {
    let stem = usual.file_name().unwrap_or_default().to_string_lossy();
    let entries = usual.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    // What has been moved aside has a dot in its suffix.
    let is_alike = |name: &str| name.strip_prefix(&*stem).is_some_and(|suffix| !suffix.contains('.'));
    let folders = entries.filter(|entry| is_alike(&entry.file_name().to_string_lossy())).map(|entry| entry.path());
    let mut runs = Vec::from_iter(folders.map(EarlierRun::at));
    runs.retain(|run| run.length.is_some() || holds_a_checkpoint(&run.folder));
    let started = |run: &EarlierRun| run.status.as_ref().and_then(|status| status.started).unwrap_or(0.0);
    runs.sort_by(|left, right| started(right).total_cmp(&started(left)).then_with(|| left.folder.cmp(&right.folder)));
    runs
}

impl FreeNames {
    fn first(&self) -> PathBuf {
        let numbers = (2_u64..).map(|number| format!("_{number}"));
        let mut folders = [String::new()].into_iter().chain(self.length.clone()).chain(numbers).map(|suffix| {
            let mut folder = self.usual.clone();
            folder.as_mut_os_string().push(suffix);
            folder
        });
        folders.find(|folder| folder.symlink_metadata().is_err()).unwrap_or_default()
    }
}

impl FolderChoice {
    /// Makes the folder if it is new. Should another process take the name first, this moves on to the next that is free.
    pub fn claim(&mut self) -> Result<()> {
        let Some(names) = &self.names else { return Ok(()) };
        if let Some(parent) = self.folder.parent() {
            std::fs::create_dir_all(parent).map_err(|cause| Error::io("create", parent, cause))?;
        }
        loop {
            match std::fs::create_dir(&self.folder) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => self.folder = names.first(),
                made => return made.map_err(|cause| Error::io("create", &self.folder, cause)),
            }
        }
    }
}
