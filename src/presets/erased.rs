//! An [`Algorithm`] without its type, whose settings are one flat table.

use serde::{Deserialize, Serialize};
use toml::Table;

use super::GameSettings;
use super::bounds::BoundSettings;
use super::facts::FactSettings;
use crate::Result;
use crate::agents::{ActionSupport, Agent, Algorithm, CommonHyperparameters, Setup};
use crate::error::ensure;
use crate::policies::{NoveltySettings, Preprocessing};
use crate::settings::{from_table, to_table};

/// The settings that belong to the run, and to no algorithm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RunSettings {
    pub seed: u64,
    /// The default budget.
    pub steps: u64,
    /// 0 follows `steps`.
    pub schedule_steps: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ErasedAlgorithm {
    /// Reads the settings and writes them again, so that equal ones are spelt alike.
    pub normalize: fn(&Table) -> Result<Table>,
    pub traits: fn(&Table) -> Result<Traits>,
    pub agent: fn(&Table, &Setup) -> Result<Box<dyn Agent>>,
}

/// What an algorithm says of itself, under some settings.
#[derive(Debug)]
pub(super) struct Traits {
    pub common: CommonHyperparameters,
    pub action_support: ActionSupport,
    pub steps_before_learning: u64,
    pub is_offline: bool,
    pub searches: bool,
    pub keeps_limits: bool,
    pub largest_return: Option<f64>,
    pub borrowed_settings: Option<Vec<String>>,
}

impl ErasedAlgorithm {
    pub fn of<H: Algorithm>() -> Self {
        Self {
            normalize: |table| flatten(table, &from_table::<H>(table)?),
            traits: |table| {
                let hyperparameters: H = from_table(table)?;
                hyperparameters.common().validate()?;
                let borrowed = hyperparameters.borrowed_settings();
                Ok(Traits {
                    common: hyperparameters.common().clone(),
                    action_support: hyperparameters.action_support(),
                    steps_before_learning: hyperparameters.steps_before_learning(),
                    is_offline: hyperparameters.is_offline(),
                    searches: hyperparameters.searches(),
                    keeps_limits: hyperparameters.keeps_limits(),
                    largest_return: hyperparameters.largest_return(),
                    borrowed_settings: borrowed.map(|names| names.iter().map(|&name| name.to_owned()).collect()),
                })
            },
            agent: |table, setup| {
                let hyperparameters: H = from_table(table)?;
                let suits = setup.ranks.count() == 1 || hyperparameters.suits_several_ranks();
                ensure!(suits, "this agent cannot learn over several processes; ppo, a2c, trpo and pqn can");
                hyperparameters.agent(setup)
            },
        }
    }

    /// Each setting that older files lack, with the value that they ran under: what serde makes of its absence.
    pub fn former_values(&self, settings: &Table) -> Table {
        let former = |key: &String| {
            let mut lacking = settings.clone();
            lacking.remove(key);
            (self.normalize)(&lacking).ok()?.remove_entry(key)
        };
        settings.keys().filter(|key| !Preprocessing::ORIGINAL.contains(&key.as_str())).filter_map(former).collect()
    }
}

/// One table of the hyperparameters and of the settings that every preset has, which are taken from `others`.
pub(super) fn flatten(others: &Table, hyperparameters: &impl Algorithm) -> Result<Table> {
    let (run, mut flat) = (to_table(&from_table::<RunSettings>(others)?)?, Table::new());
    let rest = [
        to_table(&from_table::<Preprocessing>(others)?)?,
        to_table(&from_table::<NoveltySettings>(others)?)?,
        to_table(&from_table::<GameSettings>(others)?)?,
        to_table(&from_table::<BoundSettings>(others)?)?,
        to_table(&from_table::<FactSettings>(others)?)?,
    ];
    for (key, value) in [run, to_table(hyperparameters)?].into_iter().chain(rest).flatten() {
        let is_new = flat.insert(key.clone(), value).is_none();
        ensure!(is_new, "a hyperparameter cannot be called `{key}`: every preset has that setting");
    }
    Ok(flat)
}
