//! Two hanging links with a motor at the elbow, whose tip must rise a link above the pivot (Sutton 1996).
//!
//! Each link has a length, a mass and a moment of inertia of 1, so those factors are left out.

use std::array;
use std::f64::consts::{FRAC_PI_2, PI};

use super::wrap_angle;
use crate::Result;
use crate::environments::canvas::{BLUE, Canvas, GREY, ORANGE, PAPER, Point, placed};
use crate::environments::{Action, Environment, Image, Space, State};
use crate::random::Random;

const GRAVITY: f64 = 9.8;
/// From a link's joint to its centre of mass.
const CENTRE: f64 = 0.5;
const SECONDS_PER_STEP: f64 = 0.2;
const MAX_SHOULDER_SPIN: f64 = 4.0 * PI;
const MAX_ELBOW_SPIN: f64 = 9.0 * PI;
const GOAL_HEIGHT: f64 = 1.0;
const PIVOT: Point = [0.0, 0.0];

/// The shoulder's angle from straight down, the elbow's from straight on, and the spin of each.
type Motion = [f64; 4];

#[derive(Clone, Debug, Default)]
pub(crate) struct Acrobot(Motion);

impl Acrobot {
    fn observation(&self) -> [f32; 6] {
        let [shoulder, elbow, shoulder_spin, elbow_spin] = self.0;
        [shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), shoulder_spin, elbow_spin].map(|value| value as f32)
    }

    fn elbow_and_tip(&self) -> (Point, Point) {
        let elbow = placed([0.0, -1.0], PIVOT, self.0[0]);
        (elbow, placed([0.0, -1.0], elbow, self.0[0] + self.0[1]))
    }
}

fn rates([shoulder, elbow, shoulder_spin, elbow_spin]: Motion, torque: f64) -> Motion {
    let (sin, cos) = elbow.sin_cos();
    let lower_inertia = CENTRE.powi(2) + 1.0;
    let whole_inertia = 2.0 * lower_inertia + 1.0 + 2.0 * CENTRE * cos;
    let coupling = lower_inertia + CENTRE * cos;
    let lower_weight = CENTRE * GRAVITY * (shoulder + elbow - FRAC_PI_2).cos();
    let upper_weight = (CENTRE + 1.0) * GRAVITY * (shoulder - FRAC_PI_2).cos();
    let shoulder_load = upper_weight + lower_weight - CENTRE * sin * elbow_spin * (elbow_spin + 2.0 * shoulder_spin);
    let elbow_load = lower_weight + CENTRE * sin * shoulder_spin.powi(2);
    let elbow_acceleration = (torque + coupling / whole_inertia * shoulder_load - elbow_load)
        / (lower_inertia - coupling.powi(2) / whole_inertia);
    let shoulder_acceleration = -(coupling * elbow_acceleration + shoulder_load) / whole_inertia;
    [shoulder_spin, elbow_spin, shoulder_acceleration, elbow_acceleration]
}

/// One step of the fourth-order Runge-Kutta method.
fn integrate(start: Motion, torque: f64) -> Motion {
    let ahead = |slope: Motion, share: f64| array::from_fn(|axis| start[axis] + share * SECONDS_PER_STEP * slope[axis]);
    let first = rates(start, torque);
    let second = rates(ahead(first, 0.5), torque);
    let third = rates(ahead(second, 0.5), torque);
    let fourth = rates(ahead(third, 1.0), torque);
    ahead(array::from_fn(|axis| first[axis] + 2.0 * second[axis] + 2.0 * third[axis] + fourth[axis]), 1.0 / 6.0)
}

impl Environment for Acrobot {
    fn observation_space(&self) -> Space {
        let high = [1.0, 1.0, 1.0, 1.0, MAX_SHOULDER_SPIN as f32, MAX_ELBOW_SPIN as f32];
        Space::bounded(high.map(|bound| -bound), high)
    }

    fn action_space(&self) -> Space {
        Space::discrete(3)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        // Gymnasium rounds the start to single precision, and the motion is chaotic enough for that to matter.
        self.0 = [(); 4].map(|()| f64::from(random.uniform(-0.1, 0.1) as f32));
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.action_space().check_action(action)?;
        let [shoulder, elbow, shoulder_spin, elbow_spin] = integrate(self.0, action.discrete()? as f64 - 1.0);
        self.0 = [
            wrap_angle(shoulder),
            wrap_angle(elbow),
            shoulder_spin.clamp(-MAX_SHOULDER_SPIN, MAX_SHOULDER_SPIN),
            elbow_spin.clamp(-MAX_ELBOW_SPIN, MAX_ELBOW_SPIN),
        ];
        let (_, [_, tip_height]) = self.elbow_and_tip();
        let arrived = tip_height > GOAL_HEIGHT;
        Ok(State::after_step(self.observation(), if arrived { 0.0 } else { -1.0 }, arrived))
    }

    fn render(&mut self) -> Result<Image> {
        let mut canvas = Canvas::new([500, 500], PIVOT, 4.4, PAPER)?;
        let (elbow, tip) = self.elbow_and_tip();
        canvas.line([[-2.2, GOAL_HEIGHT], [2.2, GOAL_HEIGHT]], 0.02, GREY);
        canvas.line([PIVOT, elbow], 0.18, BLUE);
        canvas.line([elbow, tip], 0.18, BLUE);
        canvas.disc(PIVOT, 0.06, GREY);
        canvas.disc(elbow, 0.1, ORANGE);
        canvas.finish()
    }
}
