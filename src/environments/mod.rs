//! Tasks to learn: the [`Environment`] trait, the built-in tasks, and ways to run many environments at once.
//!
//! ```
//! use autodidact::environments::{self, Action};
//!
//! let mut cartpole = environments::named("CartPole-v1")?.make()?;
//! let mut state = cartpole.reset(42)?;
//! while !state.done {
//!     state = cartpole.step(&Action::Discrete(1))?;
//! }
//! assert_eq!(state.mask, 0.0);
//! # Ok::<(), autodidact::Error>(())
//! ```

mod action;
mod atari;
mod batch;
mod bit_flipping;
mod canvas;
mod catch;
mod check;
mod classic_control;
mod conventions;
mod environment;
mod factory;
mod games;
mod goals;
pub(crate) mod gymnasium;
mod image;
mod info;
mod lunar_lander;
mod observation;
mod observation_view;
mod observations;
pub mod probes;
mod registry;
mod resize;
mod space;
mod state;
mod task;
mod vector;
pub mod wrappers;

pub use action::{Action, Actions, Axes, Compound, Signed};
pub(crate) use atari::Id as AtariId;
pub use atari::atari_games;
pub use batch::{BatchEnvironment, Episode};
pub(crate) use batch::{EnvironmentMonitor, EpisodeMonitor, Monitored};
pub use check::check;
pub use environment::Environment;
pub use factory::EnvironmentFactory;
pub(crate) use factory::{LONGEST_EPISODE, STATE_PART};
pub use games::{ClonedGame, MultiAgentEnvironment, Symmetry, Turn};
pub(crate) use games::{Game, GameBatch, GameMonitor, Position, Script};
pub use goals::{GoalOutcome, GoalRewards};
pub(crate) use goals::{Goals, goal_places};
pub use image::Image;
pub use info::Info;
pub(crate) use info::SUCCESS;
pub use observation::Observation;
pub(crate) use observation::{ElementType, ObservationBuffer};
pub use observation_view::ObservationView;
pub use observations::Observations;
#[cfg(feature = "cli")]
pub(crate) use registry::{atari_game, with_wrappers};
pub use registry::{game_names, named, named_with, names};
pub(crate) use resize::{AreaResize, Tap};
pub use space::{Part, Space};
pub(crate) use space::{SEAT_PART, WHOLE_OBSERVATION, is_present, is_unbounded, limit_hint};
pub(crate) use state::StateList;
pub use state::{State, States, Transition, Transitions};
pub(crate) use task::{HARMLESS_OPTIONS, Task};
pub use vector::VectorEnvironment;

/// The interpreter that runs the bridge's workers.
#[cfg(any(unix, test, feature = "cli"))]
pub(crate) fn python() -> std::path::PathBuf {
    let chosen = std::env::var_os("AUTODIDACT_PYTHON").filter(|path| !path.is_empty());
    chosen.map(Into::into).or_else(|| crate::host::PYTHON.get().cloned()).unwrap_or("python3".into())
}
