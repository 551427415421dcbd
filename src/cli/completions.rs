use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::Shell;

use super::output::print;
use super::registry::Registry;
use super::{AtariBenchmark, Autodidact};
use crate::Result;
use crate::environments::{self, EnvironmentFactory, atari_games};
use crate::presets::Family;

#[derive(Args)]
pub(super) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
    /// Complete `atari_benchmark`, and not this program
    #[arg(long)]
    atari_benchmark: bool,
}

impl Completions {
    pub fn run(self, registry: &Registry) -> Result<()> {
        // A user's own binary has a name of its own.
        let program = PathBuf::from(crate::host::arguments().into_iter().next().unwrap_or_default());
        let (mut command, name) = if self.atari_benchmark {
            let (games, agents) = (words(atari_games()), words(Family::Atari.agents()));
            (with_names(AtariBenchmark::command(), &games, &agents), "atari_benchmark".into())
        } else {
            let own = registry.environments.iter().map(EnvironmentFactory::name);
            let built_in =
                environments::names().chain(environments::game_names()).chain(atari_games()).map(|name| name as &str);
            let (environments, agents) = (words(built_in.chain(own)), words(registry.agent_names()));
            let command = Autodidact::command().mut_subcommands(|command| with_names(command, &environments, &agents));
            (command, program.file_stem().unwrap_or_default().to_string_lossy())
        };
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        print(String::from_utf8_lossy(&script).trim_end())
    }
}

/// The script holds names unquoted, so those that a shell would read as anything but a word are left out.
fn words<'a>(names: impl Iterator<Item = &'a str>) -> PossibleValuesParser {
    let is_word = |name: &&str| name.chars().all(|letter| letter.is_alphanumeric() || "-_./".contains(letter));
    PossibleValuesParser::new(names.filter(is_word).map(str::to_owned).collect::<BTreeSet<_>>())
}

fn with_names(command: Command, environments: &PossibleValuesParser, agents: &PossibleValuesParser) -> Command {
    command.mut_args(|argument: Arg| match argument.get_id().as_str() {
        "env" | "envs" => argument.value_parser(environments.clone()),
        "agent" | "agents" => argument.value_parser(agents.clone()),
        _ => argument,
    })
}

#[cfg(test)]
mod tests {
    use clap::builder::TypedValueParser;

    use super::*;

    #[test]
    fn a_name_that_a_shell_would_run_is_left_out() {
        let kept = words(["ALE/Pong-v5", "$(date)", "two words", "it's", "dqn", "dqn"].into_iter());
        let kept: Vec<String> = kept.possible_values().unwrap().map(|value| value.get_name().to_owned()).collect();
        assert_eq!(kept, ["ALE/Pong-v5", "dqn"]);
    }
}
