//! Saving a preset as a model, and loading one.

use std::path::Path;

use super::model::Model;
use super::{AnyAlgorithm, Preset, PresetBuilder, catalog};
use crate::checkpoint::{Scope, Snapshot, write_atomically};
use crate::environments::EnvironmentFactory;
use crate::run_files::check_overwrite;
use crate::{Device, Error, Ranks, Result};

pub(crate) type AnyBuilder = PresetBuilder<AnyAlgorithm>;
/// Adds the trunk of a name to a builder that lacks it.
type AddTrunk<'a> = &'a dyn Fn(AnyBuilder, &str) -> Result<AnyBuilder>;

/// The builder of a stored preset, from among `own` or else the built-in ones.
pub(crate) fn find_builder(preset: &str, trunks: &[String], own: &[AnyBuilder], add: AddTrunk) -> Result<AnyBuilder> {
    let mut known = own.iter().cloned().chain(catalog::entry(preset).map(|entry| (entry.builder)()));
    let found = known.find_map(|builder| Some((builder.trunks_lacking(preset, trunks)?, builder)));
    let Some((lacking, builder)) = found else {
        return Err(Error::invalid(format!(
            "`{preset}` is not a built-in preset; the program that has it can load it, with `PresetBuilder::saved`, \
             `SavedRun::resume_with` or `CommandLine::agent`"
        )));
    };
    lacking.iter().try_fold(builder, |builder, name| add(builder, name))
}

impl Preset {
    /// Writes a model: the settings and what has been learned. If that fails, any file that was there stays whole. It replaces an
    /// earlier model, and refuses to replace a run's own files, a policy, a dataset or a checkpoint.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        check_overwrite(path, Some(Scope::Model))?;
        let Some(earlier) = self.earlier_model.clone().transpose()? else {
            self.model_was_read.set(true);
            return self.present_model()?.save(path);
        };
        let bytes = std::fs::read(&earlier).map_err(|cause| Error::io("read", &earlier, cause))?;
        if std::fs::read(path).is_ok_and(|there| there == bytes) { Ok(()) } else { write_atomically(path, &bytes) }
    }

    /// The present model, whatever point a resumed program has come to.
    pub(crate) fn present_model(&self) -> Result<Snapshot> {
        if let Some(race) = self.race() {
            return race.model().present_model();
        }
        Snapshot::within(Scope::Model, &mut *self.body.borrow_mut())?.described(&self.description)
    }

    /// The bytes that [`save`](Self::save) writes.
    #[cfg(feature = "cli")]
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        self.read_model(|preset| preset.present_model()?.to_bytes())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let model = Model::of(Snapshot::from_bytes(bytes)?, "the model".into())?;
        builder_of(model, &[], &|builder, _| Ok(builder))?.build()
    }

    /// A copy of the model for a task whose sets can have more members, or fewer. It is an error if the spaces differ otherwise.
    pub fn resized(&self, environment: &EnvironmentFactory) -> Result<Self> {
        self.read_model(|preset| {
            let model = Model::of(preset.present_model()?, "the model".into());
            preset.builder.clone().ranks(Ranks::ALONE).model(model).env(environment).build()
        })
    }

    /// Whether the task's spaces differ from the model's, and only so that it can be [resized](Self::resized).
    #[cfg(feature = "cli")]
    pub(crate) fn needs_resizing(&self, environment: &EnvironmentFactory) -> bool {
        !self.task().is_shaped_like(environment.task()) && self.description.resizes_to(environment.task())
    }

    /// Calls `read` on the preset as the user's program has trained it so far.
    pub(super) fn read_model<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        if let Some(earlier) = self.load_earlier_model() {
            return read(&earlier?);
        }
        self.model_was_read.set(true);
        match self.race() {
            Some(race) => read(race.model()),
            None => read(self),
        }
    }

    pub(crate) fn load_earlier_model(&self) -> Option<Result<Self>> {
        let load = |path| match self.race {
            Some(_) => Self::load_on(path, self.device()),
            None => self.builder.clone().ranks(Ranks::ALONE).saved(path).build(),
        };
        self.earlier_model.clone().map(|path| path.and_then(load))
    }

    /// Reads a model, or the latest model of a run's folder, onto [`Device::Cpu`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_on(path, Device::Cpu)
    }

    /// Reads a model onto a device, whichever it was saved from.
    pub fn load_on(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        Self::load_among(path.as_ref(), device, &[], |builder, _| Ok(builder))
    }

    /// Loads a model, and looks for its preset among `own` before the built-in presets. `add_trunk` is given the name of each trunk that the model needs.
    pub(crate) fn load_among(
        path: &Path,
        device: Device,
        own: &[AnyBuilder],
        add_trunk: impl Fn(AnyBuilder, &str) -> Result<AnyBuilder>,
    ) -> Result<Self> {
        builder_of(Model::read(path)?, own, &add_trunk)?.device(device).build()
    }
}

fn builder_of(model: Model, own: &[AnyBuilder], add_trunk: AddTrunk) -> Result<AnyBuilder> {
    let builder = find_builder(&model.description.preset, &model.description.custom_trunks, own, add_trunk);
    Ok(builder.map_err(|error| model.in_context(error))?.model(Ok(model)))
}
