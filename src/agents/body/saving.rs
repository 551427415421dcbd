//! The walk that saves and loads a body.

use std::sync::atomic::Ordering;

use super::Body;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observation, State, StateList};

impl Body {
    /// Walks what `act` has kept for `observe`, if the checkpoint comes between them.
    fn checkpoint_pending_step(&mut self, archive: &mut Archive) -> Result<()> {
        archive.unless_default("chosen", &mut self.chosen)?;
        if archive.is_loading() {
            let space = if self.is_transparent { &self.frames.input } else { &self.frames.output };
            let (blank, rows) = (Observation::zeros(space.element(), space.shape()), self.chosen.len());
            self.raw_observations = vec![blank.clone(); if self.normalization.is_some() { rows } else { 0 }];
            self.seen = vec![State::first(blank); rows];
        }
        if self.chosen.is_empty() {
            return Ok(());
        }
        archive.child("states", &mut StateList(self.seen.iter_mut().collect()))?;
        let mut rows = self.raw_observations.iter_mut().enumerate();
        rows.try_for_each(|(row, observation)| archive.array(&format!("raw{row}"), observation.raw_mut()))
    }
}

impl Checkpoint for Body {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if !archive.is_model() {
            archive.within("pending", |archive| self.checkpoint_pending_step(archive))?;
        }
        archive.value("steps", &mut self.steps)?;
        archive.unless_default("rows", &mut self.rows)?;
        archive.unless_default("skips_idle", &mut self.skips_idle)?;
        let mut is_pretrained =
            self.is_pretrained.load(Ordering::Relaxed) || archive.is_loading() && archive.is_model();
        archive.unless_default("is_pretrained", &mut is_pretrained)?;
        self.is_pretrained.store(is_pretrained, Ordering::Relaxed);
        archive.child("averages", &mut self.averages)?;
        archive.child("observations", &mut self.frames)?;
        archive.child("rewards", &mut self.rewards)?;
        archive.child("novelty", &mut self.novelty)?;
        archive.child("actions", &mut self.scale)?;
        self.share_normalization();
        for (other, player) in self.others.iter_mut().zip(1..) {
            archive.child(format!("player{player}"), other)?;
        }
        archive.child("agent", self.agent.as_mut())
    }
}
