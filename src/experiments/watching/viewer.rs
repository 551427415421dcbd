use std::time::Instant;

use super::{Playback, Window};
use crate::Result;
use crate::environments::EnvironmentFactory;
use crate::presets::Preset;

/// A window in which the latest agent plays an environment of its own while training goes on.
pub(in crate::experiments) struct Viewer {
    playback: Playback,
    window: Window,
}

impl Viewer {
    pub fn open(preset: &Preset, environment: &EnvironmentFactory, fps: f64) -> Result<Self> {
        let mut window = Window::new(format!("{} on {}", preset.name(), environment.name()), fps)?;
        let mut playback = Playback::new(preset.test_agent()?, environment, preset.seed())?;
        window.show(&playback.next_picture()?)?;
        Ok(Self { playback, window })
    }

    /// Shows a step if one is due. Gives false once the window has been closed.
    pub fn refresh(&mut self, preset: &Preset, now: Instant) -> Result<bool> {
        if now < self.window.due {
            return Ok(true);
        }
        // Within an episode, the agent holds the frame stack and the hidden state.
        if self.playback.runner.is_over() {
            self.playback.runner.replace_agent(preset.test_agent()?)?;
        }
        let is_open = self.window.show(&self.playback.next_picture()?);
        // However slow the drawing, training keeps half of the time.
        self.window.due = self.window.due.max(Instant::now() + now.elapsed());
        is_open
    }
}
