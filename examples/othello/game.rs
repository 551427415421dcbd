//! Othello on a board of 6 × 6. A move must enclose some of the other player's discs, which are then turned. A player who has no such
//! move passes, and when neither has one, the player with more discs has won.

use autodidact::Result;
use autodidact::environments::{Action, ClonedGame, MultiAgentEnvironment, Observation, Space, State, Symmetry, Turn};
use autodidact::random::Random;

/// The cells in a row.
pub const SIDE: usize = 6;
/// The cells of the board, which are numbered row by row.
pub const CELLS: usize = SIDE * SIDE;
/// The action after those of the cells.
pub const PASS: usize = CELLS;
/// A row takes eight bits, so that no line runs on into the next.
const BOARD: u64 = 0x3F3F_3F3F_3F3F;
const CORNERS: u64 = 0x2100_0000_0021;
/// Each is a rotation to the left, of which the last four go the other way.
const DIRECTIONS: [u32; 8] = [1, 7, 8, 9, 63, 57, 56, 55];

fn bit(cell: usize) -> u64 {
    1 << (cell / SIDE * 8 + cell % SIDE)
}

/// The discs of the player who is to move, and the other's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Othello([u64; 2]);

impl Othello {
    /// The other's discs that lie in an unbroken line from any of the cells `from`.
    fn line(self, from: u64, direction: u32) -> u64 {
        (0..SIDE - 2).fold(0, |line, _| (line | from).rotate_left(direction) & self.0[1])
    }

    fn moves(self) -> u64 {
        let ends = DIRECTIONS.iter().fold(0, |ends, &way| ends | self.line(self.0[0], way).rotate_left(way));
        ends & BOARD & !(self.0[0] | self.0[1])
    }

    fn legal(self) -> [bool; CELLS + 1] {
        let moves = self.moves();
        std::array::from_fn(|action| if action == PASS { moves == 0 } else { moves & bit(action) != 0 })
    }

    /// The board as the other player then has it.
    fn after(self, action: usize) -> Self {
        let disc = if action == PASS { 0 } else { bit(action) };
        let enclosed = |way: u32| Some(self.line(disc, way)).filter(|line| line.rotate_left(way) & self.0[0] != 0);
        let turned = DIRECTIONS.into_iter().filter_map(enclosed).fold(0, |all, line| all | line);
        Self([self.0[1] & !turned, self.0[0] | turned | disc])
    }

    /// The mover's lead in discs, if the game is over.
    fn result(self) -> Option<i32> {
        (self.moves() == 0 && self.after(PASS).moves() == 0).then(|| self.lead(BOARD))
    }

    fn lead(self, cells: u64) -> i32 {
        (self.0[0] & cells).count_ones() as i32 - (self.0[1] & cells).count_ones() as i32
    }

    fn turn_of(self, player: usize) -> Result<Turn> {
        let cells = (0..2 * CELLS).map(|place| f32::from(self.0[place / CELLS] & bit(place % CELLS) != 0));
        let observation = Observation::from_floats(&[2, SIDE, SIDE], cells.collect())?;
        let Some(lead) = self.result() else {
            return Ok(Turn::new().show(player, State::running(observation, 0.0).with_legal_actions(self.legal())));
        };
        let end = |lead: i32| State::terminal(observation.clone(), lead.signum() as f32);
        Ok(Turn::new().show(player, end(lead)).show(1 - player, end(-lead)))
    }

    /// The mover's worth by alpha-beta search. A board is valued by its corners, its mobility and its discs.
    fn worth(self, plies: usize, mut low: i32, high: i32) -> i32 {
        if let Some(lead) = self.result() {
            return 1000 * lead;
        }
        if plies == 0 {
            let mobility = self.moves().count_ones() as i32 - self.after(PASS).moves().count_ones() as i32;
            return 25 * self.lead(CORNERS) + 5 * mobility + self.lead(BOARD);
        }
        let legal = self.legal();
        for action in (0..=PASS).filter(|&action| legal[action]) {
            low = low.max(-self.after(action).worth(plies - 1, -high, -low));
            if low >= high {
                break;
            }
        }
        low
    }
}

/// A player who looks four plies ahead, and chooses at random among the best moves.
pub fn alpha_beta(state: &State, random: &mut Random) -> Action {
    let cells = state.observation.to_vec();
    let discs = |plane: usize| (0..CELLS).filter(|cell| cells[plane * CELLS + cell] != 0.0).map(bit).sum();
    let board = Othello([discs(0), discs(1)]);
    let legal = board.legal();
    let worth = |action: usize| legal[action].then(|| -board.after(action).worth(3, -i32::MAX, i32::MAX));
    let worths = Vec::from_iter((0..=PASS).map(worth));
    let best = Vec::from_iter((0..=PASS).filter(|&action| Some(&worths[action]) == worths.iter().max()));
    best[random.below(best.len())].into()
}

impl MultiAgentEnvironment for Othello {
    fn players(&self) -> Vec<String> {
        vec!["black".into(), "white".into()]
    }

    fn observation_space(&self, _player: usize) -> Space {
        Space::floats(&[2, SIDE, SIDE], 0.0, 1.0)
    }

    fn action_space(&self, _player: usize) -> Space {
        Space::discrete(CELLS + 1)
    }

    fn is_zero_sum(&self) -> bool {
        true
    }

    fn observations_show_seat(&self) -> bool {
        true
    }

    fn try_clone(&self) -> Option<ClonedGame> {
        Some(Box::new(*self))
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        Symmetry::of_square(2, SIDE, 1)
    }

    fn reset(&mut self, _seed: u64) -> Result<Turn> {
        self.0 = [bit(15) | bit(20), bit(14) | bit(21)];
        self.turn_of(0)
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (player, action) = &moves[0];
        *self = self.after(action.discrete()?);
        self.turn_of(1 - player)
    }
}
