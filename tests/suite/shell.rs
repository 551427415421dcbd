//! Runs the binaries in a folder of their own.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::last_json;

pub struct Shell(pub TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Cargo's library path is taken away, since the binaries must start without it.
    pub fn command(&self, line: &str) -> Command {
        let (program, arguments) = line.split_once(' ').unwrap();
        let program = if program == "autodidact" {
            env!("CARGO_BIN_EXE_autodidact")
        } else {
            env!("CARGO_BIN_EXE_atari_benchmark")
        };
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&self.0).env_remove("LD_LIBRARY_PATH");
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Runs a command after a line of the shell's, such as a `ulimit`.
    #[cfg(unix)]
    pub fn run_after(&self, setting: &str, line: &str) -> Output {
        let command = self.command(line);
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{setting}; exec \"$@\""), "bash"]).arg(command.get_program());
        shell.args(command.get_args()).current_dir(&self.0).output().unwrap()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn output(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        last_json(self.output(&format!("{line} --json")).as_bytes())
    }

    /// The one line that a failure prints.
    pub fn error(&self, line: &str, status: i32) -> String {
        let output = self.run(line);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), message.lines().count(), output.stdout.len()),
            (Some(status), 1, 0),
            "{line}: {message}"
        );
        message
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        std::fs::read(self.path(path)).unwrap()
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
