use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::output::print;
use super::{AtariBenchmark, Autodidact};
use crate::Result;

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
    pub fn run(self) -> Result<()> {
        // A user's own binary has a name of its own.
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let (mut command, name) = match self.atari_benchmark {
            true => (AtariBenchmark::command(), "atari_benchmark".into()),
            false => (Autodidact::command(), program.file_stem().unwrap_or_default().to_string_lossy()),
        };
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        print(String::from_utf8_lossy(&script).trim_end())
    }
}
