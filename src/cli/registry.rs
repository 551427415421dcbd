//! What the names on a command line stand for: the user's own things first, then the built-in ones.

use std::path::Path;

use crate::approximation::{CustomTrunk, Role};
use crate::environments::{self, EnvironmentFactory};
use crate::error::nearest;
use crate::presets::{self, AnyAlgorithm, Family, Preset, PresetBuilder};
use crate::{Device, Error, ErrorKind, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Registry {
    pub environments: Vec<EnvironmentFactory>,
    pub agents: Vec<PresetBuilder<AnyAlgorithm>>,
    pub networks: Vec<(Role, CustomTrunk)>,
    /// Every environment is then an Atari game.
    pub is_for_atari: bool,
}

impl Registry {
    pub fn environment(&self, name: &str, options: &[String]) -> Result<EnvironmentFactory> {
        if self.is_for_atari {
            return environments::atari_game(name, options);
        }
        if let Some(own) = self.environments.iter().find(|own| own.name().eq_ignore_ascii_case(name)) {
            return environments::with_wrappers(own, options);
        }
        let own = self.environments.iter().map(EnvironmentFactory::name);
        environments::named_with(name, options).map_err(|error| or_own(error, name, own))
    }

    pub fn agent(&self, name: &str, environment: &EnvironmentFactory) -> Result<PresetBuilder<AnyAlgorithm>> {
        match self.agents.iter().find(|own| own.name().eq_ignore_ascii_case(name)) {
            Some(own) => Ok(own.clone().env(environment)),
            None => self.ensure_agent(name).and_then(|()| presets::named(name, environment)),
        }
    }

    /// Refuses a name that is no agent's for any task.
    pub fn ensure_agent(&self, name: &str) -> Result<()> {
        let built_in = Family::ALL.iter().flat_map(|family| family.agents()).map(|name| name as &str);
        let known: Vec<&str> = built_in.chain(self.agents.iter().map(PresetBuilder::name)).collect();
        let is_known = known.iter().any(|known| known.eq_ignore_ascii_case(name));
        if is_known { Ok(()) } else { Err(Error::unknown(format!("unknown agent `{name}`"), name, known)) }
    }

    pub fn with_network(
        &self,
        builder: PresetBuilder<AnyAlgorithm>,
        name: &str,
    ) -> Result<PresetBuilder<AnyAlgorithm>> {
        let names = self.networks.iter().map(|(_, trunk)| trunk.name());
        let found = self.networks.iter().find(|(_, trunk)| trunk.name().eq_ignore_ascii_case(name));
        let (role, trunk) = found.ok_or_else(|| Error::unknown(format!("unknown network `{name}`"), name, names))?;
        Ok(builder.trunk(*role, trunk.clone()))
    }

    pub fn load(&self, model: &Path, device: Device) -> Result<Preset> {
        Preset::load_among(model, device, &self.agents, |builder, name| self.with_network(builder, name))
    }
}

/// Adds the nearest of the user's own names to an error about an unknown one.
fn or_own<'a>(error: Error, name: &str, own: impl Iterator<Item = &'a str>) -> Error {
    match nearest(name, own)
        .filter(|_| error.kind() == ErrorKind::InvalidInput && error.to_string().starts_with("unknown env"))
    {
        Some(own) => Error::invalid(format!("{error} This program also has `{own}`")),
        None => error,
    }
}
