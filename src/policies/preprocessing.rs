use serde::{Deserialize, Serialize};

use super::{Facts, Seats};

/// What is done to observations and rewards before an agent sees them, in the order of these fields.
///
/// In a dictionary, each part gets the steps that suit it. It is part of a preset and is saved with the model. Logged returns never pass through it. The default does nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[doc(alias("VecNormalize", "VecFrameStack"))]
pub struct Preprocessing {
    /// Turn an RGB image into a grey one. Images with another number of channels stay as they are.
    pub grey: bool,
    /// Resize images to a square of this side, by area. 0 keeps their size.
    pub resize: usize,
    /// Shrink an image whose longer side is more than this, keeping its proportions. 0 sets no limit.
    pub max_image_size: usize,
    /// Scale an image of floats from its space's bounds to 0 to 1, if they are finite. Networks scale bytes themselves.
    pub scale_images: bool,
    /// Subtract the previous observation from each. Bytes become 128 plus half the difference.
    pub frame_difference: bool,
    /// Append a thousandth of the episode's steps so far to a vector observation.
    pub time_feature: bool,
    /// Standardise floats by their running mean and deviation, as a [`RunningNormalizer`](super::RunningNormalizer) does. Test agents
    /// hold these fixed. The cells of each channel of an image share their statistics. An array of three axes with no bounds and a side
    /// under 16 is taken for a table, and each cell has its own. Replay keeps raw values, and normalises them as it draws them.
    pub normalize_observations: bool,
    /// Stack this many observations along the first axis, oldest first. An episode's first is repeated to fill the stack.
    pub frame_stack: usize,
    /// Multiply rewards by this. `normalize_rewards` cancels it.
    pub reward_scale: f64,
    /// Scale rewards so that the largest discounted return so far is `return_scale`.
    pub normalize_rewards: bool,
    /// The size that `normalize_rewards` gives the largest return. A categorical Q-learner uses three quarters of its support instead.
    pub return_scale: f64,
    /// `normalize_rewards` scales all rewards down further if the largest would be more than this. A categorical Q-learner ignores it.
    pub max_scaled_reward: f64,
    /// Clip rewards to ± this.
    pub reward_clip: f64,
    /// Learn as if nothing followed a step whose `info` has `life_lost`. The game itself goes on.
    pub episodic_lives: bool,
    /// Normalise so that the units of observations and rewards make no difference. Runs from before this setting, which have it off,
    /// add 1e-8 to each variance, divide rewards by the deviation of the return, and replay values as they were normalised at the time.
    /// With it on, multiplying the rewards or a sensor by a power of two leaves every action the same to the bit.
    #[serde(default)]
    pub unit_free: bool,
    /// The players whose seat ends each frame. This is not a setting: a preset derives it from `observe_seat` and the game.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_seats: Option<Seats>,
    /// This is not a setting either: a preset derives it from `sets`, `picks`, `privileged` and `limits`.
    #[serde(skip_serializing_if = "Facts::is_empty")]
    pub(crate) facts: Facts,
}

impl Preprocessing {
    /// The settings that are always part of a run's identity. Any other is left out while it has its default.
    pub(crate) const ORIGINAL: [&str; 10] = [
        "grey",
        "resize",
        "frame_difference",
        "time_feature",
        "normalize_observations",
        "frame_stack",
        "reward_scale",
        "normalize_rewards",
        "reward_clip",
        "episodic_lives",
    ];

    /// Whether a [`Standardizer`](super::Standardizer) follows the pipelines.
    pub(super) fn standardizes(&self) -> bool {
        self.unit_free && self.normalize_observations
    }

    /// The height and the width of an image after resizing.
    pub(super) fn image_size(&self, (height, width): (usize, usize)) -> (usize, usize) {
        let (height, width) = if self.resize > 0 { (self.resize, self.resize) } else { (height, width) };
        let (longer, limit) = (height.max(width), self.max_image_size);
        let shrunk = |side: usize| ((side * limit + longer / 2) / longer).max(1);
        if (1..longer).contains(&limit) { (shrunk(height), shrunk(width)) } else { (height, width) }
    }
}

impl Default for Preprocessing {
    fn default() -> Self {
        Self {
            grey: false,
            resize: 0,
            max_image_size: 0,
            scale_images: false,
            frame_difference: false,
            time_feature: false,
            normalize_observations: false,
            frame_stack: 1,
            reward_scale: 1.0,
            normalize_rewards: false,
            return_scale: 10.0,
            max_scaled_reward: f64::INFINITY,
            reward_clip: f64::INFINITY,
            episodic_lives: false,
            unit_free: true,
            observed_seats: None,
            facts: Facts::default(),
        }
    }
}
