//! How a builder of `auto` becomes a race, or a builder of the one agent that fits its task.

use std::sync::{Arc, Mutex};

use super::{AnyAlgorithm, Draft, PresetBuilder};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::presets::auto::{self, Auto, AutoSettings, Entry, Race, SharedRace};
use crate::presets::bounds::OPEN_HUGE_BOUNDS;
use crate::presets::erased::RunSettings;
use crate::presets::facts::FACTS;
use crate::presets::file::Scope;
use crate::presets::recipe::Recipe;
use crate::presets::{self, GameSettings, catalog};
use crate::settings::{from_table, to_table};
use crate::{Result, agents::Setup};

impl PresetBuilder<AnyAlgorithm> {
    pub(in crate::presets) fn of_auto(settings: Result<Auto>) -> Self {
        let recipe = settings.and_then(|settings| Recipe::new(auto::NAME, &settings)).and_then(|mut recipe| {
            recipe.edit(|run: &mut RunSettings| run.steps = auto::MOST_OPEN_STEPS).map(|()| recipe)
        });
        Self::of(recipe)
    }

    /// A setting's value for the builder's environment.
    pub(in crate::presets) fn setting(&self, key: &str) -> Option<&toml::Value> {
        let draft = self.draft.as_ref().ok()?;
        draft.recipe.settings(draft.environment.as_ref()?.task()).get(key)
    }
}

impl Draft {
    /// Gives a draft of `auto` its `n_envs` and its kind of budget, or turns it into that of a stock agent.
    pub(super) fn settle_auto(&mut self) -> Result<()> {
        let Some(environment) = self.environment.clone().filter(|_| self.recipe.path == auto::NAME) else {
            return Ok(());
        };
        let (settings, stock) = (self.recipe.settings(environment.task()).clone(), auto::auto().recipe()?.general);
        let mut own: AutoSettings = from_table(&settings)?;
        let is_chosen = |key: &&String| {
            settings.get(*key) != stock.get(*key)
                || self.stated.contains(*key) && !self.is_stored && !self.has_whole_file
        };
        let (chosen, of_games) =
            (Vec::from_iter(settings.keys().filter(is_chosen)), to_table(&GameSettings::default())?);
        let has_data = self.dataset.is_some() || self.replay_from.is_some();
        let only = match (&self.weights, auto::only_agent(&environment, has_data, self.ranks.count())) {
            (Some(model), _) => Some((catalog::entry(&model.description.preset)?.builder)().recipe()?),
            (None, Some(agent)) => Some(presets::named(agent, &environment)?.recipe()?),
            (None, None) => None,
        };
        if let Some(mut recipe) = only {
            for key in chosen {
                let name = recipe.agent_name();
                ensure!(
                    !auto::OWN_SETTINGS.contains(&&**key),
                    "here `auto` is `{name}`, which cannot have `{key}`; give it `steps`"
                );
                recipe.set(&Scope::All, key, &settings[key])?;
            }
            self.recipe = recipe;
            return self.weights.clone().map_or(Ok(()), |model| self.adopt_settings(&model.description));
        }
        let allowed =
            [&["seed", "steps", "schedule_steps", "n_envs", OPEN_HUGE_BOUNDS][..], &FACTS, &auto::OWN_SETTINGS]
                .concat();
        for key in chosen {
            let is_allowed = allowed.contains(&&**key) || of_games.contains_key(key);
            ensure!(is_allowed, "{}", auto::not_a_setting(key));
        }
        ensure!(self.trunks.is_empty(), "`auto` chooses its own networks; to use a trunk, name an agent");
        let mut run: RunSettings = from_table(&settings)?;
        own.validate(run.steps)?;
        let has_steps = self.stated.contains("steps");
        if !self.is_stored && !self.has_whole_file {
            ensure!(own.minutes == 0.0 || !has_steps, "`minutes` and `steps` are both budgets; give one");
            if self.stated.contains("minutes") {
                auto::ensure_enough_minutes(own.minutes)?;
            }
            own.stops_by_itself |= own.minutes == 0.0 && !has_steps;
            run.steps = if own.minutes > 0.0 { auto::MOST_TIMED_STEPS } else { run.steps };
        }
        if own.n_envs == 0 {
            own.n_envs = auto::parallel_environments(has_steps.then_some(run.steps));
        }
        [to_table(&run)?, to_table(&own)?]
            .iter()
            .flatten()
            .try_for_each(|(key, value)| self.recipe.set(&Scope::All, key, value))
    }
}

/// The agent of `auto`, with these settings.
pub(super) fn race(settings: &toml::Table, environment: &EnvironmentFactory, setup: &Setup) -> Result<SharedRace> {
    let keys = ["seed", "n_envs"].into_iter().chain(FACTS);
    let entry = Entry {
        environment: environment.clone(),
        facts: setup.facts.clone(),
        shared: keys.filter_map(|key| Some(format!("{key}={}", settings.get(key)?))).collect(),
        seed: setup.seed,
        device: setup.device,
        threads: setup.threads,
    };
    Ok(SharedRace(Arc::new(Mutex::new(Race::new(entry, from_table(settings)?, setup.schedule_steps)?))))
}
