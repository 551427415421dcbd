use std::cell::RefCell;
use std::path::Path;

use toml::Table;

use super::model::{Description, Model};
use super::recipe::Erased;
use super::{AnyAlgorithm, PresetBuilder, catalog};
use crate::agents::{Body, Setup};
use crate::approximation::Device;
use crate::checkpoint::{Footprint, Scope, Snapshot};
use crate::environments::{EnvironmentFactory, Task};
use crate::policies::{Policy, TestAgent};
use crate::{Error, Ranks, Result};

/// An agent, with the settings that it was made from.
#[derive(Debug)]
pub struct Preset {
    pub(super) description: Description,
    pub(super) algorithm: Erased,
    pub(super) setup: Setup,
    pub(super) steps: u64,
    pub(super) schedule_follows_budget: bool,
    pub(super) n_envs: usize,
    /// The checksum of the model that it started from, if any.
    pub(super) origin: Option<u32>,
    /// Saving shares its walk with loading, so it needs `&mut` even though it changes nothing.
    pub(super) body: RefCell<Body>,
}

impl Preset {
    /// Writes a model: the settings and what has been learned. If that fails, any file that was there stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Model::write(path.as_ref(), &self.description, &mut self.body.borrow_mut())
    }

    /// Reads a model, or the latest model of a run's folder, onto [`Device::Cpu`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_on(path, Device::Cpu)
    }

    /// Reads a model onto a device, whichever it was saved from.
    pub fn load_on(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        Self::load_among(path.as_ref(), device, &[], |builder, _| Ok(builder))
    }

    /// Looks among `own` before the built-in presets. `add_trunk` is given the name of each trunk that the model needs.
    pub(crate) fn load_among(
        path: &Path,
        device: Device,
        own: &[PresetBuilder<AnyAlgorithm>],
        add_trunk: impl Fn(PresetBuilder<AnyAlgorithm>, &str) -> Result<PresetBuilder<AnyAlgorithm>>,
    ) -> Result<Self> {
        let model = Model::read(path)?;
        let saved = &model.description;
        let mut known = own.iter().cloned().chain(catalog::entry(&saved.preset).map(|entry| (entry.builder)()));
        let custom = || {
            Error::invalid(format!(
                "`{}` is not a built-in preset; the program that has it can load it, with `PresetBuilder::saved` or `CommandLine::agent`",
                saved.preset
            ))
        };
        let found = known.find_map(|builder| Some((builder.trunks_lacking(saved)?, builder))).ok_or_else(custom);
        let builder = found
            .and_then(|(lacking, builder)| lacking.iter().try_fold(builder, |builder, name| add_trunk(builder, name)));
        builder.map_err(|error| model.blame(error))?.device(device).model(Ok(model)).build()
    }

    /// The agent that learns, for a training loop of your own.
    pub fn agent_mut(&mut self) -> &mut Body {
        self.body.get_mut()
    }

    /// A copy of the agent as it is now, which acts and does not learn.
    pub fn test_agent(&self) -> Result<TestAgent> {
        self.body.borrow().test_agent()
    }

    /// The actor as it is now, alone, to ship. One that has a custom trunk cannot be.
    pub fn policy(&self) -> Result<Policy> {
        self.body.borrow().policy(self.task())
    }

    /// The agent's name, such as `dqn`.
    pub fn name(&self) -> &str {
        self.description.preset.rsplit('/').next().unwrap_or_default()
    }

    /// Where its networks run. This is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.setup.device
    }

    /// The most threads that it uses.
    pub fn threads(&self) -> usize {
        self.setup.threads
    }

    /// The processes that it learns with.
    pub fn ranks(&self) -> Ranks {
        self.setup.ranks
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.setup.seed
    }

    /// The default budget of steps.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The steps that its schedules span.
    pub fn schedule_steps(&self) -> u64 {
        self.setup.schedule_steps
    }

    /// The copies of the environment that it trains on.
    pub fn n_envs(&self) -> usize {
        self.n_envs
    }

    /// Every setting, as the text of a [`PresetFile`](super::PresetFile).
    pub fn config(&self) -> String {
        self.description.settings.to_string()
    }

    /// The settings that shape learning, which the budget is not one of.
    pub(crate) fn identity(&self) -> Result<Table> {
        let mut settings = self.description.settings.clone();
        settings.retain(|key, _| key != "steps" && !(key == "schedule_steps" && self.schedule_follows_budget));
        settings.insert("preset".to_owned(), self.description.preset.as_str().into());
        settings.insert("custom_trunks".to_owned(), self.description.custom_trunks.clone().into());
        settings.extend(self.origin.map(|checksum| ("initial_model".to_owned(), format!("{checksum:08x}").into())));
        if let ranks @ 2.. = self.ranks().count() {
            settings.insert("ranks".to_owned(), (ranks as i64).into());
        }
        let mut body = self.body.borrow_mut();
        if body.steps() > 0 {
            let checksum = Snapshot::within(Scope::Model, &mut *body)?.checksum();
            settings.insert("earlier_training".to_owned(), format!("{} steps, {checksum:08x}", body.steps()).into());
        }
        Ok(settings)
    }

    pub(crate) fn task(&self) -> &Task {
        &self.description.task
    }

    pub(crate) fn final_learning_rate(&self) -> Result<f64> {
        Ok((self.algorithm.common)(&self.description.settings)?.learning_rate_at(self.schedule_steps(), &self.setup))
    }

    pub(crate) fn footprint(&self) -> Result<Footprint> {
        Footprint::of(&mut *self.body.borrow_mut())
    }

    /// Makes its present weights part of what tells its run from others, as those of `weights_from` are.
    pub(crate) fn mark_as_pretrained(&mut self) -> Result<()> {
        self.origin = Some(Snapshot::within(Scope::Model, self.body.get_mut())?.checksum());
        Ok(())
    }

    /// Takes on the schedules of a run whose checkpoint is about to be loaded. The agent may be made anew.
    pub(crate) fn keep_schedules_over(&mut self, steps: u64) -> Result<()> {
        if steps != self.setup.schedule_steps {
            self.setup.schedule_steps = steps;
            self.description.settings.insert("schedule_steps".to_owned(), (steps as i64).into());
            self.body.get_mut().replace_agent((self.algorithm.agent)(&self.description.settings, &self.setup)?);
        }
        Ok(())
    }

    pub(crate) fn check_fits(&self, environment: &EnvironmentFactory) -> Result<()> {
        environment.check_spaces(&self.task().observation_space, &self.task().action_space)
    }
}
