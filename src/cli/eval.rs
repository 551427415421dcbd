use clap::Args;

use super::arguments::count;
use super::output::{evaluation_json, print};
use super::player::PlayerArguments;
use super::registry::Registry;
use crate::Result;
use crate::approximation::available_threads;
use crate::experiments::evaluate;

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
