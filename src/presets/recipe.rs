//! The settings of a preset while they are being edited.

use std::any::TypeId;
use std::sync::Arc;

use serde::Serialize;
use toml::{Table, Value};

use super::bounds::BoundSettings;
use super::erased::{ErasedAlgorithm, RunSettings, flatten};
use super::file::{Scope, TaskKind, same_name};
use super::{Family, GameSettings, PresetFile, auto, borrowed};
use crate::Result;
use crate::agents::Algorithm;
use crate::environments::Task;
use crate::error::ensure;
use crate::policies::Preprocessing;
use crate::settings::{assign, from_table, normal_key, to_table};

/// Every setting in one flat table, and another such table for each kind of task that has values of its own. An
/// edit goes to all of them, so it wins whether it comes before or after the choice of environment.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    /// As in `atari/dqn`; a custom algorithm has a bare name.
    pub path: String,
    /// The family of the built-in preset that these settings came from.
    pub family: Option<Family>,
    pub algorithm: ErasedAlgorithm,
    /// The settings for a task that has no values of its own.
    pub general: Table,
    variants: Vec<Variant>,
    /// The built-in preset that these settings came from, before any edit.
    pub stock: Option<Arc<Self>>,
    /// The settings of that preset's algorithm, once another has taken its place.
    pub borrowed: Vec<String>,
}

/// The settings for an environment, for a kind of task, or for an environment if it is of that kind.
#[derive(Clone, Debug)]
struct Variant {
    environment: Option<String>,
    kind: Option<TaskKind>,
    table: Table,
}

impl Variant {
    fn is_in(&self, scope: &Scope) -> bool {
        match scope {
            Scope::All => true,
            Scope::Kind(kind) => self.kind == Some(*kind),
            Scope::Environment(name) => self.environment.as_ref().is_some_and(|own| same_name(own, name)),
        }
    }
}

impl Recipe {
    pub fn new<H: Algorithm>(path: &str, hyperparameters: &H) -> Result<Self> {
        let run = RunSettings { seed: 0, steps: 100_000, schedule_steps: 0 };
        let bounds = BoundSettings { open_huge_bounds: true };
        let common = [
            to_table(&run)?,
            to_table(&GameSettings::default())?,
            to_table(&bounds)?,
            to_table(&Preprocessing::default())?,
        ];
        let general = flatten(&common.into_iter().flatten().collect(), hyperparameters)?;
        let family = path.split_once('/').and_then(|(family, _)| family.parse().ok());
        let (path, algorithm) = (path.to_owned(), ErasedAlgorithm::of::<H>());
        Ok(Self { path, family, algorithm, general, variants: Vec::new(), stock: None, borrowed: Vec::new() })
    }

    /// Reads a built-in preset. The file's first section must hold every hyperparameter.
    pub fn from_file<H: Algorithm>(path: &str, file: &PresetFile) -> Result<Self> {
        let first: H = from_table(&file.sections[0].values).map_err(|error| error.context(&file.source))?;
        let mut recipe = Self::new(path, &first)?;
        recipe.apply(file)?;
        Ok(Self { stock: Some(Arc::new(recipe.clone())), ..recipe })
    }

    pub fn agent_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Puts another algorithm in the place of this one, and keeps the settings of the run and of preprocessing.
    pub fn convert<H: Algorithm, New: Algorithm>(mut self, path: &str, convert: impl Fn(H) -> New) -> Result<Self> {
        if self.borrowed.is_empty() && TypeId::of::<H>() != TypeId::of::<New>() {
            self.borrowed = borrowed::own_settings::<H>(&self.general)?;
        }
        for table in self.tables() {
            *table = flatten(table, &convert(from_table(table)?))?;
        }
        Ok(Self { path: path.to_owned(), algorithm: ErasedAlgorithm::of::<New>(), ..self })
    }

    fn tables(&mut self) -> impl Iterator<Item = &mut Table> {
        std::iter::once(&mut self.general).chain(self.variants.iter_mut().map(|variant| &mut variant.table))
    }

    pub fn edit<T: Serialize + serde::de::DeserializeOwned>(&mut self, edit: impl Fn(&mut T)) -> Result<()> {
        for table in self.tables() {
            let mut part = from_table(table)?;
            edit(&mut part);
            table.extend(to_table(&part)?);
        }
        Ok(())
    }

    /// Sets one value, for some tasks or for all.
    pub fn set(&mut self, scope: &Scope, key: &str, value: &Value) -> Result<()> {
        let (algorithm, is_known) = (self.algorithm, self.general.contains_key(&normal_key(key)));
        ensure!(is_known || self.path != auto::NAME, "{}", auto::not_a_setting(key));
        let is_misplaced = !is_known && auto::OWN_SETTINGS.contains(&key);
        ensure!(!is_misplaced, "`{key}` is a setting of `auto` alone, and this agent is `{}`", self.agent_name());
        let (check, agent) = (|table: &Table| (algorithm.normalize)(table).map(drop), self.agent_name().to_owned());
        let set = |table: &mut Table| {
            assign(table, (key, value), || format!("unknown hyperparameter `{key}` for {agent}"), check)
        };
        if *scope == Scope::All {
            return self.tables().try_for_each(set);
        }
        if !self.variants.iter().any(|variant| variant.is_in(scope)) {
            self.divide_by(scope);
        }
        self.variants.iter_mut().filter(|variant| variant.is_in(scope)).try_for_each(|variant| set(&mut variant.table))
    }

    /// Gives the tasks of a new scope their own copies of the tables that have applied to them so far.
    fn divide_by(&mut self, scope: &Scope) {
        let general = Variant { environment: None, kind: None, table: self.general.clone() };
        let narrowed = [&general].into_iter().chain(&self.variants).filter_map(|wider| match scope {
            Scope::Environment(name) => {
                wider.environment.is_none().then(|| Variant { environment: Some(name.clone()), ..wider.clone() })
            }
            Scope::Kind(kind) => wider.kind.is_none().then(|| Variant { kind: Some(*kind), ..wider.clone() }),
            Scope::All => None,
        });
        self.variants.extend(Vec::from_iter(narrowed));
    }

    pub fn apply(&mut self, file: &PresetFile) -> Result<()> {
        for section in &file.sections {
            if section.scope == Scope::All && self.is_whole(&section.values) {
                self.forget_added_settings();
            }
            for (key, value) in &section.values {
                self.set(&section.scope, key, value).map_err(|error| error.context(&file.source))?;
            }
        }
        Ok(())
    }

    /// Whether these are all the settings that some release had, as in a run's `config.toml`.
    pub fn is_whole(&self, values: &Table) -> bool {
        let mut lacking = self.general.keys().filter(|key| !values.contains_key(*key));
        values.contains_key("schedule_steps") && {
            let former = self.algorithm.former_values(&self.general);
            lacking.all(|key| former.contains_key(key))
        }
    }

    /// Gives each setting that a stored file may lack the value under which such a file ran.
    pub fn forget_added_settings(&mut self) {
        let former = self.algorithm.former_values(&self.general);
        self.tables().for_each(|table| table.extend(former.clone()));
    }

    /// Whether a setting has, for this task, the value that the built-in preset gave it.
    pub fn is_unedited(&self, task: &Task, key: &str) -> bool {
        self.stock.as_ref().is_some_and(|stock| stock.settings(task).get(key) == self.settings(task).get(key))
    }

    /// A setting's value for tasks with limits, if the preset has a table for those.
    pub fn under_limits(&self, key: &str) -> Option<Value> {
        let is_for_limits = |own: &&Variant| own.kind == Some(TaskKind::WithLimits) && own.environment.is_none();
        self.variants.iter().find(is_for_limits)?.table.get(key).cloned()
    }

    /// The facts that are stated for the task help to say what kind of task it is.
    pub fn settings(&self, task: &Task) -> &Table {
        let mut kinds = TaskKind::of(task, self.settings_as(task, None)).into_iter();
        self.settings_as(task, kinds.find(|&kind| self.variants.iter().any(|variant| variant.kind == Some(kind))))
    }

    fn settings_as(&self, task: &Task, kind: Option<TaskKind>) -> &Table {
        let own = Scope::Environment(task.environment.clone());
        let applies = |variant: &&Variant| {
            (variant.kind.is_none() || variant.kind == kind) && (variant.environment.is_none() || variant.is_in(&own))
        };
        let narrowness = |variant: &&Variant| (variant.environment.is_some(), variant.kind.is_some());
        let narrowest = self.variants.iter().filter(applies).max_by_key(narrowness);
        narrowest.map_or(&self.general, |variant| &variant.table)
    }
}
