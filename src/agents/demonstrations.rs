//! Fills an agent's replay buffer from a dataset, through its preprocessing.

use super::Agent;
use crate::datasets::DatasetFiles;
use crate::environments::Transition;
use crate::error::ensure;
use crate::host::by_interface;
use crate::memory::ReplayBuffer;
use crate::policies::{ActionScale, Frames, Rewards, Visit};
use crate::{Error, Result};

/// The buffer that a dataset would go into, or the reason why it cannot.
pub(super) fn replay_for<'a>(agent: &'a mut dyn Agent, dataset: &DatasetFiles) -> Result<&'a mut ReplayBuffer> {
    let teacher = by_interface("`autodidact imitate`", "`Imitation`", "the command `autodidact imitate`");
    let none = || {
        Error::invalid(format!("this agent has no replay buffer to start from a dataset; {teacher} can teach it one"))
    };
    let (replay, steps) = (agent.replay().ok_or_else(none)?, dataset.steps);
    ensure!(
        steps <= replay.capacity() as u64,
        "the dataset has {steps} steps, and `replay_buffer_size` is {}; raise that, or use some of its files",
        replay.capacity()
    );
    Ok(replay)
}

pub(super) struct Demonstrations<'a> {
    pub dataset: &'a DatasetFiles,
    pub frames: &'a mut Frames,
    pub rewards: &'a mut Rewards,
    pub scale: &'a ActionScale,
}

impl Demonstrations<'_> {
    /// Stores the dataset. A buffer takes a step of `n_envs` parallel environments at a time, so the episodes are dealt out among as many.
    pub fn store(mut self, replay: &mut ReplayBuffer, n_envs: usize) -> Result<()> {
        self.learn_statistics()?;
        let (mut episodes, task) = (self.dataset.episodes(), &self.dataset.task);
        let (mut playing, mut row) = (Vec::from_iter((0..n_envs).map(|_| None)), Vec::<Option<Transition>>::new());
        loop {
            row.clear();
            for (env, steps) in playing.iter_mut().enumerate() {
                let mut step = steps.as_mut().and_then(Iterator::next);
                if step.is_none() {
                    *steps = episodes.next().transpose()?.map(|episode| episode.into_transitions(task));
                    step = steps.as_mut().and_then(Iterator::next);
                }
                row.push(step.map(|step| self.preprocess(env, step)).transpose()?);
            }
            let Some(any) = row.iter().flatten().next() else { return Ok(()) };
            let filler =
                row.iter().any(Option::is_none).then(|| Transition::idle(any.state.clone(), any.action.clone()));
            replay.store(&Vec::from_iter(row.drain(..).filter_map(|step| step.or_else(|| filler.clone()))))?;
        }
    }

    /// Shows the normalisers all the data first, so that its first steps are stored in the same units as its last.
    fn learn_statistics(&mut self) -> Result<()> {
        let settings = self.frames.settings();
        if !(settings.normalize_observations || settings.normalize_rewards) {
            return Ok(());
        }
        for episode in self.dataset.episodes() {
            for step in episode?.into_transitions(&self.dataset.task) {
                self.frames.process(0, &step.state, Visit::Training)?;
                self.rewards.count(0, &step.next);
            }
        }
        Ok(())
    }

    fn preprocess(&mut self, env: usize, Transition { state, action, next }: Transition) -> Result<Transition> {
        self.frames.masks.note(&state);
        let state = self.scale.masked(self.frames.process(env, &state, Visit::Testing)?);
        let mut next = self.scale.masked(self.frames.process(env, &next, Visit::Peek)?);
        self.rewards.apply(&mut next);
        self.scale.environment_space().check_action(&action)?;
        Ok(Transition::new(state, self.scale.to_agent(&action), next))
    }
}
