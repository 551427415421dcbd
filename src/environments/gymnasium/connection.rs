//! Requests to a worker whose environment is made, and its replies.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ndarray::ArrayView2;

use super::protocol::{Body, Description, Inspection, Link, garbled, write_actions};
use crate::environments::{Action, GoalOutcome, Image, State, Turn};
use crate::error::warn;
use crate::{Error, ErrorKind, Result};

pub(super) struct Connection {
    link: Box<dyn Link>,
    request: Vec<u8>,
    pub description: Description,
    bounds_warning: Arc<BoundsWarning>,
}

/// Warns of observations outside their space, once for all of a task's parallel environments.
pub(super) struct BoundsWarning {
    task: String,
    has_warned: AtomicBool,
}

impl BoundsWarning {
    pub fn new(task: &str) -> Arc<Self> {
        Arc::new(Self { task: task.to_owned(), has_warned: AtomicBool::new(false) })
    }

    fn warn(&self, find: impl FnOnce() -> Option<String>) {
        if !self.has_warned.load(Relaxed)
            && let Some(excess) = find()
            && !self.has_warned.swap(true, Relaxed)
        {
            warn(format!("{} leaves its observation space: {excess}", self.task));
        }
    }
}

impl Connection {
    pub fn open(mut link: Box<dyn Link>, bounds_warning: Arc<BoundsWarning>) -> Result<Self> {
        let json = receive_whole(&mut *link, &bounds_warning)?;
        let description = serde_json::from_slice(&json).map_err(|cause| garbled().context(cause))?;
        Ok(Self { link, request: Vec::new(), description, bounds_warning })
    }

    /// Sends the seeds of the environments in this worker's `share`, and says whether there were any.
    pub fn send_reset(&mut self, seeds: &[(usize, u64)], share: Range<usize>) -> bool {
        // Many environments hand their seed to `numpy.random.seed` or to C, which take only 32 bits.
        let own = seeds.iter().filter(|(env, _)| share.contains(env));
        let own = Vec::from_iter(own.map(|&(env, seed)| [(env - share.start) as u64, seed % (1 << 32)]));
        if !own.is_empty() {
            self.link.send(b'r', bytemuck::cast_slice(&own));
        }
        !own.is_empty()
    }

    /// Sends the moves of the games in this worker's `share`, and says whether there were any.
    pub fn send_moves(&mut self, moves: &[(usize, &[(usize, Action)])], share: Range<usize>) -> bool {
        self.request.clear();
        for (env, moves) in moves.iter().filter(|(env, _)| share.contains(env)) {
            self.request.extend(((env - share.start) as u64).to_ne_bytes());
            moves.iter().for_each(|(_, action)| write_actions(std::slice::from_ref(action), &mut self.request));
        }
        if !self.request.is_empty() {
            self.link.send(b's', &self.request);
        }
        !self.request.is_empty()
    }

    pub fn receive_turns(&mut self, turns: &mut Vec<Turn>) -> Result<()> {
        let players = &self.description.game.as_ref().ok_or_else(garbled)?.players;
        receive(&mut *self.link, &self.bounds_warning, |pieces| {
            let mut body = Body::new(pieces);
            while !body.is_empty() {
                let mut turn = Turn::new();
                for _ in 0..body.read::<u32>()? {
                    let player = body.read::<u32>()? as usize;
                    let (_, spaces) = players.get(player).ok_or_else(garbled)?;
                    turn = turn.show(player, body.state(&spaces.observations, spaces.actions.flags())?);
                }
                turns.push(turn);
            }
            Ok(())
        })
    }

    pub fn send_step(&mut self, actions: &[Action]) {
        self.request.clear();
        write_actions(actions, &mut self.request);
        self.link.send(b's', &self.request);
    }

    pub fn receive_states(&mut self, states: &mut Vec<State>) -> Result<()> {
        let (spaces, bounds_warning) = (&self.description.spaces, &self.bounds_warning);
        receive(&mut *self.link, bounds_warning, |pieces| {
            let mut body = Body::new(pieces);
            while !body.is_empty() {
                let state = body.state(&spaces.observations, spaces.actions.flags())?;
                bounds_warning.warn(|| spaces.observations.find_excess(&state.observation));
                states.push(state);
            }
            Ok(())
        })
    }

    fn request(&mut self, letter: u8, body: &[u8]) -> Result<Vec<u8>> {
        self.link.send(letter, body);
        receive_whole(&mut *self.link, &self.bounds_warning)
    }

    pub fn inspect(&mut self) -> Result<Inspection> {
        serde_json::from_slice(&self.request(b'i', &[])?).map_err(|cause| garbled().context(cause))
    }

    pub fn request_goal_outcomes(&mut self, goals: [ArrayView2<f32>; 2], infos: &[&[u8]]) -> Result<Vec<GoalOutcome>> {
        if !self.description.rewards_goals {
            return Err(Error::new(ErrorKind::Unavailable, "this environment has no `compute_reward` for its goals"));
        }
        let rows = goals[0].nrows();
        if rows == 0 {
            return Ok(Vec::new());
        }
        let values = Vec::from_iter(goals.iter().flatten().copied());
        let info = |row: usize| infos.get(row).copied().filter(|info| !info.is_empty()).unwrap_or(b"null");
        let infos = Vec::from_iter((0..rows).map(info)).join(&b',');
        let request: [&[u8]; 5] = [&(rows as u32).to_ne_bytes(), bytemuck::cast_slice(&values), b"[", &infos, b"]"];
        let reply = self.request(b'g', &request.concat())?;
        let (rewards, ends) = reply.split_at_checked(rows * size_of::<f32>()).ok_or_else(garbled)?;
        let outcome =
            |(row, &reward)| GoalOutcome::new(f32::from_ne_bytes(reward), ends.get(row).map(|&end: &u8| end != 0));
        Ok(rewards.as_chunks().0.iter().enumerate().map(outcome).collect())
    }

    pub fn set_parameter(&mut self, env: usize, name: &str, value: f64) -> Result<()> {
        self.request(b'v', &[&(env as u64).to_ne_bytes(), &value.to_ne_bytes(), name.as_bytes()].concat()).map(drop)
    }

    pub fn request_picture(&mut self, env: usize) -> Result<Image> {
        let mut reply = self.request(b'p', &(env as u64).to_ne_bytes())?;
        let [width, height]: [u32; 2] = Body::new(&[&reply]).read()?;
        Image::new(width as usize, height as usize, reply.split_off(size_of::<[u32; 2]>()))
    }

    pub fn busy_env(&self) -> Option<usize> {
        self.link.busy_env()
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
