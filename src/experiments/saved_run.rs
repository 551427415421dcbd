//! A run in its folder, read back so that it can go on with its own settings.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Table;

use super::run_folder::read_checkpoint;
use super::status::{EvalEnvironment, RunOptions};
use super::{Experiment, ExperimentBuilder, Status};
use crate::datasets::DatasetFiles;
use crate::environments::{self, EnvironmentFactory};
use crate::error::ensure;
use crate::host::by_interface;
use crate::presets::{AnyBuilder, PresetBuilder, PresetFile, find_builder, task_of_model};
use crate::run_files::{CONFIG_FILE, MANIFEST_FILE};
use crate::settings::read_text;
use crate::{Device, Error, Ranks, Result};

/// A stored run, to go on with. It keeps its own settings, budget, device, threads and logs.
///
/// ```no_run
/// use autodidact::experiments::SavedRun;
///
/// let run = SavedRun::open("runs/CartPole-v1_dqn_seed0_1a2b3c4d")?.steps(80_000);
/// run.resume()?.handle_signals().build()?.train(80_000)?;
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SavedRun {
    folder: PathBuf,
    environment: String,
    observations: String,
    identity: Table,
    config: PresetFile,
    pub(crate) options: Option<RunOptions>,
    pub(crate) steps: Option<u64>,
    steps_taken: u64,
    schedule_follows_budget: bool,
    pub(crate) device: Device,
    pub(crate) threads: Option<usize>,
    ranks: Ranks,
}

#[derive(Deserialize)]
struct Manifest {
    device: String,
    threads: usize,
}

impl SavedRun {
    /// Reads a run's folder, and changes nothing in it.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let (folder, name) = (folder.as_ref(), folder.as_ref().display());
        ensure!(
            folder.is_dir(),
            "{name} is not a folder; a run's is named in its first line, and is under `runs` unless told"
        );
        let none = || Error::invalid(format!("{name} holds no checkpoint to go on from; name the folder of one run"));
        let (_, identity) = read_checkpoint(folder)?.ok_or_else(none)?;
        // Neither of these is needed to go on, and the next checkpoint writes the status again.
        let status = Status::read(folder).ok().flatten();
        let manifest = read_text(&folder.join(MANIFEST_FILE), 1 << 20).ok();
        let manifest: Option<Manifest> = manifest.and_then(|text| serde_json::from_str(&text).ok());
        let config = PresetFile::load(folder.join(CONFIG_FILE))?;
        // Release 0.1.1 stored the end of the last call of `train` as the budget, even within a larger one.
        let largest = status.as_ref().map(|status| status.budget).max(config.steps()).filter(|&budget| budget > 0);
        let settings = status.as_ref().map_or(&identity.settings, |status| &status.settings);
        Ok(Self {
            schedule_follows_budget: !settings.contains_key("schedule_steps"),
            steps_taken: status.as_ref().map_or(0, |status| status.steps),
            folder: folder.to_owned(),
            environment: identity.settings.get("environment").cloned().unwrap_or_default(),
            observations: identity.settings.get("observations").cloned().unwrap_or_default(),
            identity: identity.settings.into_iter().filter_map(|(key, text)| Some((key, text.parse().ok()?))).collect(),
            config,
            steps: status.as_ref().filter(|status| status.first_call.is_some()).map(|status| status.budget).or(largest),
            options: status.and_then(|status| status.options),
            device: manifest.as_ref().map_or(Ok(Device::Cpu), |manifest| manifest.device.parse())?,
            threads: manifest.map(|manifest| manifest.threads),
            ranks: Ranks::ALONE,
        })
    }

    /// The budget of the whole run, in place of its own. If it is larger, the finished model is kept, and schedules
    /// stretch to the new end.
    pub fn steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Where its networks run, in place of the device that it began on.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The most threads, in place of those that it began with.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The processes that learn as one, which must be as many as it had.
    pub fn ranks(self, ranks: Ranks) -> Self {
        Self { ranks, ..self }
    }

    /// The name of its environment.
    pub fn environment_name(&self) -> &str {
        &self.environment
    }

    pub(crate) fn environment_options(&self) -> Vec<String> {
        self.config.environment_options(&self.environment)
    }

    /// Whether its environment's name and options make that again.
    pub(crate) fn has_named_environment(&self) -> bool {
        self.options.as_ref().is_none_or(|options| options.is_named_environment)
    }

    /// Whether it has a dataset's spaces, and no environment.
    pub(crate) fn is_on_dataset_alone(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_on_dataset_alone)
    }

    /// Its dataset, unless a checkpoint after the first step holds that.
    fn unread_dataset(&self) -> Option<&Path> {
        let dataset = Path::new(self.options.as_ref()?.dataset.as_ref()?);
        (self.steps_taken == 0 && dataset.exists()).then_some(dataset)
    }

    /// Its environment, made again from its name and its options. One of your own cannot be.
    pub fn environment(&self) -> Result<EnvironmentFactory> {
        if self.is_on_dataset_alone() {
            let task = match self.unread_dataset() {
                Some(dataset) => DatasetFiles::open(dataset)?.task,
                None => task_of_model(&self.folder)?,
            };
            return Ok(EnvironmentFactory::stand_in(task));
        }
        ensure!(
            self.has_named_environment(),
            "the run in {} is on an environment of its program's own, `{}`; {}",
            self.folder.display(),
            self.environment,
            by_interface("that program can go on with it", "give that to `SavedRun::resume_with`", "give it as `env`")
        );
        environments::named_with(&self.environment, self.environment_options())
    }

    /// Starts to make its experiment, if its preset and its environment are built in.
    pub fn resume(&self) -> Result<ExperimentBuilder> {
        self.resume_with(self.preset_among(&[], |builder, _| Ok(builder))?, &self.environment()?)
    }

    /// The name of its evaluation environment and all its options, if it has one of its own, and whether they make it again.
    pub(crate) fn eval_environment(&self) -> Option<(&str, Vec<String>, bool)> {
        let EvalEnvironment { name, options, is_named } = self.options.as_ref()?.eval_environment.as_ref()?;
        let shared = if *name == self.environment { self.environment_options() } else { Vec::new() };
        Some((name, [&shared[..], options].concat(), *is_named))
    }

    /// Starts to make its experiment, with an algorithm, a trunk or an environment of your own. The stored settings replace those of `preset`.
    pub fn resume_with<H>(
        &self,
        preset: PresetBuilder<H>,
        environment: &EnvironmentFactory,
    ) -> Result<ExperimentBuilder> {
        let environment = &environment.in_the_form(|space| space.outline() == self.observations);
        let mut preset = preset.stored(&self.config).env(environment).device(self.device).ranks(self.ranks);
        if let Some(threads) = self.threads {
            preset = preset.threads(threads);
        }
        if let Some(steps) = self.steps {
            preset = preset.set(&format!("steps={steps}"));
        }
        if let Some(dataset) = self.unread_dataset() {
            preset = preset.dataset(dataset);
        }
        let mut preset = preset.build()?;
        preset.inherit(&self.identity);
        preset.schedule_follows_budget = self.schedule_follows_budget;
        let mut builder = Experiment::builder(preset, environment).run_dir(&self.folder);
        builder.options.has_stored_settings = true;
        self.options.iter().for_each(|options| builder.options.stored.clone_from(options));
        match self.eval_environment() {
            Some((name, options, true)) => Ok(builder.eval_env(&environments::named_with(name, options)?)),
            _ => Ok(builder),
        }
    }

    /// The builder of its preset, which is looked for among `own` before those that are built in.
    pub(crate) fn preset_among(
        &self,
        own: &[AnyBuilder],
        add_trunk: impl Fn(AnyBuilder, &str) -> Result<AnyBuilder>,
    ) -> Result<AnyBuilder> {
        let preset = self.identity.get("preset").and_then(|preset| preset.as_str()).unwrap_or_default();
        let trunks =
            self.identity.get("custom_trunks").and_then(|trunks| trunks.clone().try_into::<Vec<String>>().ok());
        find_builder(preset, &trunks.unwrap_or_default(), own, &add_trunk)
    }
}
