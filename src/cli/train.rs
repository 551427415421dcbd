use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::{EnvironmentArguments, count};
use super::options::TrainOptions;
use super::output::evaluation_json;
use super::registry::Registry;
use super::watch::default_fps;
use crate::datasets::DatasetFiles;
use crate::environments::EnvironmentFactory;
use crate::experiments::{DryRun, Experiment, Needs};
use crate::presets::AUTO;
use crate::settings::{parse_document, to_json};
use crate::{Ranks, Result};

#[derive(Args)]
pub(super) struct Train {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// An agent, such as dqn. Its family follows from the environment's spaces. `auto` chooses an agent and its numbers
    #[arg(index = 2, default_value = AUTO)]
    agent: String,
    /// The seed of the whole run [default: 0]
    #[arg(long, value_name = "N", value_parser = count)]
    seed: Option<u64>,
    #[command(flatten)]
    options: TrainOptions,
    /// The run's own folder, exactly. A run that is there goes on
    #[arg(long, value_name = "DIR", conflicts_with = "logdir")]
    run_dir: Option<PathBuf>,
    /// Start the run again. An earlier one in its folder is moved aside, and never deleted
    #[arg(long)]
    fresh: bool,
    /// Go on with the latest run that has these settings. On a built-in environment that is the default
    #[arg(long, conflicts_with = "fresh")]
    resume: bool,
    /// Show the latest agent at play in a window, while training goes on
    #[arg(long)]
    render: bool,
    /// The steps that the window shows in a second [default: 30, or on Atari the game's own speed]
    #[arg(long, value_name = "N", requires = "render")]
    fps: Option<f64>,
}

impl Train {
    /// Trains, and gives what there is to print.
    pub fn run(&self, registry: &Registry, ranks: Ranks) -> Result<Option<String>> {
        let (EnvironmentArguments { env, env_options }, options) = (&self.environment, &self.options);
        let (environment, test_episodes) = match &options.dataset {
            Some(dataset) if env.eq_ignore_ascii_case("dataset") => {
                (EnvironmentFactory::stand_in(DatasetFiles::open(dataset)?.task), 0)
            }
            _ => (options.agent_options.environment(registry, env, env_options)?, options.test_episodes),
        };
        let builder = options.preset(registry, &self.agent, &environment)?.ranks(ranks);
        let preset = if let Some(seed) = self.seed { builder.seed(seed) } else { builder }.build()?;
        let needs = Needs::of_budget(&preset)?;
        let mut builder = options.experiment(registry)?(Experiment::builder(preset, &environment));
        if !options.eval_env_options.is_empty() {
            builder = builder.eval_env(&registry.variant(&environment, &options.eval_env_options)?);
        }
        if let Some(folder) = &self.run_dir {
            builder = builder.run_dir(folder);
        }
        if self.render {
            builder = builder.render(self.fps.unwrap_or_else(|| default_fps(&environment)));
        }
        let builder = if self.fresh { builder.fresh() } else { builder };
        let builder = if self.resume { builder.resume() } else { builder }.test_episodes(test_episodes);
        if options.dry_run {
            return self.describe(&builder.dry_run()?).map(Some);
        }
        needs.check()?;
        train_and_test(builder.build()?, test_episodes, options.json)
    }

    /// Describes a dry run. As text that is a preset file, with the rest in comments.
    fn describe(&self, plan: &DryRun) -> Result<String> {
        let DryRun { config, run_dir, resumes, needs } = plan;
        let folder = run_dir.as_deref().unwrap_or(Path::new("")).to_string_lossy();
        let summary = serde_json::json!({
            "run_dir": folder,
            "resumes": resumes,
            "memory_bytes": needs.memory,
            "disk_bytes": needs.disk,
            "settings": to_json(&parse_document(config)?.into()),
        });
        let verb = if *resumes { "go on from its checkpoint" } else { "start" };
        let text = format!("{config}\n# The run would {verb} in {folder:?}.\n# It needs about {needs}.");
        Ok(if self.options.json { summary.to_string() } else { text })
    }
}

/// Trains to the preset's budget, and gives what there is to print.
pub(super) fn train_and_test(mut experiment: Experiment, test_episodes: u64, json: bool) -> Result<Option<String>> {
    let progress = experiment.train(experiment.preset().steps())?;
    let test = if test_episodes > 0 { Some(experiment.test(test_episodes)?) } else { None };
    let mut summary = serde_json::json!({
        "run_dir": experiment.run_dir().map(|folder| folder.to_string_lossy()),
        "steps": progress.steps,
        "updates": progress.updates,
        "seconds": progress.seconds,
        "steps_per_second": progress.steps_per_second,
        "test": test.as_ref().map(evaluation_json),
    });
    if let findings @ [_, ..] = &experiment.diagnose()?[..] {
        summary["diagnosis"] = serde_json::json!(findings);
    }
    Ok(if json { Some(summary.to_string()) } else { test.map(|test| test.to_string()) })
}
