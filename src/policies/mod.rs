//! From observations to actions: preprocessing, distributions, exploration, and trained agents that only act.

mod acting;
mod action_operation;
mod action_scale;
mod actor;
mod asking;
mod colored_noise;
mod decision;
mod distribution;
mod exploration;
mod frames;
mod hidden_state;
mod moments;
mod noise;
mod normalizer;
mod players;
mod policy;
mod preprocessing;
mod return_scale;
mod rewards;
mod rule;
mod softmax;
mod squashed;
mod support;
mod test_agent;

pub use acting::{Acting, Query};
pub(crate) use action_scale::ActionScale;
pub use actor::Actor;
pub use colored_noise::ColoredNoise;
pub use decision::Decision;
pub use distribution::{Distribution, Score};
pub use exploration::{Exploration, best_action, epsilon_greedy, random_action};
pub(crate) use frames::{Frames, Seats, Standardizer, Visit};
pub use hidden_state::HiddenState;
pub use noise::{ActionNoise, smoothed};
pub use normalizer::RunningNormalizer;
#[cfg(feature = "cli")]
pub(crate) use policy::Conversions;
pub use policy::Policy;
pub use preprocessing::Preprocessing;
pub(crate) use return_scale::ReturnScale;
pub(crate) use rewards::Rewards;
pub use rule::Rule;
pub use softmax::{log_softmax, softmax};
pub use squashed::SquashedSample;
pub use support::Support;
pub use test_agent::TestAgent;
