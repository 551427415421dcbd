//! Update rules, one to a file. They use only this crate's public API, so any of them can be copied out and changed.

mod a2c;
mod actor_critic;
mod advantage_scale;
mod agent;
mod architecture;
mod body;
mod common;
mod ddpg;
mod dqn;
mod iql;
mod off_policy;
mod off_policy_core;
mod on_policy;
mod ppo;
mod pqn;
mod sac;
mod setup;
mod trpo;
mod trust_region;

pub use a2c::{A2c, A2cHyperparameters};
pub use actor_critic::{ActorCritic, Estimates};
pub use agent::{ActionSupport, Agent, Algorithm};
pub use architecture::{Architecture, HiddenStyle};
pub use body::Body;
pub use common::CommonHyperparameters;
pub use ddpg::{Ddpg, DdpgHyperparameters};
pub use dqn::{Dqn, DqnHyperparameters};
pub use iql::{Iql, IqlHyperparameters};
pub use off_policy::{OffPolicyHyperparameters, PriorityHyperparameters};
pub use off_policy_core::OffPolicyCore;
pub use on_policy::{OnPolicyHyperparameters, Recurrent};
pub use ppo::{Ppo, PpoHyperparameters};
pub use pqn::{Pqn, PqnHyperparameters};
pub use sac::{Sac, SacHyperparameters};
pub use setup::Setup;
pub use trpo::{Trpo, TrpoHyperparameters};
