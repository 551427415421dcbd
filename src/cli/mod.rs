//! The command line: arguments in, library calls, text out.

mod action_file;
mod arguments;
mod completions;
mod diagnose;
mod doctor;
mod eval;
mod export;
mod imitate;
mod import;
mod list;
mod options;
mod output;
mod registry;
mod report;
mod resume;
mod rollout;
mod sweep;
mod train;
mod tune;
mod watch;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};

use self::registry::{CallbackMaker, Registry};
use crate::approximation::{CustomTrunk, Role};
use crate::environments::EnvironmentFactory;
use crate::error::say;
use crate::experiments::{Callback, survive_file_size_limit};
use crate::host::{Interface, set_interface};
use crate::presets::PresetBuilder;
use crate::{Ranks, Result};

/// Deep reinforcement learning, batteries included.
#[derive(Parser)]
#[command(name = "autodidact", version)]
struct Autodidact {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train an agent on an environment, then test it
    #[command(after_help = example("train CartPole-v1 dqn --seed 1 --hyperparameters learning_rate=1e-3"))]
    Train(Box<train::Train>),
    /// Go on with a run, under the settings that it stored
    #[command(after_help = example("resume runs/CartPole-v1_dqn_seed0_1a2b3c4d"))]
    Resume(resume::Resume),
    /// Test a saved model, alone or against a baseline
    #[command(after_help = example("eval CartPole-v1 cartpole.safetensors --episodes 20"))]
    Eval(eval::Eval),
    /// See a saved model play, in a window or as a recording
    #[command(after_help = example("watch CartPole-v1 cartpole.safetensors --record cartpole.gif"))]
    Watch(watch::Watch),
    /// Step an environment at random, by a model or from a file of actions, and record it as a dataset
    #[command(after_help = example("rollout CartPole-v1 --steps 5 --seed 42 --trace"))]
    Rollout(rollout::Rollout),
    /// Train every combination of environments, agents, settings and seeds, here or under Slurm
    #[command(after_help = example("sweep --envs CartPole-v1 Acrobot-v1 --agents dqn ppo --seeds 1-5"))]
    Sweep(Box<sweep::Sweep>),
    /// Search for good settings, and write them as a preset file
    #[command(after_help = example("tune CartPole-v1 ppo --space 'learning_rate=log(1e-5,1e-2)' epochs=2,4,8"))]
    Tune(Box<tune::Tune>),
    /// Sum up runs as a table with intervals, and draw their learning curves
    #[command(after_help = example("report runs --out curves.png"))]
    Report(report::Report),
    /// Say which known faults a run's logs show, and what to try
    #[command(after_help = example("diagnose runs/CartPole-v1_dqn_seed0_1a2b3c4d"))]
    Diagnose(diagnose::Diagnose),
    /// Make a dataset of a plant's log
    #[command(after_help = example("import log.csv --observations level,flow --actions valve --rewards profit --action-bounds 0,100 --out data"))]
    Import(Box<import::Import>),
    /// Teach an agent to do what was done in a dataset
    #[command(after_help = example("imitate recordings ppo --out cloned.safetensors"))]
    Imitate(imitate::Imitate),
    /// Write a model's actor alone, for `Policy` or as ONNX
    #[command(after_help = example("export cartpole.safetensors --out cartpole.onnx"))]
    Export(export::Export),
    /// Print a script that completes this program's commands, options and names in a shell
    #[command(after_help = example("completions bash > ~/.local/share/bash-completion/completions/autodidact"))]
    Completions(completions::Completions),
    /// List the environments, the agents, or an agent's settings
    #[command(after_help = example("list dqn"))]
    List(list::List),
    /// Say what this build and this machine have, and how to get what is missing
    #[command(after_help = example("doctor --device cuda"))]
    Doctor(doctor::Doctor),
}

fn example(arguments: &str) -> String {
    format!("Example:\n  autodidact {arguments}")
}

/// Train an agent on an Atari game, then test it. Unless told, `quick` runs for 4 million frames, and most agents for 40 million.
#[derive(Parser)]
#[command(name = "atari_benchmark", version, after_help = "Example:\n  atari_benchmark Breakout dqn --frames 4e6")]
#[command(mut_arg("env", |game| game.value_name("GAME").help("A game, such as Breakout or ALE/Breakout-v5")))]
struct AtariBenchmark {
    #[command(flatten)]
    train: train::Train,
}

/// The `autodidact` program, to which a binary of your own can add its environments, agents and networks.
///
/// ```no_run
/// use autodidact::cli::CommandLine;
/// use autodidact::environments::{self, wrappers::ActionRepeat};
///
/// fn main() -> autodidact::Result<std::process::ExitCode> {
///     let slow = environments::named("Acrobot-v1")?.wrap(|env| ActionRepeat::new(env, 4))?.renamed("SlowAcrobot");
///     Ok(CommandLine::new().env(&slow).main())
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CommandLine(Registry);

impl CommandLine {
    /// With the built-in environments and agents alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an environment, under its name. `--env-options` can add the stock wrappers to it.
    pub fn env(mut self, environment: &EnvironmentFactory) -> Self {
        self.0.environments.push(environment.clone());
        self
    }

    /// Adds an agent, under its [name](PresetBuilder::name). That wins over a built-in agent's. To serve several
    /// [families](crate::presets::Family) under one name, add one that is made from a preset of each.
    pub fn agent<H>(mut self, preset: PresetBuilder<H>) -> Self {
        self.0.agents.push(preset.erase());
        self
    }

    /// Adds a trunk, which `--network` then takes by its name.
    pub fn network(mut self, role: Role, trunk: CustomTrunk) -> Self {
        self.0.networks.push((role, trunk));
        self
    }

    /// Gives every run a [callback](crate::experiments::ExperimentBuilder::callback) that `make` makes.
    pub fn callback<C: Callback + 'static>(mut self, name: &str, make: impl Fn() -> C + Send + Sync + 'static) -> Self {
        self.0.callbacks.push(CallbackMaker { name: name.to_owned(), make: Arc::new(move || Box::new(make())) });
        self
    }

    /// Does what this process's arguments say.
    pub fn main(self) -> ExitCode {
        self.exit_status().into()
    }

    pub(crate) fn exit_status(self) -> u8 {
        let registry = &self.0;
        run(|Autodidact { command }| match command {
            Command::Train(train) => on_ranks(|ranks| train.run(registry, ranks)),
            Command::Resume(resume) => on_ranks(|ranks| resume.run(registry, ranks)),
            Command::Eval(eval) => eval.run(registry),
            Command::Rollout(rollout) => rollout.run(registry),
            Command::Sweep(sweep) => sweep.run(registry),
            Command::Tune(tune) => tune.run(registry),
            Command::Report(report) => report.run(),
            Command::Diagnose(diagnose) => diagnose.run(),
            Command::Watch(watch) => watch.run(registry),
            Command::Import(import) => import.run(registry),
            Command::Imitate(imitate) => imitate.run(registry),
            Command::Export(export) => export.run(registry),
            Command::Completions(completions) => completions.run(registry),
            Command::List(list) => list.run(registry),
            Command::Doctor(doctor) => doctor.run(),
        })
    }
}

/// The `atari_benchmark` program, on this process's arguments.
#[doc(hidden)]
pub fn atari_benchmark() -> ExitCode {
    let registry = Registry { is_for_atari: true, ..Registry::default() };
    run(|AtariBenchmark { train }| on_ranks(|ranks| train.run(&registry, ranks))).into()
}

/// Runs a command on every MPI rank. The first prints its result.
fn on_ranks(command: impl FnOnce(Ranks) -> Result<Option<String>>) -> Result<()> {
    Ranks::join(|ranks| command(ranks)?.filter(|_| ranks.is_first()).map_or(Ok(()), output::print))
}

fn run<Arguments: Parser>(command: impl FnOnce(Arguments) -> Result<()>) -> u8 {
    set_interface(Interface::CommandLine);
    let outcome = survive_file_size_limit().and_then(|()| arguments::parse()).and_then(command);
    let Err(error) = outcome else { return 0 };
    say(if error.is_interrupt() { error.to_string() } else { format!("error: {error}") });
    error.exit_status()
}
