//! The one way in which parallel environments and games are stepped.
//!
//! | An [`EnvBatch`] | Of |
//! |---|---|
//! | [`Workers`], [`Queue`] | environments or games that are values of their own, on one thread or several |
//! | `Bridge` | environments or games in Python |
//! | [`Lockstep`] | a [`BatchEnvironment`] or one of Gymnasium's vector environments, neither of which can step only some |
//! | `WrappedBatch` | another batch, with a wrapper around each of its environments |
//!
//! [`Monitored`] checks and scores any of them, and [`Resumable`] adds seeds and a log of actions to that.

mod episode_monitor;
mod lockstep;
mod monitored;
mod resumable;
mod separate;
mod simulator;
mod workers;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use episode_monitor::Episode;
pub(crate) use episode_monitor::EpisodeMonitor;
pub(super) use lockstep::Lockstep;
pub(crate) use monitored::{EnvironmentMonitor, Monitored};
pub(super) use resumable::{Parameters, Resumable, SavedEpisode};
pub use simulator::BatchEnvironment;
pub(super) use simulator::{Simulator, Single};
pub(super) use workers::{Make, Queue, Workers};

use super::environment::no_parameter;
use super::{Action, Image, State};
use crate::error::panic_message;
use crate::{Error, Result};

/// Parallel environments, any of which can be reset or stepped in one call. A game's input is its players' moves, and its output a turn.
///
/// Indices come in rising order. `reset` and `step` are given an empty buffer, and add an output for each index. No method panics.
pub(crate) trait EnvBatch<Input = Action, Output = State> {
    fn reset(&mut self, seeds: &[(usize, u64)], outputs: &mut Vec<Output>) -> BatchResult<()>;

    /// There is an input for each of the `indices`.
    fn step(&mut self, indices: &[usize], inputs: &[Input], outputs: &mut Vec<Output>) -> BatchResult<()>;

    fn render(&mut self, index: usize) -> BatchResult<Image>;

    fn set_parameter(&mut self, index: usize, name: &str, _value: f64) -> BatchResult<()> {
        at(index, || Err(no_parameter(name)))
    }

    /// As [`BatchEnvironment::resets_on_next_step`].
    fn resets_on_next_step(&self) -> bool {
        false
    }

    /// The snapshot of each of the `count` environments that saves its own state. One snapshot may stand for all, and the others are then empty.
    fn save(&mut self, count: usize) -> BatchResult<Vec<Option<Vec<u8>>>> {
        Ok(vec![None; count])
    }

    /// Says which environments have been restored from what [`save`](Self::save) gave.
    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        Ok(vec![false; snapshots.len()])
    }
}

pub(crate) type BatchResult<T> = Result<T, Failure>;

/// An error, with the environment that it came from if that is known.
pub(crate) struct Failure {
    pub index: Option<usize>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { index: None, error }
    }
}

/// Calls the user's code for the environment at `index`.
#[inline]
pub(super) fn at<T>(index: usize, call: impl FnOnce() -> Result<T>) -> BatchResult<T> {
    without_panic(call).map_err(|error| Failure { index: Some(index), error })
}

/// An environment that panicked is never stepped again, so the state that it was left in does not matter.
#[inline]
pub(super) fn without_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|payload| Err(Error::environment(format!("it panicked: {}", panic_message(&*payload)))))
}
