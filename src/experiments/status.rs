//! `status.json`: which run a folder holds and how far it has come, for those who do not need its checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::budget::FirstCall;
use super::identity::Identity;
use super::{Evaluation, Fingerprint, Writer};
use crate::checkpoint::write_atomically;
use crate::environments::EnvironmentFactory;
use crate::logging::unix_time;
use crate::presets::Preset;
use crate::run_files::STATUS_FILE;
use crate::settings::read_text;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub environment: String,
    pub agent: String,
    pub seed: u64,
    /// The step at which it is to end.
    pub budget: u64,
    pub steps: u64,
    /// The time spent training.
    pub seconds: f64,
    pub finished: bool,
    /// The mean of the last hundred training episodes.
    pub recent_return: Option<f64>,
    pub test: Option<TestSummary>,
    /// All that shapes learning, as text.
    pub settings: BTreeMap<String, String>,
    pub options: Option<RunOptions>,
    /// When it began, in seconds since 1970.
    pub started: Option<f64>,
    pub first_call: Option<FirstCall>,
    /// The fingerprint of the code that it began with.
    #[serde(default)]
    pub fingerprint: Fingerprint,
}

/// What `resume` keeps besides the settings. None of it shapes learning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunOptions {
    pub writers: Vec<Writer>,
    pub save_every: Option<u64>,
    /// The steps between evaluations, and the episodes of each.
    pub eval_every: Option<(u64, u64)>,
    pub checkpoint_every: Option<u64>,
    /// The episodes of the command line's final test.
    pub test_episodes: Option<u64>,
    /// Whether the environment's name and options are enough to make it again.
    pub is_named_environment: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_environment: Option<EvalEnvironment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_at_score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_without_improvement: Option<u64>,
    /// A run that is stopped before its first step has yet to read this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    /// Whether it has a dataset's spaces, and no environment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_dataset_alone: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<u64>,
}

/// The environment of a run's evaluations and tests, where it is not the one of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EvalEnvironment {
    pub name: String,
    /// Each as `key=value`: those that differ from the training environment's, or all of them if the names differ.
    pub options: Vec<String>,
    /// Whether those are enough to make it again.
    pub is_named: bool,
}

impl EvalEnvironment {
    pub fn of(own: &EnvironmentFactory, training: &EnvironmentFactory) -> Self {
        let differs = |&(key, value): &(&String, &toml::Value)| {
            own.name() != training.name() || training.options().get(key) != Some(value)
        };
        let options = own.options().iter().filter(differs).map(|(key, value)| format!("{key}={value}"));
        Self { name: own.name().to_owned(), options: options.collect(), is_named: own.is_named }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TestSummary {
    pub episodes: u64,
    pub mean: f64,
    pub std: f64,
    #[serde(default)]
    pub cut: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub breaks_limits: bool,
}

impl TestSummary {
    /// Whether it is what a test of so many episodes would give.
    pub fn is_of(&self, episodes: u64) -> bool {
        self.episodes == episodes || self.cut && self.episodes < episodes
    }

    pub(super) fn of(test: &Evaluation) -> Self {
        Self {
            episodes: test.episodes().len() as u64,
            mean: test.mean(),
            std: test.std(),
            cut: test.is_cut(),
            breaks_limits: !test.keeps_limits(),
        }
    }
}

impl Status {
    pub fn before_training(preset: &Preset, environment: &EnvironmentFactory) -> Result<Self> {
        Ok(Self {
            environment: environment.name().to_owned(),
            agent: preset.name().to_owned(),
            seed: preset.seed(),
            budget: preset.steps(),
            settings: Identity::of(preset, environment)?.settings,
            started: Some(unix_time()),
            ..Self::default()
        })
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(STATUS_FILE);
        let damaged = |cause| Error::format(format!("{} is damaged: {cause}", path.display()));
        let parse = |text: String| serde_json::from_str(&text).map_err(damaged);
        if path.exists() { parse(read_text(&path, 1 << 20)?).map(Some) } else { Ok(None) }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self).map_err(Error::invalid)? + "\n";
        write_atomically(&folder.join(STATUS_FILE), text.as_bytes())
    }
}
