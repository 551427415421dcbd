//! Fills an agent's replay buffer from a dataset, through its preprocessing.

use super::Body;
use crate::datasets::DatasetFiles;
use crate::environments::Transition;
use crate::error::ensure;
use crate::host::by_interface;
use crate::memory::ReplayBuffer;
use crate::policies::{Frames, RunningNormalizer, Visit};
use crate::{Error, Result};

impl Body {
    /// Keeps a dataset to be read at the first step, if it fits the replay buffer.
    pub(crate) fn start_from(&mut self, dataset: DatasetFiles) -> Result<()> {
        let (steps, capacity) = (dataset.steps, self.dataset_buffer()?.capacity());
        ensure!(
            steps <= capacity as u64,
            "the dataset has {steps} steps, and `replay_buffer_size` is {capacity}; raise that, or use some of its files"
        );
        self.dataset = Some(dataset);
        Ok(())
    }

    fn dataset_buffer(&mut self) -> Result<&mut ReplayBuffer> {
        self.agent.replay().ok_or_else(|| {
            let command = by_interface("`autodidact imitate`", "`Imitation`", "the command `autodidact imitate`");
            let cause = format!("this agent has no replay buffer to start from a dataset; {command} can teach it one");
            Error::invalid(cause)
        })
    }

    /// Stores any dataset. A buffer takes a step of `n_envs` parallel environments at a time, so the episodes are dealt out among as many.
    pub(super) fn read_dataset(&mut self, n_envs: usize) -> Result<()> {
        let Some(dataset) = self.dataset.clone() else { return Ok(()) };
        self.learn_statistics(&dataset)?;
        self.share_normalization();
        let (mut episodes, task) = (dataset.episodes(), &dataset.task);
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
            let steps = Vec::from_iter(row.drain(..).filter_map(|step| step.or_else(|| filler.clone())));
            self.dataset_buffer()?.store_raw(&steps)?;
        }
    }

    /// Shows the normalisers all the data first, so that its first steps are stored in the same units as its last.
    fn learn_statistics(&mut self, dataset: &DatasetFiles) -> Result<()> {
        let settings = &self.frames.settings;
        if !(settings.normalize_observations || settings.normalize_rewards || self.fits_open_axes) {
            return Ok(());
        }
        let mut axes = RunningNormalizer::new(self.scale.environment_space.axes());
        for episode in dataset.episodes() {
            for step in episode?.into_transitions(&dataset.task) {
                self.frames.process_raw(0, &step.state, Visit::Training)?;
                self.rewards.count(0, &step.next);
                axes.update(step.action.axes())?;
            }
        }
        if self.fits_open_axes {
            self.scale.fit_open_axes(&axes, &[]);
        }
        Ok(())
    }

    fn preprocess(&mut self, env: usize, Transition { state, action, next, .. }: Transition) -> Result<Transition> {
        self.frames.masks.note(&state);
        let keeps_raw = self.normalization.is_some();
        let process = if keeps_raw { Frames::process_raw } else { Frames::process };
        let state = self.scale.masked(process(&mut self.frames, env, &state, Visit::Testing)?);
        let mut next = self.scale.masked(process(&mut self.frames, env, &next, Visit::Peek)?);
        let raw_reward = self.rewards.apply(&mut next);
        if keeps_raw {
            next.reward = raw_reward;
        }
        self.scale.environment_space.check_action(&action)?;
        Ok(Transition::new(state, self.scale.to_agent(&action), next))
    }
}
