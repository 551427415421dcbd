use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::{EnvironmentArguments, count};
use super::output::{evaluation_json, print};
use super::registry::Registry;
use crate::approximation::available_threads;
use crate::environments::EnvironmentFactory;
use crate::experiments::evaluate;
use crate::policies::TestAgent;
use crate::{Device, Result};

#[derive(Args)]
pub(super) struct Eval {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// A model file, a run's folder, or `random`
    #[arg(index = 2)]
    model: PathBuf,
    /// The episodes to play
    #[arg(long, value_name = "N", default_value = "100", value_parser = count)]
    episodes: u64,
    /// The seed of the episodes
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    seed: u64,
    /// The chance of a random action [default: the model's test_exploration]
    #[arg(long, value_name = "E")]
    epsilon: Option<f64>,
    /// cpu, torch-cpu, cuda, cuda:N, mps or auto
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let environment = self.environment.factory(registry)?;
        let mut agent = test_agent(registry, &self.model, &environment, self.device)?;
        self.epsilon.map(|epsilon| agent.set_epsilon(epsilon)).transpose()?;
        let evaluation = evaluate(&agent, &environment, self.episodes, self.seed, available_threads())?;
        if self.json { print(evaluation_json(&evaluation)) } else { print(evaluation) }
    }
}

pub(super) fn test_agent(
    registry: &Registry,
    model: &Path,
    environment: &EnvironmentFactory,
    device: Device,
) -> Result<TestAgent> {
    if model.as_os_str().eq_ignore_ascii_case("random") {
        return TestAgent::random(environment);
    }
    let agent = registry.load(model, device)?.test_agent()?;
    agent.check_fits(environment).map_err(|error| error.context(model.display()))?;
    Ok(agent)
}
