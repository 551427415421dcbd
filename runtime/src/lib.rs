//! Runs a policy that `autodidact export RUN --out policy.bin` has compiled. It has no trainer and no simulator, and builds in seconds.
//!
//! ```no_run
//! let mut policy = autodidact_runtime::Policy::load("policy.bin")?;
//! let push = policy.act(&[0.0, 0.1, 0.02, -0.3])?.choices()[0];
//! # Ok::<(), autodidact_runtime::Error>(())
//! ```

mod file;
mod interpreter;
mod policy;
#[doc(hidden)]
pub mod program;

pub use policy::{Action, Policy, Values};

/// Why a policy could not be loaded, or could not act.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: std::path::PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The bytes are not those of a whole compiled policy.
    #[error("{0}")]
    Format(&'static str),
    /// The observation or the mask is not of the form that the policy takes.
    #[error("{0}")]
    Input(String),
    /// The policy cannot act on these values.
    #[error("{0}")]
    Values(#[from] program::Fault),
}
