//! An experiment whose calls of `train` are given their steps from outside.

use std::ops::ControlFlow;

use super::Frame;
use crate::environments::{Actions, States};
use crate::error::ensure;
use crate::experiments::training::Call;
use crate::experiments::{Budget, Experiment, Progress};
use crate::policies::Explorer;
use crate::random::Random;
use crate::{Preset, Result};

pub(super) struct Learner {
    experiment: WithoutEnvironments,
    /// It is `None` once the run has ended.
    call: Option<Call>,
    /// The steps of a second call that is yet to be made, or 0.
    extension: u64,
    pub progress: Progress,
}

#[derive(derive_more::Deref, derive_more::DerefMut)]
struct WithoutEnvironments(Experiment);

// SAFETY: an experiment is not `Send` because its environments, its window, its callbacks and its loggers need not be. One that a
// `TrainerBuilder` has made has no environments and no window, and that builder takes only callbacks and loggers that are `Send`.
#[allow(unsafe_code)]
unsafe impl Send for WithoutEnvironments {}

/// There is no call if the run has come that far already.
fn open(steps: u64, experiment: &mut Experiment) -> Result<(Progress, Option<Call>)> {
    Ok(match experiment.open_call(Budget::Steps(steps))? {
        ControlFlow::Break(progress) => (progress, None),
        ControlFlow::Continue(call) => (call.progress, Some(call)),
    })
}

impl Learner {
    /// The experiment must come from a `TrainerBuilder`.
    pub fn start(mut experiment: Experiment, extension: u64) -> Result<Box<Self>> {
        let (progress, call) = open(experiment.preset().steps(), &mut experiment)?;
        let mut learner = Box::new(Self { experiment: WithoutEnvironments(experiment), call, extension, progress });
        learner.within_call(Experiment::start_call)?;
        learner.extend_if_due().map(|()| learner)
    }

    fn extend_if_due(&mut self) -> Result<()> {
        if self.call.is_some() || self.extension == 0 {
            return Ok(());
        }
        (self.progress, self.call) = open(std::mem::take(&mut self.extension), &mut self.experiment)?;
        self.within_call(Experiment::start_call)
    }

    pub fn preset(&self) -> &Preset {
        self.experiment.preset()
    }

    pub fn is_finished(&self) -> bool {
        self.call.is_none()
    }

    /// Does nothing once the run has ended, and ends it if `work` has failed or has spent the budget.
    fn within_call(&mut self, work: impl FnOnce(&mut Experiment, &mut Call) -> Result<()>) -> Result<()> {
        let Some(call) = &mut self.call else { return Ok(()) };
        let outcome = work(&mut self.experiment, call);
        self.progress = call.progress;
        match self.call.take_if(|_| outcome.is_err() || self.experiment.is_call_over()) {
            Some(call) => self.experiment.close_call(call, outcome).map(drop),
            None => Ok(()),
        }
    }

    pub fn act(&mut self, states: &States) -> Result<Actions> {
        self.experiment.run.preset.agent_mut().act_on_checked(states)
    }

    pub fn learn(&mut self, frame: Frame) -> Result<()> {
        self.within_call(|experiment, call| {
            experiment.is_consistent = false;
            experiment.run.learn_from(frame)?;
            experiment.after_step(call, |_| ControlFlow::Continue(()))
        })?;
        self.extend_if_due()
    }

    /// A copy of the actor as it now explores, or as it is tested if the run has ended.
    pub fn explorer(&self) -> Result<Explorer> {
        let preset = self.preset();
        let mut explorer = match self.is_finished() {
            true => Explorer::new(preset.test_agent()?)?,
            false => preset.body.borrow().explorer()?,
        };
        explorer.random = Random::new(preset.setup.random("explorer").next_seed() ^ self.progress.steps);
        Ok(explorer)
    }

    /// The snapshot of the creatures that the run's checkpoint had, which is empty if it had none.
    pub fn take_creatures(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.experiment.run.creatures)
    }

    /// Gives up any actions whose outcomes will never come.
    pub fn abandon_step(&mut self) -> Result<()> {
        self.experiment.run.preset.agent_mut().abandon_step()
    }

    pub fn checkpoint(&mut self, creatures: Vec<u8>) -> Result<()> {
        ensure!(self.experiment.is_consistent, "training has failed, so the run's last checkpoint stands");
        self.experiment.run.creatures = creatures;
        let saved = self.experiment.checkpoint();
        self.experiment.run.creatures.clear();
        saved
    }
}
