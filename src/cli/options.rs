//! The options that `train`, `sweep` and `tune` share.

use std::path::PathBuf;

use clap::Args;

use super::arguments::{count, player_and_agent};
use super::registry::Registry;
use crate::environments::EnvironmentFactory;
use crate::experiments::{ExperimentBuilder, Writer};
use crate::presets::{AnyBuilder, Family, PresetFile};
use crate::studies::Runner;
use crate::{Device, Result};

/// What makes an agent.
#[derive(Args, Clone)]
pub(super) struct AgentOptions {
    /// cpu, torch-cpu, cuda, cuda:N, mps or auto
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The most threads for a run [default: the cores, up to 8, or its share of them]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The presets to take the agent from: atari, pixels, classic_control, continuous or robotics [default: by the task's spaces]
    #[arg(long, value_name = "NAME")]
    family: Option<Family>,
    /// A TOML file of settings to lay over the preset's
    #[arg(long, value_name = "FILE")]
    pub preset: Option<PathBuf>,
    /// Settings to lay over those, such as learning_rate=1e-3
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    hyperparameters: Vec<String>,
    /// Trunks that this program has registered, in place of the preset's layers
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    network: Vec<String>,
    /// Start from the weights of this model file or run folder, and act by them from the first step
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
}

#[derive(Args, Clone)]
pub(super) struct TrainOptions {
    /// The budget in environment steps, such as 1e6 [default: the preset's]
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// The budget in emulator frames, of which an Atari step has 4
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "steps")]
    frames: Option<u64>,
    /// The budget in minutes, for `auto`
    #[arg(long, value_name = "N", conflicts_with_all = ["steps", "frames"])]
    minutes: Option<f64>,
    #[command(flatten)]
    pub agent_options: AgentOptions,
    /// Give players of a game agents of their own, such as listener_0=dqn
    #[arg(long, value_name = "PLAYER=AGENT", num_args = 1.., value_parser = player_and_agent)]
    player: Vec<(String, String)>,
    /// The folder under which each run's own is made
    #[arg(long, value_name = "DIR", default_value = "runs")]
    logdir: PathBuf,
    /// The logs to write: tensorboard, csv, both or none
    #[arg(long, value_name = "LIST", default_value = "tensorboard,csv", value_delimiter = ',')]
    writer: Vec<String>,
    /// The episodes of the final test
    #[arg(long, value_name = "N", default_value = "100", value_parser = count)]
    pub test_episodes: u64,
    /// Evaluate every so many steps, and keep the best model
    #[arg(long, value_name = "STEPS", value_parser = count)]
    eval_every: Option<u64>,
    /// The episodes of each such evaluation
    #[arg(long, value_name = "N", default_value = "10", value_parser = count, requires = "eval_every")]
    eval_episodes: u64,
    /// Options of the environment for evaluations and the final test, laid over --env-options
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    pub eval_env_options: Vec<String>,
    /// Stop at this mean return: of an evaluation, or without --eval-every of the last 100 episodes
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    stop_at_score: Option<f64>,
    /// Stop after this many evaluations in a row with no new best mean
    #[arg(long, value_name = "N", value_parser = count, requires = "eval_every")]
    stop_without_improvement: Option<u64>,
    /// Start an off-policy agent's replay buffer with these episodes, from `rollout --out`. iql learns from them alone
    #[arg(long, value_name = "DIR")]
    pub dataset: Option<PathBuf>,
    /// Start an off-policy agent's replay buffer with that of this run folder, as for --from on the same task
    #[arg(long, value_name = "RUN")]
    replay_from: Option<PathBuf>,
    /// Keep a numbered model every so many steps
    #[arg(long, value_name = "STEPS", value_parser = count)]
    save_every: Option<u64>,
    /// Write a checkpoint every so many steps, as well as every five minutes and at the end
    #[arg(long, value_name = "STEPS", value_parser = count)]
    checkpoint_every: Option<u64>,
    /// Print what would be done and what that needs, and do not train
    #[arg(long)]
    pub dry_run: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

impl AgentOptions {
    fn file(&self) -> Result<Option<PresetFile>> {
        self.preset.as_ref().map(PresetFile::load).transpose()
    }

    pub fn environment(&self, registry: &Registry, name: &str, options: &[String]) -> Result<EnvironmentFactory> {
        let (file, environment) = (self.file()?, registry.environment(name, options)?);
        // The file goes by the environment's proper name, which is known only now.
        match file.map(|file| file.environment_options(environment.name())).filter(|own| !own.is_empty()) {
            Some(own) => registry.environment(name, &[&own, options].concat()),
            None => Ok(environment),
        }
    }

    /// `steps` wins over the file's budget.
    pub fn preset(
        &self,
        registry: &Registry,
        agent: &str,
        environment: &EnvironmentFactory,
        steps: Option<u64>,
    ) -> Result<AnyBuilder> {
        let mut builder = registry.agent(agent, self.family, environment)?.device(self.device);
        if let Some(file) = self.file()? {
            builder = builder.file(&file);
        }
        if let Some(steps) = steps {
            builder = builder.steps(steps);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(model) = &self.from {
            builder = builder.weights_from(model);
        }
        builder = self.network.iter().try_fold(builder, |builder, name| registry.with_network(builder, name))?;
        Ok(self.hyperparameters.iter().fold(builder, |builder, assignment| builder.set(assignment)))
    }
}

impl TrainOptions {
    pub fn preset(&self, registry: &Registry, agent: &str, environment: &EnvironmentFactory) -> Result<AnyBuilder> {
        let steps = self.steps.or(self.frames.map(|frames| frames.div_ceil(environment.frames_per_step())));
        let builder = self.agent_options.preset(registry, agent, environment, steps)?;
        let builder = self.player.iter().fold(builder, |builder, (name, agent)| builder.player(name, agent));
        let builder =
            if let Some(minutes) = self.minutes { builder.set(&format!("minutes={minutes}")) } else { builder };
        let builder = if let Some(run) = &self.replay_from { builder.replay_from(run) } else { builder };
        Ok(if let Some(dataset) = &self.dataset { builder.dataset(dataset) } else { builder })
    }

    pub fn experiment(
        &self,
        registry: &Registry,
    ) -> Result<impl Fn(ExperimentBuilder) -> ExperimentBuilder + Send + Sync + use<>> {
        let writers = self.writer.iter().filter(|name| !name.eq_ignore_ascii_case("none")).map(|name| name.parse());
        let (writers, options, registry) = (writers.collect::<Result<Vec<Writer>>>()?, self.clone(), registry.clone());
        Ok(move |builder: ExperimentBuilder| {
            registry.with_callbacks(builder).logdir(&options.logdir).handle_signals().storing(|stored| {
                stored.writers.clone_from(&writers);
                stored.test_episodes = Some(options.test_episodes);
                stored.stop_at_score = options.stop_at_score;
                stored.stop_without_improvement = options.stop_without_improvement;
                stored.eval_every = options.eval_every.map(|steps| (steps, options.eval_episodes));
                stored.save_every = options.save_every;
                stored.checkpoint_every = options.checkpoint_every;
            })
        })
    }

    pub fn runner(&self, registry: &Registry, jobs: Option<usize>) -> Result<Runner> {
        let mut runner = Runner::new().logdir(&self.logdir).test_episodes(self.test_episodes).handle_signals();
        runner.threads = self.agent_options.threads;
        runner.jobs = jobs.unwrap_or(runner.jobs);
        if !self.eval_env_options.is_empty() {
            let (registry, options) = (registry.clone(), self.eval_env_options.clone());
            runner = runner.eval_env(move |training| registry.variant(training, &options));
        }
        Ok(runner.experiment(self.experiment(registry)?))
    }
}
