//! A board game of your own, learned by self-play: Hexapawn on four files. Pawns step forward, or take diagonally. A player wins by
//! reaching the far rank, or by leaving the other no move.

use autodidact::environments::{self, Action, EnvironmentFactory, MultiAgentEnvironment, Space, State, Turn};
use autodidact::{Experiment, Result, presets};

const SIDE: usize = 4;
const SQUARES: usize = SIDE * SIDE;
/// A move is a square and one of these: taking to the left, stepping forward, or taking to the right.
const WAYS: usize = 3;

/// The pawns of the player who is to move, and the other's, as that player sees the board. One agent can then play both sides.
#[derive(Default)]
struct Hexapawn([[bool; SQUARES]; 2]);

impl Hexapawn {
    /// The square that a move leads to, if it is legal.
    fn target(&self, action: usize) -> Option<usize> {
        let ([own, other], square, way) = (&self.0, action / WAYS, action % WAYS);
        let file = (square % SIDE + way).checked_sub(1).filter(|&file| file < SIDE)?;
        let target = (square / SIDE + 1) * SIDE + file;
        (own[square] && target < SQUARES && !own[target] && other[target] == (way != 1)).then_some(target)
    }

    fn observation(&self) -> Vec<f32> {
        self.0.as_flattened().iter().map(|&pawn| pawn.into()).collect()
    }

    fn turn_of(&self, player: usize) -> Turn {
        let legal = Vec::from_iter((0..SQUARES * WAYS).map(|action| self.target(action).is_some()));
        if self.0[1][..SIDE].contains(&true) || !legal.contains(&true) {
            // No value follows a terminal state, so it does not matter whose view this is.
            let end = |reward| State::terminal(self.observation(), reward);
            return Turn::new().show(player, end(-1.0)).show(1 - player, end(1.0));
        }
        Turn::new().show(player, State::running(self.observation(), 0.0).with_legal_actions(legal))
    }
}

impl MultiAgentEnvironment for Hexapawn {
    fn players(&self) -> Vec<String> {
        vec!["white".into(), "black".into()]
    }

    fn observation_space(&self, _player: usize) -> Space {
        Space::floats(&[2 * SQUARES], 0.0, 1.0)
    }

    fn action_space(&self, _player: usize) -> Space {
        Space::discrete(SQUARES * WAYS)
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn reset(&mut self, _seed: u64) -> Result<Turn> {
        self.0 = [0, SIDE - 1].map(|rank| std::array::from_fn(|square| square / SIDE == rank));
        Ok(self.turn_of(0))
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (player, action) = (moves[0].0, moves[0].1.discrete()?);
        if let Some(target) = self.target(action) {
            (self.0[0][action / WAYS], self.0[0][target], self.0[1][target]) = (false, true, false);
        }
        // Turn the board round.
        self.0.as_flattened_mut().reverse();
        Ok(self.turn_of(1 - player))
    }
}

fn main() -> Result<()> {
    let game = EnvironmentFactory::game("Hexapawn", || Ok(Hexapawn::default()))?;
    environments::check(&game)?;
    let mut experiment = Experiment::new(presets::named("ppo", &game)?.steps(100_000).build()?, &game)?;
    experiment.train(100_000)?;
    let test = experiment.test(200)?;
    println!("Against random play: {test}");
    assert!(test.wins() > Some(180));
    Ok(())
}
