//! Replay buffers for off-policy agents, and rollouts for on-policy ones.

mod batch;
mod frame_log;
mod positions;
mod priorities;
mod replay;
mod rollout;

pub use batch::{Batch, Sequences};
pub(crate) use positions::PositionBuffer;
pub use replay::ReplayBuffer;
pub(crate) use replay::{Bonuses, Normalization, RawStep, SharedNormalization};
pub use rollout::{Minibatch, Rollout};
