use super::{AtariProtocol, FrameSkip};
use crate::{Error, Result};

/// The 104 single-player Atari games, spelt as Gymnasium spells them.
///
/// Letter case and separators do not matter in a name. Gymnasium's suffixes choose a protocol, and those that end in `-v0` have sticky
/// actions. `NoFrameskip` and `Deterministic` names hold an action for four frames, except that `SpaceInvadersDeterministic` holds it
/// for three. The option `frame_skip=1` gives every frame.
///
/// With `noop_max=0 fire_reset=false sticky=0`, rewards, lives and ends equal those of Gymnasium's `AtariPreprocessing`, and frames agree
/// within one grey level. A game's last frame differs, since Gymnasium shows a stale one there.
pub fn atari_games() -> impl Iterator<Item = &'static str> + Clone {
    include_str!("games.txt").lines()
}

const FOUR: FrameSkip = FrameSkip::Fixed(4);
const V5: &str = "-v5";

/// Each suffix of a game's name, with its chance of sticky actions and its frame skip.
const FORMS: [(&str, f64, FrameSkip); 8] = [
    ("", 0.0, FOUR),
    // These ids leave the skipping of frames to the preprocessing, which is built in here.
    ("NoFrameskip-v4", 0.0, FOUR),
    ("NoFrameskip-v0", 0.25, FOUR),
    ("Deterministic-v4", 0.0, FOUR),
    ("Deterministic-v0", 0.25, FOUR),
    ("-v4", 0.0, FrameSkip::Random(2, 4)),
    ("-v0", 0.25, FrameSkip::Random(2, 4)),
    (V5, 0.25, FOUR),
];

/// A game and the form of its name, such as `ALE/Breakout-v5`.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{}{game}{suffix}", if self.suffix == V5 { "ALE/" } else { "" })]
pub(crate) struct Id {
    pub game: &'static str,
    suffix: &'static str,
    sticky: f64,
    frame_skip: FrameSkip,
}

impl Id {
    pub fn all() -> impl Iterator<Item = Self> {
        let ids =
            |(suffix, sticky, frame_skip)| atari_games().map(move |game| Self { game, suffix, sticky, frame_skip });
        FORMS.into_iter().flat_map(ids)
    }

    /// Letter case and separators do not matter, and neither does the `ALE/` in front.
    pub fn parse(name: &str) -> Option<Self> {
        let name = squeezed(name);
        let name = name.strip_prefix("ale/").unwrap_or(&name);
        Self::all().find(|id| name == squeezed(&format!("{}{}", id.game, id.suffix)))
    }

    /// As [`parse`](Self::parse), with an error that offers a name which is near.
    pub fn named(name: &str) -> Result<Self> {
        let known = Self::all().map(|id| id.to_string());
        let list = "the command `autodidact list environments` names them";
        Self::parse(name).ok_or_else(|| Error::unknown_or(format!("unknown game `{name}`"), name, known, list))
    }

    pub fn protocol(self) -> AtariProtocol {
        let Self { game, suffix, sticky, frame_skip } = self;
        // At every fourth frame its lasers, which blink, would never be seen.
        let blinks = game == "SpaceInvaders" && suffix.starts_with("Deterministic");
        let frame_skip = if blinks { FrameSkip::Fixed(3) } else { frame_skip };
        // Published results start with no-ops and FIRE, but Machado et al. 2018, whom v5 follows, use neither.
        let (noop_max, fire_reset) = if suffix == V5 { (0, false) } else { (30, true) };
        let max_episode_frames = 108_000;
        AtariProtocol { noop_max, fire_reset, sticky, frame_skip, full_action_space: false, max_episode_frames }
    }
}

/// A name without its case and separators, so that `space_invaders` is `SpaceInvaders`.
pub(super) fn squeezed(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' ', '.', '*', '\''], "")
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
            let id = Id::named(typed).unwrap();
            let protocol = id.protocol();
            assert_eq!(id.to_string(), name);
            let found = (protocol.sticky, protocol.frame_skip, protocol.noop_max);
            assert_eq!(found, (sticky, frame_skip, noop_max), "{name}");
            assert_eq!(protocol.max_episode_frames, 108_000);
        }
        assert_eq!(atari_games().count(), 104);
        assert!(Id::named("Warlords").err().unwrap().to_string().starts_with("unknown game `Warlords`"));
    }
}
