//! Requests to a worker whose environments are made, and its replies.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::protocol::{Body, Description, Inspection, Link, garbled, write_actions};
use crate::environments::games::Moves;
use crate::environments::{Action, Environment, GoalOutcome, Goals, Image, Space, State, Turn};
use crate::error::warn;
use crate::{Error, ErrorKind, Result};

pub(super) struct Connection {
    pub link: Box<dyn Link>,
    request: Vec<u8>,
    pub description: Description,
    /// Its environments, among all that the task's workers have.
    pub share: Range<usize>,
    bounds_warning: Arc<BoundsWarning>,
}

/// Warns of observations outside their space, once for all of a task's parallel environments.
pub(super) struct BoundsWarning {
    pub task: String,
    pub has_warned: AtomicBool,
}

impl BoundsWarning {
    fn warn(&self, find: impl FnOnce() -> Option<String>) {
        if !self.has_warned.load(Relaxed)
            && let Some(excess) = find()
            && !self.has_warned.swap(true, Relaxed)
        {
            warn(format!("{} leaves its observation space: {excess}", self.task));
        }
    }
}

/// What a worker answers a reset or a step with: an environment's state, or a game's turn.
pub(super) trait Output: Sized {
    type Input;

    fn actions(input: &Self::Input) -> impl Iterator<Item = &Action>;

    fn read(body: &mut Body, description: &Description, bounds_warning: &BoundsWarning) -> Result<Self>;
}

impl Output for State {
    type Input = Action;

    fn actions(action: &Action) -> impl Iterator<Item = &Action> {
        std::iter::once(action)
    }

    fn read(body: &mut Body, Description { spaces, .. }: &Description, bounds_warning: &BoundsWarning) -> Result<Self> {
        let state = body.state(&spaces.observations, spaces.actions.flags())?;
        bounds_warning.warn(|| spaces.observations.find_excess(&state.observation));
        Ok(state)
    }
}

impl Output for Turn {
    type Input = Moves;

    fn actions(moves: &Moves) -> impl Iterator<Item = &Action> {
        moves.iter().map(|(_, action)| action)
    }

    fn read(body: &mut Body, description: &Description, _: &BoundsWarning) -> Result<Self> {
        let mut turn = Self::new();
        for _ in 0..body.read::<u32>()? {
            let player = body.read::<u32>()? as usize;
            let (_, spaces) =
                description.game.as_ref().and_then(|game| game.players.get(player)).ok_or_else(garbled)?;
            turn = turn.show(player, body.state(&spaces.observations, spaces.actions.flags())?);
        }
        Ok(turn)
    }
}

impl Connection {
    pub fn open(mut link: Box<dyn Link>, share: Range<usize>, bounds_warning: Arc<BoundsWarning>) -> Result<Self> {
        let json = receive_whole(&mut *link, &bounds_warning)?;
        let description = serde_json::from_slice(&json).map_err(|cause| garbled().context(cause))?;
        Ok(Self { link, request: Vec::new(), description, share, bounds_warning })
    }

    /// Sends the seeds of its own environments, and says whether there were any.
    pub fn send_reset(&mut self, seeds: &[(usize, u64)]) -> bool {
        // Many environments hand their seed to `numpy.random.seed` or to C, which take only 32 bits.
        let own = seeds.iter().filter(|(env, _)| self.share.contains(env));
        let own = Vec::from_iter(own.map(|&(env, seed)| [(env - self.share.start) as u64, seed % (1 << 32)]));
        if !own.is_empty() {
            self.link.send(b'r', bytemuck::cast_slice(&own));
        }
        !own.is_empty()
    }

    /// Sends the inputs of its own environments, and says whether there were any.
    pub fn send_step<O: Output>(&mut self, indices: &[usize], inputs: &[O::Input]) -> bool {
        let [start, end] = [self.share.start, self.share.end].map(|edge| indices.partition_point(|&env| env < edge));
        if start == end {
            return false;
        }
        let is_whole = end - start == self.share.len();
        self.request.clear();
        if !is_whole {
            let numbers = [end - start].into_iter().chain(indices[start..end].iter().map(|env| env - self.share.start));
            self.request.extend(numbers.flat_map(|number| (number as u64).to_ne_bytes()));
        }
        write_actions(inputs[start..end].iter().flat_map(O::actions), &mut self.request);
        self.link.send(if is_whole { b's' } else { b'o' }, &self.request);
        true
    }

    pub fn receive<O: Output>(&mut self, mut take: impl FnMut(O)) -> Result<()> {
        receive(&mut *self.link, &self.bounds_warning, |pieces| {
            let mut body = Body::new(pieces);
            while !body.is_empty() {
                take(O::read(&mut body, &self.description, &self.bounds_warning)?);
            }
            Ok(())
        })
    }

    fn receive_state(&mut self) -> Result<State> {
        let mut only = None;
        self.receive(|state| only = Some(state))?;
        only.ok_or_else(garbled)
    }

    fn request(&mut self, letter: u8, body: &[u8]) -> Result<Vec<u8>> {
        self.link.send(letter, body);
        receive_whole(&mut *self.link, &self.bounds_warning)
    }

    pub fn inspect(&mut self) -> Result<Inspection> {
        serde_json::from_slice(&self.request(b'i', &[])?).map_err(|cause| garbled().context(cause))
    }

    pub fn send_parameter(&mut self, env: usize, name: &str, value: f64) -> Result<()> {
        let index = (env - self.share.start) as u64;
        self.request(b'v', &[&index.to_ne_bytes(), &value.to_ne_bytes(), name.as_bytes()].concat()).map(drop)
    }

    pub fn request_picture(&mut self, env: usize) -> Result<Image> {
        let mut reply = self.request(b'p', &((env - self.share.start) as u64).to_ne_bytes())?;
        let [width, height]: [u32; 2] = Body::new(&[&reply]).read()?;
        Image::new(width as usize, height as usize, reply.split_off(size_of::<[u32; 2]>()))
    }
}

/// A worker that has one environment.
impl Environment for Connection {
    fn observation_space(&self) -> Space {
        self.description.spaces.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.description.spaces.actions.clone()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.send_reset(&[(0, seed)]);
        self.receive_state()
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.description.spaces.actions.check_action(action)?;
        self.send_step::<State>(&[0], std::slice::from_ref(action));
        self.receive_state()
    }

    fn render(&mut self) -> Result<Image> {
        self.request_picture(0)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        self.send_parameter(0, name, value)
    }

    fn goal_rewards(&mut self, achieved: Goals, desired: Goals) -> Result<Vec<f32>> {
        Ok(self.goal_outcomes(achieved, desired, &[])?.iter().map(|outcome| outcome.reward).collect())
    }

    fn goal_outcomes(&mut self, achieved: Goals, desired: Goals, infos: &[&[u8]]) -> Result<Vec<GoalOutcome>> {
        if !self.description.rewards_goals {
            return Err(Error::new(ErrorKind::Unavailable, "this environment has no `compute_reward` for its goals"));
        }
        let rows = achieved.nrows();
        if rows == 0 {
            return Ok(Vec::new());
        }
        let values = Vec::from_iter(achieved.iter().chain(&desired).copied());
        let info = |row: usize| infos.get(row).copied().filter(|info| !info.is_empty()).unwrap_or(b"null");
        let infos = Vec::from_iter((0..rows).map(info)).join(&b',');
        let request: [&[u8]; 5] = [&(rows as u32).to_ne_bytes(), bytemuck::cast_slice(&values), b"[", &infos, b"]"];
        let reply = self.request(b'g', &request.concat())?;
        let (rewards, ends) = reply.split_at_checked(rows * size_of::<f32>()).ok_or_else(garbled)?;
        let outcome =
            |(row, &reward)| GoalOutcome::new(f32::from_ne_bytes(reward), ends.get(row).map(|&end: &u8| end != 0));
        Ok(rewards.as_chunks().0.iter().enumerate().map(outcome).collect())
    }
}

fn receive(
    link: &mut dyn Link,
    bounds_warning: &BoundsWarning,
    mut read: impl FnMut(&[&[u8]]) -> Result<()>,
) -> Result<()> {
    link.receive(&mut |letter, pieces| {
        let message = || String::from_utf8_lossy(&pieces.concat()).trim_end().to_owned();
        match letter {
            b'k' => return read(pieces),
            b'w' => bounds_warning.warn(|| Some(message())),
            b'i' => return Err(Error::invalid(message())),
            b'u' => return Err(Error::new(ErrorKind::Unavailable, message())),
            _ => return Err(Error::environment(message())),
        }
        Ok(())
    })
}

fn receive_whole(link: &mut dyn Link, bounds_warning: &BoundsWarning) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    receive(link, bounds_warning, |pieces| {
        whole.extend(pieces.concat());
        Ok(())
    })?;
    Ok(whole)
}
