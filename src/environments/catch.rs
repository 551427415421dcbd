//! A ball falls, and a paddle must be under it when it lands. It is the smallest task here that is seen in pixels.

use super::canvas::{Canvas, INK, PAPER, rectangle};
use super::{Action, Environment, Image, Observation, Space, State};
use crate::Result;
use crate::random::Random;

/// The board is a square of this many cells a side.
const CELLS: usize = 8;
const PIXELS_PER_CELL: usize = 3;
const SIDE: usize = CELLS * PIXELS_PER_CELL;
const SHAPE: [usize; 3] = [1, SIDE, SIDE];
const FLOOR: usize = CELLS - 1;

/// The actions are left, stay and right. A catch pays 1 and a miss −1, and every ball can be caught.
#[derive(Clone, Debug, Default)]
pub(super) struct Catch {
    ball_row: usize,
    ball_column: usize,
    paddle_column: usize,
}

impl Catch {
    fn lit_cells(&self) -> [(usize, usize); 2] {
        [(self.ball_row, self.ball_column), (FLOOR, self.paddle_column)]
    }

    fn observation(&self) -> Result<Observation> {
        let mut pixels = vec![0; SIDE * SIDE];
        for (row, column) in self.lit_cells() {
            for line in pixels.chunks_mut(SIDE).skip(row * PIXELS_PER_CELL).take(PIXELS_PER_CELL) {
                line[column * PIXELS_PER_CELL..][..PIXELS_PER_CELL].fill(255);
            }
        }
        Observation::from_bytes(&SHAPE, pixels)
    }
}

impl Environment for Catch {
    fn observation_space(&self) -> Space {
        Space::bytes(&SHAPE)
    }

    fn action_space(&self) -> Space {
        Space::discrete(3)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        *self = Self { ball_row: 0, ball_column: Random::new(seed).below(CELLS), paddle_column: CELLS / 2 };
        Ok(State::first(self.observation()?))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        self.paddle_column = (self.paddle_column + action.discrete()?).clamp(1, CELLS) - 1;
        self.ball_row += 1;
        if self.ball_row < FLOOR {
            return Ok(State::running(self.observation()?, 0.0));
        }
        Ok(State::terminal(self.observation()?, if self.paddle_column == self.ball_column { 1.0 } else { -1.0 }))
    }

    fn render(&mut self) -> Result<Image> {
        let side = CELLS as f64;
        let mut canvas = Canvas::new([320, 320], [side / 2.0; 2], side, INK)?;
        for (row, column) in self.lit_cells() {
            let (left, top) = (column as f64, side - row as f64);
            canvas.polygon(rectangle([left, top - 1.0], [left + 1.0, top]), PAPER);
        }
        canvas.finish()
    }
}
