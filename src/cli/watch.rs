use std::path::{Path, PathBuf};

use clap::Args;

use super::arguments::count;
use super::eval::PlayerArguments;
use super::output::print;
use super::registry::Registry;
use crate::environments::{EnvironmentFactory, Episode, Image};
use crate::error::say;
use crate::experiments::{Listener, Playback, Recording, Window};
use crate::{Result, ensure_within};

#[derive(Args)]
pub(super) struct Watch {
    #[command(flatten)]
    player: PlayerArguments,
    /// The steps shown in a second [default: 30, or on Atari the game's own speed]
    #[arg(long, value_name = "N")]
    fps: Option<f64>,
    /// Write a .gif, or an .mp4 through ffmpeg, and open no window
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The episodes to play [default: until the window is closed, or 1 with --record]
    #[arg(long, value_name = "N", value_parser = count)]
    episodes: Option<u64>,
    /// Stop after this many pictures
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// Also draw what the network sees
    #[arg(long)]
    show_input: bool,
    /// Also draw the state's value, and each action's probability and Q-value
    #[arg(long)]
    show_values: bool,
}

/// The default steps a second: at most 30, and no faster than Atari's 60 frames a second.
pub(super) fn default_fps(environment: &EnvironmentFactory) -> f64 {
    (60.0 / environment.frames_per_step() as f64).min(30.0)
}

impl Watch {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (agent, environment) = self.player.open(registry)?;
        ensure_within("episodes", self.episodes.unwrap_or(1), 1..=u64::MAX)?;
        ensure_within("steps", self.steps.unwrap_or(1), 1..=u64::MAX)?;
        let playback = Playback::new(agent, &environment, self.player.seed)?;
        let playback = if self.show_input { playback.with_input() } else { playback };
        let mut playback = if self.show_values { playback.with_values() } else { playback };
        let fps = self.fps.unwrap_or_else(|| default_fps(&environment));
        if let Some(path) = &self.record {
            return self.record(&mut playback, path, fps);
        }
        let mut window = Window::new(environment.name(), fps)?;
        self.play(&mut playback, |picture| window.show(picture))
    }

    /// Records to a file. An interrupt keeps what has been recorded.
    fn record(&self, playback: &mut Playback, path: &Path, fps: f64) -> Result<()> {
        let signals = Listener::new(true)?;
        let mut recording = Recording::create(path, fps, &playback.next_picture()?)?;
        let add = |picture: &Image| recording.add(picture).map(|()| signals.check().is_ok());
        signals.waiting(0.0, || self.play(playback, add))?;
        recording.finish()?;
        say(format!("wrote {}", path.display()));
        signals.check()
    }

    /// `show` takes each picture, and says whether to go on. A recording has its first picture already.
    fn play(&self, playback: &mut Playback, mut show: impl FnMut(&Image) -> Result<bool>) -> Result<()> {
        let (shown, default_episodes) = if self.record.is_some() { (1, 1) } else { (0, u64::MAX) };
        for _ in shown..self.steps.unwrap_or(u64::MAX) {
            let ended = playback.episodes().len();
            if ended as u64 >= self.episodes.unwrap_or(default_episodes) || !show(&playback.next_picture()?)? {
                break;
            }
            if let Some(Episode { total_reward, length, .. }) = playback.episodes().get(ended) {
                print(format!("episode {}: return {total_reward:.2} in {length} steps", ended + 1))?;
            }
        }
        Ok(())
    }
}
