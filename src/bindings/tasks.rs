//! Python's environments as the library's, and their states and actions as bytes.

use crate::approximation::all_finite;
use crate::environments::gymnasium::environment::factory_at;
use crate::environments::gymnasium::protocol::{self, Body, Spaces};
pub use crate::environments::gymnasium::{
    environment::Location, protocol::Link, protocol::PickledException, protocol::Reader,
};
use crate::environments::{Action, ElementType, EnvironmentFactory, ObservationView, Observations, Space, State, Task};
use crate::policies::TestAgent;
use crate::settings::parse_assignments;
use crate::{Error, Result};

/// A Gymnasium task, or a PettingZoo game. One that has `traits`, which tell its runs from others, cannot be made again from its name.
pub fn python_task(
    (location, is_game): (Location, bool),
    name: String,
    options: &[String],
    traits: Option<&[String]>,
) -> Result<EnvironmentFactory> {
    let make = if is_game { crate::environments::gymnasium::games::factory_at } else { factory_at };
    let factory = make(location, name, parse_assignments(options)?)?;
    Ok(match traits {
        Some(traits) => factory.with_options(parse_assignments(traits)?),
        None => factory.by_name(),
    })
}

/// A task that makes no environments, from the JSON of its spaces that a worker would send.
pub fn stand_in(name: String, spaces: &str, options: &[String]) -> Result<EnvironmentFactory> {
    let Spaces { observations, actions, descriptions } = serde_json::from_str(spaces).map_err(Error::invalid)?;
    let [gymnasium_observations, gymnasium_actions] = descriptions.map(Some);
    let task = Task { gymnasium_observations, gymnasium_actions, ..Task::new(name, observations, actions)? };
    Ok(EnvironmentFactory::stand_in(task).with_options(parse_assignments(options)?))
}

/// A JSON list of the task, or of the task of each of its players.
pub fn task_json(environment: &EnvironmentFactory) -> Result<String> {
    let task = environment.task();
    let players = Vec::from_iter(task.game.iter().flat_map(|game| &game.players).map(|seat| &seat.task));
    serde_json::to_string(&if players.is_empty() { vec![task] } else { players }).map_err(Error::invalid)
}

/// The spaces of a stand-in, as a task for a trainer.
pub fn for_trainer(stand_in: &EnvironmentFactory) -> EnvironmentFactory {
    EnvironmentFactory::of_spaces(stand_in.task().clone())
}

/// States, from the bytes that a worker would send.
pub fn read_states(bytes: &[u8], observations: &Space, actions: &Space) -> Result<Vec<State>> {
    let pieces = [bytes];
    let mut body = Body::new(&pieces);
    std::iter::from_fn(|| (!body.is_empty()).then(|| body.state(observations, actions.flags()))).collect()
}

/// Gives `work` such states, `rows` at a time. A batch is checked whole first, so a bad state moves none of its episodes on.
pub fn for_batches_of_states(
    bytes: &[u8],
    [observations, actions]: &[Space; 2],
    rows: usize,
    mut work: impl FnMut(&[State]) -> Result<()>,
) -> Result<()> {
    let (pieces, flags, mut batch) = ([bytes], actions.flags(), Vec::new());
    let mut body = Body::new(&pieces);
    for row in 0.. {
        if body.is_empty() {
            break;
        }
        let state = body.state(observations, flags)?;
        let checked = ObservationView::from(&state.observation)
            .check(observations)
            .and_then(|()| actions.check_legal_actions(&state));
        let is_alone = row == 0 && body.is_empty();
        checked.map_err(|error| if is_alone { error } else { error.context(format!("row {row}")) })?;
        batch.push(state);
        if batch.len() == rows || body.is_empty() {
            work(&batch)?;
            batch.clear();
        }
    }
    Ok(())
}

/// The bytes of the actions for such states. Where it can, it makes no `State` of a row, which takes as long as a small network does.
pub fn act(agent: &mut TestAgent, bytes: &[u8], spaces: &[Space; 2], rows: usize) -> Result<Vec<u8>> {
    let (space, mut answers) = (&spaces[0], Vec::new());
    let is_plain = agent.takes_stacked() && (space.parts().is_empty() || space.element() == ElementType::F32);
    if let Some(mut all) = protocol::bare_observations(bytes, space).filter(|all| is_plain && all.len() > 1) {
        let placeholders = vec![State::first([0.0]); rows.min(all.len())];
        let mut batch = Observations::empty(space.element(), space.shape());
        loop {
            batch.resize(rows.min(all.len()));
            if batch.is_empty() {
                return Ok(answers);
            }
            batch.rows_mut().zip(&mut all).for_each(|(row, observation)| row.copy_from_slice(observation));
            // The way below names the value that is not finite.
            if !batch.as_floats().is_none_or(all_finite) {
                break;
            }
            let placeholders = &placeholders[..batch.len()];
            protocol::write_actions(&agent.act_on_stacked(&mut batch, placeholders)?, &mut answers);
        }
    }
    for_batches_of_states(bytes, spaces, rows, |states| {
        agent.act(states).map(|actions| protocol::write_actions(&actions, &mut answers))
    })?;
    Ok(answers)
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
