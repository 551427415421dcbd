//! Gymnasium's classic tasks, from their equations. None has a time limit of its own: the registry adds it.

mod cartpole;

pub(super) use cartpole::CartPole;
