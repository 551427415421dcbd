//! Training on games for several players.

mod arena;
mod best;
mod pool;

pub(super) use self::arena::Arena;
pub(super) use self::pool::MEMBER_BATCH;
use crate::environments::{Episode, Game, Info, Referee};

/// A game that is over, as one episode: that of `own` if there is such a player, and otherwise the mean over the players and the
/// number of turns. Its `info` is that player's or the first one's last, with each player's return.
pub(super) fn result(game: &Game, referee: &Referee, own: Option<usize>) -> (Episode, Info) {
    let mut info = referee.state(own.unwrap_or(0)).map(|state| state.info.clone()).unwrap_or_default();
    game.players
        .iter()
        .zip(referee.returns())
        .for_each(|(seat, total)| info.set(format!("return/{}", seat.name), total));
    let mean =
        Episode { total_reward: referee.returns().sum::<f64>() / game.players.len() as f64, length: referee.turns };
    (own.map_or(mean, |player| referee.episode(player)), info)
}

/// How a player of a game of two has done against the other.
pub(super) fn standing(referee: &Referee, player: usize) -> std::cmp::Ordering {
    let [own, other] = [player, 1 - player].map(|player| referee.episode(player).total_reward);
    own.partial_cmp(&other).unwrap_or(std::cmp::Ordering::Equal)
}
