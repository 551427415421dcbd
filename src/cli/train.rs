use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::{EnvironmentArguments, count};
use super::output::{evaluation_json, print};
use crate::environments::EnvironmentFactory;
use crate::experiments::{DryRun, Experiment, ExperimentBuilder, Needs, Writer};
use crate::presets::{self, Preset, PresetFile};
use crate::settings::{parse_document, to_json};
use crate::{Device, Result};

type Lookup = fn(&str, Vec<String>) -> Result<EnvironmentFactory>;

#[derive(Args)]
pub(super) struct Train {
    #[command(flatten)]
    environment: EnvironmentArguments,
    /// An agent, such as dqn. Its family follows from the environment's spaces
    #[arg(index = 2)]
    agent: String,
    /// cpu, torch-cpu, cuda, cuda:N, mps or auto
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The seed of the whole run [default: 0]
    #[arg(long, value_name = "N", value_parser = count)]
    seed: Option<u64>,
    /// The most threads to use [default: the cores, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The budget in environment steps, such as 1e6 [default: the preset's]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// The budget in emulator frames, of which an Atari step has 4
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "steps")]
    frames: Option<u64>,
    /// A TOML file of settings to lay over the preset's
    #[arg(long, value_name = "FILE")]
    preset: Option<PathBuf>,
    /// Settings to lay over those, such as learning_rate=1e-3
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    hyperparameters: Vec<String>,
    /// Start from the weights of this model file or run folder
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// The folder under which the run's own is made
    #[arg(long, value_name = "DIR", default_value = "runs")]
    logdir: PathBuf,
    /// The run's own folder, exactly
    #[arg(long, value_name = "DIR", conflicts_with = "logdir")]
    run_dir: Option<PathBuf>,
    /// The logs to write: tensorboard, csv, both or none
    #[arg(long, value_name = "LIST", default_value = "tensorboard,csv", value_delimiter = ',')]
    writer: Vec<String>,
    /// The episodes of the final test
    #[arg(long, value_name = "N", default_value = "100", value_parser = count)]
    test_episodes: u64,
    /// Evaluate every so many steps, and keep the best model
    #[arg(long, value_name = "STEPS", value_parser = count)]
    eval_every: Option<u64>,
    /// The episodes of each such evaluation
    #[arg(long, value_name = "N", default_value = "10", value_parser = count, requires = "eval_every")]
    eval_episodes: u64,
    /// Keep a numbered model every so many steps
    #[arg(long, value_name = "STEPS", value_parser = count)]
    save_every: Option<u64>,
    /// Write a checkpoint every so many steps, as well as every five minutes and at the end
    #[arg(long, value_name = "STEPS", value_parser = count)]
    checkpoint_every: Option<u64>,
    /// Print the resolved settings and the memory and disk that they need, and do not train
    #[arg(long)]
    dry_run: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Train {
    pub fn run(self, lookup: Lookup) -> Result<()> {
        let file = self.preset.as_ref().map(PresetFile::read).transpose()?;
        let environment = self.environment(lookup, file.as_ref())?;
        let mut preset = self.preset(&environment, file.as_ref())?;
        let steps = preset.steps();
        if self.dry_run {
            return self.print_plan(&self.options(Experiment::builder(preset, &environment))?.dry_run()?);
        }
        Needs::of(&mut preset, steps)?.check()?;
        let mut experiment = self.options(Experiment::builder(preset, &environment))?.build()?;
        let progress = experiment.train(steps)?;
        let test = (self.test_episodes > 0).then(|| experiment.test(self.test_episodes)).transpose()?;
        if !self.json {
            return test.map_or(Ok(()), print);
        }
        print(serde_json::json!({
            "run_dir": experiment.run_dir().map(|folder| folder.to_string_lossy()),
            "steps": progress.steps,
            "updates": progress.updates,
            "seconds": progress.seconds,
            "steps_per_second": progress.steps_per_second,
            "test": test.as_ref().map(evaluation_json),
        }))
    }

    /// As text it is a preset file, with the rest in comments.
    fn print_plan(&self, plan: &DryRun) -> Result<()> {
        let DryRun { config, run_dir, resumes, needs } = plan;
        let folder = run_dir.as_deref().unwrap_or(Path::new("")).to_string_lossy();
        if self.json {
            return print(serde_json::json!({
                "run_dir": folder,
                "resumes": resumes,
                "memory_bytes": needs.memory,
                "disk_bytes": needs.disk,
                "settings": to_json(&parse_document(config)?.into()),
            }));
        }
        let verb = if *resumes { "go on from its checkpoint" } else { "start" };
        print(format!("{config}\n# The run would {verb} in {folder:?}.\n# It needs about {needs}."))
    }

    fn environment(&self, lookup: Lookup, file: Option<&PresetFile>) -> Result<EnvironmentFactory> {
        let environment = lookup(&self.environment.env, self.environment.env_options.clone())?;
        // The file goes by the environment's proper name, which is known only now.
        let mut options = file.map(|file| file.environment_options(environment.name())).unwrap_or_default();
        if options.is_empty() {
            return Ok(environment);
        }
        options.extend(self.environment.env_options.clone());
        lookup(&self.environment.env, options)
    }

    fn preset(&self, environment: &EnvironmentFactory, file: Option<&PresetFile>) -> Result<Preset> {
        let mut builder = presets::named(&self.agent, environment)?.device(self.device);
        if let Some(file) = file {
            builder = builder.file(file);
        }
        if let Some(steps) = self.steps.or(self.frames.map(|frames| frames.div_ceil(environment.frames_per_step()))) {
            builder = builder.steps(steps);
        }
        if let Some(seed) = self.seed {
            builder = builder.seed(seed);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(model) = &self.from {
            builder = builder.weights_from(model);
        }
        self.hyperparameters.iter().fold(builder, |builder, assignment| builder.set(assignment)).build()
    }

    fn options(&self, mut builder: ExperimentBuilder) -> Result<ExperimentBuilder> {
        let writers = self.writer.iter().filter(|name| !name.eq_ignore_ascii_case("none")).map(|name| name.parse());
        builder = builder.writers(writers.collect::<Result<Vec<Writer>>>()?).logdir(&self.logdir).handle_signals();
        if let Some(folder) = &self.run_dir {
            builder = builder.run_dir(folder);
        }
        if let Some(steps) = self.eval_every {
            builder = builder.eval_every(steps, self.eval_episodes);
        }
        if let Some(steps) = self.save_every {
            builder = builder.save_every(steps);
        }
        if let Some(steps) = self.checkpoint_every {
            builder = builder.checkpoint_every(steps);
        }
        Ok(builder)
    }
}
