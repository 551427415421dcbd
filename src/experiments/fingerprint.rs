//! What shows that the user's code has changed since a run was stored.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::episode_runner::{EpisodeRunner, EpisodeSeeds};
use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::host::host;
use crate::logging::unix_time;
use crate::policies::TestAgent;
use crate::presets::Preset;

/// [`behaviour_of`] plays whole episodes until it has taken the fewest steps, and cuts one at the most.
const FEWEST_STEPS: u64 = 50;
const MOST_STEPS: u64 = 1000;

/// Identifies the user's code and task. It is empty for a built-in agent on a built-in task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// Hashes of a Python task's source, of the program if it has an environment, an algorithm or a trunk of its own, and of
    /// first weights that the program may have set.
    pub code: Option<String>,
    /// What [`behaviour_of`] gave. Only a study, and a run that asks to resume, measure it.
    pub behaviour: Option<String>,
}

pub(crate) fn code_hash(preset: &Preset, environment: &EnvironmentFactory) -> Result<Option<String>> {
    // Within Python, the program is the interpreter.
    let has_own_environment = !environment.is_named && !environment.is_stand_in && host().is_none();
    let program = (has_own_environment || preset.has_own_code()).then(|| PROGRAM_HASH.as_str());
    let weights = if preset.was_borrowed_mutably { Some(preset.weights_checksum()?) } else { None };
    let hashes =
        Vec::from_iter([environment.source_digest.as_deref(), program, weights.as_deref()].into_iter().flatten());
    Ok((!hashes.is_empty()).then(|| hashes.join(" ")))
}

static PROGRAM_HASH: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = crc32c::Crc32cWriter::new(std::io::sink());
    let program = std::env::current_exe().and_then(std::fs::File::open);
    match program.and_then(|mut file| std::io::copy(&mut file, &mut hasher)) {
        Ok(bytes) => format!("{:08x}-{bytes}", hasher.crc32c()),
        // A program that cannot be read is not known to be the same as any other.
        Err(_) => format!("unread-{}", unix_time()),
    }
});

/// The sizes of the rewards and the observations in some seeded random play. They show a change that the code does not, as in
/// a file of data or an argument of the program. A task that is built in, fails or does not repeat itself has none.
pub(crate) fn behaviour_of(environment: &EnvironmentFactory) -> Option<String> {
    if environment.is_built_in() {
        return None;
    }
    let first = play_at_random(environment).ok()?;
    play_at_random(environment).ok().filter(|second| *second == first)
}

fn play_at_random(environment: &EnvironmentFactory) -> Result<String> {
    let mut runner = EpisodeRunner::new(TestAgent::random(environment)?, environment, 0)?;
    let (mut rewards, mut observations) = (0.0, 0.0);
    for step in 0..MOST_STEPS {
        if step >= FEWEST_STEPS && runner.is_over() {
            break;
        }
        if step == 0 || runner.is_over() {
            runner.begin(EpisodeSeeds::derived(0, step))?;
        }
        runner.step()?;
        rewards += runner.outcome().episode.total_reward;
        let seen = runner.view().map(|(_, state)| state.observation.to_vec()).unwrap_or_default();
        observations += seen.iter().map(|value| f64::from(value.abs())).sum::<f64>();
    }
    // Four digits leave out the rounding in which two CPUs differ.
    Ok(format!("{rewards:.3e}/{observations:.3e}"))
}
