mod batched;
mod episode_log;
mod member;
mod members;
mod monitor;
mod player;
mod queue;
mod workers;

use std::iter::repeat_n;
use std::sync::Arc;

use batched::Batched;
use episode_log::{EnvironmentSnapshot, EpisodeLog, Parameters};
use members::{Members, Render, Repeat, Restart, Save};
pub(super) use monitor::without_panic;
pub(crate) use player::Player;
use serde::{Deserialize, Serialize};

use super::{Action, EnvironmentFactory, Image, State, StateList, States, Transition, Transitions};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::error::{ensure, ensure_within};

/// The result of a whole episode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// The sum of its raw rewards.
    pub total_reward: f64,
    /// Its number of steps.
    pub length: u64,
}

/// Parallel environments that step together, and start their next episodes by themselves.
///
/// An environment resets in the very step that ends its episode, so there are two views of a step: the
/// [`transitions`](Self::transitions), which end in the true final state, and the [`states`](Self::states) to act on
/// next. No transition joins two episodes.
///
/// ```
/// use autodidact::environments::{self, Action, VectorEnvironment};
///
/// let mut envs = VectorEnvironment::new(&environments::named("CartPole-v1")?, 4, 0)?;
/// while envs.finished().is_empty() {
///     envs.step(vec![Action::Discrete(0); 4])?;
/// }
/// assert!(envs.states().iter().any(|state| state.first));
/// # Ok::<(), autodidact::Error>(())
/// ```
#[doc(alias("VecEnv", "VectorEnv"))]
pub struct VectorEnvironment {
    copies: Copies,
    states: Vec<State>,
    transitions: Vec<Transition>,
    finished: Vec<Episode>,
    parameters: Parameters,
    failed: bool,
    restarted: usize,
    /// Set by [`abandon_episodes`](Self::abandon_episodes).
    abandoned: Option<EnvironmentSnapshot>,
}

enum Copies {
    Separate(Members),
    Together(Batched),
}

/// What came of one environment's step.
struct Outcome {
    action: Action,
    next: State,
    /// The episode that it ended, and the state that follows that.
    restart: Option<(Episode, State)>,
}

impl VectorEnvironment {
    /// The most environments that one vector environment holds.
    pub(crate) const MAX_COPIES: usize = 16_384;

    /// Environments that step one after another on this thread.
    pub fn new(factory: &EnvironmentFactory, copies: usize, seed: u64) -> Result<Self> {
        Self::with_threads(factory, copies, seed, 1)
    }

    /// Environments shared out among `threads` threads, of which this is one. Their number never changes a trajectory. A
    /// Gymnasium task gets so many Python processes, and a [`BatchEnvironment`](super::BatchEnvironment) steps on this thread.
    ///
    /// The first episode of the first environment starts from `seed` itself, and every other from a seed derived from it.
    pub fn with_threads(factory: &EnvironmentFactory, copies: usize, seed: u64, threads: usize) -> Result<Self> {
        ensure_within("n_envs", copies, 1..=Self::MAX_COPIES)?;
        let (copies, states) = match factory.batch().filter(|_| copies > 1) {
            Some(make) => {
                let mut batch = Batched::new(factory, copies, seed, || make(copies, threads.clamp(1, copies)))?;
                let states = batch.restart(0..copies)?;
                (Copies::Together(batch), states)
            }
            None => {
                let (mut members, mut states) = (Members::start(factory, copies, seed, threads)?, Vec::new());
                members.each(repeat_n(Restart, copies), |_, state| states.push(state))?;
                (Copies::Separate(members), states)
            }
        };
        let (transitions, finished, parameters) = Default::default();
        Ok(Self { copies, states, transitions, finished, parameters, failed: false, restarted: 0, abandoned: None })
    }

    /// The states to act on next, one for each environment. None of them is `done`.
    pub fn states(&self) -> &States {
        &self.states
    }

    /// Takes one action in each environment.
    pub fn step(&mut self, actions: impl AsRef<[Action]>) -> Result<&Transitions> {
        let actions = actions.as_ref();
        ensure!(!self.failed, "one of the parallel environments has failed, so they are out of step; make them anew");
        ensure!(
            actions.len() == self.states.len(),
            "{} environments were given {} actions",
            self.states.len(),
            actions.len()
        );
        self.transitions.clear();
        self.finished.clear();
        self.failed = true;
        let mut take = |state: &mut State, Outcome { action, mut next, restart }| {
            let upcoming = match restart {
                Some((episode, first)) => {
                    self.finished.push(episode);
                    first
                }
                None if state.idle => std::mem::replace(&mut next, State { first: false, done: true, ..state.clone() }),
                None => next.clone(),
            };
            self.transitions.push(Transition::new(std::mem::replace(state, upcoming), action, next));
        };
        match &mut self.copies {
            Copies::Separate(members) => {
                members.each(actions.iter().cloned(), |index, outcome| take(&mut self.states[index], outcome))?
            }
            Copies::Together(batch) => batch.step(&mut self.states, actions, take)?,
        }
        self.failed = false;
        Ok(&self.transitions)
    }

    /// Sends a value to every environment's [`set_parameter`](super::Environment::set_parameter). An episode that is under way keeps the values
    /// that it began with, and each environment takes the new one as it next resets. If no environment has yet acted in its episode, all start theirs
    /// again with it. There may be up to 100 names.
    pub fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        ensure!(value.is_finite(), "the parameter `{name}` must be a finite number, not {value}");
        let has_room = self.parameters.len() < 100 || self.parameters.contains_key(name);
        ensure!(has_room, "environments can be sent 100 parameters, and `{name}` is one more");
        if self.parameters.insert(name.to_owned(), value) == Some(value) {
            return Ok(());
        }
        self.send_parameters()?;
        if self.states.iter().all(|state| state.first && !state.idle) { self.start_again() } else { Ok(()) }
    }

    /// The value that was last sent under this name.
    pub fn parameter(&self, name: &str) -> Option<f64> {
        self.parameters.get(name).copied()
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&str, f64)> {
        self.parameters.iter().map(|(name, &value)| (name.as_str(), value))
    }

    fn send_parameters(&mut self) -> Result<()> {
        let parameters = Arc::new(self.parameters.clone());
        match &mut self.copies {
            Copies::Separate(members) => members.each(repeat_n(parameters, self.states.len()), |_, ()| {})?,
            Copies::Together(batch) => {
                batch.episode_logs.iter_mut().for_each(|episode_log| episode_log.send(Arc::clone(&parameters)))
            }
        }
        Ok(())
    }

    fn start_again(&mut self) -> Result<()> {
        let (count, had_failed) = (self.states.len(), std::mem::replace(&mut self.failed, true));
        match &mut self.copies {
            Copies::Separate(members) => {
                members.each(repeat_n(Repeat, count), |index, state| self.states[index] = state)?
            }
            Copies::Together(batch) => {
                batch.episode_logs.iter_mut().for_each(EpisodeLog::turn_back);
                self.states = batch.restart(0..count)?;
            }
        }
        self.failed = had_failed;
        Ok(())
    }

    /// A picture of each of the [`states`](Self::states).
    pub fn render(&mut self) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        match &mut self.copies {
            Copies::Separate(members) => {
                members.each(repeat_n(Render, self.states.len()), |_, image| images.push(image)).map(|()| images)
            }
            Copies::Together(batch) => batch.render(),
        }
    }

    /// The transitions of the last step, one for each environment.
    pub fn transitions(&self) -> &Transitions {
        &self.transitions
    }

    /// The episodes that ended in the last step.
    pub fn finished(&self) -> &[Episode] {
        &self.finished
    }

    /// Lets it be saved after a failure, without calling its environments. They start new episodes when they are restored.
    /// None has begun more episodes than one for each of the run's `steps`, and its first.
    pub(crate) fn abandon_episodes(&mut self, steps: u64) {
        self.abandoned = Some(EnvironmentSnapshot::abandoned(steps + 2, self.parameters.clone()));
    }

    /// How many environments had to start a new episode when they were restored from a checkpoint.
    pub fn restarted(&self) -> usize {
        self.restarted
    }
}

impl std::fmt::Debug for VectorEnvironment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("VectorEnvironment").field("copies", &self.states.len()).finish_non_exhaustive()
    }
}

/// An environment comes back to the middle of its episode by its [`saved_state`](super::Environment::saved_state), or else by
/// playing the episode's actions again. One that does not then give the same observation starts a new episode.
impl Checkpoint for VectorEnvironment {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        ensure!(
            !self.failed || self.abandoned.is_some(),
            "one of the parallel environments has failed, so they cannot be saved or restored"
        );
        let (count, mut states) = (self.states.len(), self.states.clone());
        let mut snapshots = vec![self.abandoned.clone().unwrap_or_default(); count];
        match &mut self.copies {
            _ if archive.is_loading() || self.abandoned.is_some() => {}
            Copies::Separate(members) => {
                members.each(repeat_n(Save, count), |index, snapshot| snapshots[index] = snapshot)?
            }
            Copies::Together(batch) => snapshots = batch.snapshots()?,
        }
        archive.child("states", &mut StateList(states.iter_mut().collect()))?;
        archive.child("copies", snapshots.as_mut_slice())?;
        archive.unless_default("parameters", &mut self.parameters)?;
        if archive.is_loading() && !archive.is_model() {
            (self.failed, self.restarted) = (true, 0);
            match &mut self.copies {
                Copies::Separate(members) => {
                    members.each(snapshots.into_iter().zip(states), |index, (state, is_exact)| {
                        self.states[index] = state;
                        self.restarted += usize::from(!is_exact);
                    })?
                }
                Copies::Together(batch) => {
                    self.restarted = batch.resume(&snapshots, &mut states)?;
                    self.states = states;
                }
            }
            self.send_parameters()?;
            self.failed = false;
        }
        Ok(())
    }
}
