//! Saving and loading state.
//!
//! A type lists its state once, in [`Checkpoint::checkpoint`], and that one walk both saves and loads it.
//!
//! ```
//! use autodidact::checkpoint::{Archive, Checkpoint, Snapshot};
//!
//! #[derive(Default)]
//! struct Counter {
//!     count: u64,
//! }
//!
//! impl Checkpoint for Counter {
//!     fn checkpoint(&mut self, archive: &mut Archive) -> autodidact::Result<()> {
//!         archive.value("count", &mut self.count)
//!     }
//! }
//!
//! let snapshot = Snapshot::of(&mut Counter { count: 3 })?;
//! let mut counter = Counter::default();
//! snapshot.restore(&mut counter)?;
//! assert_eq!(counter.count, 3);
//! # Ok::<(), autodidact::Error>(())
//! ```

mod archive;
mod file;
mod footprint;
mod open_file;
mod parts;
mod snapshot;
mod store;

pub use archive::{Archive, Checkpoint};
#[cfg(feature = "cli")]
pub(crate) use file::put_in_place;
pub(crate) use file::{remove_unfinished, unfinished_file, write_atomically};
pub(crate) use footprint::Footprint;
pub(crate) use open_file::OpenFile;
pub(crate) use snapshot::Scope;
pub use snapshot::{Element, Snapshot};
pub(crate) use store::Store;
