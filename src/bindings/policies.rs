//! What Python asks of a policy, and policies made of another library's weights.

use crate::approximation::{Approximation, Layer, Network};
use crate::checkpoint::{Archive, Checkpoint, Snapshot};
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::policies::{ActionScale, Actor, Decision, Frames, Preprocessing, TestAgent};
use crate::{Error, Policy, Preset, Result};

/// A policy's task, with its privileged parts, as JSON.
pub fn task(policy: &Policy) -> Result<String> {
    let mut task = serde_json::to_value(policy.task()).map_err(Error::invalid)?;
    task["privileged"] = policy.privileged_parts().into();
    Ok(task.to_string())
}

/// The agent of one player of a game.
pub fn player(preset: &Preset, name: &str) -> Result<TestAgent> {
    let game = preset.task().game.as_ref().ok_or_else(|| Error::invalid("it is not of a game for several players"))?;
    preset.test_agent()?.seated(game, game.place_of(name)?)
}

/// Whether a policy's action depends on the episode's earlier steps.
pub fn is_stateful(policy: &Policy) -> bool {
    policy.is_stateful()
}

/// Whether an agent has a distribution to sample, and its ε.
pub fn exploration(agent: &TestAgent) -> (bool, f64) {
    agent.exploration()
}

/// A policy that exports with a Python task's own values, even if its file was written without conversions.
pub fn with_conversions(policy: Policy) -> Result<Policy> {
    policy.with_conversions()
}

/// Writes a policy in the form that the file's extension names.
pub fn export(policy: &Policy, path: &std::path::Path, takes_mask: bool) -> Result<()> {
    policy.export(path, takes_mask)
}

/// The bytes of a model's file.
pub fn model_bytes(preset: &Preset) -> Result<Vec<u8>> {
    preset.to_bytes()
}

/// Reads the bytes of a model's file.
pub fn read_model(bytes: &[u8]) -> Result<Preset> {
    Preset::from_bytes(bytes)
}

/// The episodes under way, which a pickle keeps.
#[derive(Debug)]
pub enum Episodes<'a> {
    /// A policy's one episode.
    OfPolicy(&'a mut Policy),
    /// An agent's episodes, and its random state.
    OfAgent(&'a mut TestAgent),
}

impl Episodes<'_> {
    /// The frame stacks and the hidden states, as bytes.
    pub fn save(mut self) -> Result<Vec<u8>> {
        Snapshot::of(&mut self)?.to_bytes()
    }

    /// Loads the bytes that `save` gave.
    pub fn restore(mut self, bytes: &[u8]) -> Result<()> {
        Snapshot::from_bytes(bytes)?.restore(&mut self)
    }
}

impl Checkpoint for Episodes<'_> {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        match self {
            Self::OfPolicy(policy) => policy.checkpoint_episode(archive),
            Self::OfAgent(agent) => agent.checkpoint_episodes(archive),
        }
    }
}

/// A policy of another library's weights. `statistics` has the mean and the deviation of each value that is normalised.
/// Continuous outputs are in the task's units, unless `is_squashed` says that they run from −1 to 1.
pub fn assemble(
    task: &EnvironmentFactory,
    (layers, parameters): (Vec<Layer>, &[f32]),
    statistics: Vec<(f64, f64)>,
    is_squashed: bool,
) -> Result<Policy> {
    let settings =
        Preprocessing { normalize_observations: !statistics.is_empty(), unit_free: false, ..Preprocessing::default() };
    let (mut frames, actions) = (Frames::new(&settings, task.observation_space())?, task.action_space());
    frames.set_statistics(statistics.into_iter());
    let mut network = Approximation::builder(Network::new(&frames.output, layers)).threads(1).build()?;
    network.set_parameters(parameters)?;
    let decision = match actions.choices() {
        Some(_) => Decision::Values,
        None if actions.is_continuous() => Decision::Action,
        None => Decision::Distribution,
    };
    let scale =
        if is_squashed || actions.axes() == 0 { ActionScale::new(actions) } else { ActionScale::unscaled(actions) };
    ensure!(
        !is_squashed || actions.axis_bounds().all(|(low, high)| (high - low).is_finite()),
        "the model stretches its actions over their bounds, and the width of those is too large for a 32-bit float"
    );
    Policy::of(task.task(), &frames, &scale, &Actor::new(&network, decision)?)
}
