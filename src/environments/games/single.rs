use super::{Game, GameBatch, MultiAgentEnvironment, Turn};
use crate::Result;
use crate::environments::{Action, EnvironmentFactory, Image, Space};
use crate::error::ensure;

/// One instance of any game, checked by its monitor, for a loop of the user's own.
pub(crate) struct SingleGame {
    games: GameBatch,
    game: Game,
}

impl SingleGame {
    pub fn new(factory: &EnvironmentFactory) -> Result<Self> {
        Ok(Self { games: GameBatch::new(factory, 1, 0, 1)?, game: factory.games()?.0.clone() })
    }

    /// The states that are new since these players had left.
    fn turn(&self, gone: &[bool]) -> Turn {
        let shown = (0..gone.len()).filter(|&player| !gone[player]);
        let states = shown.filter_map(|player| Some((player, self.games[0].state(player)?.clone())));
        Turn { states: states.collect(), rewards: Vec::new() }
    }
}

impl MultiAgentEnvironment for SingleGame {
    fn players(&self) -> Vec<String> {
        self.game.players.iter().map(|seat| seat.name.clone()).collect()
    }

    fn observation_space(&self, player: usize) -> Space {
        self.game.players[player].task.observation_space.clone()
    }

    fn action_space(&self, player: usize) -> Space {
        self.game.players[player].task.action_space.clone()
    }

    fn is_simultaneous(&self) -> bool {
        self.game.is_simultaneous
    }

    fn is_zero_sum(&self) -> bool {
        self.game.is_zero_sum
    }

    fn observations_show_seat(&self) -> bool {
        self.game.observations_show_seat()
    }

    fn reset(&mut self, seed: u64) -> Result<Turn> {
        self.games.reset(&[(0, seed)])?;
        Ok(self.turn(&vec![false; self.game.players.len()]))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (monitor, players) = (&mut self.games[0], 0..self.game.players.len());
        let movers = Vec::from_iter(monitor.undecided());
        let given = Vec::from_iter(moves.iter().map(|&(player, _)| player));
        ensure!(!movers.is_empty(), "no game is under way; call `reset` before `step`");
        ensure!(movers == given, "the players {movers:?} are to move, and these moves are of {given:?}");
        let gone = Vec::from_iter(players.map(|player| monitor.state(player).is_some_and(|state| state.done)));
        moves.iter().try_for_each(|(player, action)| monitor.choose(*player, action.clone()))?;
        self.games.step(&[0]).map(|()| self.turn(&gone))
    }

    fn render(&mut self) -> Result<Image> {
        self.games.render(0)
    }
}
