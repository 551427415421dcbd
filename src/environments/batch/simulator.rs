//! Simulators that step many environments in one call.

use ndarray::ArrayView2;

use super::separate::{restore, save};
use super::{BatchResult, EnvBatch, Failure, at, without_panic};
use crate::checkpoint::Checkpoint;
use crate::environments::environment::{no_goals, no_parameter, no_pictures};
use crate::environments::{Action, Environment, GoalOutcome, Goals, Image, Space, State};
use crate::{Error, Result};

/// A vectorised simulator: many parallel environments behind one call. [`EnvironmentFactory::batched`] makes a task of it.
///
/// Each environment keeps to the contract of an [`Environment`], so its episode depends on its own seed and actions alone. An environment whose
/// state is `done` is reset before the next step. Both methods are given an empty buffer, and add their states to it in order.
///
/// ```
/// use autodidact::environments::{Action, BatchEnvironment, EnvironmentFactory, Space, State, VectorEnvironment};
///
/// /// Each one walks along a line, and is done at 3.
/// struct Walkers(Vec<f32>);
///
/// impl BatchEnvironment for Walkers {
///     fn observation_space(&self) -> Space { Space::vector(1) }
///     fn action_space(&self) -> Space { Space::discrete(2) }
///
///     fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> autodidact::Result<()> {
///         for &(index, _seed) in seeds {
///             self.0[index] = 0.0;
///             states.push(State::first([0.0]));
///         }
///         Ok(())
///     }
///
///     fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> autodidact::Result<()> {
///         for (place, action) in self.0.iter_mut().zip(actions) {
///             *place += action.discrete()? as f32;
///             states.push(if *place == 3.0 { State::terminal([3.0], 1.0) } else { State::running([*place], 0.0) });
///         }
///         Ok(())
///     }
/// }
///
/// let task = EnvironmentFactory::batched("Walkers", |envs| Ok(Walkers(vec![0.0; envs])))?;
/// let mut envs = VectorEnvironment::new(&task, 1000, 0)?;
/// assert_eq!(envs.step(vec![Action::Discrete(1); 1000])?.len(), 1000);
/// # Ok::<(), autodidact::Error>(())
/// ```
///
/// [`EnvironmentFactory::batched`]: crate::environments::EnvironmentFactory::batched
pub trait BatchEnvironment {
    /// The observations that each environment gives.
    fn observation_space(&self) -> Space;

    /// The actions that each environment takes.
    fn action_space(&self) -> Space;

    /// Starts an episode in each of these environments from its seed, and adds a [`State::first`] for each. The others stay as they are.
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()>;

    /// Takes an action in every environment, and adds the state that each comes to.
    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()>;

    /// Whether it has next-step autoreset, as EnvPool does: the step after an environment's last ignores its action, and gives a
    /// [`State::first`]. Agents learn nothing from that step. `reset` is then asked only for all the environments at once.
    fn resets_on_next_step(&self) -> bool {
        false
    }

    /// The environment that the last error came from, if that is known. The error's message then names it.
    fn failed_env(&self) -> Option<usize> {
        None
    }

    /// As [`Environment::render`], for one environment.
    fn render(&mut self, index: usize) -> Result<Image> {
        let _ = index;
        Err(no_pictures())
    }

    /// As [`Environment::goal_rewards`].
    fn goal_rewards(&mut self, achieved: ArrayView2<f32>, desired: ArrayView2<f32>) -> Result<Vec<f32>> {
        let _ = (achieved, desired);
        Err(no_goals())
    }

    /// As [`Environment::goal_outcomes`].
    fn goal_outcomes(
        &mut self,
        achieved: ArrayView2<f32>,
        desired: ArrayView2<f32>,
        attachments: &[&[u8]],
    ) -> Result<Vec<GoalOutcome>> {
        let _ = attachments;
        self.goal_rewards(achieved, desired).map(GoalOutcome::of_rewards)
    }

    /// As [`Environment::set_parameter`], for one environment.
    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> Result<()> {
        let _ = (index, value);
        Err(no_parameter(name))
    }

    /// As [`Environment::saved_state`], for all the environments together.
    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        None
    }
}

fn check_count(method: &str, states: &[State], count: usize) -> Result<()> {
    match states.len() {
        given if given == count => Ok(()),
        given => Err(Error::environment(format!("`{method}` gave {given} states for a batch of {count}"))),
    }
}

/// A simulator, as a batch for [`Lockstep`](super::Lockstep) to step whole.
pub(crate) struct Simulator<B>(pub B);

impl<B: BatchEnvironment> Simulator<B> {
    fn call<T>(&mut self, call: impl FnOnce(&mut B) -> Result<T>) -> BatchResult<T> {
        without_panic(|| call(&mut self.0)).map_err(|error| Failure { index: self.0.failed_env(), error })
    }
}

impl<B: BatchEnvironment> EnvBatch for Simulator<B> {
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> BatchResult<()> {
        self.call(|simulator| simulator.reset(seeds, states).and_then(|()| check_count("reset", states, seeds.len())))
    }

    fn step(&mut self, _: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        self.call(|simulator| simulator.step(actions, states).and_then(|()| check_count("step", states, actions.len())))
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.call(|simulator| simulator.render(index))
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        at(index, || self.0.set_parameter(index, name, value))
    }

    fn resets_on_next_step(&self) -> bool {
        self.0.resets_on_next_step()
    }

    fn save(&mut self, count: usize) -> BatchResult<Vec<Option<Vec<u8>>>> {
        let whole = self.call(|simulator| save(simulator.saved_state()))?;
        let mut snapshots = vec![whole.as_ref().map(|_| Vec::new()); count];
        snapshots[0] = whole;
        Ok(snapshots)
    }

    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        let is_restored = self.call(|simulator| restore(simulator.saved_state(), &snapshots[0]))?;
        Ok(vec![is_restored; snapshots.len()])
    }
}

/// A batch of one, as an [`Environment`].
pub(crate) struct Single<B>(pub B);

fn only_state(method: &str, call: impl FnOnce(&mut Vec<State>) -> Result<()>) -> Result<State> {
    let mut states = Vec::with_capacity(1);
    call(&mut states)?;
    check_count(method, &states, 1).map(|()| states.remove(0))
}

impl<B: BatchEnvironment> Environment for Single<B> {
    fn observation_space(&self) -> Space {
        self.0.observation_space()
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        only_state("reset", |states| self.0.reset(&[(0, seed)], states))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        only_state("step", |states| self.0.step(std::slice::from_ref(action), states))
    }

    fn render(&mut self) -> Result<Image> {
        self.0.render(0)
    }

    fn goal_rewards(&mut self, achieved: Goals, desired: Goals) -> Result<Vec<f32>> {
        self.0.goal_rewards(achieved, desired)
    }

    fn goal_outcomes(&mut self, achieved: Goals, desired: Goals, attachments: &[&[u8]]) -> Result<Vec<GoalOutcome>> {
        self.0.goal_outcomes(achieved, desired, attachments)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        self.0.set_parameter(0, name, value)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        self.0.saved_state()
    }
}
