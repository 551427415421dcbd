//! `eval`, whose arguments for who plays what, and how, `watch` and `rollout` also take.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::{EnvironmentArguments, count, extension, seeds};
use super::output::{evaluation_json, print};
use super::registry::Registry;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::experiments::Evaluator;
use crate::policies::TestAgent;
use crate::run_files::check_overwrite;
use crate::{Device, Result};

#[derive(Args)]
pub(super) struct Eval {
    #[command(flatten)]
    player: PlayerArguments,
    /// The episodes to play
    #[arg(long, value_name = "N", default_value = "100", value_parser = count)]
    episodes: u64,
    /// Reset the environment with exactly these seeds, such as 1 2 3 or 1000-1099, and play an episode of each
    #[arg(long, value_name = "SEED", num_args = 1.., value_delimiter = ',', value_parser = seeds, conflicts_with_all = ["episodes", "seed"])]
    seeds: Vec<RangeInclusive<u64>>,
    /// Another model, or `random`, to play the same episodes; the paired difference is printed
    #[arg(long, value_name = "MODEL")]
    baseline: Option<PathBuf>,
    /// What to compare: return, length, info/NAME for a number's last value, or sum/NAME for its sum
    #[arg(long, value_name = "COLUMN", default_value = "return", requires = "baseline")]
    compare: String,
    /// The episodes to play side by side [default: 32 on a vectorised task, and otherwise 1]
    #[arg(long, value_name = "N")]
    envs: Option<usize>,
    /// Write each episode's seed, return, length and info to this CSV file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Eval {
    pub fn run(self, registry: &Registry) -> Result<()> {
        if let Some(out) = &self.out {
            ensure!(extension(out) == "csv", "{} must end in .csv", out.display());
            check_overwrite(out, None)?;
        }
        let (agent, environment) = self.player.open(registry)?;
        let baseline =
            self.baseline.as_ref().map(|model| self.player.agent(model, registry, &environment)).transpose()?;
        let mut evaluator = Evaluator::new(&environment).episodes(self.episodes, self.player.seed).limits_of(&agent);
        if !self.seeds.is_empty() {
            evaluator = evaluator.seeds(self.seeds.into_iter().flatten());
        }
        if let Some(n_envs) = self.envs {
            evaluator = evaluator.n_envs(n_envs);
        }
        let evaluation = evaluator.run(&agent)?;
        self.out.iter().try_for_each(|out| evaluation.save(out))?;
        let (mut json, mut text) = (evaluation_json(&evaluation), evaluation.to_string());
        if let Some(baseline) = baseline {
            let baseline = evaluator.run(&baseline)?;
            let difference = evaluation.compare(&baseline, &self.compare)?;
            text += &format!("\nThe baseline: {baseline}\n{difference}");
            (json["baseline"], json["difference"]) = (evaluation_json(&baseline), serde_json::json!(difference));
        }
        if self.json { print(json) } else { print(text) }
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
        let mut agent = self.agent(&self.model, registry, &environment)?;
        if let Some(simulations) = self.simulations {
            agent.set_simulations(simulations as usize)?;
        }
        Ok((agent, environment))
    }

    fn agent(&self, model: &Path, registry: &Registry, environment: &EnvironmentFactory) -> Result<TestAgent> {
        let open = |model: &Path| self.selection.apply(registry.test_agent(model, environment, self.device)?);
        let agent = open(model)?.with_opening_moves(self.opening_moves);
        Ok(if let Some(opponent) = &self.opponent { agent.against(open(opponent)?) } else { agent })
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
