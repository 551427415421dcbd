//! Python's functions as agents, and evaluations as text that a pickle can hold.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::datasets::DatasetFiles;
use crate::environments::{Action, EnvironmentFactory, State};
use crate::error::{ensure, warn};
use crate::experiments::{Evaluation, Evaluator};
use crate::policies::TestAgent;
use crate::{Error, Preset, Result};

/// What a function is shown of a state: its player, whether it is an episode's first, the observation's bytes and the action mask.
pub type Sight<'a> = (usize, bool, &'a [u8], Option<&'a [bool]>);

/// An agent whose function gives choices and continuous values. Those are clipped to the bounds, as every learned policy's are.
pub fn agent_of_function(
    environment: &EnvironmentFactory,
    choose: impl Fn(Sight) -> Result<(Vec<usize>, Vec<f32>)> + Send + Sync + 'static,
) -> Result<TestAgent> {
    let (task, has_warned) = (environment.task().clone(), AtomicBool::new(false));
    let script = move |state: &State, _: &mut _| -> Result<Action> {
        let player = state.player.map_or(0, usize::from);
        let space = &task.game.as_ref().map_or(&task, |game| &game.players[player].task).action_space;
        let (choices, mut axes) =
            choose((player, state.first, state.observation.raw(), state.legal_actions.as_deref()))?;
        for (value, (low, high)) in axes.iter_mut().zip(space.axis_bounds()) {
            ensure!(value.is_finite(), "the function gave the action {value}");
            if !(low..=high).contains(value) && !has_warned.swap(true, Relaxed) {
                warn(format!("the function gave {value} for an action from {low} to {high}; such actions are clipped"));
            }
            *value = value.clamp(low, high);
        }
        let action = space.action(choices, axes);
        space.check_action(&action)?;
        ensure!(space.allows(state, &action), "the function chose {action}, which the action mask forbids");
        Ok(action)
    };
    TestAgent::of_script(environment, Arc::new(script))
}

/// The agent of a model for this environment, whose sets may have other limits than those of its training.
pub fn agent_of_model(preset: Preset, environment: &EnvironmentFactory) -> Result<TestAgent> {
    if let Some(difference) = preset.task().option_that_differs(environment.task()) {
        warn(format!("the policy was trained with other options of the environment: {difference}"));
    }
    if preset.needs_resizing(environment) { preset.resized(environment)? } else { preset }.test_agent()
}

/// A player that needs no training, if this is the name of one.
pub fn agent_named(name: &str, environment: &EnvironmentFactory) -> Option<Result<TestAgent>> {
    TestAgent::find(name, environment)
}

/// Holds every agent to the limits that this one was trained under, unless others have been given.
pub fn with_limits_of(evaluator: Evaluator, agent: &TestAgent) -> Evaluator {
    evaluator.limits_of(agent)
}

/// An evaluation as JSON.
pub fn write_evaluation(evaluation: &Evaluation) -> String {
    serde_json::to_string(evaluation).unwrap_or_default()
}

/// Reads what [`write_evaluation`] gave.
pub fn read_evaluation(json: &str) -> Result<Evaluation> {
    serde_json::from_str(json).map_err(Error::invalid)
}

/// The steps of a dataset, and the checksum of its files.
pub fn dataset_summary(path: &Path) -> Result<(u64, u32)> {
    DatasetFiles::open(path).map(|dataset| (dataset.steps, dataset.checksum))
}
