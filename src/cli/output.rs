//! Results go to standard output, and failures to standard error and the exit status.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use crate::error::say;
use crate::experiments::Evaluation;
use crate::{Error, Result};

/// A reader that has gone away, as `head` does, ends the program quietly.
pub(super) fn print(line: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|cause| Error::io("write to", "standard output".as_ref(), cause)),
    }
}

pub(super) fn fail(error: &Error) -> ExitCode {
    say(if error.is_interrupt() { error.to_string() } else { format!("error: {error}") });
    ExitCode::from(error.exit_status())
}

pub(super) fn evaluation_json(evaluation: &Evaluation) -> serde_json::Value {
    serde_json::json!({
        "episodes": evaluation.episodes().len(),
        "mean": evaluation.mean(),
        "std": evaluation.std(),
        "min": evaluation.min(),
        "max": evaluation.max(),
        "mean_length": evaluation.mean_length(),
        "reward_per_step": evaluation.reward_per_step(),
    })
}
