//! PettingZoo's games, through the bridge.

use std::sync::Arc;

use serde_json::json;
use toml::Table;

use super::environment::{Bridge, LEAVE_OUT, Launch, Location, PROCESS_PER_ENV};
use super::protocol::{Description, garbled};
use crate::environments::batch::{Batch, BatchResult, Failure};
use crate::environments::games::{Moves, Seat};
use crate::environments::{BatchEnvironment, EnvironmentFactory, Game, Image, Task, Turn};
use crate::error::say;
use crate::{Error, Result, settings};

/// PettingZoo does not say, so without this option games at random must show it.
const ZERO_SUM: &str = "zero_sum";

pub(crate) fn factory_at(location: Location, name: String, mut keywords: Table) -> Result<EnvironmentFactory> {
    let (declared, process_per_env) = (take_flag(&mut keywords, ZERO_SUM)?, take_flag(&mut keywords, PROCESS_PER_ENV)?);
    let (leave_out, process_per_env) = (keywords.remove(LEAVE_OUT), process_per_env.unwrap_or(false));
    let launch = |is_zero_sum: Option<bool>| {
        let keywords = settings::to_json(&keywords.clone().into());
        let order = json!({ "is_game": true, "keywords": keywords, ZERO_SUM: is_zero_sum, LEAVE_OUT: leave_out });
        Launch::new(&location, &name, order)
    };
    let (sample, inspection) = Bridge::sample(&launch(declared)).map_err(|error| error.context(&name))?;
    let Description { left_out, game, .. } = sample.connections[0].description.clone();
    left_out.iter().for_each(|reason| say(format!("{name}: {reason}, so it is left out")));
    let written = game.ok_or_else(garbled)?;
    let seat = |(player, spaces): (String, super::protocol::Spaces)| {
        let [gymnasium_observations, gymnasium_actions] = spaces.descriptions.map(Some);
        let task = Task::new(name.clone(), spaces.observations, spaces.actions)?;
        Ok(Seat { name: player, task: Task { gymnasium_observations, gymnasium_actions, ..task } })
    };
    let players = written.players.into_iter().map(seat).collect::<Result<_>>()?;
    let game = Game { players, is_simultaneous: written.is_simultaneous, is_zero_sum: written.is_zero_sum };
    let launch = launch(Some(game.is_zero_sum));
    keywords.insert(ZERO_SUM.to_owned(), game.is_zero_sum.into());
    keywords.extend(leave_out.map(|parts| (LEAVE_OUT.to_owned(), parts)));
    if process_per_env {
        keywords.insert(PROCESS_PER_ENV.to_owned(), true.into());
    }
    let make = Arc::new(move |count, processes| {
        Ok(Box::new(Bridge::open(&launch, count, if process_per_env { count } else { processes })?) as _)
    });
    let factory = EnvironmentFactory::of_games(game, make).with_source_digest(inspection.source_digest);
    Ok(factory.with_options(keywords).threaded(matches!(location, Location::Workers(_))))
}

fn take_flag(options: &mut Table, key: &str) -> Result<Option<bool>> {
    let Some(value) = options.remove(key) else { return Ok(None) };
    value.as_bool().map(Some).ok_or_else(|| Error::invalid(format!("`{key}` must be true or false")))
}

impl Bridge {
    fn locate(&self, error: Error) -> Failure {
        Failure { index: self.failed_env(), error }
    }
}

impl Batch<Moves, Turn> for Bridge {
    fn reset(&mut self, seeds: &[(usize, u64)], turns: &mut Vec<Turn>) -> BatchResult<()> {
        self.gather(|worker, share| worker.send_reset(seeds, share), |worker| worker.receive_turns(turns))
            .map_err(|error| self.locate(error))
    }

    fn step(&mut self, indices: &[usize], moves: &[Moves], turns: &mut Vec<Turn>) -> BatchResult<()> {
        let moves = Vec::from_iter(indices.iter().copied().zip(moves.iter().map(Vec::as_slice)));
        self.gather(|worker, share| worker.send_moves(&moves, share), |worker| worker.receive_turns(turns))
            .map_err(|error| self.locate(error))
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        BatchEnvironment::render(self, index).map_err(|error| self.locate(error))
    }
}
