use std::path::PathBuf;

use clap::Args;

use super::arguments::count;
use super::options::AgentOptions;
use super::output::print;
use super::registry::Registry;
use crate::Result;
use crate::experiments::{Dataset, Imitation};

#[derive(Args)]
pub(super) struct Imitate {
    /// A folder from `rollout --out` or `import`, or one that holds several
    dataset: PathBuf,
    /// The agent whose networks learn, and that `train --from` can go on with, such as ppo
    agent: String,
    /// The model file to write
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// The most passes over the episodes
    #[arg(long, value_name = "N", default_value = "200", value_parser = count)]
    epochs: u64,
    /// Stop after this many passes with no better loss on the episodes held out
    #[arg(long, value_name = "N", default_value = "10", value_parser = count)]
    patience: u64,
    /// The share of episodes to hold out, which is at least one
    #[arg(long, value_name = "P", default_value = "0.1")]
    validation_share: f64,
    /// The learning rate of the imitation. That of --hyperparameters is for the agent's own training
    #[arg(long, value_name = "RATE", default_value = "1e-3")]
    learning_rate: f64,
    /// The steps in each of its updates
    #[arg(long, value_name = "N", default_value = "64", value_parser = count)]
    minibatch_size: u64,
    /// The seed of the initial weights, the split and the order of the steps [default: 0]
    #[arg(long, value_name = "N", value_parser = count)]
    seed: Option<u64>,
    #[command(flatten)]
    options: AgentOptions,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Imitate {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let dataset = Dataset::load(&self.dataset)?;
        let builder = self.options.preset(registry, &self.agent, &dataset.environment(), None)?;
        let mut preset = if let Some(seed) = self.seed { builder.seed(seed) } else { builder }.build()?;
        let result = Imitation::new()
            .epochs(self.epochs as usize)
            .patience(self.patience as usize)
            .validation_share(self.validation_share)
            .learning_rate(self.learning_rate)
            .minibatch_size(self.minibatch_size as usize)
            .run_and_save(&mut preset, &dataset, &self.out, true)?;
        if self.json { print(serde_json::json!(result)) } else { print(result) }
    }
}
