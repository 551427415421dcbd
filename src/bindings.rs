//! What the Python package needs beyond the public API. The two are released together, so none of this is stable.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::approximation::{Approximation, Layer, Network};
use crate::checkpoint::Scope;
use crate::cli::CommandLine;
use crate::environments::gymnasium::environment::factory_at;
use crate::environments::gymnasium::protocol::{self, Body, Spaces};
pub use crate::environments::gymnasium::{environment::Venue, process::MODULES, protocol::Link, protocol::Reader};
use crate::environments::{Action, EnvironmentFactory, ObservationView, Space, State, Task};
use crate::experiments::{ExperimentBuilder, SavedRun};
pub use crate::host::Host;
use crate::host::{ARGUMENTS, HOST, PYTHON};
use crate::policies::{ActionScale, Actor, Decision, Frames, Preprocessing, TestAgent};
use crate::settings::parse_assignments;
use crate::{Error, Experiment, Policy, Preset, Result};

/// From now on `host` has the terminal, and workers run on this Python.
pub fn embed(host: &'static dyn Host, python: PathBuf) {
    HOST.set(host).ok();
    PYTHON.set(python).ok();
}

/// Runs the `autodidact` program in place of Python, and gives its exit status.
pub fn command_line(python: PathBuf, arguments: Vec<OsString>) -> u8 {
    PYTHON.set(python).ok();
    ARGUMENTS.set(arguments).ok();
    CommandLine::new().exit_status()
}

/// A Gymnasium task, or a PettingZoo game. One that has `traits`, which tell its runs from others, cannot be made again from its name.
pub fn python_task(
    (venue, is_game): (Venue, bool),
    name: String,
    options: &[String],
    traits: Option<&[String]>,
) -> Result<EnvironmentFactory> {
    let make = if is_game { crate::environments::gymnasium::games::factory_at } else { factory_at };
    let factory = make(venue, name, parse_assignments(options)?)?;
    Ok(match traits {
        Some(traits) => factory.with_options(parse_assignments(traits)?),
        None => factory.by_name(),
    })
}

/// A task that makes no copies, from the JSON of its spaces that a worker would send.
pub fn stand_in(name: String, spaces: &str, options: &[String]) -> Result<EnvironmentFactory> {
    let Spaces { observations, actions, portraits } = serde_json::from_str(spaces).map_err(Error::invalid)?;
    let [gymnasium_observations, gymnasium_actions] = portraits.map(Some);
    let task = Task { gymnasium_observations, gymnasium_actions, ..Task::new(name, observations, actions)? };
    Ok(EnvironmentFactory::stand_in(task).with_options(parse_assignments(options)?))
}

/// States, from the bytes that a worker would send.
pub fn read_states(bytes: &[u8], observations: &Space, actions: &Space) -> Result<Vec<State>> {
    let pieces = [bytes];
    let mut body = Body::new(&pieces);
    std::iter::from_fn(|| (!body.is_empty()).then(|| body.state(observations, actions.flags()))).collect()
}

/// Refuses an observation with a NaN or an infinity in it.
pub fn check_finite(state: &State, observations: &Space) -> Result<()> {
    ObservationView::from(&state.observation).check(observations)
}

/// The bytes that a worker would be sent.
pub fn write_actions(actions: &[Action]) -> Vec<u8> {
    let mut bytes = Vec::new();
    protocol::write_actions(actions, &mut bytes);
    bytes
}

/// The action of a space that has these choices and continuous values.
pub fn action(space: &Space, choices: Vec<usize>, axes: Vec<f32>) -> Action {
    space.action(choices, axes)
}

/// The folder that an experiment would take.
pub fn folder(builder: &ExperimentBuilder) -> Result<Option<PathBuf>> {
    builder.folder()
}

/// What an experiment's calls of `train` have left of its preset's budget.
pub fn budget_left(experiment: &Experiment) -> u64 {
    experiment.budget_left()
}

/// The options of a run's environment, if they and its name make it again.
pub fn environment_options(run: &SavedRun) -> Option<Vec<String>> {
    run.has_named_environment().then(|| run.environment_options())
}

/// Starts to go on with a run of a built-in preset.
pub fn resume(run: &SavedRun, environment: &EnvironmentFactory) -> Result<ExperimentBuilder> {
    run.resume_with(run.preset_among(&[], |builder, _| Ok(builder))?, environment)
}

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
