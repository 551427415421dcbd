//! The settings of a preset while they are being edited.

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::PresetFile;
use super::file::same_name;
use crate::Result;
use crate::agents::{Agent, Algorithm, CommonHyperparameters, Setup};
use crate::error::ensure;
use crate::policies::Preprocessing;
use crate::settings::{assign, from_table, to_table};

/// The settings that belong to the run, and to no algorithm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Run {
    pub seed: u64,
    /// The default budget.
    pub steps: u64,
    /// 0 follows `steps`.
    pub schedule_steps: u64,
}

/// An [`Algorithm`] without its type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Erased {
    /// Reads the settings and writes them again, so that equal ones are spelt alike.
    pub respell: fn(&Table) -> Result<Table>,
    pub common: fn(&Table) -> Result<CommonHyperparameters>,
    pub agent: fn(&Table, &Setup) -> Result<Box<dyn Agent>>,
}

impl Erased {
    fn of<H: Algorithm>() -> Self {
        Self {
            respell: |table| flatten(&from_table(table)?, &from_table::<H>(table)?, &from_table(table)?),
            common: |table| Ok(from_table::<H>(table)?.common().clone()),
            agent: |table, setup| {
                let hyperparameters: H = from_table(table)?;
                ensure!(
                    setup.ranks.count() == 1 || hyperparameters.suits_several_ranks(),
                    "this agent cannot learn over several processes; ppo, a2c, trpo and pqn can"
                );
                hyperparameters.agent(setup)
            },
        }
    }
}

/// Every setting in one flat table, and another such table for each environment that has values of its own. An
/// edit goes to all of them, so it wins whether it comes before or after the choice of environment.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    /// As in `atari/dqn`; a custom algorithm has a bare name.
    pub path: String,
    /// The path that it had before any change of algorithm.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line chooses by it"))]
    pub origin: String,
    pub algorithm: Erased,
    general: Table,
    by_environment: Vec<(String, Table)>,
}

impl Recipe {
    pub fn new<H: Algorithm>(path: &str, hyperparameters: &H) -> Result<Self> {
        let run = Run { seed: 0, steps: 100_000, schedule_steps: 0 };
        let general = flatten(&run, hyperparameters, &Preprocessing::default())?;
        Ok(Self {
            path: path.to_owned(),
            origin: path.to_owned(),
            algorithm: Erased::of::<H>(),
            general,
            by_environment: Vec::new(),
        })
    }

    /// The file's first section must hold every hyperparameter.
    pub fn from_file<H: Algorithm>(path: &str, file: &PresetFile) -> Result<Self> {
        let first: H = from_table(&file.sections[0].values).map_err(|error| error.context(&file.source))?;
        let mut recipe = Self::new(path, &first)?;
        recipe.apply(file)?;
        Ok(recipe)
    }

    pub fn agent_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The same run and preprocessing for another algorithm.
    pub fn convert<H: Algorithm, New: Algorithm>(mut self, path: &str, convert: impl Fn(H) -> New) -> Result<Self> {
        for table in self.tables() {
            *table = flatten(&from_table(table)?, &convert(from_table(table)?), &from_table(table)?)?;
        }
        Ok(Self { path: path.to_owned(), algorithm: Erased::of::<New>(), ..self })
    }

    fn tables(&mut self) -> impl Iterator<Item = &mut Table> {
        std::iter::once(&mut self.general).chain(self.by_environment.iter_mut().map(|(_, table)| table))
    }

    pub fn edit<T: Serialize + serde::de::DeserializeOwned>(&mut self, edit: impl Fn(&mut T)) -> Result<()> {
        for table in self.tables() {
            let mut part = from_table(table)?;
            edit(&mut part);
            table.extend(to_table(&part)?);
        }
        Ok(())
    }

    /// Sets one value, for one environment or for all.
    pub fn set(&mut self, environment: Option<&str>, key: &str, value: &Value) -> Result<()> {
        let algorithm = self.algorithm;
        let (check, agent) = (|table: &Table| (algorithm.respell)(table).map(drop), self.agent_name().to_owned());
        let set = |table: &mut Table| {
            assign(table, (key, value), || format!("unknown hyperparameter `{key}` for {agent}"), check)
        };
        let Some(environment) = environment else { return self.tables().try_for_each(set) };
        let known = self.by_environment.iter().position(|(name, _)| same_name(name, environment));
        let index = known.unwrap_or_else(|| {
            self.by_environment.push((environment.to_owned(), self.general.clone()));
            self.by_environment.len() - 1
        });
        set(&mut self.by_environment[index].1)
    }

    pub fn apply(&mut self, file: &PresetFile) -> Result<()> {
        for section in &file.sections {
            for (key, value) in &section.values {
                self.set(section.environment.as_deref(), key, value).map_err(|error| error.context(&file.source))?;
            }
        }
        Ok(())
    }

    /// The settings for the environment of this name.
    pub fn settings(&self, environment: &str) -> &Table {
        self.by_environment
            .iter()
            .find(|(name, _)| same_name(name, environment))
            .map_or(&self.general, |(_, table)| table)
    }
}

fn flatten(run: &Run, hyperparameters: &impl Algorithm, preprocessing: &Preprocessing) -> Result<Table> {
    let mut flat = Table::new();
    for (key, value) in to_table(run)?.into_iter().chain(to_table(hyperparameters)?).chain(to_table(preprocessing)?) {
        ensure!(
            flat.insert(key.clone(), value).is_none(),
            "a hyperparameter cannot be called `{key}`: every preset has that setting"
        );
    }
    Ok(flat)
}
