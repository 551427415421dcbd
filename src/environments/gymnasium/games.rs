//! PettingZoo's games, through the bridge.

use std::sync::Arc;

use serde_json::json;
use toml::Table;

use super::environment::{LEAVE_OUT, MAX_MEMBERS, PROCESS_PER_ENV};
use super::protocol::garbled;
use super::workers::{Launch, Location};
use crate::environments::games::Seat;
use crate::environments::{EnvironmentFactory, Game, Task};
use crate::{Error, Result, settings};

/// PettingZoo does not say, so without this option games at random must show it.
const ZERO_SUM: &str = "zero_sum";

pub(crate) fn factory_at(location: Location, name: String, options: Table) -> Result<EnvironmentFactory> {
    let mut factory = factory_showing(&location, &name, options.clone(), false)?;
    factory.with_state = Some(Arc::new(move || factory_showing(&location, &name, options.clone(), true)));
    Ok(factory)
}

/// With `shows_state`, every observation has the game's `state()` as a part.
fn factory_showing(
    location: &Location,
    name: &str,
    mut keywords: Table,
    shows_state: bool,
) -> Result<EnvironmentFactory> {
    let max_members = keywords.remove(MAX_MEMBERS);
    let (declared, process_per_env) = (take_flag(&mut keywords, ZERO_SUM)?, take_flag(&mut keywords, PROCESS_PER_ENV)?);
    let (leave_out, process_per_env) = (keywords.remove(LEAVE_OUT), process_per_env.unwrap_or(false));
    let launch = |is_zero_sum: Option<bool>| {
        let keywords = settings::to_json(&keywords.clone().into());
        let order = json!({
            "is_game": true,
            "keywords": keywords,
            "shows_state": shows_state,
            ZERO_SUM: is_zero_sum,
            LEAVE_OUT: leave_out,
            MAX_MEMBERS: max_members,
        });
        Launch::new(location, name, order)
    };
    let (sample, inspection) = launch(declared).sample()?;
    let written = sample.description.game.clone().ok_or_else(garbled)?;
    let seat = |(player, spaces): (String, super::protocol::Spaces)| {
        let [gymnasium_observations, gymnasium_actions] = spaces.descriptions.map(Some);
        let task = Task::new(name.to_owned(), spaces.observations, spaces.actions)?;
        Ok(Seat { name: player, task: Task { gymnasium_observations, gymnasium_actions, ..task } })
    };
    let players = written.players.into_iter().map(seat).collect::<Result<_>>()?;
    let game = Game {
        players,
        is_simultaneous: written.is_simultaneous,
        is_zero_sum: written.is_zero_sum,
        can_be_cloned: false,
    };
    let launch = launch(Some(game.is_zero_sum));
    keywords.insert(ZERO_SUM.to_owned(), game.is_zero_sum.into());
    keywords.extend(leave_out.map(|parts| (LEAVE_OUT.to_owned(), parts)));
    keywords.extend(max_members.map(|most| (MAX_MEMBERS.to_owned(), most)));
    if process_per_env {
        keywords.insert(PROCESS_PER_ENV.to_owned(), true.into());
    }
    let make =
        move |count, threads| Ok(Box::new(launch.batch(count, if process_per_env { count } else { threads })?) as _);
    let mut factory = EnvironmentFactory::of_games(game, Arc::new(make));
    factory.source_digest = Some(inspection.source_digest);
    Ok(factory.with_options(keywords).threaded(matches!(location, Location::Workers(_))))
}

fn take_flag(options: &mut Table, key: &str) -> Result<Option<bool>> {
    let Some(value) = options.remove(key) else { return Ok(None) };
    value.as_bool().map(Some).ok_or_else(|| Error::invalid(format!("`{key}` must be true or false")))
}
