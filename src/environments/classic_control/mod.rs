//! Gymnasium's classic tasks, from their equations. None has a time limit of its own: the registry adds it.
//!
//! `cargo test --release --test suite native_tasks -- --show-output` compares these tasks and the landers with Gymnasium's, on the same
//! seeds and actions. Against Gymnasium 1.4 on x86-64 Linux, the largest differences are:
//!
//! | Task | Compared over | Observation | Reward |
//! |---|---|---|---|
//! | CartPole, MountainCar | 12 whole episodes | 0 | 0 |
//! | MountainCarContinuous | 12 whole episodes | 0 | 3.8e-6 |
//! | Pendulum | 12 whole episodes | 0 | 8.3e-7 |
//! | Acrobot | 12 whole episodes | 4.8e-7 | 0 |
//! | both landers | the first 10 steps of 12 episodes | 2.4e-4 | 4.2e-3 |
//!
//! The landers run on another version of Box2D, so the test also compares one controller's mean return over 200 episodes. With its
//! standard error, that is 239.5 ± 7.2 here and 244.8 ± 7.2 in Gymnasium for `LunarLander-v3`, and 284.7 ± 1.6 and 284.6 ± 2.5 for
//! `LunarLanderContinuous-v3`.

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
