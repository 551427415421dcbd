use serde::{Deserialize, Serialize};

use super::MultiAgentEnvironment;
use crate::environments::Task;
use crate::error::ensure;
use crate::{Error, Result, ensure_within};

const MOST_PLAYERS: usize = 1000;

/// What a task records of a game.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Game {
    pub players: Vec<Seat>,
    pub is_simultaneous: bool,
    pub is_zero_sum: bool,
    /// No file has this, since only the game's own code can clone it.
    #[serde(skip)]
    pub can_be_cloned: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub name: String,
    /// The game as this player has it.
    #[serde(flatten)]
    pub task: Task,
}

impl Game {
    pub fn of(name: &str, sample: &dyn MultiAgentEnvironment) -> Result<Self> {
        let seat = |(player, own): (usize, String)| {
            let task = Task::new(name.to_owned(), sample.observation_space(player), sample.action_space(player));
            let task = task.map_err(|error| error.context(format!("the player `{own}`")))?;
            Ok(Seat { task: Task { shows_seat: sample.observations_show_seat(), ..task }, name: own })
        };
        let names = sample.players();
        ensure_within("the number of players", names.len(), 1..=MOST_PLAYERS).map_err(|error| error.context(name))?;
        for (place, own) in names.iter().enumerate() {
            ensure!(!names[..place].contains(own), "{name} has two players called `{own}`");
        }
        Ok(Self {
            players: names.into_iter().enumerate().map(seat).collect::<Result<_>>()?,
            is_simultaneous: sample.is_simultaneous(),
            is_zero_sum: sample.is_zero_sum(),
            can_be_cloned: sample.try_clone().is_some(),
        })
    }

    /// Whether it has two players, of whom one wins what the other loses.
    pub fn is_duel(&self) -> bool {
        self.is_zero_sum && self.players.len() == 2
    }

    /// Whether every player of one game can be a row of a batch. Otherwise one of them learns, and the others are copies of agents.
    pub fn has_rows_for_all(&self) -> bool {
        self.is_simultaneous && !self.is_duel()
    }

    pub fn observations_show_seat(&self) -> bool {
        self.players.iter().all(|seat| seat.task.shows_seat)
    }

    /// The first player whose spaces are not the first one's.
    pub fn odd_player(&self) -> Option<&Seat> {
        let first = &self.players[0].task;
        let is_odd = |task: &Task| !task.is_shaped_like(first) || task.action_space != first.action_space;
        self.players.iter().find(|seat| is_odd(&seat.task))
    }

    pub fn place_of(&self, name: &str) -> Result<usize> {
        let names = self.players.iter().map(|seat| &seat.name);
        let unknown = || Error::unknown(format!("the game has no player `{name}`"), name, names.clone());
        names.clone().position(|known| known == name).ok_or_else(unknown)
    }
}
