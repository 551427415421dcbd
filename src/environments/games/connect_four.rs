//! Connect Four, with the observations and the rewards of PettingZoo's.

use super::{ClonedGame, MultiAgentEnvironment, Symmetry, Turn};
use crate::Result;
use crate::environments::{Action, Image, Observation, Space, State};
use crate::random::Random;

pub const NAME: &str = "ConnectFour";
const ROWS: usize = 6;
const COLUMNS: usize = 7;
const SHAPE: [usize; 3] = [2, ROWS, COLUMNS];
/// The bits of a column, of which the highest stays empty so that no line runs on into the next column.
const STRIDE: usize = ROWS + 1;

/// Each player's discs.
#[derive(Clone, Copy, Default)]
pub struct ConnectFour([u64; 2]);

/// Rows count from the top.
fn bit(row: usize, column: usize) -> u64 {
    1 << (column * STRIDE + ROWS - 1 - row)
}

fn has_four(discs: u64) -> bool {
    [1, STRIDE - 1, STRIDE, STRIDE + 1].into_iter().any(|step| {
        let pairs = discs & (discs >> step);
        pairs & (pairs >> (2 * step)) != 0
    })
}

/// The sum, over the lines of four in which the `other` has no disc, of the square of one's `own` discs there.
fn open_lines(own: u64, other: u64) -> i32 {
    let board = (0..COLUMNS).fold(0, |board, column| board | ((1 << ROWS) - 1) << (column * STRIDE));
    let lines = [1, STRIDE - 1, STRIDE, STRIDE + 1].into_iter().flat_map(|step| {
        (0..COLUMNS * STRIDE - 3 * step)
            .map(move |start| (0..4).fold(0, |line, place| line | 1 << (start + place * step)))
    });
    lines.filter(|line: &u64| line & (other | !board) == 0).map(|line| (line & own).count_ones().pow(2) as i32).sum()
}

impl ConnectFour {
    /// The board of a state, with the mover's discs first.
    fn of(state: &State) -> Self {
        let (mut board, cells) = (Self::default(), state.observation.as_floats().unwrap_or_default());
        for (place, _) in cells.iter().enumerate().filter(|&(_, &cell)| cell != 0.0) {
            board.0[place / (ROWS * COLUMNS)] |= bit(place / COLUMNS % ROWS, place % COLUMNS);
        }
        board
    }

    /// What a move is worth to the first of the two, by alpha-beta search of so many more plies, within the window from `low` to `high`.
    fn worth(self, cell: u64, plies: i32, (low, mut high): (i32, i32)) -> i32 {
        const WIN: i32 = 10_000;
        let next = Self([self.0[1], self.0[0] | cell]);
        if has_four(next.0[1]) {
            return WIN + plies;
        }
        if plies == 0 {
            return open_lines(next.0[1], next.0[0]) - open_lines(next.0[0], next.0[1]);
        }
        if !next.legal().contains(&true) {
            return 0;
        }
        for reply in (0..COLUMNS).filter_map(|column| next.landing(column)) {
            high = high.min(-next.worth(reply, plies - 1, (-high, -low)));
            if high <= low {
                break;
            }
        }
        high
    }

    /// Where a disc would land.
    fn landing(&self, column: usize) -> Option<u64> {
        (0..ROWS).rev().map(|row| bit(row, column)).find(|cell| (self.0[0] | self.0[1]) & cell == 0)
    }

    /// The player's own discs, and then the other's.
    fn observation(&self, player: usize) -> Result<Observation> {
        let mut cells = vec![0.0; 2 * ROWS * COLUMNS];
        for (plane, mut discs) in cells.chunks_exact_mut(ROWS * COLUMNS).zip([self.0[player], self.0[1 - player]]) {
            while discs != 0 {
                let place = discs.trailing_zeros() as usize;
                plane[(ROWS - 1 - place % STRIDE) * COLUMNS + place / STRIDE] = 1.0;
                discs &= discs - 1;
            }
        }
        Observation::from_floats(&SHAPE, cells)
    }

    fn legal(&self) -> [bool; COLUMNS] {
        std::array::from_fn(|column| (self.0[0] | self.0[1]) & bit(0, column) == 0)
    }

    fn to_move(self, player: usize) -> Result<Turn> {
        Ok(Turn::new().show(player, State::running(self.observation(player)?, 0.0).with_legal_actions(self.legal())))
    }
}

impl MultiAgentEnvironment for ConnectFour {
    fn players(&self) -> Vec<String> {
        vec!["player_0".into(), "player_1".into()]
    }

    fn observation_space(&self, _: usize) -> Space {
        Space::floats(&SHAPE, 0.0, 1.0)
    }

    fn action_space(&self, _: usize) -> Space {
        Space::discrete(COLUMNS)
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
        let mirrored = |value: usize| value - value % COLUMNS + (COLUMNS - 1 - value % COLUMNS);
        vec![Symmetry::new((0..2 * ROWS * COLUMNS).map(mirrored), (0..COLUMNS).rev())]
    }

    fn reset(&mut self, _: u64) -> Result<Turn> {
        *self = Self::default();
        self.to_move(0)
    }

    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn> {
        let (player, other) = (moves[0].0, 1 - moves[0].0);
        self.0[player] |= self.landing(moves[0].1.discrete()?).unwrap_or(0);
        let reward = f32::from(has_four(self.0[player]));
        if reward == 0.0 && self.legal().contains(&true) {
            return self.to_move(other);
        }
        let turn = Turn::new().show(player, State::terminal(self.observation(player)?, reward));
        Ok(turn.show(other, State::terminal(self.observation(other)?, 0.0 - reward)))
    }

    fn render(&mut self) -> Result<Image> {
        const CELL: usize = 64;
        Ok(Image::from_fn(COLUMNS * CELL, ROWS * CELL, |x, y| {
            let ([across, down], cell) = ([x, y].map(|at| (at % CELL).abs_diff(CELL / 2)), bit(y / CELL, x / CELL));
            match self.0.map(|discs| discs & cell != 0) {
                _ if across.pow(2) + down.pow(2) > (2 * CELL / 5).pow(2) => [30, 80, 170],
                [true, _] => [220, 50, 45],
                [_, true] => [245, 200, 40],
                _ => [245, 245, 245],
            }
        }))
    }
}

/// A player who wins if it can, otherwise blocks a win, and otherwise moves at random.
pub fn lookahead(state: &State, random: &mut Random) -> Action {
    let board = ConnectFour::of(state);
    let winning =
        |discs: u64| (0..COLUMNS).find(|&column| board.landing(column).is_some_and(|cell| has_four(discs | cell)));
    let forced = board.0.into_iter().find_map(winning);
    forced.map_or_else(|| Space::discrete(COLUMNS).sample_legal(Some(&board.legal()), random), Action::Discrete)
}

/// A player who looks four plies ahead, and values a board by its open lines. It chooses at random among the best moves.
pub fn alpha_beta(state: &State, random: &mut Random) -> Action {
    let board = ConnectFour::of(state);
    let worth = |column| board.landing(column).map(|cell| board.worth(cell, 3, (-i32::MAX, i32::MAX)));
    let worths: [_; COLUMNS] = std::array::from_fn(worth);
    let is_best = worths.map(|worth| Some(&worth) == worths.iter().max());
    Space::discrete(COLUMNS).sample_legal(Some(&is_best), random)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_after(columns: &[usize]) -> State {
        let mut game = ConnectFour::default();
        let turns = columns.iter().enumerate().map(|(turn, &column)| game.step(&[(turn % 2, column.into())]).unwrap());
        turns.last().unwrap().states.remove(0).1
    }

    #[test]
    fn the_scripts_take_a_win_before_they_block_one() {
        for script in [lookahead, alpha_beta] {
            assert_eq!(script(&state_after(&[6, 2, 6, 3, 6]), &mut Random::new(0)), 6.into());
            assert_eq!(script(&state_after(&[6, 0, 6, 1, 5, 2, 6]), &mut Random::new(0)), 3.into());
        }
    }

    #[test]
    fn alpha_beta_counts_lines_and_sees_a_double_threat_coming() {
        // The board has 69 lines, of which 7 pass through the foot of the middle column.
        assert_eq!([open_lines(u64::MAX, 0), open_lines(bit(ROWS - 1, 3), 0)], [69 * 16, 7]);
        let reply = alpha_beta(&state_after(&[2, 2, 3]), &mut Random::new(0));
        assert!([1.into(), 4.into()].contains(&reply));
    }
}
