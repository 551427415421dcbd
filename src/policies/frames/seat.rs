//! How an agent that several players share is told whose observation it has.

use serde::{Deserialize, Serialize};

use crate::environments::{ElementType, Space, State};
use crate::error::{ensure, ensure_within};
use crate::{Error, Result};

/// With more players than this, a one-hot code would outweigh most observations.
const MOST_ONE_HOT: usize = 32;

/// The players who share an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seats {
    pub players: usize,
    /// The player whose policy this is, if it is one player's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub player: Option<usize>,
}

impl Seats {
    /// The player that a state is shown to.
    pub(super) fn player_of(self, state: &State) -> Result<usize> {
        let Some(player) = state.player().or(self.player) else {
            return Err(Error::invalid(
                "the players share this agent, which acts by its seat, and the state does not say whose it is; use \
                 `State::with_player`, or the states of the game itself",
            ));
        };
        ensure!(
            player < self.players,
            "the agent has learned the seats of {} players, and this game has more; to play with any number, train with \
             `observe_seat=false`",
            self.players
        );
        Ok(player)
    }
}

/// The values that end each frame, and say which player it is shown to.
///
/// A vector gets a one-hot code. An image gets a constant channel for each binary digit of the player's number, and a
/// dictionary gets a vector as its last part.
#[derive(Clone, Copy, Debug)]
pub(super) struct SeatCode {
    pub digits: usize,
    is_one_hot: bool,
    /// The values that show one digit.
    digit_size: usize,
    element: ElementType,
}

impl SeatCode {
    /// The code that lengthens the first axis of frames of this space.
    pub fn new(seats: Seats, frame: &Space) -> Result<Self> {
        ensure_within("the number of players", seats.players, 2..=usize::from(u16::MAX))?;
        ensure_within("the player", seats.player.unwrap_or(0), 0..=seats.players - 1)?;
        let is_one_hot = frame.shape().len() == 1 && seats.players <= MOST_ONE_HOT;
        let digits = if is_one_hot { seats.players } else { (seats.players - 1).ilog2() as usize + 1 };
        Ok(Self { digits, is_one_hot, digit_size: frame.shape()[1..].iter().product(), element: frame.element() })
    }

    /// The space of a plain frame with the code in it.
    pub fn after(self, frame: &Space) -> Space {
        Space::of(self.element, &[&[frame.shape()[0] + self.digits], &frame.shape()[1..]].concat())
    }

    pub fn values(self, player: usize) -> impl Iterator<Item = f32> {
        let high = if self.element == ElementType::U8 { 255.0 } else { 1.0 };
        (0..self.digits).flat_map(move |digit| {
            let is_set = if self.is_one_hot { digit == player } else { player >> digit & 1 == 1 };
            std::iter::repeat_n(if is_set { high } else { 0.0 }, self.digit_size)
        })
    }

    /// Writes the code at the end of a frame, and gives the rest of the frame.
    pub fn write(self, player: usize, frame: &mut [u8]) -> &mut [u8] {
        let (rest, code) = frame.split_at_mut(frame.len() - self.digits * self.digit_size * self.element.bytes());
        for (place, value) in code.chunks_exact_mut(self.element.bytes()).zip(self.values(player)) {
            match self.element {
                ElementType::F32 => place.copy_from_slice(&value.to_ne_bytes()),
                ElementType::U8 => place.fill(value as u8),
            }
        }
        rest
    }
}
