use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure_within;

/// The rules under which an Atari game is played. Scores are comparable only under the same rules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AtariProtocol {
    /// A game starts with 1 to this many frames of doing nothing, chosen by the seed. 0 turns that off.
    pub noop_max: u32,
    /// In games with a FIRE button, press it at the start and after each lost life.
    pub fire_reset: bool,
    /// The chance, in each frame, that the previous frame's action is repeated in place of the agent's.
    pub sticky: f64,
    /// The frames for which each action is held.
    pub frame_skip: FrameSkip,
    /// Offer all 18 actions, and not only those that matter in the game.
    pub full_action_space: bool,
    /// A game is truncated after this many frames.
    pub max_episode_frames: u64,
}

/// The frames for which an action is held: `4` or `[2, 4]` in text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, from = "Written")]
pub(crate) enum FrameSkip {
    /// Always this many.
    Fixed(u32),
    /// From the first number to the second, inclusive, drawn anew for each step.
    Random(u32, u32),
}

impl AtariProtocol {
    pub(crate) fn validate(&self) -> Result<()> {
        let (fewest, most) = self.frame_skip.range();
        ensure_within("frame_skip", most, 1..=1000)?;
        ensure_within("frame_skip", fewest, 1..=most)?;
        ensure_within("noop_max", self.noop_max, 0..=10_000)?;
        ensure_within("sticky", self.sticky, 0.0..=1.0)?;
        ensure_within("max_episode_frames", self.max_episode_frames, 1..=1_000_000_000)
    }
}

impl FrameSkip {
    pub(crate) fn range(self) -> (u32, u32) {
        match self {
            Self::Fixed(frames) => (frames, frames),
            Self::Random(fewest, most) => (fewest, most),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a count of frames, or the fewest and the most, as in [2, 4]")]
enum Written {
    Count(u32),
    Range([u32; 2]),
    /// What a count becomes when it replaces a range.
    One([u32; 1]),
}

impl From<Written> for FrameSkip {
    fn from(written: Written) -> Self {
        match written {
            Written::Count(frames) | Written::One([frames]) => Self::Fixed(frames),
            Written::Range([fewest, most]) => Self::Random(fewest, most),
        }
    }
}
