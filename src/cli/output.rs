//! Results go to standard output.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::experiments::Evaluation;
use crate::{Error, Result};

static READER_HAS_GONE: AtomicBool = AtomicBool::new(false);

/// Prints a line. A reader that has gone away, as `head` does, is no failure: files are still finished, and the exit status is true.
pub(super) fn print(line: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => READER_HAS_GONE.store(true, Ordering::Relaxed),
        written => written.map_err(|cause| Error::io("write to", "standard output".as_ref(), cause))?,
    }
    Ok(())
}

/// Whether nothing reads the output any more, in which case a command that only prints can stop.
pub(super) fn reader_has_gone() -> bool {
    READER_HAS_GONE.load(Ordering::Relaxed)
}

pub(super) fn evaluation_json(evaluation: &Evaluation) -> serde_json::Value {
    let mut json = serde_json::json!({
        "episodes": evaluation.episodes().len(),
        "mean": evaluation.mean(),
        "std": evaluation.std(),
        "min": evaluation.min(),
        "max": evaluation.max(),
        "mean_length": evaluation.mean_length(),
        "reward_per_step": evaluation.reward_per_step(),
        "cut": evaluation.is_cut(),
        "success_rate": evaluation.success_rate(),
        "info": evaluation.info(),
    });
    if !evaluation.limits().is_empty() {
        let measured =
            evaluation.limits().iter().map(|own| (own.limit.name.clone(), serde_json::Value::from(own.mean)));
        (json["limits"], json["keeps_limits"]) =
            (serde_json::Map::from_iter(measured).into(), evaluation.keeps_limits().into());
    }
    for (key, count) in [("wins", evaluation.wins()), ("draws", evaluation.draws()), ("losses", evaluation.losses())] {
        if let Some(count) = count {
            json[key] = count.into();
        }
    }
    json
}
