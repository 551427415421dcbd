//! Seeing an agent play: its pictures, and the window or the file that they go to.

mod input_picture;
mod playback;
#[cfg(feature = "cli")]
mod recording;
#[cfg(feature = "cli")]
mod values_picture;
#[cfg(feature = "cli")]
mod viewer;
#[cfg(feature = "cli")]
mod window;

pub use playback::Playback;
#[cfg(feature = "cli")]
pub(super) use viewer::Viewer;
#[cfg(feature = "cli")]
pub use {recording::Recording, window::Window};

#[cfg(feature = "cli")]
fn check_fps(fps: f64) -> crate::Result<()> {
    crate::ensure_within("fps", fps, 0.01..=10_000.0)
}
