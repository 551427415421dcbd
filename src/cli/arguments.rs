//! What several commands' arguments have in common.

use std::ops::RangeInclusive;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Command, Parser};

use crate::host::arguments;
pub(super) use crate::settings::parse_count as count;
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct EnvironmentArguments {
    /// An environment, such as CartPole-v1 or Breakout
    #[arg(index = 1)]
    pub env: String,
    /// Options of the environment, such as sticky=0.25
    #[arg(long, value_name = "KEY=VALUE", num_args = 1..)]
    pub env_options: Vec<String>,
}

pub(super) fn key_and_values(text: &str) -> Result<(String, String)> {
    let (key, values) = text.split_once('=').ok_or_else(|| Error::invalid("write it as KEY=VALUE1,VALUE2"))?;
    Ok((key.trim().to_owned(), values.to_owned()))
}

pub(super) fn player_and_agent(text: &str) -> Result<(String, String)> {
    key_and_values(text).map_err(|_| Error::invalid("write it as PLAYER=AGENT"))
}

pub(super) fn seeds(text: &str) -> Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let seeds = count(first).and_then(|first| Ok(first..=count(last)?));
    seeds.ok().filter(|seeds| !seeds.is_empty()).ok_or_else(|| Error::invalid("write a seed as 7, and several as 1-5"))
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Parses this process's arguments. Help ends the process; a mistake becomes an error of one line.
pub(super) fn parse<Arguments: Parser>() -> Result<Arguments> {
    Arguments::try_parse_from(arguments()).map_err(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        one_line(&error, &Arguments::command())
    })
}

fn one_line(error: &clap::Error, program: &Command) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let command = arguments().get(1).and_then(|name| program.find_subcommand(name)).unwrap_or(program);
    match (error.kind(), context(ContextKind::InvalidArg)) {
        (ErrorKind::InvalidSubcommand, _) => {
            let name = context(ContextKind::InvalidSubcommand);
            Error::unknown(format!("unknown command `{name}`"), &name, program.get_subcommands().map(Command::get_name))
        }
        (ErrorKind::UnknownArgument, option) if option.starts_with('-') => {
            let known = command.get_arguments().filter_map(|argument| argument.get_long()).chain(["help"]);
            let takes_settings = command.get_arguments().any(|argument| argument.get_id() == "hyperparameters");
            let remedy = if takes_settings { ", or give a setting as `--hyperparameters KEY=VALUE`" } else { "" };
            let known = known.map(|name| format!("--{name}"));
            Error::unknown_or(format!("unknown option `{option}`"), &option, known, format!("see --help{remedy}"))
        }
        _ => {
            let text = error.render().to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Error::invalid(format!("{}; see --help", cause.split_whitespace().collect::<Vec<_>>().join(" ")))
        }
    }
}
