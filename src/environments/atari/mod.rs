//! Atari 2600 games on the Arcade Learning Environment. Names and protocols are known without the `atari` feature,
//! so that asking for a game can say how to get it.

#[cfg(feature = "atari")]
mod emulator;
#[cfg(feature = "atari")]
mod environment;
mod id;
mod protocol;

pub(crate) use id::Id;
pub use id::atari_games;
pub(super) use protocol::AtariProtocol;
use protocol::FrameSkip;

use super::Environment;
use crate::Result;

#[cfg(feature = "atari")]
pub(super) fn make(id: Id, protocol: AtariProtocol) -> Result<Box<dyn Environment + Send>> {
    Ok(Box::new(environment::AtariEnvironment::new(id, protocol)?))
}

#[cfg(not(feature = "atari"))]
pub(super) fn make(id: Id, _: AtariProtocol) -> Result<Box<dyn Environment + Send>> {
    Err(crate::features::ATARI.missing(id))
}
