//! A pole balanced on a cart (Barto, Sutton and Anderson 1983), without friction.

use crate::Result;
use crate::environments::canvas::{BLUE, Canvas, INK, ORANGE, PAPER, placed, rectangle};
use crate::environments::{Action, Environment, Image, Space, State};
use crate::random::Random;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = POLE_MASS + 1.0;
/// From the hinge to the pole's centre of mass, in metres.
const HALF_LENGTH: f64 = 0.5;
const PUSH: f64 = 10.0;
const SECONDS_PER_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12.0_f64.to_radians();

#[derive(Clone, Debug, Default)]
pub(crate) struct CartPole {
    position: f64,
    velocity: f64,
    angle: f64,
    spin: f64,
}

impl CartPole {
    fn observation(&self) -> [f32; 4] {
        [self.position, self.velocity, self.angle, self.spin].map(|value| value as f32)
    }
}

impl Environment for CartPole {
    fn observation_space(&self) -> Space {
        let high = [2.0 * TRACK_END as f32, f32::INFINITY, 2.0 * FALLEN as f32, f32::INFINITY];
        Space::bounded(high.map(|bound| -bound), high)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        [self.position, self.velocity, self.angle, self.spin] = [(); 4].map(|()| random.uniform(-0.05, 0.05));
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        let force = [-PUSH, PUSH][action.discrete()?];
        let (sin, cos) = self.angle.sin_cos();
        let pole_moment = POLE_MASS * HALF_LENGTH;
        let drive = (force + pole_moment * self.spin.powi(2) * sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos.powi(2) / TOTAL_MASS);
        let angular_acceleration = (GRAVITY * sin - cos * drive) / inertia;
        let acceleration = drive - pole_moment * angular_acceleration * cos / TOTAL_MASS;

        self.position += SECONDS_PER_STEP * self.velocity;
        self.velocity += SECONDS_PER_STEP * acceleration;
        self.angle += SECONDS_PER_STEP * self.spin;
        self.spin += SECONDS_PER_STEP * angular_acceleration;

        let failed = self.position.abs() > TRACK_END || self.angle.abs() > FALLEN;
        Ok(State::after_step(self.observation(), 1.0, failed))
    }

    fn render(&mut self) -> Result<Image> {
        let mut canvas = Canvas::new([600, 400], [0.0, 0.8], 2.0 * TRACK_END, PAPER)?;
        let hinge = [self.position, 0.06];
        canvas.line([[-TRACK_END, 0.0], [TRACK_END, 0.0]], 0.012, INK);
        canvas.polygon(rectangle([self.position - 0.2, -0.12], [self.position + 0.2, 0.12]), BLUE);
        canvas.line([hinge, placed([0.0, 2.0 * HALF_LENGTH], hinge, -self.angle)], 0.08, ORANGE);
        canvas.disc(hinge, 0.03, INK);
        canvas.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_42_starts_where_gymnasium_does() {
        let state = CartPole::default().reset(42).unwrap();
        assert_eq!(state.observation.to_vec(), [0.027_395_604, -0.006_112_156, 0.035_859_793, 0.019_736_802]);
    }
}
