//! Training on games for several players.

mod best;
mod ladder;
mod pool;
mod runner;

pub(super) use self::ladder::ladder;
pub(super) use self::pool::MEMBER_BATCH;
pub(super) use self::runner::MultiAgentRunner;
use crate::environments::{Episode, Game, GameMonitor, Info};

/// A game that is over, as one episode: that of `own` if there is such a player, and otherwise the mean over the players and the
/// number of turns. Its `info` is that player's or the first one's last, with each player's return.
pub(super) fn result(game: &Game, monitor: &GameMonitor, own: Option<usize>) -> (Episode, Info) {
    let mut info = monitor.state(own.unwrap_or(0)).map(|state| state.info.clone()).unwrap_or_default();
    for (seat, total) in game.players.iter().zip(monitor.returns()) {
        info.set(format!("return/{}", seat.name), total);
    }
    let mean =
        Episode { total_reward: monitor.returns().sum::<f64>() / game.players.len() as f64, length: monitor.turns };
    (own.map_or(mean, |player| monitor.episode(player)), info)
}

/// How a player of a game of two has done against the other.
pub(super) fn standing(monitor: &GameMonitor, player: usize) -> std::cmp::Ordering {
    let [own, other] = [player, 1 - player].map(|player| monitor.episode(player).total_reward);
    own.partial_cmp(&other).unwrap_or(std::cmp::Ordering::Equal)
}
