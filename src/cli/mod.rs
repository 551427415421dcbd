//! The command line: arguments in, library calls, text out.

mod arguments;
mod doctor;
mod eval;
mod list;
mod output;
mod rollout;
mod train;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Result, environments};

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
    #[command(
        after_help = "Example:\n  autodidact train CartPole-v1 dqn --seed 1 --hyperparameters learning_rate=1e-3"
    )]
    Train(Box<train::Train>),
    /// Test a saved model
    #[command(after_help = "Example:\n  autodidact eval CartPole-v1 cartpole.safetensors --episodes 20")]
    Eval(eval::Eval),
    /// Step an environment at random, by a model or from a file of actions
    #[command(after_help = "Example:\n  autodidact rollout CartPole-v1 --steps 5 --seed 42 --trace")]
    Rollout(rollout::Rollout),
    /// List the environments, the agents, or an agent's settings
    #[command(after_help = "Example:\n  autodidact list dqn")]
    List(list::List),
    /// Say what this build and this machine have, and how to get what is missing
    #[command(after_help = "Example:\n  autodidact doctor --device cuda")]
    Doctor(doctor::Doctor),
}

/// Train an agent on an Atari game, for 40 million frames unless told, then test it.
#[derive(Parser)]
#[command(name = "atari_benchmark", version, after_help = "Example:\n  atari_benchmark Breakout dqn --frames 4e6")]
#[command(mut_arg("env", |game| game.value_name("GAME").help("A game, such as Breakout or ALE/Breakout-v5")))]
struct AtariBenchmark {
    #[command(flatten)]
    train: train::Train,
}

/// The `autodidact` program, on this process's arguments.
pub fn main() -> ExitCode {
    run(|Autodidact { command }| match command {
        Command::Train(train) => train.run(environments::named_with),
        Command::Eval(eval) => eval.run(),
        Command::Rollout(rollout) => rollout.run(),
        Command::List(list) => list.run(),
        Command::Doctor(doctor) => doctor.run(),
    })
}

/// The `atari_benchmark` program, on this process's arguments.
pub fn atari_benchmark() -> ExitCode {
    run(|AtariBenchmark { train }| train.run(environments::atari_game))
}

fn run<Arguments: Parser>(command: impl FnOnce(Arguments) -> Result<()>) -> ExitCode {
    match arguments::parse().and_then(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::fail(&error),
    }
}
