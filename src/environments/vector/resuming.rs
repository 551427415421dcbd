//! What a checkpoint holds of a vector environment, and the way back from that to the middle of its episodes.

use std::sync::Arc;

use super::VectorEnvironment;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::batch::{Parameters, SavedEpisode};
use crate::environments::{Episode, State, StateList};
use crate::error::ensure;

#[derive(Clone, Default)]
struct EnvironmentSnapshot {
    /// The episodes that have been begun.
    episodes: u64,
    episode: Episode,
    actions: Vec<u32>,
    parameters: Parameters,
    /// From [`EnvBatch::save`](crate::environments::batch::EnvBatch::save). An environment that saves its own state needs no actions.
    own_state: Vec<u8>,
}

impl Checkpoint for EnvironmentSnapshot {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("episodes", &mut self.episodes)?;
        archive.value("episode", &mut self.episode)?;
        archive.vec("actions", &mut self.actions)?;
        archive.unless_default("parameters", &mut self.parameters)?;
        archive.vec("own_state", &mut self.own_state)
    }
}

/// An environment comes back to the middle of its episode by its [`saved_state`](crate::environments::Environment::saved_state), or
/// else by playing the episode's actions again. One that does not then give the same observation starts a new episode.
impl Checkpoint for VectorEnvironment {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let can_be_saved = !self.has_failed || self.abandoned_at.is_some();
        ensure!(can_be_saved, "one of the parallel environments has failed, so they cannot be saved or restored");
        let (mut states, mut parameters) = (self.states.clone(), (*self.envs.parameters).clone());
        let mut snapshots = match self.abandoned_at {
            _ if archive.is_loading() => vec![EnvironmentSnapshot::default(); states.len()],
            Some(episodes) => {
                // An episode that has a step and no action cannot be played again.
                let (episode, parameters) = (Episode { total_reward: 0.0, length: 1 }, parameters.clone());
                vec![EnvironmentSnapshot { episodes, episode, parameters, ..Default::default() }; states.len()]
            }
            None => self.snapshots()?,
        };
        archive.child("states", &mut StateList(states.iter_mut().collect()))?;
        archive.child("copies", snapshots.as_mut_slice())?;
        archive.unless_default("parameters", &mut parameters)?;
        if archive.is_loading() && !archive.is_model() {
            (self.has_failed, self.states, self.envs.parameters) = (true, states, Arc::new(parameters));
            self.resume(snapshots)?;
            self.has_failed = false;
        }
        Ok(())
    }
}

impl VectorEnvironment {
    fn snapshots(&mut self) -> Result<Vec<EnvironmentSnapshot>> {
        let own_states = self.envs.batch.call(|batch| batch.save(self.all.len()))?;
        let envs = self.envs.logs.iter().zip(&self.envs.batch.monitors).zip(own_states);
        Ok(Vec::from_iter(envs.map(|((log, monitor), own_state)| EnvironmentSnapshot {
            episodes: log.episodes,
            episode: monitor.episode,
            actions: if own_state.is_some() { Vec::new() } else { log.actions.clone() },
            parameters: (*log.parameters).clone(),
            own_state: own_state.unwrap_or_default(),
        })))
    }

    /// Brings each environment back to its one of the `states`, or else to a new episode.
    fn resume(&mut self, mut snapshots: Vec<EnvironmentSnapshot>) -> Result<()> {
        let reached = self.replay(&snapshots);
        let own_states = Vec::from_iter(snapshots.iter_mut().map(|snapshot| std::mem::take(&mut snapshot.own_state)));
        // An environment's own state is restored just after a reset, which is all that the replay has done to it.
        let restored = match own_states.iter().zip(&reached).any(|(own, first)| !own.is_empty() && first.is_some()) {
            true => self.envs.batch.call(|batch| batch.restore(&own_states))?,
            false => vec![false; reached.len()],
        };
        let mut lost = Vec::new();
        for (index, (snapshot, reached)) in snapshots.iter().zip(reached).enumerate() {
            let (episode, expected) = (&mut self.envs.batch.monitors[index].episode, &mut self.states[index]);
            match reached {
                _ if restored[index] => *episode = snapshot.episode,
                Some(state) if *episode == snapshot.episode && shows_same(&state, expected) => *expected = state,
                _ => lost.push(index),
            }
        }
        self.restarted = lost.len();
        let restarted = self.restart(&lost);
        if restarted.is_ok() || lost.len() == self.all.len() {
            return restarted;
        }
        // A simulator that resets its environments by itself can only be asked to start them all.
        self.envs.logs.iter_mut().zip(&snapshots).for_each(|(log, snapshot)| log.episodes = snapshot.episodes.max(1));
        self.restarted = self.all.len();
        self.restart(&self.all.clone())
    }

    /// An episode whose actions are not all in its snapshot is only begun.
    fn replay(&mut self, snapshots: &[EnvironmentSnapshot]) -> Vec<Option<State>> {
        let width = self.envs.batch.monitors[0].entries_per_step();
        let steps = |snapshot: &EnvironmentSnapshot| {
            let logged = (snapshot.actions.len() / width) as u64;
            if logged == snapshot.episode.length { logged } else { 0 }
        };
        let longest = snapshots.iter().map(steps).max().unwrap_or(0);
        self.envs.replay(Vec::from_iter(snapshots.iter().map(|snapshot| SavedEpisode {
            episodes: snapshot.episodes,
            actions: &snapshot.actions[..steps(snapshot) as usize * width],
            parameters: Arc::new(snapshot.parameters.clone()),
            delay: longest - steps(snapshot),
        })))
    }
}

fn shows_same(one: &State, other: &State) -> bool {
    (&one.observation, &one.legal_actions, one.idle) == (&other.observation, &other.legal_actions, other.idle)
}
