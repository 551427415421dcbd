//! The seeds of one copy's episodes, and what brings it back to the middle of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Episode;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Space, State};
use crate::random::derive_seed;

/// The numbers in the longest log of actions, which then takes 16 MiB.
const MOST_LOGGED: usize = 1 << 22;

pub(super) type Parameters = BTreeMap<String, f64>;

pub(super) struct EpisodeLog {
    index: usize,
    seed: u64,
    /// The episodes that have been begun.
    episodes: u64,
    /// The actions of this episode: each choice, and then the bits of each axis. It stops growing at its limit.
    actions: Vec<u32>,
    /// Those that the copy has been given, and those that wait for its next episode.
    parameters: Arc<Parameters>,
    sent: Option<Arc<Parameters>>,
}

#[derive(Clone, Default)]
pub(super) struct EnvironmentSnapshot {
    episodes: u64,
    pub episode: Episode,
    actions: Vec<u32>,
    parameters: Parameters,
    /// A snapshot's bytes, from an environment that saves its own state. A batch's is in the environment snapshot of its first copy.
    pub own_state: Vec<u8>,
}

impl EpisodeLog {
    pub fn new(index: usize, seed: u64) -> Self {
        Self { index, seed, episodes: 0, actions: Vec::new(), parameters: Arc::default(), sent: None }
    }

    pub fn send(&mut self, parameters: Arc<Parameters>) {
        self.sent = Some(parameters);
    }

    /// Hands `set` each value that has been sent and is new. This comes just before an episode begins.
    pub fn deliver(&mut self, mut set: impl FnMut(&str, f64) -> Result<()>) -> Result<()> {
        let Some(sent) = self.sent.take() else { return Ok(()) };
        let mut new = sent.iter().filter(|&(name, value)| self.parameters.get(name) != Some(value));
        new.try_for_each(|(name, &value)| set(name, value))?;
        self.parameters = sent;
        Ok(())
    }

    /// Makes the present episode the next to begin.
    pub fn turn_back(&mut self) {
        self.episodes = self.episodes.saturating_sub(1);
    }

    /// Gives the new episode's seed.
    pub fn begin(&mut self) -> u64 {
        let seed = match (self.index, self.episodes) {
            (0, 0) => self.seed,
            (index, episode) => derive_seed(derive_seed(self.seed, "copy", index as u64), "episode", episode),
        };
        self.episodes += 1;
        self.actions.clear();
        seed
    }

    #[inline]
    pub fn log(&mut self, action: &Action) {
        if self.actions.len() < MOST_LOGGED {
            self.actions.extend(action.choices().iter().map(|&choice| choice as u32));
            self.actions.extend(action.axes().iter().map(|value| value.to_bits()));
        }
    }

    /// One that has no actions if the state is saved otherwise.
    pub fn snapshot(&self, episode: Episode, is_saved: bool) -> EnvironmentSnapshot {
        let actions = if is_saved { Vec::new() } else { self.actions.clone() };
        EnvironmentSnapshot {
            episodes: self.episodes,
            episode,
            actions,
            parameters: (*self.parameters).clone(),
            own_state: Vec::new(),
        }
    }

    /// Makes the snapshot's episode the next to begin.
    pub fn turn_to(&mut self, snapshot: &EnvironmentSnapshot) {
        self.episodes = snapshot.episodes.saturating_sub(1);
        self.send(snapshot.parameters.clone().into());
    }

    /// Makes the one after it the next.
    pub fn turn_past(&mut self, snapshot: &EnvironmentSnapshot) {
        self.episodes = snapshot.episodes.max(1);
    }
}

impl EnvironmentSnapshot {
    /// Of an episode that cannot be played again, since it has a step and no action.
    pub fn abandoned(episodes: u64, parameters: Parameters) -> Self {
        Self { episodes, episode: Episode { total_reward: 0.0, length: 1 }, parameters, ..Self::default() }
    }

    /// The episode's actions, if they are all here.
    pub fn actions(&self, space: Space) -> Option<impl ExactSizeIterator<Item = Action>> {
        let actions = self.actions.chunks_exact(space.choice_sizes().count() + space.axes());
        (actions.len() as u64 == self.episode.length).then_some(actions.map(move |numbers| {
            let (choices, axes) = numbers.split_at(numbers.len() - space.axes());
            space.action(choices.iter().map(|&choice| choice as usize), axes.iter().copied().map(f32::from_bits))
        }))
    }

    /// Whether playing them again has come to where it did before.
    pub fn is_reached(&self, episode: Episode, state: &State, expected: &State) -> bool {
        let [found, expected] = [state, expected].map(|state| (&state.observation, &state.legal_actions, state.idle));
        episode == self.episode && !state.done && found == expected
    }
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
