//! A rod of 1 m and 1 kg, to be swung up and held there by a motor too weak to lift it.

use std::f64::consts::PI;
use std::sync::LazyLock;

use super::wrap_angle;
use crate::Result;
use crate::environments::canvas::{BLUE, Canvas, INK, ORANGE, PAPER, placed};
use crate::environments::{Action, Environment, Image, Space, State};
use crate::random::Random;

const GRAVITY: f64 = 10.0;
const SECONDS_PER_STEP: f64 = 0.05;
const MAX_SPIN: f64 = 8.0;
const MAX_TORQUE: f32 = 2.0;
static ACTIONS: LazyLock<Space> = LazyLock::new(|| Space::bounded([-MAX_TORQUE], [MAX_TORQUE]));

#[derive(Clone, Debug, Default)]
pub(crate) struct Pendulum {
    /// Anticlockwise from upright.
    angle: f64,
    spin: f64,
    torque: f32,
}

impl Pendulum {
    fn observation(&self) -> [f32; 3] {
        [self.angle.cos(), self.angle.sin(), self.spin].map(|value| value as f32)
    }
}

impl Environment for Pendulum {
    fn observation_space(&self) -> Space {
        let high = [1.0, 1.0, MAX_SPIN as f32];
        Space::bounded(high.map(|bound| -bound), high)
    }

    fn action_space(&self) -> Space {
        ACTIONS.clone()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        *self = Self { angle: random.uniform(-PI, PI), spin: random.uniform(-1.0, 1.0), torque: 0.0 };
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        ACTIONS.check_action(action)?;
        self.torque = action.continuous()?[0].clamp(-MAX_TORQUE, MAX_TORQUE);
        // The torque's terms are rounded to single precision, as NumPy rounds them.
        let (effort, drive) = (f64::from(0.001 * self.torque.powi(2)), f64::from(3.0 * self.torque));
        let cost = wrap_angle(self.angle).powi(2) + 0.1 * self.spin.powi(2) + effort;
        let acceleration = 1.5 * GRAVITY * self.angle.sin() + drive;
        self.spin = (self.spin + acceleration * SECONDS_PER_STEP).clamp(-MAX_SPIN, MAX_SPIN);
        self.angle += self.spin * SECONDS_PER_STEP;
        Ok(State::running(self.observation(), -cost as f32))
    }

    fn render(&mut self) -> Result<Image> {
        const PIVOT: [f64; 2] = [0.0, 0.0];
        let mut canvas = Canvas::new([500, 500], PIVOT, 3.0, PAPER)?;
        canvas.line([PIVOT, placed([0.0, 1.0], PIVOT, self.angle)], 0.16, BLUE);
        let torque_arc = (0..=20).map(|part| self.angle + f64::from(self.torque) * f64::from(part) / 20.0);
        canvas.line(torque_arc.map(|angle| placed([0.0, 0.3], PIVOT, angle)), 0.04, ORANGE);
        canvas.disc(PIVOT, 0.04, INK);
        canvas.finish()
    }
}
