//! `eval`, whose arguments for who plays what, and how, `watch` and `rollout` also take.

use std::path::PathBuf;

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
    player: PlayerArguments,
    /// The episodes to play
    #[arg(long, value_name = "N", default_value = "100", value_parser = count)]
    episodes: u64,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (agent, environment) = self.player.open(registry)?;
        let evaluation = evaluate(&agent, &environment, self.episodes, self.player.seed, available_threads())?;
        if self.json { print(evaluation_json(&evaluation)) } else { print(evaluation) }
    }
}

#[derive(Args)]
pub(super) struct PlayerArguments {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// A model file, a run's folder, an exported policy, `random`, or a name that --opponent takes
    #[arg(index = 2)]
    model: PathBuf,
    /// In a game of two, the other player: a model, `random`, `uct:N` for a tree search with N rollouts, or a script of the game, such as ConnectFour's `lookahead` [default: random, if it is zero-sum]
    #[arg(long, value_name = "MODEL")]
    opponent: Option<PathBuf>,
    /// The simulations of search for each move of an alphazero model, or 0 for its network alone [default: its test_simulations]
    #[arg(long, value_name = "N", value_parser = count)]
    simulations: Option<u64>,
    /// In a game, begin with this many random turns. Each opening is played from both seats
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    opening_moves: u64,
    /// The seed of the episodes
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub seed: u64,
    #[command(flatten)]
    selection: ActionSelection,
    /// cpu, torch-cpu, cuda, cuda:N, mps or auto
    #[arg(long, default_value = "cpu")]
    device: Device,
}

/// How a trained agent chooses its actions.
#[derive(Args)]
pub(super) struct ActionSelection {
    /// The chance of a random action [default: the model's test_exploration]
    #[arg(long, value_name = "E")]
    epsilon: Option<f64>,
    /// Always take the best action, but for --epsilon
    #[arg(long, conflicts_with = "sample")]
    greedy: bool,
    /// Draw actions from a stochastic policy [default: the model's test_sampling]
    #[arg(long)]
    sample: bool,
}

impl PlayerArguments {
    pub fn open(&self, registry: &Registry) -> Result<(TestAgent, EnvironmentFactory)> {
        let environment = registry.environment(&self.environment.env, &self.environment.env_options)?;
        let open = |model: &PathBuf| self.selection.apply(registry.test_agent(model, &environment, self.device)?);
        let mut agent = open(&self.model)?.with_opening_moves(self.opening_moves);
        if let Some(simulations) = self.simulations {
            agent.set_simulations(simulations as usize)?;
        }
        if let Some(opponent) = &self.opponent {
            agent = agent.against(open(opponent)?);
        }
        Ok((agent, environment))
    }
}

impl ActionSelection {
    pub fn apply(&self, mut agent: TestAgent) -> Result<TestAgent> {
        if self.greedy || self.sample {
            agent.set_sampling(self.sample)?;
        }
        if let Some(epsilon) = self.epsilon.or(self.greedy.then_some(0.0)) {
            agent.set_epsilon(epsilon)?;
        }
        Ok(agent)
    }
}
