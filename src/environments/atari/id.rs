use std::str::FromStr;

use super::{AtariProtocol, FrameSkip};
use crate::{Error, Result};

/// The 104 single-player Atari games, spelt as Gymnasium spells them.
pub fn atari_games() -> impl Iterator<Item = &'static str> + Clone {
    include_str!("games.txt").lines()
}

/// How a game's name is dressed, and the protocol that goes with that.
struct Form {
    prefix: &'static str,
    suffix: &'static str,
    sticky: f64,
    frame_skip: FrameSkip,
    /// Whether published results start with no-ops and FIRE. Machado et al. 2018, whom v5 follows, use neither.
    assisted_start: bool,
}

const fn legacy(suffix: &'static str, sticky: f64, frame_skip: FrameSkip) -> Form {
    Form { prefix: "", suffix, sticky, frame_skip, assisted_start: true }
}

const FOUR: FrameSkip = FrameSkip::Fixed(4);
const FORMS: [Form; 8] = [
    legacy("", 0.0, FOUR),
    // These ids leave the skipping of frames to the preprocessing, which is built in here.
    legacy("NoFrameskip-v4", 0.0, FOUR),
    legacy("NoFrameskip-v0", 0.25, FOUR),
    legacy("Deterministic-v4", 0.0, FOUR),
    legacy("Deterministic-v0", 0.25, FOUR),
    legacy("-v4", 0.0, FrameSkip::Random(2, 4)),
    legacy("-v0", 0.25, FrameSkip::Random(2, 4)),
    Form { prefix: "ALE/", suffix: "-v5", sticky: 0.25, frame_skip: FOUR, assisted_start: false },
];

/// A game and the form of its name, such as `ALE/Breakout-v5`.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{}{game}{}", form.prefix, form.suffix)]
pub(crate) struct Id {
    pub game: &'static str,
    form: &'static Form,
}

impl Id {
    pub fn all() -> impl Iterator<Item = Self> {
        FORMS.iter().flat_map(|form| atari_games().map(move |game| Self { game, form }))
    }

    /// Letter case and separators do not matter, and neither does the `ALE/` in front.
    pub fn parse(name: &str) -> Option<Self> {
        let name = squeezed(name);
        let name = name.strip_prefix("ale/").unwrap_or(&name);
        Self::all().find(|id| name == squeezed(&format!("{}{}", id.game, id.form.suffix)))
    }

    pub fn protocol(self) -> AtariProtocol {
        let Form { sticky, frame_skip, assisted_start, .. } = *self.form;
        // At every fourth frame its lasers, which blink, would never be seen.
        let blinks = self.game == "SpaceInvaders" && self.form.suffix.starts_with("Deterministic");
        let frame_skip = if blinks { FrameSkip::Fixed(3) } else { frame_skip };
        let (noop_max, fire_reset) = if assisted_start { (30, true) } else { (0, false) };
        AtariProtocol {
            noop_max,
            fire_reset,
            sticky,
            frame_skip,
            full_action_space: false,
            max_episode_frames: 108_000,
        }
    }
}

/// A name without its case and separators, so that `space_invaders` is `SpaceInvaders`.
pub(super) fn squeezed(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' ', '.', '*', '\''], "")
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let list = "the command `autodidact list environments` names them";
        let unknown =
            || Error::unknown_or(format!("unknown game `{name}`"), name, Self::all().map(|id| id.to_string()), list);
        Self::parse(name).ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_its_published_protocol() {
        let random = FrameSkip::Random(2, 4);
        for (typed, name, sticky, frame_skip, noop_max) in [
            ("breakout", "Breakout", 0.0, FOUR, 30),
            ("space_invaders", "SpaceInvaders", 0.0, FOUR, 30),
            ("Ms. Pac-Man", "MsPacman", 0.0, FOUR, 30),
            ("BreakoutNoFrameskip-v4", "BreakoutNoFrameskip-v4", 0.0, FOUR, 30),
            ("BreakoutNoFrameskip-v0", "BreakoutNoFrameskip-v0", 0.25, FOUR, 30),
            ("BreakoutDeterministic-v4", "BreakoutDeterministic-v4", 0.0, FOUR, 30),
            ("SpaceInvadersDeterministic-v4", "SpaceInvadersDeterministic-v4", 0.0, FrameSkip::Fixed(3), 30),
            ("SpaceInvadersDeterministic-v0", "SpaceInvadersDeterministic-v0", 0.25, FrameSkip::Fixed(3), 30),
            ("Breakout-v0", "Breakout-v0", 0.25, random, 30),
            ("Breakout-v4", "Breakout-v4", 0.0, random, 30),
            ("ALE/Breakout-v5", "ALE/Breakout-v5", 0.25, FOUR, 0),
            ("Breakout-v5", "ALE/Breakout-v5", 0.25, FOUR, 0),
        ] {
            let id: Id = typed.parse().unwrap();
            let protocol = id.protocol();
            assert_eq!(id.to_string(), name);
            let found = (protocol.sticky, protocol.frame_skip, protocol.noop_max);
            assert_eq!(found, (sticky, frame_skip, noop_max), "{name}");
            assert_eq!(protocol.max_episode_frames, 108_000);
        }
        assert_eq!(atari_games().count(), 104);
        assert!("Warlords".parse::<Id>().err().unwrap().to_string().starts_with("unknown game `Warlords`"));
    }
}
