//! Update rules, one to a file. They use only this crate's public API, so any of them can be copied out and changed.

mod agent;
mod architecture;
mod body;
mod common;
mod dqn;
mod off_policy;
mod setup;

pub use agent::{Agent, Algorithm};
pub use architecture::Architecture;
pub use body::Body;
pub use common::CommonHyperparameters;
pub use dqn::{Dqn, DqnHyperparameters};
pub use off_policy::OffPolicyHyperparameters;
pub use setup::Setup;
