//! What Python asks of a policy, and policies made of another library's weights.

use std::path::Path;

use crate::approximation::{Approximation, Layer, Network};
use crate::checkpoint::Scope;
use crate::environments::EnvironmentFactory;
use crate::policies::{ActionScale, Actor, Decision, Frames, Preprocessing, TestAgent};
use crate::{Error, Policy, Preset, Result};

/// A policy's task, as JSON.
pub fn task(policy: &Policy) -> Result<String> {
    serde_json::to_string(policy.task()).map_err(Error::invalid)
}

/// The agent of one player of a game.
pub fn player(preset: &Preset, name: &str) -> Result<TestAgent> {
    let game = preset.task().game.as_ref().ok_or_else(|| Error::invalid("it is not of a game for several players"))?;
    preset.test_agent()?.seated(game, game.place_of(name)?)
}

/// Whether a policy's action depends on the episode's earlier steps.
pub fn remembers(policy: &Policy) -> bool {
    policy.remembers()
}

/// Whether an agent has a distribution to draw from, and its chance of a random action.
pub fn ways_to_vary(agent: &TestAgent) -> (bool, f64) {
    agent.ways_to_vary()
}

/// Refuses to write a policy, or with `is_onnx` its graph, over a run's files or a model.
pub fn check_export(path: &Path, is_onnx: bool) -> Result<()> {
    crate::cli::check_out_file(path, (!is_onnx).then_some(Scope::Policy))
}

/// A policy of another library's weights. `statistics` has the mean and the deviation of each value that is normalised.
pub fn assemble(
    task: &EnvironmentFactory,
    (layers, parameters): (Vec<Layer>, &[f32]),
    statistics: Vec<(f64, f64)>,
) -> Result<Policy> {
    let settings = Preprocessing { normalize_observations: !statistics.is_empty(), ..Preprocessing::default() };
    let (mut frames, actions) = (Frames::new(&settings, task.observation_space())?, task.action_space());
    frames.set_statistics(statistics.into_iter());
    let mut network = Approximation::builder(Network::new(frames.output(), layers)).threads(1).build()?;
    network.set_parameters(parameters)?;
    let decision = match actions.choices() {
        Some(_) => Decision::Values,
        None if actions.is_continuous() => Decision::Action,
        None => Decision::Distribution,
    };
    Policy::of(task.task(), &frames, &ActionScale::new(actions), &Actor::new(&network, decision)?)
}
