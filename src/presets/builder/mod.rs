mod building;
mod of_auto;

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::erased::RunSettings;
use super::facts::FactSettings;
use super::file::{Scope, TaskKind};
use super::model::{Description, Model, is_run_setting};
use super::recipe::Recipe;
use super::{GameSettings, PresetFile, catalog};
use crate::agents::{ActionSupport, Algorithm};
use crate::approximation::{CustomTrunk, Device, Role, available_threads};
use crate::datasets::DatasetFiles;
use crate::environments::EnvironmentFactory;
use crate::policies::Preprocessing;
use crate::settings::{from_table, normal_key, parse_assignment, to_table};
use crate::{Error, Ranks, Result, ensure_within};

const MAX_STEPS: u64 = 1_000_000_000_000_000;
/// With preprocessing, these settings give weights their meaning, so they come along even with a model of another agent.
const SETTINGS_OF_WEIGHTS: [&str; 16] = [
    "sets",
    "picks",
    "privileged",
    "member_layers",
    "discount_factor",
    "layers",
    "convolutions",
    "fit_convolutions",
    "grid_convolution",
    "hidden_layers",
    "activation",
    "layer_norm",
    "recurrent",
    "recurrent_width",
    "observe_seat",
    "open_huge_bounds",
];

/// Stands for the hyperparameters of a preset that was chosen at run time. They are edited by name, with
/// [`set`](PresetBuilder::set).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AnyAlgorithm;

/// Makes a [`Preset`](crate::Preset). Later edits win over earlier ones, and all win over the preset's own values for the
/// kind of task. A mistake in any call is reported by [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct PresetBuilder<H> {
    draft: Result<Draft>,
    algorithm: PhantomData<fn() -> H>,
}

#[derive(Clone, Debug)]
struct Draft {
    recipe: Recipe,
    environment: Option<EnvironmentFactory>,
    device: Device,
    threads: usize,
    ranks: Ranks,
    weights: Option<Model>,
    dataset: Option<DatasetFiles>,
    replay_from: Option<PathBuf>,
    trunks: Vec<(Role, CustomTrunk)>,
    /// Whether the settings are a stored run's or model's, which opens even if a new run with them would be refused.
    is_stored: bool,
    /// The settings that the user has chosen.
    stated: BTreeSet<String>,
    /// Whether a file has given all the settings.
    has_whole_file: bool,
}

impl Draft {
    fn edit<T: Serialize + DeserializeOwned>(&mut self, edit: impl Fn(&mut T)) -> Result<()> {
        let before = self.recipe.general.clone();
        self.recipe.edit(edit)?;
        let changed = self.recipe.general.iter().filter(|&(key, value)| before.get(key) != Some(value));
        self.stated.extend(changed.map(|(key, _)| key.clone()));
        Ok(())
    }

    /// Takes a model's value for each setting that the user has not chosen.
    fn adopt_settings(&mut self, model: &Description) -> Result<()> {
        let is_same_agent = model.preset.rsplit('/').next() == Some(self.recipe.agent_name());
        let (own, preprocessing) = (self.recipe.general.clone(), to_table(&Preprocessing::default())?);
        let mut settings = self.recipe.algorithm.former_values(&own);
        settings.extend(model.settings.clone());
        // A value that is only the preset's default gives way to its default for limits, if this run adds some.
        let had_limits = !from_table::<FactSettings>(&settings)?.limits.is_empty();
        let stock = self.recipe.stock.clone().filter(|_| !had_limits);
        for (key, value) in &settings {
            let is_default = stock.as_ref().is_some_and(|stock| stock.settings(&model.task).get(key) == Some(value));
            let shapes_weights = preprocessing.contains_key(key) || SETTINGS_OF_WEIGHTS.contains(&&**key);
            let comes_along = shapes_weights || is_same_agent;
            if comes_along && own.contains_key(key) && !is_run_setting(key) && !self.stated.contains(key) {
                let under_limits = self.recipe.under_limits(key).filter(|_| is_default && !shapes_weights);
                self.recipe.set(&Scope::All, key, value)?;
                under_limits.map_or(Ok(()), |own| self.recipe.set(&Scope::Kind(TaskKind::WithLimits), key, &own))?;
            }
        }
        Ok(())
    }
}

impl<H: Algorithm> PresetBuilder<H> {
    /// A preset of an algorithm of your own, with no preprocessing and a budget of 100,000 steps.
    pub fn custom(name: &str, hyperparameters: &H) -> Self {
        Self::of(Recipe::new(name, hyperparameters))
    }

    pub(super) fn built_in(path: &str) -> Self {
        let file = catalog::entry(path).and_then(|entry| PresetFile::parse(path, entry.text));
        Self::of(file.and_then(|file| Recipe::from_file::<H>(path, &file)))
    }

    /// Edits the hyperparameters. The closure is called once for each environment that has values of its own.
    pub fn hyperparameters(self, edit: impl Fn(&mut H)) -> Self {
        self.change(|draft| draft.edit(edit))
    }

    /// Puts an algorithm of your own into this preset. `convert` makes its hyperparameters from the preset's.
    pub fn with_algorithm<New: Algorithm>(self, name: &str, convert: impl Fn(H) -> New) -> PresetBuilder<New> {
        let draft = self.draft.and_then(|draft| Ok(Draft { recipe: draft.recipe.convert(name, convert)?, ..draft }));
        PresetBuilder { draft, algorithm: PhantomData }
    }
}

impl<H> PresetBuilder<H> {
    fn of(recipe: Result<Recipe>) -> Self {
        let draft = |recipe| Draft {
            recipe,
            environment: None,
            device: Device::Cpu,
            threads: available_threads(),
            ranks: Ranks::ALONE,
            weights: None,
            dataset: None,
            replay_from: None,
            trunks: Vec::new(),
            is_stored: false,
            stated: BTreeSet::new(),
            has_whole_file: false,
        };
        Self { draft: recipe.map(draft), algorithm: PhantomData }
    }

    fn change(self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        Self { draft: self.draft.and_then(|mut draft| change(&mut draft).map(|()| draft)), ..self }
    }

    fn update(mut self, update: impl FnOnce(&mut Draft)) -> Self {
        if let Ok(draft) = &mut self.draft {
            update(draft);
        }
        self
    }

    /// Where the networks run. The default is [`Device::Cpu`].
    pub fn device(self, device: Device) -> Self {
        self.update(|draft| draft.device = device)
    }

    /// The environment to learn.
    pub fn env(self, environment: &EnvironmentFactory) -> Self {
        self.update(|draft| draft.environment = Some(environment.clone()))
    }

    /// The most threads for networks and environments. The default is the number of cores, up to eight.
    pub fn threads(self, threads: usize) -> Self {
        self.update(|draft| draft.threads = threads)
    }

    /// The processes that learn as one. Each has `n_envs` parallel environments, and steps count over them all.
    pub fn ranks(self, ranks: Ranks) -> Self {
        self.update(|draft| draft.ranks = ranks)
    }

    /// The seed from which every random number of the run follows. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        self.change(|draft| {
            // TOML's whole numbers are signed.
            ensure_within("seed", seed, 0..=i64::MAX as u64)?;
            draft.recipe.edit(|run: &mut RunSettings| run.seed = seed)
        })
    }

    /// The budget of steps, over which schedules run too.
    pub fn steps(self, steps: u64) -> Self {
        self.change(|draft| {
            ensure_within("steps", steps, 1..=MAX_STEPS)?;
            draft.stated.insert("steps".to_owned());
            draft.recipe.edit(|run: &mut RunSettings| (run.steps, run.schedule_steps) = (steps, 0))
        })
    }

    /// Edits what is done to observations and rewards.
    pub fn preprocessing(self, edit: impl Fn(&mut Preprocessing)) -> Self {
        self.change(|draft| draft.edit(edit))
    }

    /// Uses a `tch` module in place of `convolutions` and `hidden_layers`, in the networks of this role. A network
    /// that has both roles, as a Q-network does, takes the last trunk given.
    pub fn trunk(self, role: Role, trunk: CustomTrunk) -> Self {
        self.update(|draft| draft.trunks.push((role, trunk)))
    }

    /// Sets any hyperparameter or preprocessing setting by name, as in `"learning_rate=1e-3"`.
    pub fn set(self, assignment: &str) -> Self {
        self.change(|draft| {
            let (key, value) = parse_assignment(assignment)?;
            draft.stated.insert(normal_key(&key));
            draft.recipe.set(&Scope::All, &key, &value)
        })
    }

    /// Gives a player of a game an agent of its own, which is this built-in one. The first player has the preset's.
    pub fn player(self, name: &str, agent: &str) -> Self {
        self.change(|draft| {
            draft.edit(|game: &mut GameSettings| _ = game.player_agents.insert(name.to_owned(), agent.into()))
        })
    }

    pub(super) fn recipe(self) -> Result<Recipe> {
        Ok(self.draft?.recipe)
    }

    /// Lays a file's settings over the present ones.
    pub fn file(self, file: &PresetFile) -> Self {
        self.change(|draft| {
            let keys = file.sections.iter().flat_map(|section| section.values.keys());
            draft.stated.extend(keys.map(|key| normal_key(key)));
            draft.has_whole_file |= file.sections.iter().any(|section| draft.recipe.is_whole(&section.values));
            draft.recipe.apply(file)
        })
    }

    /// Starts from the weights and normalisers of a saved model. Its settings come with it, but for its seed, its budget and any
    /// that you set. From a model of another agent, those are its preprocessing, its layers and its discount.
    ///
    /// The agent acts by the model from its first step, and its learning rate rises from 0 over `fine_tuning_steps`.
    pub fn weights_from(self, model: impl AsRef<Path>) -> Self {
        self.change(|draft| {
            let model = Model::read(model.as_ref())?;
            draft.adopt_settings(&model.description).map_err(|error| model.in_context(error))?;
            draft.weights = Some(model);
            Ok(())
        })
    }

    /// Starts an off-policy agent's replay buffer with that of the run in a folder, which must be of the same task. Use it beside
    /// [`weights_from`](Self::weights_from), which brings the settings that the buffer was kept under.
    pub fn replay_from(self, run: impl AsRef<Path>) -> Self {
        self.update(|draft| draft.replay_from = Some(run.as_ref().to_owned()))
    }

    /// Starts an off-policy agent's replay buffer with the episodes of a [`Dataset`](crate::experiments::Dataset) of the same task. An
    /// offline agent learns from them alone. They are read one at a time, at the run's first step, and its checkpoints then have them.
    pub fn dataset(self, path: impl AsRef<Path>) -> Self {
        self.change(|draft| DatasetFiles::open(path.as_ref()).map(|dataset| draft.dataset = Some(dataset)))
    }

    /// Takes the settings, the spaces and the weights of a saved model. This is how to load one whose algorithm or
    /// trunk is your own; [`Preset::load`](crate::Preset::load) does for the rest.
    pub fn saved(self, model: impl AsRef<Path>) -> Self {
        self.model(Model::read(model.as_ref()))
    }

    pub(super) fn model(self, model: Result<Model>) -> Self {
        self.change(|draft| {
            let model = model?;
            let Description { task, settings, .. } = model.description.clone();
            draft.recipe.forget_added_settings();
            let set = |(key, value): (&String, _)| draft.recipe.set(&Scope::All, key, value);
            settings.iter().try_for_each(set).map_err(|error| model.in_context(error))?;
            draft.environment = Some(EnvironmentFactory::stand_in(task));
            (draft.weights, draft.is_stored) = (Some(model), true);
            Ok(())
        })
    }

    /// Takes the settings of a run's `config.toml`.
    pub(crate) fn stored(self, config: &PresetFile) -> Self {
        self.file(config).update(|draft| draft.is_stored = true)
    }

    /// The agent's name, such as `dqn`. A builder that holds a mistake has none.
    pub fn name(&self) -> &str {
        self.draft.as_ref().map_or("", |draft| draft.recipe.agent_name())
    }

    /// The family of the built-in preset that this builder came from.
    pub(crate) fn family(&self) -> Option<super::Family> {
        self.draft.as_ref().ok()?.recipe.family
    }

    pub(super) fn action_support(&self) -> Result<ActionSupport> {
        let recipe = &self.draft.as_ref().map_err(Error::clone)?.recipe;
        Ok((recipe.algorithm.traits)(&recipe.general)?.action_support)
    }

    /// The trunks that a saved model has and this builder lacks, if it is of the same preset.
    pub(super) fn trunks_lacking<'a>(&self, preset: &str, trunks: &'a [String]) -> Option<&'a [String]> {
        let draft = self.draft.as_ref().ok().filter(|draft| draft.recipe.path == preset)?;
        let (shared, lacking) = trunks.split_at_checked(draft.trunks.len())?;
        shared.iter().eq(draft.trunks.iter().map(|(_, trunk)| trunk.name())).then_some(lacking)
    }

    /// Moves the networks to the CPU, for a preset that is only inspected, on a machine that may lack the GPU.
    pub(crate) fn on_cpu(self) -> Self {
        self.update(|draft| draft.device = if draft.trunks.is_empty() { Device::Cpu } else { Device::TorchCpu })
    }

    /// Erases the builder's type, so that presets of several algorithms can stand in one list.
    pub fn erase(self) -> PresetBuilder<AnyAlgorithm> {
        PresetBuilder { draft: self.draft, algorithm: PhantomData }
    }

    /// The settings for an environment that has no values of its own, as the text of a [`PresetFile`].
    pub fn config(self) -> Result<String> {
        let (mut settings, for_games) = (self.draft?.recipe.general.clone(), to_table(&GameSettings::default())?);
        settings.retain(|key, value| for_games.get(key) != Some(value));
        Ok(settings.to_string())
    }
}
