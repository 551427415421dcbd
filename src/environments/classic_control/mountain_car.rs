//! A car in a valley, too weak to climb out without first rocking back and forth (Moore 1990).

use crate::Result;
use crate::environments::canvas::{BLUE, Canvas, GREY, INK, PAPER, placed, rectangle};
use crate::environments::{Action, Environment, Image, Space, State};
use crate::random::Random;

const LEFT_END: f64 = -1.2;
const RIGHT_END: f64 = 0.6;
const MAX_SPEED: f64 = 0.07;
const GRAVITY: f64 = 0.0025;
const DISCRETE_POWER: f64 = 0.001;
const CONTINUOUS_POWER: f64 = 0.0015;

/// By default it pushes left, not at all, or right, and every step costs 1.
#[derive(Clone, Debug, Default)]
pub(crate) struct MountainCar {
    continuous: bool,
    position: f64,
    velocity: f64,
}

impl MountainCar {
    /// Pushes with any force from −1 to 1. Force costs, and arriving pays 100.
    pub fn continuous() -> Self {
        Self { continuous: true, ..Self::default() }
    }

    fn goal(&self) -> f64 {
        if self.continuous { 0.45 } else { 0.5 }
    }

    /// Says whether the car has arrived. `round` gives the precision in which the motion is kept.
    fn accelerate(&mut self, acceleration: f64, round: fn(f64) -> f64) -> bool {
        self.velocity = round((self.velocity + acceleration).clamp(-MAX_SPEED, MAX_SPEED));
        self.position = round((self.position + self.velocity).clamp(LEFT_END, RIGHT_END));
        if self.position == round(LEFT_END) {
            self.velocity = self.velocity.max(0.0);
        }
        self.position >= round(self.goal()) && self.velocity >= 0.0
    }

    /// Rounded where Gymnasium rounds, since 999 steps near a hilltop magnify the last digit. There the position is
    /// in single precision once the car has moved, and the force is unless it was clipped.
    fn continuous_acceleration(&self, force: f32) -> f64 {
        let position = self.position;
        let phase = if position == single(position) { single(3.0 * position) } else { 3.0 * position };
        let pull = GRAVITY * phase.cos();
        if force.abs() > 1.0 {
            return single(f64::from(force.signum()) * CONTINUOUS_POWER - pull);
        }
        f64::from(force * CONTINUOUS_POWER as f32 - pull as f32)
    }

    fn observation(&self) -> [f32; 2] {
        [self.position as f32, self.velocity as f32]
    }
}

fn single(value: f64) -> f64 {
    f64::from(value as f32)
}

impl Environment for MountainCar {
    fn observation_space(&self) -> Space {
        Space::bounded([LEFT_END as f32, -MAX_SPEED as f32], [RIGHT_END as f32, MAX_SPEED as f32])
    }

    fn action_space(&self) -> Space {
        if self.continuous { Space::bounded([-1.0], [1.0]) } else { Space::discrete(3) }
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (self.position, self.velocity) = (Random::new(seed).uniform(-0.6, -0.4), 0.0);
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        if let Action::Discrete(choice) = action {
            let push = (*choice as f64 - 1.0) * DISCRETE_POWER;
            let arrived = self.accelerate(push - GRAVITY * (3.0 * self.position).cos(), |exact| exact);
            return Ok(State::after_step(self.observation(), -1.0, arrived));
        }
        let force = action.continuous()?[0];
        let arrived = self.accelerate(self.continuous_acceleration(force), single);
        let reward = 100.0 * f64::from(arrived) - 0.1 * f64::from(force).powi(2);
        Ok(State::after_step(self.observation(), reward as f32, arrived))
    }

    fn render(&mut self) -> Result<Image> {
        let ground = |position: f64| [position, 0.45 * (3.0 * position).sin() + 0.55];
        let span = RIGHT_END - LEFT_END;
        let mut canvas = Canvas::new([600, 400], [LEFT_END.midpoint(RIGHT_END), 0.6], span, PAPER)?;
        let hills = (0..=100).map(|part| ground(LEFT_END + span * f64::from(part) / 100.0));
        canvas.polygon(hills.chain([[RIGHT_END, 0.0], [LEFT_END, 0.0]]), GREY);
        canvas.flag(ground(self.goal()), 0.15, INK);
        let slope = (1.35 * (3.0 * self.position).cos()).atan();
        let on_road = |point| placed(point, ground(self.position), slope);
        canvas.polygon(rectangle([-0.06, 0.025], [0.06, 0.08]).map(on_road), BLUE);
        for axle in [-0.035, 0.035] {
            canvas.disc(on_road([axle, 0.02]), 0.02, INK);
        }
        canvas.finish()
    }
}
