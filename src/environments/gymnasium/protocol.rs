//! What we and `worker.py` say to each other. Both run on one machine, so numbers are in its own byte order.
//!
//! A request is a letter and its argument, padded to one size so that the worker needs one read. A reply is a letter,
//! the length of its body as a `u32`, and the body.
//!
//! | Request | Argument | Body of the reply |
//! |---|---|---|
//! | none: the worker speaks first | | a [`Description`], as JSON |
//! | `r`eset | the seed, `u64` | a state |
//! | `s`tep | the choice, `u64`, or each value, `f32` | a state |
//! | `p`icture | | width and height, `u32`; RGB bytes |
//!
//! A state is its reward, `f64`; a byte each for terminated, truncated and whether it has flags of legal actions; the
//! observation; those flags, a byte each; and for each entry of `info` the length of its name, `u32`, the name,
//! a byte for whether it is a flag, and its value, `f64`. A reply whose letter is not `k` is an error, and its body is
//! the message.

use std::io::{self, Read, Write};

use bytemuck::AnyBitPattern;
use serde::Deserialize;

use super::process::Worker;
use crate::environments::{Action, Image, Observation, Space, State};
use crate::{Error, ErrorKind, Result};

#[derive(Deserialize)]
struct Description {
    observations: WrittenSpace,
    actions: WrittenSpace,
    max_episode_steps: Option<u64>,
}

/// JSON has no infinity, so a missing bound is `null`.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum WrittenSpace {
    Discrete(usize),
    Bytes(Vec<usize>),
    Vector { low: Vec<Option<f32>>, high: Vec<Option<f32>> },
    Floats { shape: Vec<usize>, low: Option<f32>, high: Option<f32> },
}

impl From<WrittenSpace> for Space {
    fn from(written: WrittenSpace) -> Self {
        let lower = |bound: Option<f32>| bound.unwrap_or(f32::NEG_INFINITY);
        let upper = |bound: Option<f32>| bound.unwrap_or(f32::INFINITY);
        match written {
            WrittenSpace::Discrete(choices) => Self::discrete(choices),
            WrittenSpace::Bytes(shape) => Self::bytes(&shape),
            WrittenSpace::Floats { shape, low, high } => Self::floats(&shape, lower(low), upper(high)),
            WrittenSpace::Vector { low, high } => {
                Self::bounded(Vec::from_iter(low.into_iter().map(lower)), Vec::from_iter(high.into_iter().map(upper)))
            }
        }
    }
}

/// A worker whose environment is made.
pub(super) struct Connection {
    worker: Worker,
    buffer: Vec<u8>,
    pub observation_space: Space,
    pub action_space: Space,
    /// The time limit that Gymnasium applies.
    pub max_episode_steps: Option<u64>,
}

impl Connection {
    pub fn open(mut worker: Worker) -> Result<Self> {
        let mut buffer = Vec::new();
        let Body(json) = exchange(&mut worker, &mut buffer)?;
        let Description { observations, actions, max_episode_steps } =
            serde_json::from_slice(json).map_err(|cause| garbled().context(cause))?;
        let (observation_space, action_space) = (observations.into(), actions.into());
        Ok(Self { worker, buffer, observation_space, action_space, max_episode_steps })
    }

    pub fn request_reset(&mut self, seed: u64) -> Result<State> {
        self.request_state(b'r', &seed.to_ne_bytes())
    }

    pub fn request_step(&mut self, action: &Action) -> Result<State> {
        match action {
            Action::Discrete(choice) => self.request_state(b's', &(*choice as u64).to_ne_bytes()),
            Action::Continuous(values) => self.request_state(b's', bytemuck::cast_slice(values)),
        }
    }

    pub fn request_picture(&mut self) -> Result<Image> {
        self.prepare(b'p', &[]);
        let mut body = exchange(&mut self.worker, &mut self.buffer)?;
        let [width, height]: [u32; 2] = body.read()?;
        Image::new(width as usize, height as usize, body.0.to_vec())
    }

    fn prepare(&mut self, letter: u8, argument: &[u8]) {
        let action_bytes = size_of::<f32>() * self.action_space.shape().iter().product::<usize>();
        self.buffer.clear();
        self.buffer.push(letter);
        self.buffer.extend(argument);
        self.buffer.resize(1 + action_bytes.max(size_of::<u64>()), 0);
    }

    fn request_state(&mut self, letter: u8, argument: &[u8]) -> Result<State> {
        self.prepare(letter, argument);
        let mut body = exchange(&mut self.worker, &mut self.buffer)?;
        let reward = body.read::<f64>()? as f32;
        let [terminated, truncated, has_legal_actions] = body.read::<[u8; 3]>()?.map(|byte| byte != 0);
        let mut observation = Observation::zeros(self.observation_space.element(), self.observation_space.shape());
        let bytes = body.take(observation.raw().len())?;
        observation.raw_mut().copy_from_slice(bytes);

        let mut state = State::after_step(observation, reward, terminated);
        state.done |= truncated;
        if has_legal_actions {
            state.legal_actions = Some(body.take(self.action_space.size())?.iter().map(|&byte| byte != 0).collect());
        }
        while !body.0.is_empty() {
            let length = body.read::<u32>()? as usize;
            let name = String::from_utf8_lossy(body.take(length)?).into_owned();
            match (body.read::<u8>()?, body.read::<f64>()?) {
                (0, number) => state.info.set(name, number),
                (_, flag) => state.info.set_flag(name, flag != 0.0),
            }
        }
        Ok(state)
    }
}

/// Sends what is in `buffer`, and puts the reply there.
fn exchange<'a>(worker: &mut Worker, buffer: &'a mut Vec<u8>) -> Result<Body<'a>> {
    let mut converse = || -> io::Result<u8> {
        worker.write_all(buffer)?;
        let mut header = [0; 5];
        worker.read_exact(&mut header)?;
        let [letter, length @ ..] = header;
        buffer.resize(u32::from_ne_bytes(length) as usize, 0);
        worker.read_exact(buffer).map(|()| letter)
    };
    let kind = match converse().map_err(|_| worker.lost())? {
        b'k' => return Ok(Body(buffer)),
        b'i' => ErrorKind::InvalidInput,
        b'u' => ErrorKind::Unavailable,
        _ => ErrorKind::Environment,
    };
    Err(Error::new(kind, String::from_utf8_lossy(buffer).trim_end()))
}

/// The part of a reply that is still to be read.
struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(garbled)
    }

    fn read<T: AnyBitPattern>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }
}

fn garbled() -> Error {
    Error::environment("the Python worker's reply is garbled")
}
