use std::fmt;
use std::sync::Arc;

use super::runner::outcomes;
use super::trial::Trial;
use super::{Outcomes, Runner};
use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::presets::{AnyAlgorithm, PresetBuilder};
use crate::settings::normal_key;

pub(super) const MAX_RUNS: usize = 100_000;

type Choose = dyn Fn(&EnvironmentFactory) -> Result<PresetBuilder<AnyAlgorithm>> + Send + Sync;

/// A run for every environment, agent, point of a grid and seed.
#[derive(Clone, Default, derive_more::Debug)]
#[must_use]
pub struct Sweep {
    environments: Vec<EnvironmentFactory>,
    #[debug("{:?}", Vec::from_iter(agents.iter().map(|(name, _)| name)))]
    agents: Vec<(String, Arc<Choose>)>,
    grid: Vec<(String, Vec<String>)>,
    seeds: Vec<u64>,
}

impl Sweep {
    /// A sweep over nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an environment.
    pub fn env(mut self, environment: &EnvironmentFactory) -> Self {
        self.environments.push(environment.clone());
        self
    }

    /// Adds an agent, built in or your own. The sweep sets its environment, its seed and its threads.
    pub fn agent<H>(self, preset: PresetBuilder<H>) -> Self {
        let (name, preset) = (preset.name().to_owned(), preset.erase());
        self.agent_for(name, move |_| Ok(preset.clone()))
    }

    /// Adds an agent whose preset depends on the environment, as with `|env| presets::named("ppo", env)`.
    pub fn agent_for(
        mut self,
        name: impl Into<String>,
        choose: impl Fn(&EnvironmentFactory) -> Result<PresetBuilder<AnyAlgorithm>> + Send + Sync + 'static,
    ) -> Self {
        self.agents.push((name.into(), Arc::new(choose)));
        self
    }

    /// Adds a setting to the grid, with its values as [`PresetBuilder::set`] would take them.
    pub fn grid(mut self, key: &str, values: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        let values = values.into_iter().take(MAX_RUNS + 1).map(|value| value.to_string());
        self.grid.push((normal_key(key), values.collect()));
        self
    }

    /// Adds seeds. Without any, each run has the seed 0.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = u64>) -> Self {
        self.seeds.extend(seeds.into_iter().take(MAX_RUNS + 1));
        self
    }

    /// Does the runs that are unfinished, each from its checkpoint. One that fails does not stop the others.
    pub fn run(&self, runner: &Runner) -> Result<Outcomes> {
        let trials = self.trials()?;
        runner.run(&trials, runner.plan(&trials)?)
    }

    /// How the runs stand now. It trains nothing and writes nothing.
    pub fn dry_run(&self, runner: &Runner) -> Result<Outcomes> {
        let trials = self.trials()?;
        Ok(outcomes(&trials, &runner.plan(&trials)?))
    }

    /// Lists the trials seed by seed, so that a sweep which is cut short has some runs of everything.
    pub(super) fn trials(&self) -> Result<Vec<Trial>> {
        let seeds = if self.seeds.is_empty() { &[0][..] } else { &self.seeds };
        let sizes = [self.environments.len(), self.agents.len(), seeds.len()].into_iter();
        let count = sizes.chain(self.grid.iter().map(|(_, values)| values.len())).fold(1, usize::saturating_mul);
        ensure!(count > 0, "a sweep needs an environment, an agent, and a value for each setting of its grid");
        ensure!(count <= MAX_RUNS, "this sweep has more than {MAX_RUNS} runs, which is the limit");
        let mut points = vec![Vec::new()];
        for (index, (key, values)) in self.grid.iter().enumerate() {
            ensure_varied(key, self.grid[..index].iter().map(|(key, _)| key))?;
            let extend =
                |point: Vec<String>| values.iter().map(move |value| [&point[..], &[format!("{key}={value}")]].concat());
            points = points.into_iter().flat_map(extend).collect();
        }
        let mut unseeded = Vec::new();
        for (index, environment) in self.environments.iter().enumerate() {
            let mut namesakes = self.environments[..index].iter().filter(|other| other.name() == environment.name());
            ensure!(
                environment.is_named || namesakes.all(|other| other.options() != environment.options()),
                "two environments of this sweep are called {}, so their runs could not be told apart; give each its own name, \
                 with `EnvironmentFactory::renamed`",
                environment.name()
            );
            let behaviour = Arc::default();
            for (agent, choose) in &self.agents {
                let plain = Trial::new(environment, agent.clone(), choose(environment));
                let plain = Trial { behaviour: Arc::clone(&behaviour), ..plain };
                unseeded.extend(points.iter().map(|point| Trial { settings: point.clone(), ..plain.clone() }));
            }
        }
        Ok(seeds.iter().flat_map(|&seed| unseeded.iter().map(move |trial| Trial { seed, ..trial.clone() })).collect())
    }
}

/// Refuses a setting that a study cannot vary, or that it varies already.
pub(super) fn ensure_varied<'a>(key: &str, mut earlier: impl Iterator<Item = &'a String>) -> Result<()> {
    ensure!(key != "seed", "a study sets the seed itself; give it the seeds to use");
    // Runs that differ in these alone would share a folder.
    ensure!(key != "steps", "a study has one budget of steps; to vary it, make a study for each");
    ensure!(earlier.all(|other| other != key), "`{key}` is given twice; list all its values once");
    Ok(())
}
