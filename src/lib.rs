//! Deep reinforcement learning, batteries included: pick an environment and a preset, and an [`Experiment`] trains it.
//!
//! ```no_run
#![doc = include_str!("../examples/cartpole.rs")]
//! ```
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | [`checkpoint`] | saving and loading state |
//! | [`random`], [`schedule`] | seeded random streams; values that change over steps |
//! | [`logging`] | TensorBoard and CSV logs |
//! | [`environments`] | tasks to learn |
//! | [`approximation`] | networks, and the devices that run them |
//! | [`policies`] | preprocessing, distributions and exploration; [`Policy`], a trained actor to ship |
//! | [`memory`] | replay and rollouts |
//! | [`losses`] | returns and losses |
//! | [`agents`] | update rules |
//! | [`presets`] | agents with settings that are known to work |
//! | [`experiments`] | training, testing and watching; datasets and imitation |
//! | [`studies`] | sweeps, Slurm, search and reports |
//! | `cli` | the command line, for a binary of your own to mount |
//!
//! | Feature | Default | Brings | Needs |
//! |---|---|---|---|
//! | `cli` | yes | the `cli` module and the binaries, plots, progress bars, the window, recordings and PNG | cargo |
//! | `atari` | no | ALE 0.12.1 and its games, which are under the GPL and their owners' | C++17, zlib, Python with pip |
//! | `torch` | no | GPUs, custom `tch` trunks and autograd losses | libtorch 2.11 |
//! | `mpi` | no | one run over several processes | an MPI library, libclang |

pub mod agents;
pub mod approximation;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bindings;
pub mod checkpoint;
#[cfg(feature = "cli")]
pub mod cli;
mod compiler;
mod datasets;
pub mod environments;
mod error;
pub mod experiments;
mod features;
#[cfg(feature = "cli")]
mod font;
mod host;
pub mod logging;
pub mod losses;
mod machine;
pub mod memory;
mod onnx;
pub mod policies;
pub mod presets;
pub mod random;
mod ranks;
mod run_files;
pub mod schedule;
mod settings;
pub mod studies;
mod threads;

pub use approximation::Device;
pub use error::{Error, ErrorKind, Result, ensure_within};
pub use experiments::{Experiment, Trainer};
pub use ndarray;
pub use policies::Policy;
pub use presets::Preset;
pub use ranks::Ranks;
#[cfg(feature = "torch")]
pub use tch;

/// Compiles the manual's snippets.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $file:literal,)*) => {$(#[doc = include_str!(concat!("../docs/", $file))] mod $name {})*};
    }
    pages! {
        auto: "auto.md",
        deployment: "deployment.md",
        environments: "environments.md",
        experiments: "experiments.md",
        game_loop: "game-loop.md",
        games: "games.md",
        imitation: "imitation.md",
        networks: "networks.md",
        presets: "presets.md",
        studies: "studies.md",
        tasks: "tasks.md",
        writing_an_agent: "writing-an-agent.md",
    }
}
