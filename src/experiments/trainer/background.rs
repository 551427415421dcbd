//! The thread that learns from one batch of frames while the next is played.

use std::sync::mpsc::{self, Receiver, Sender};

use super::Frame;
use super::learner::Learner;
use crate::error::warn;
use crate::policies::Explorer;
use crate::{Error, Result};

/// The learner comes back with a copy of its actor, and says whether that is the last.
type Reply = (Box<Learner>, Result<(Explorer, bool)>);

pub(super) struct Background {
    /// The frames in a batch.
    pub lag: usize,
    /// The frames of the present batch so far, and those of them that have not been learned from.
    pub played: usize,
    pub frames: Vec<Frame>,
    /// The copy that will take over when the present batch is full, and whether it is the last.
    pub next: Option<(Explorer, bool)>,
    pub late_frames: u64,
    /// The copy that has been replaced goes along, so that freeing it takes none of a frame's time.
    requests: Sender<(Box<Learner>, Vec<Frame>, Option<Explorer>)>,
    replies: Receiver<Reply>,
}

fn lost() -> Error {
    Error::invalid("the thread that learns has panicked")
}

impl Background {
    pub fn start(lag: usize) -> Result<Self> {
        let ((requests, received), (answers, replies)) = (mpsc::channel(), mpsc::channel());
        let serve = move || {
            for (mut learner, frames, _) in received as Receiver<(Box<Learner>, Vec<Frame>, _)> {
                let learned = frames.into_iter().try_for_each(|frame| learner.learn(frame));
                let next = learned.and_then(|()| Ok((learner.explorer()?, learner.is_finished())));
                answers.send((learner, next)).ok();
            }
        };
        let thread = std::thread::Builder::new().name("learner".into()).spawn(serve);
        thread.map_err(|cause| Error::unavailable(format!("cannot start a thread to learn on: {cause}")))?;
        Ok(Self { lag, played: 0, frames: Vec::new(), next: None, late_frames: 0, requests, replies })
    }

    /// Sends the learner off with the present batch.
    pub fn send(&mut self, learner: Box<Learner>, replaced: Option<Explorer>) -> Result<()> {
        self.played = 0;
        self.requests.send((learner, std::mem::take(&mut self.frames), replaced)).map_err(|_| lost())
    }

    /// Waits for the learner to come back. With `is_due`, a frame is waiting for it.
    pub fn receive(&mut self, is_due: bool) -> Result<Box<Learner>> {
        let (learner, next) = self.replies.try_recv().or_else(|_| {
            self.late_frames += u64::from(is_due);
            if is_due && self.late_frames == 1 {
                warn(format!(
                    "learning from {} frames takes longer than playing them, so some frames wait for it. If only a few do, give \
                     `background` more frames; otherwise play more slowly, with fewer creatures, or with an agent that updates less",
                    self.lag
                ));
            }
            self.replies.recv().map_err(|_| lost())
        })?;
        self.next = Some(next?);
        Ok(learner)
    }
}
