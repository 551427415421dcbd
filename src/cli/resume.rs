use std::path::PathBuf;

use clap::Args;

use super::arguments::count;
use super::registry::Registry;
use super::train::train_and_test;
use crate::experiments::SavedRun;
use crate::{Device, Ranks, Result};

#[derive(Args)]
pub(super) struct Resume {
    /// A run's folder
    run: PathBuf,
    /// The budget of the whole run, in environment steps. A larger one extends it, and its schedules stretch to the new end [default: the run's own]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// cpu, torch-cpu, cuda, cuda:N, mps or auto [default: the one that it began on]
    #[arg(long)]
    device: Option<Device>,
    /// The most threads [default: as many as it began with]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The episodes of the final test [default: the run's own, or else 100]
    #[arg(long, value_name = "N", value_parser = count)]
    test_episodes: Option<u64>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Resume {
    /// Resumes the run, and gives what there is to print.
    pub fn run(&self, registry: &Registry, ranks: Ranks) -> Result<Option<String>> {
        let mut run = SavedRun::open(&self.run)?.ranks(ranks);
        run.steps = self.steps.or(run.steps);
        run.device = self.device.unwrap_or(run.device);
        run.threads = self.threads.or(run.threads);
        let name = run.environment_name();
        let environment = match registry.has_own(name) && !run.is_on_dataset_alone() {
            true => registry.environment(name, &run.environment_options())?,
            false => run.environment()?,
        };
        let preset = run.preset_among(&registry.agents, |builder, name| registry.with_network(builder, name))?;
        let episodes = self.test_episodes.or_else(|| run.options.as_ref()?.test_episodes).unwrap_or(100);
        let builder = run.resume_with(preset, &environment)?.test_episodes(episodes).handle_signals();
        let builder = match run.eval_environment().filter(|(name, ..)| registry.has_own(name)) {
            Some((name, options, _)) => builder.eval_env(&registry.environment(name, &options)?),
            None => builder,
        };
        train_and_test(registry.with_callbacks(builder).build()?, episodes, self.json)
    }
}
