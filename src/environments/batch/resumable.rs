//! The layer that seeds a batch's episodes, and brings it back to the middle of them by playing their actions again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{EnvironmentMonitor, Monitored};
use crate::Result;

/// The values for [`set_parameter`](crate::environments::Environment::set_parameter), by name.
pub(crate) type Parameters = BTreeMap<String, f64>;

/// All that an environment's present episode follows from.
pub(crate) struct EpisodeLog<E> {
    /// The episodes that have been begun.
    pub episodes: u64,
    pub actions: Vec<E>,
    /// The values that the episode began with.
    pub parameters: Arc<Parameters>,
}

/// An [`EpisodeLog`] from a checkpoint.
pub(crate) struct SavedEpisode<'a, E> {
    pub episodes: u64,
    pub actions: &'a [E],
    pub parameters: Arc<Parameters>,
    /// The steps that a replay takes before this episode begins. Environments that cannot wait for each other must all end together.
    pub delay: u64,
}

pub(crate) struct Resumable<M: EnvironmentMonitor> {
    pub batch: Monitored<M>,
    seed: u64,
    pub logs: Vec<EpisodeLog<M::Entry>>,
    /// The values that each environment takes as its next episode begins.
    pub parameters: Arc<Parameters>,
}

impl<M: EnvironmentMonitor> Resumable<M> {
    /// No episode is under way at first.
    pub fn new(batch: Monitored<M>, seed: u64) -> Self {
        let parameters = Arc::<Parameters>::default();
        let log = |_| EpisodeLog { episodes: 0, actions: Vec::new(), parameters: Arc::clone(&parameters) };
        Self { logs: batch.monitors.iter().map(log).collect(), batch, seed, parameters }
    }

    /// Readies an environment for its next episode, and gives the seed of that.
    fn begin(&mut self, index: usize, parameters: Arc<Parameters>) -> Result<u64> {
        let log = &mut self.logs[index];
        if !Arc::ptr_eq(&log.parameters, &parameters) {
            for (name, &value) in parameters.iter().filter(|&(name, value)| log.parameters.get(name) != Some(value)) {
                self.batch.call(|batch| batch.set_parameter(index, name, value))?;
            }
            log.parameters = parameters;
        }
        log.actions.clear();
        log.episodes += 1;
        Ok(M::episode_seed(self.seed, index as u64, log.episodes - 1))
    }

    /// Starts the next episode of each of these environments.
    pub fn restart(&mut self, indices: &[usize]) -> Result<()> {
        let seed = |&index: &usize| Ok((index, self.begin(index, Arc::clone(&self.parameters))?));
        let seeds = indices.iter().map(seed).collect::<Result<Vec<_>>>()?;
        self.batch.reset(&seeds)
    }

    /// For an environment that starts its next episode by itself, in the coming step.
    pub fn expect_autoreset(&mut self, index: usize) -> Result<()> {
        self.begin(index, Arc::clone(&self.parameters)).map(|seed| self.batch.monitors[index].begin(seed))
    }

    pub fn step(&mut self, indices: &[usize], inputs: &[M::Input]) -> Result<()> {
        for (&index, input) in indices.iter().zip(inputs) {
            self.batch.monitors[index].write(input, &mut self.logs[index].actions);
        }
        self.batch.step(indices, inputs)
    }

    /// Plays each environment's saved episode again, and gives the output that it came to. There is none for an episode that ended or
    /// refused an action, as one that does not repeat itself may, and none at all if the batch failed.
    pub fn replay(&mut self, mut saved: Vec<SavedEpisode<M::Entry>>) -> Vec<Option<M::Output>> {
        let mut reached = Vec::from_iter(saved.iter().map(|_| None));
        let is_whole = self.play_again(&mut saved, &mut reached).is_ok();
        for (index, (log, saved)) in self.logs.iter_mut().zip(saved).enumerate() {
            log.episodes = saved.episodes.max(1);
            reached[index].take_if(|_| !is_whole || !saved.actions.is_empty() || self.batch.monitors[index].is_over());
        }
        reached
    }

    fn play_again(&mut self, saved: &mut [SavedEpisode<M::Entry>], reached: &mut [Option<M::Output>]) -> Result<()> {
        let last_delay = saved.iter().map(|episode| episode.delay).max().unwrap_or(0);
        let mut playing = Vec::new();
        for time in 0.. {
            let mut seeds = Vec::new();
            for (index, episode) in saved.iter().enumerate().filter(|(_, episode)| episode.delay == time) {
                self.logs[index].episodes = episode.episodes.saturating_sub(1);
                seeds.push((index, self.begin(index, Arc::clone(&episode.parameters))?));
            }
            self.batch.reset(&seeds)?;
            for (&(index, _), first) in seeds.iter().zip(self.batch.outputs.drain(..)) {
                reached[index] = Some(first);
                playing.push(index);
            }
            playing.sort();
            let mut inputs = Vec::new();
            playing.retain(|&index| {
                let (monitor, mut rest) = (&mut self.batch.monitors[index], saved[index].actions);
                let input = if rest.is_empty() || monitor.is_over() { None } else { monitor.read(&mut rest) };
                let Some(input) = input else { return false };
                saved[index].actions = rest;
                inputs.push(input);
                true
            });
            if !playing.is_empty() {
                self.step(&playing, &inputs)?;
                playing.iter().zip(self.batch.outputs.drain(..)).for_each(|(&index, last)| reached[index] = Some(last));
            } else if time >= last_delay {
                break;
            }
        }
        Ok(())
    }
}
