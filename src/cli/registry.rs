//! What the names on a command line stand for: the user's own things first, then the built-in ones.

use std::path::Path;
use std::sync::Arc;

use crate::approximation::{CustomTrunk, Role, not_exportable};
use crate::environments::{self, EnvironmentFactory};
use crate::error::{nearest, warn};
use crate::experiments::{Callback, ExperimentBuilder};
use crate::policies::{Policy, TestAgent};
use crate::presets::{self, AnyBuilder, Family, Preset, PresetBuilder};
use crate::{Device, Error, ErrorKind, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Registry {
    pub environments: Vec<EnvironmentFactory>,
    pub agents: Vec<AnyBuilder>,
    pub networks: Vec<(Role, CustomTrunk)>,
    pub callbacks: Vec<CallbackMaker>,
    /// Whether every name of an environment is taken for an Atari game.
    pub is_for_atari: bool,
}

#[derive(Clone, derive_more::Debug)]
#[debug("{name:?}")]
pub(super) struct CallbackMaker {
    pub name: String,
    pub make: Arc<dyn Fn() -> Box<dyn Callback> + Send + Sync>,
}

impl Registry {
    pub fn with_callbacks(&self, builder: ExperimentBuilder) -> ExperimentBuilder {
        self.callbacks.iter().fold(builder, |builder, CallbackMaker { name, make }| builder.callback(name, make()))
    }

    pub fn has_own(&self, environment: &str) -> bool {
        self.environments.iter().any(|own| own.name() == environment)
    }

    /// Makes an environment again, with these options laid over its own.
    pub fn variant(&self, environment: &EnvironmentFactory, options: &[String]) -> Result<EnvironmentFactory> {
        let own = environment.options().iter().map(|(key, value)| format!("{key}={value}"));
        let variant = self.environment(environment.name(), &Vec::from_iter(own.chain(options.iter().cloned())));
        variant.map_err(|error| error.context("`--eval-env-options`"))
    }

    pub fn environment(&self, name: &str, options: &[String]) -> Result<EnvironmentFactory> {
        if self.is_for_atari {
            return environments::atari_game(name, options);
        }
        if let Some(own) = self.environments.iter().find(|own| own.name().eq_ignore_ascii_case(name)) {
            return environments::with_wrappers(own, options);
        }
        environments::named_with(name, options).map_err(|error| {
            if Preset::load(name).is_ok() {
                return Error::invalid(format!("{name} is a model; the environment's name comes first"));
            }
            // One of the user's own environments is offered before a built-in one.
            let own = nearest(name, self.environments.iter().map(EnvironmentFactory::name));
            let Some(own) = own.filter(|_| error.kind() == ErrorKind::UnknownEnvironment) else { return error };
            Error::new(error.kind(), format!("unknown environment `{name}`; did you mean `{own}`?"))
        })
    }

    pub fn agent(&self, name: &str, chosen: Option<Family>, environment: &EnvironmentFactory) -> Result<AnyBuilder> {
        let family = chosen.unwrap_or_else(|| Family::of(environment));
        let own = self.agents.iter().filter(|own| own.name().eq_ignore_ascii_case(name));
        let Some(own) = own.min_by_key(|own| own.family() != Some(family)) else {
            self.ensure_agent(name)?;
            return match chosen {
                Some(family) => Ok(family.preset(name)?.env(environment)),
                None => presets::named(name, environment),
            };
        };
        if let Some(other) = own.family().filter(|&other| other != family) {
            warn(format!("`{name}` has the settings of {other}, and {} is a task for {family}", environment.name()));
        }
        Ok(own.clone().env(environment))
    }

    /// Refuses a name that is no agent's for any task.
    pub fn ensure_agent(&self, name: &str) -> Result<()> {
        let is_known = self.agent_names().any(|known| known.eq_ignore_ascii_case(name));
        if is_known { Ok(()) } else { Err(Error::unknown(format!("unknown agent `{name}`"), name, self.agent_names())) }
    }

    /// The name of every agent, once for each family that has it.
    pub fn agent_names(&self) -> impl Iterator<Item = &str> {
        let built_in = Family::ALL.iter().flat_map(|family| family.agents()).map(|name| name as &str);
        built_in.chain(presets::agents_of_no_family()).chain(self.agents.iter().map(PresetBuilder::name))
    }

    pub fn with_network(&self, builder: AnyBuilder, name: &str) -> Result<AnyBuilder> {
        let names = self.networks.iter().map(|(_, trunk)| trunk.name());
        let found = self.networks.iter().find(|(_, trunk)| trunk.name().eq_ignore_ascii_case(name));
        let (role, trunk) = found.ok_or_else(|| Error::unknown(format!("unknown network `{name}`"), name, names))?;
        Ok(builder.trunk(*role, trunk.clone()))
    }

    /// `source` is a model, a run's folder, an exported policy, or a name that `TestAgent::named` takes.
    pub fn test_agent(&self, source: &Path, environment: &EnvironmentFactory, device: Device) -> Result<TestAgent> {
        if let Some(named) = TestAgent::find(&source.to_string_lossy(), environment) {
            return named;
        }
        let with_network = |builder, name: &str| self.with_network(builder, name);
        let (agent, task) = match Policy::load(source) {
            Ok(policy) => (policy.test_agent(device)?, policy.task().clone()),
            Err(_) => {
                let preset = Preset::load_among(source, device, &self.agents, with_network)?;
                let task = preset.task().clone();
                let preset = if preset.needs_resizing(environment) { preset.resized(environment)? } else { preset };
                (preset.test_agent()?, task)
            }
        };
        agent.fitting(environment).map_err(|error| error.context(source.display()))?;
        if let Some(other) = task.difference_from(environment.task()) {
            warn(format!("{} was trained on another environment: {other}", source.display()));
        }
        Ok(agent)
    }

    /// With an `environment`, the model is resized for that.
    pub fn policy(
        &self,
        source: &Path,
        player: Option<&str>,
        environment: Option<&EnvironmentFactory>,
    ) -> Result<Policy> {
        // A trunk that only the critic has is no obstacle, if this program knows it.
        let with_network = |builder, name: &str| self.with_network(builder, name).map_err(|_| not_exportable(name));
        let load = || Preset::load_among(source, Device::Cpu, &self.agents, with_network);
        let preset = || environment.map_or_else(load, |environment| load()?.resized(environment));
        match player {
            Some(player) => preset()?.policy_of(player),
            None if environment.is_some() => preset()?.policy(),
            None => Policy::load(source).or_else(|_| preset()?.policy()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unknown_environment_is_taken_for_a_misspelling_of_the_users_own() {
        let own = environments::named("CartPole-v1").unwrap().renamed("Acrobot-v7");
        let registry = Registry { environments: vec![own], ..Registry::default() };
        for name in ["Acrobot-v8", "Acrobat-v7"] {
            let error = registry.environment(name, &[]).unwrap_err();
            assert_eq!((error.kind(), error.exit_status()), (ErrorKind::UnknownEnvironment, 2));
            assert!(error.to_string().ends_with("did you mean `Acrobot-v7`?"), "{error}");
        }
        let error = registry.environment("Acrobot-v1", &["colour=red".to_owned()]).unwrap_err();
        assert!(error.to_string().contains("unknown option `colour`"), "{error}");
    }
}
