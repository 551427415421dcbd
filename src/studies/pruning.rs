//! The median rule: a candidate that is in the worse half after a third of its budget goes no further.

use std::path::Path;

use super::Candidate;
use super::statistics::mean;
use crate::checkpoint::write_atomically;
use crate::experiments::Status;
use crate::presets::Preset;
use crate::settings::read_text;
use crate::{Error, Result};

/// Keeps a run's early score in its folder, since further training overwrites its status.
const EARLY_FILE: &str = "early.json";
/// With fewer early scores than this, their median says little.
const FEWEST_SCORES: usize = 4;

/// The step at which a run may be pruned, unless it would hardly have learned by then. Under limits none is, since an early return
/// favours the candidates that break them.
pub(super) fn early_step(preset: &Preset) -> Option<u64> {
    Some(preset.steps() / 3)
        .filter(|&step| step > 2 * preset.steps_before_learning() && preset.setup.limits().is_empty())
}

/// The mean return of a run's recent training episodes when it had come to `step`.
pub(super) fn early_score(folder: &Path, step: u64) -> Result<Option<f64>> {
    let path = folder.join(EARLY_FILE);
    if let Some(status) = Status::read(folder)?.filter(|status| status.finished && status.budget == step) {
        write_atomically(&path, serde_json::json!([step, status.recent_return]).to_string().as_bytes())?;
    }
    if !path.exists() {
        return Ok(None);
    }
    let stored = serde_json::from_str(&read_text(&path, 1000)?);
    let (at, score): (u64, Option<f64>) = stored.map_err(|cause| Error::io("read", &path, cause))?;
    Ok(score.filter(|_| at == step))
}

/// Lets the children go on whose early score is not under the median of all so far.
pub(super) fn spare_better_half(children: &mut [Candidate], tried: &[Candidate]) {
    let mut scores = Vec::from_iter(tried.iter().chain(&*children).filter_map(|candidate| candidate.early_mean));
    scores.sort_by(f64::total_cmp);
    let threshold = match scores.len() {
        ..FEWEST_SCORES => f64::NEG_INFINITY,
        count => mean([scores[(count - 1) / 2], scores[count / 2]]),
    };
    for child in children {
        child.pruned_at = child.pruned_at.filter(|_| child.early_mean.is_some_and(|score| score < threshold));
    }
}
