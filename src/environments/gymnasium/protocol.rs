//! The messages between the library and `bridge/server.py`. Both run on one machine, so numbers are in its own byte order.
//!
//! A message is a letter and a body. An environment is known by its index within its own worker.
//!
//! | Request | Its body | Body of the reply |
//! |---|---|---|
//! | none: the worker speaks first | | a [`Description`], as JSON |
//! | `i`nspect | nothing | an [`Inspection`], as JSON, once the checks before training have passed |
//! | `r`eset | some environments, each with its seed, `u64` | a state for each |
//! | `s`tep | for every environment, each choice, `u64`, and then each value, `f32` | a state for each |
//! | step `o`nly some | their number, and each one's index, `u64`; then their actions, as in a step | a state for each of those |
//! | `g`oals | their number, `u32`; the achieved goals, then the desired, `f32`; a JSON list of `info`s | a reward for each, `f32`; then, if the task can say, a byte for whether each terminates |
//! | `v`alue | the environment, `u64`; a parameter's value, `f64`; its name | nothing |
//! | `p`icture | the environment, `u64` | width and height, `u32`; RGB bytes |
//!
//! A state is its reward, `f64`; a byte each for first, terminated, truncated and whether it has flags of legal actions; the
//! number of entries of `info`, `u32`; the observation; those flags, a byte each; and for each entry the length of its name,
//! `u32`, the name, a byte for whether it is a flag, and its value, `f64`. Where that byte is 2, the name is the whole
//! `info` as JSON, for hindsight. A reply whose letter is `w` is a warning, and the true
//! one follows. Any other but `k` is an error. The body of either is the message.
//!
//! In a game, a step has the actions of all who are to move. In place of a
//! state comes a turn: the number of its states, `u32`, and before each state its player, `u32`.

use bytemuck::AnyBitPattern;
use serde::{Deserialize, Deserializer};

use crate::environments::{Action, Observation, Space, State};
use crate::{Error, Result};

/// The source of an error that a worker has reported, which the Python package raises again.
#[derive(Debug, thiserror::Error)]
#[error("an exception in a Python worker")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `bindings` reads one"))]
pub struct PickledException(pub Vec<u8>);

/// Takes a reply's letter, and some of its body in pieces.
pub type Reader<'a> = dyn FnMut(u8, &[&[u8]]) -> Result<()> + 'a;

/// What carries messages to a worker and back.
pub trait Link {
    /// A failure shows at the reply.
    fn send(&mut self, letter: u8, body: &[u8]);

    /// Hands `read` each warning, and the reply: whole, or a state at a time.
    fn receive(&mut self, read: &mut Reader) -> Result<()>;

    /// The environment that the worker was busy with when it failed.
    fn busy_env(&self) -> Option<usize>;
}

#[derive(Clone, Deserialize)]
pub(super) struct Description {
    pub spaces: Spaces,
    /// What is wrong with each part of the observation that is not sent.
    pub left_out: Vec<String>,
    pub rewards_goals: bool,
    /// The time limit that Gymnasium applies.
    pub max_episode_steps: Option<u64>,
    /// Whether it runs one of Gymnasium's vector environments.
    pub is_vector: bool,
    /// Where the task's parallel environments are a vector environment, whether that takes one seed for them all.
    pub has_one_seed: Option<bool>,
    pub resets_on_next_step: bool,
    pub game: Option<WrittenGame>,
}

#[derive(Deserialize)]
pub(super) struct Inspection {
    pub source_digest: String,
    /// The keyword arguments that the task has unless it is given others.
    pub default_options: toml::Table,
    pub is_ale: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct WrittenGame {
    pub players: Vec<(String, Spaces)>,
    pub is_simultaneous: bool,
    pub is_zero_sum: bool,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Spaces {
    #[serde(deserialize_with = "space")]
    pub observations: Space,
    #[serde(deserialize_with = "space")]
    pub actions: Space,
    /// Gymnasium's own two spaces, as `bridge/descriptions.py` writes them.
    pub descriptions: [String; 2],
}

fn space<'de, D: Deserializer<'de>>(written: D) -> Result<Space, D::Error> {
    WrittenSpace::deserialize(written).map(Space::from)
}

/// JSON has no infinity, so a missing bound is `null`.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum WrittenSpace {
    Discrete(usize),
    Bytes(Vec<usize>),
    Vector { low: Vec<Option<f32>>, high: Vec<Option<f32>> },
    Floats { shape: Vec<usize>, low: Option<f32>, high: Option<f32> },
    Parts(Vec<(String, WrittenSpace)>),
    Set { most: usize, size: usize },
}

impl From<WrittenSpace> for Space {
    fn from(written: WrittenSpace) -> Self {
        let lower = |bound: Option<f32>| bound.unwrap_or(f32::NEG_INFINITY);
        let upper = |bound: Option<f32>| bound.unwrap_or(f32::INFINITY);
        match written {
            WrittenSpace::Discrete(choices) => Self::discrete(choices),
            WrittenSpace::Parts(parts) => Self::dictionary(parts.into_iter().map(|(name, part)| (name, part.into()))),
            WrittenSpace::Set { most, size } => Self::set(most, size),
            WrittenSpace::Bytes(shape) => Self::bytes(&shape),
            WrittenSpace::Floats { shape, low, high } => Self::floats(&shape, lower(low), upper(high)),
            WrittenSpace::Vector { low, high } => {
                Self::bounded(Vec::from_iter(low.into_iter().map(lower)), Vec::from_iter(high.into_iter().map(upper)))
            }
        }
    }
}

pub(crate) fn write_actions<'a>(actions: impl IntoIterator<Item = &'a Action>, body: &mut Vec<u8>) {
    for action in actions {
        action.choices().iter().for_each(|&choice| body.extend_from_slice(&(choice as u64).to_ne_bytes()));
        body.extend_from_slice(bytemuck::cast_slice(action.axes()));
    }
}

/// The bytes of a state before its observation: its reward, four flags of which the last says whether it has a mask, and the number of
/// entries in its `info`.
#[cfg(feature = "cli")]
const STATE_HEADER: usize = 16;

/// The observation of each state, unless one of them has a mask or an `info`.
#[cfg(feature = "cli")]
pub(crate) fn bare_observations<'a>(
    states: &'a [u8],
    space: &Space,
) -> Option<impl ExactSizeIterator<Item = &'a [u8]> + use<'a>> {
    let states = states.chunks_exact(STATE_HEADER + space.bytes_each());
    let are_bare = states.remainder().is_empty() && states.clone().all(|state| state[11..STATE_HEADER] == [0; 5]);
    are_bare.then(|| states.map(|state| &state[STATE_HEADER..]))
}

/// The part of a message that is still to be read. Only an observation may span pieces.
pub(crate) struct Body<'a> {
    piece: &'a [u8],
    later: &'a [&'a [u8]],
}

impl<'a> Body<'a> {
    pub fn new(pieces: &'a [&'a [u8]]) -> Self {
        Self { piece: &[], later: pieces }
    }

    pub fn is_empty(&mut self) -> bool {
        while self.piece.is_empty()
            && let Some(next) = self.later.split_off_first()
        {
            self.piece = next;
        }
        self.piece.is_empty()
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.is_empty();
        self.piece.split_off(..count).ok_or_else(garbled)
    }

    pub fn read<T: AnyBitPattern>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    pub fn fill(&mut self, mut room: &mut [u8]) -> Result<()> {
        while !room.is_empty() && !self.is_empty() {
            let (start, rest) = room.split_at_mut(room.len().min(self.piece.len()));
            start.copy_from_slice(self.take(start.len())?);
            room = rest;
        }
        if room.is_empty() { Ok(()) } else { Err(garbled()) }
    }

    pub fn state(&mut self, space: &Space, flags: usize) -> Result<State> {
        let reward = self.read::<f64>()? as f32;
        let [first, terminated, truncated, has_legal_actions] = self.read::<[u8; 4]>()?.map(|byte| byte != 0);
        let (entries, mut observation) = (self.read::<u32>()?, Observation::zeros(space.element(), space.shape()));
        self.fill(observation.raw_mut())?;

        let mut state = State::after_step(observation, reward, terminated);
        (state.first, state.done) = (first, terminated || truncated);
        if has_legal_actions {
            state.legal_actions = Some(self.take(flags)?.iter().map(|&byte| byte != 0).collect());
        }
        for _ in 0..entries {
            let length = self.read::<u32>()? as usize;
            let text = self.take(length)?;
            let name = || String::from_utf8_lossy(text).into_owned();
            match (self.read::<u8>()?, self.read::<f64>()?) {
                (0, number) => state.info.set(name(), number),
                (1, flag) => state.info.set_flag(name(), flag != 0.0),
                _ => state.info.attach(text),
            }
        }
        Ok(state)
    }
}

pub(super) fn garbled() -> Error {
    Error::environment("the Python worker's reply is garbled")
}
