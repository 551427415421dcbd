//! What we and `worker.py` say to each other. Both run on one machine, so numbers are in its own byte order.
//!
//! A message is a letter, the length of its body as a `u32`, and the body. A copy is known by its place in its own worker.
//!
//! | Request | Its body | Body of the reply |
//! |---|---|---|
//! | none: the worker speaks first | | a [`Description`], as JSON |
//! | `r`eset | some copies, each with its seed, `u64` | a state for each |
//! | `s`tep | for every copy, each choice, `u64`, and then each value, `f32` | a state for each |
//! | `g`oals | the achieved goals, then the desired, `f32` | a reward for each, `f32` |
//! | `v`alue | the copy, `u64`; a parameter's value, `f64`; its name | nothing |
//! | `p`icture | the copy, `u64` | width and height, `u32`; RGB bytes |
//!
//! A state is its reward, `f64`; a byte each for first, terminated, truncated and whether it has flags of legal actions; the
//! number of entries of `info`, `u32`; the observation; those flags, a byte each; and for each entry the length of its name,
//! `u32`, the name, a byte for whether it is a flag, and its value, `f64`. A reply whose letter is `w` is a warning, and the true
//! one follows. Any other but `k` is an error. The body of either is the message.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::AnyBitPattern;
use ndarray::ArrayView2;
use serde::Deserialize;

use super::process::Worker;
use crate::environments::{Action, Image, Observation, Space, State};
use crate::error::say;
use crate::{Error, ErrorKind, Result};

const HEADER: usize = 5;

#[derive(Deserialize)]
struct Description {
    observations: WrittenSpace,
    actions: WrittenSpace,
    left_out: Vec<String>,
    rewards_goals: bool,
    max_episode_steps: Option<u64>,
    is_vector: bool,
    resets_on_next_step: bool,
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
}

impl From<WrittenSpace> for Space {
    fn from(written: WrittenSpace) -> Self {
        let lower = |bound: Option<f32>| bound.unwrap_or(f32::NEG_INFINITY);
        let upper = |bound: Option<f32>| bound.unwrap_or(f32::INFINITY);
        match written {
            WrittenSpace::Discrete(choices) => Self::discrete(choices),
            WrittenSpace::Parts(parts) => Self::dictionary(parts.into_iter().map(|(name, part)| (name, part.into()))),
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
    /// What is wrong with each part of the observation that is not sent.
    pub left_out: Vec<String>,
    /// Whether it runs one of Gymnasium's vector environments.
    pub is_vector: bool,
    pub resets_on_next_step: bool,
    rewards_goals: bool,
    straying: Arc<Straying>,
}

/// Warns of observations outside their space, once for all the copies of a task.
pub(super) struct Straying {
    task: String,
    has_warned: AtomicBool,
}

impl Straying {
    pub fn new(task: &str) -> Arc<Self> {
        Arc::new(Self { task: task.to_owned(), has_warned: AtomicBool::new(false) })
    }

    fn warn(&self, find: impl FnOnce() -> Option<String>) {
        let excess = (!self.has_warned.load(Relaxed)).then(find).flatten();
        if let Some(excess) = excess.filter(|_| !self.has_warned.swap(true, Relaxed)) {
            say(format!("warning: {} leaves its observation space: {excess}", self.task));
        }
    }
}

impl Connection {
    pub fn open(mut worker: Worker, straying: Arc<Straying>) -> Result<Self> {
        let mut buffer = Vec::new();
        let Body(json) = receive(&mut worker, &mut buffer, &straying)?;
        let described: Description = serde_json::from_slice(json).map_err(|cause| garbled().context(cause))?;
        worker.has_started();
        Ok(Self {
            worker,
            buffer,
            observation_space: described.observations.into(),
            action_space: described.actions.into(),
            max_episode_steps: described.max_episode_steps,
            left_out: described.left_out,
            is_vector: described.is_vector,
            resets_on_next_step: described.resets_on_next_step,
            rewards_goals: described.rewards_goals,
            straying,
        })
    }

    pub fn send_reset(&mut self, seeds: &[[u64; 2]]) {
        self.send(b'r', |body| body.extend(bytemuck::cast_slice(seeds)));
    }

    pub fn send_step(&mut self, actions: &[Action]) {
        self.send(b's', |body| {
            for action in actions {
                body.extend(action.choices().iter().flat_map(|&choice| (choice as u64).to_ne_bytes()));
                body.extend(bytemuck::cast_slice(action.axes()));
            }
        });
    }

    pub fn request_goal_rewards(&mut self, goals: [ArrayView2<f32>; 2]) -> Result<Vec<f32>> {
        if !self.rewards_goals {
            return Err(Error::new(ErrorKind::Unavailable, "this environment has no `compute_reward` for its goals"));
        }
        if goals[0].is_empty() {
            return Ok(Vec::new());
        }
        self.send(b'g', |body| body.extend(goals.iter().flatten().flat_map(|value| value.to_ne_bytes())));
        Ok(bytemuck::pod_collect_to_vec(receive(&mut self.worker, &mut self.buffer, &self.straying)?.0))
    }

    pub fn set_parameter(&mut self, copy: usize, name: &str, value: f64) -> Result<()> {
        self.send(b'v', |body| {
            body.extend([&(copy as u64).to_ne_bytes(), &value.to_ne_bytes(), name.as_bytes()].concat())
        });
        receive(&mut self.worker, &mut self.buffer, &self.straying).map(drop)
    }

    pub fn request_picture(&mut self, copy: usize) -> Result<Image> {
        self.send(b'p', |body| body.extend((copy as u64).to_ne_bytes()));
        let mut body = receive(&mut self.worker, &mut self.buffer, &self.straying)?;
        let [width, height]: [u32; 2] = body.read()?;
        Image::new(width as usize, height as usize, body.0.to_vec())
    }

    /// A worker that cannot be written to will not answer either, and that is when it is reported.
    fn send(&mut self, letter: u8, write_body: impl FnOnce(&mut Vec<u8>)) {
        self.buffer.clear();
        self.buffer.resize(HEADER, letter);
        write_body(&mut self.buffer);
        let length = (self.buffer.len() - HEADER) as u32;
        self.buffer[1..HEADER].copy_from_slice(&length.to_ne_bytes());
        self.worker.write_all(&self.buffer).ok();
    }

    pub fn receive_states(&mut self, states: &mut Vec<State>) -> Result<()> {
        let mut body = receive(&mut self.worker, &mut self.buffer, &self.straying)?;
        while !body.0.is_empty() {
            let state = body.state(&self.observation_space, self.action_space.flags())?;
            self.straying.warn(|| self.observation_space.find_excess(&state.observation));
            states.push(state);
        }
        Ok(())
    }

    /// The copy that the worker was busy with when it failed.
    pub fn busy_copy(&self) -> Option<usize> {
        self.worker.busy_copy()
    }
}

/// Reads the next reply into `buffer`.
fn receive<'a>(worker: &mut Worker, buffer: &'a mut Vec<u8>, straying: &Straying) -> Result<Body<'a>> {
    let mut converse = || -> io::Result<u8> {
        loop {
            let mut header = [0; HEADER];
            worker.read_exact(&mut header)?;
            let [letter, length @ ..] = header;
            buffer.resize(u32::from_ne_bytes(length) as usize, 0);
            worker.read_exact(buffer)?;
            if letter != b'w' {
                return Ok(letter);
            }
            straying.warn(|| Some(String::from_utf8_lossy(buffer).into_owned()));
        }
    };
    let kind = match converse().map_err(|cause| worker.lost(&cause))? {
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

    fn state(&mut self, space: &Space, flags: usize) -> Result<State> {
        let reward = self.read::<f64>()? as f32;
        let [first, terminated, truncated, has_legal_actions] = self.read::<[u8; 4]>()?.map(|byte| byte != 0);
        let (entries, mut observation) = (self.read::<u32>()?, Observation::zeros(space.element(), space.shape()));
        let bytes = self.take(observation.raw().len())?;
        observation.raw_mut().copy_from_slice(bytes);

        let mut state = State::after_step(observation, reward, terminated);
        (state.first, state.done) = (first, terminated || truncated);
        if has_legal_actions {
            state.legal_actions = Some(self.take(flags)?.iter().map(|&byte| byte != 0).collect());
        }
        for _ in 0..entries {
            let length = self.read::<u32>()? as usize;
            let name = String::from_utf8_lossy(self.take(length)?).into_owned();
            match (self.read::<u8>()?, self.read::<f64>()?) {
                (0, number) => state.info.set(name, number),
                (_, flag) => state.info.set_flag(name, flag != 0.0),
            }
        }
        Ok(state)
    }
}

fn garbled() -> Error {
    Error::environment("the Python worker's reply is garbled")
}
