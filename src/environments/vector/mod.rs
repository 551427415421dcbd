//! Parallel environments that start their next episodes by themselves.

mod resuming;

use std::sync::Arc;

use super::batch::{EpisodeMonitor, Monitored, Resumable};
use super::{Action, EnvironmentFactory, Episode, Image, State, States, Transition, Transitions};
use crate::Result;
use crate::error::{ensure, ensure_within};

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
#[derive(derive_more::Debug)]
#[debug("VectorEnvironment {{ environments: {}, .. }}", states.len())]
pub struct VectorEnvironment {
    envs: Resumable<EpisodeMonitor>,
    /// The index of every environment.
    all: Vec<usize>,
    resets_on_next_step: bool,
    states: Vec<State>,
    transitions: Vec<Transition>,
    finished: Vec<Episode>,
    has_failed: bool,
    restarted: usize,
    /// Set by [`abandon_episodes`](Self::abandon_episodes) to more episodes than any environment has begun.
    abandoned_at: Option<u64>,
}

impl VectorEnvironment {
    pub(crate) const MAX_ENVS: usize = 16_384;

    /// Environments that step one after another on this thread.
    pub fn new(factory: &EnvironmentFactory, count: usize, seed: u64) -> Result<Self> {
        Self::with_threads(factory, count, seed, 1)
    }

    /// Environments shared out among `threads` threads, of which this is one. Their number never changes a trajectory. A
    /// Gymnasium task gets so many Python processes, and a [`BatchEnvironment`](super::BatchEnvironment) steps on this thread.
    ///
    /// The first episode of the first environment starts from `seed` itself, and every other from a seed derived from it.
    pub fn with_threads(factory: &EnvironmentFactory, count: usize, seed: u64, threads: usize) -> Result<Self> {
        ensure_within("n_envs", count, 1..=Self::MAX_ENVS)?;
        let mut batch = Monitored::environments(factory, 0..count, threads)?;
        let mut vector = Self {
            resets_on_next_step: batch.call(|batch| Ok(batch.resets_on_next_step()))?,
            envs: Resumable::new(batch, seed),
            all: (0..count).collect(),
            states: Vec::new(),
            transitions: Vec::new(),
            finished: Vec::new(),
            has_failed: false,
            restarted: 0,
            abandoned_at: None,
        };
        vector.envs.restart(&vector.all)?;
        vector.states.append(&mut vector.envs.batch.outputs);
        Ok(vector)
    }

    /// Starts the next episode of each of these environments.
    fn restart(&mut self, indices: &[usize]) -> Result<()> {
        self.envs.restart(indices)?;
        indices.iter().zip(self.envs.batch.outputs.drain(..)).for_each(|(&index, first)| self.states[index] = first);
        Ok(())
    }

    /// The states to act on next, one for each environment. None of them is `done`.
    pub fn states(&self) -> &States {
        &self.states
    }

    /// Takes one action in each environment.
    pub fn step(&mut self, actions: impl AsRef<[Action]>) -> Result<&Transitions> {
        let (actions, count) = (actions.as_ref(), self.states.len());
        let is_in_step = !self.has_failed;
        ensure!(is_in_step, "one of the parallel environments has failed, so they are out of step; make them anew");
        ensure!(actions.len() == count, "{count} environments were given {} actions", actions.len());
        self.transitions.clear();
        self.finished.clear();
        self.has_failed = true;
        if self.resets_on_next_step {
            let mut idle = self.all.iter().filter(|&&index| self.states[index].idle);
            idle.try_for_each(|&index| self.envs.expect_autoreset(index))?;
        }
        self.envs.step(&self.all, actions)?;
        let Monitored { outputs, monitors, .. } = &mut self.envs.batch;
        let mut ended = Vec::new();
        for (index, ((state, action), next)) in self.states.iter_mut().zip(actions).zip(outputs.drain(..)).enumerate() {
            if next.done {
                ended.push(index);
                self.finished.push(monitors[index].episode);
            }
            let (upcoming, next) = match state.idle {
                true => (next, State { first: false, done: true, ..state.clone() }),
                false if next.done && self.resets_on_next_step => (next.to_idle(), next),
                false => (next.clone(), next),
            };
            self.transitions.push(Transition::new(std::mem::replace(state, upcoming), action.clone(), next));
        }
        if !ended.is_empty() && (!self.resets_on_next_step || ended.len() == self.all.len()) {
            self.restart(&ended)?;
        }
        self.has_failed = false;
        Ok(&self.transitions)
    }

    /// Sends a value to every environment's [`set_parameter`](super::Environment::set_parameter). An episode that is under way keeps the values
    /// that it began with, and each environment takes the new one as it next resets. If no environment has yet acted in its episode, all start theirs
    /// again with it. There may be up to 100 names.
    pub fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        ensure!(value.is_finite(), "the parameter `{name}` must be a finite number, not {value}");
        let has_room = self.envs.parameters.len() < 100 || self.parameter(name).is_some();
        ensure!(has_room, "environments can be sent 100 parameters, and `{name}` is one more");
        if self.parameter(name) == Some(value) {
            return Ok(());
        }
        Arc::make_mut(&mut self.envs.parameters).insert(name.to_owned(), value);
        if self.states.iter().all(|state| state.first && !state.idle) {
            self.envs.logs.iter_mut().for_each(|log| log.episodes = log.episodes.saturating_sub(1));
            self.restart(&self.all.clone()).inspect_err(|_| self.has_failed = true)?;
        }
        Ok(())
    }

    /// The value that was last sent under this name.
    pub fn parameter(&self, name: &str) -> Option<f64> {
        self.envs.parameters.get(name).copied()
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&str, f64)> {
        self.envs.parameters.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// A picture of each of the [`states`](Self::states).
    pub fn render(&mut self) -> Result<Vec<Image>> {
        self.all.iter().map(|&index| self.envs.batch.render(index)).collect()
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
        self.abandoned_at = Some(steps + 2);
    }

    /// How many environments had to start a new episode when they were restored from a checkpoint.
    pub fn restarted(&self) -> usize {
        self.restarted
    }
}
