//! What agents remember of their experience.

mod batch;
mod frame_log;
mod priorities;
mod replay;

pub use batch::Batch;
pub use replay::ReplayBuffer;
