//! Gymnasium's classic tasks, from their equations. None has a time limit of its own: the registry adds it.

mod acrobot;
mod cartpole;
mod mountain_car;
mod pendulum;

use std::f64::consts::{PI, TAU};

pub(super) use acrobot::Acrobot;
pub(super) use cartpole::CartPole;
pub(super) use mountain_car::MountainCar;
pub(super) use pendulum::Pendulum;

/// Wraps an angle to between −π and π.
fn wrap_angle(angle: f64) -> f64 {
    (angle + PI).rem_euclid(TAU) - PI
}
