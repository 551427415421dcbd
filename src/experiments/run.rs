//! All that changes as an experiment goes on, which is what its checkpoint holds.

use serde::{Deserialize, Serialize};

use super::goal::Goal;
use super::logs::Logs;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Episode, VectorEnvironment};
use crate::presets::Preset;

pub(super) struct Run {
    pub preset: Preset,
    pub copies: VectorEnvironment,
    pub logs: Logs,
    pub goal: Goal,
    pub record: Record,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The time spent training.
    pub seconds: f64,
    /// The highest mean of the evaluations during training.
    pub best_mean: Option<f64>,
    /// True from when such an evaluation falls due until it has been played to its end.
    pub evaluation_is_due: bool,
    /// The episodes of the last test, unless there has been training since.
    pub test: Vec<Episode>,
}

impl Run {
    pub fn steps(&mut self) -> u64 {
        self.preset.agent().steps()
    }

    /// Steps every copy once.
    pub fn step(&mut self) -> Result<()> {
        let agent = self.preset.agent();
        let steps = agent.steps();
        let learned = agent.act(self.copies.states()).and_then(|actions| agent.observe(self.copies.step(actions)?));
        learned.map_err(|error| error.context(format!("after {steps} steps of training")))?;
        self.record.test.clear();
        self.copies.finished().iter().try_for_each(|&episode| self.logs.episode(episode))
    }

    pub fn has_met_goal(&mut self) -> bool {
        self.goal.is_met(self.preset.agent().steps(), self.logs.episodes())
    }
}

impl Checkpoint for Run {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("body", self.preset.agent())?;
        archive.child("environments", &mut self.copies)?;
        archive.child("logs", &mut self.logs)?;
        archive.child("goal", &mut self.goal)?;
        archive.value("record", &mut self.record)
    }
}
