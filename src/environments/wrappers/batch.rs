//! Wrappers around a whole batch, so that it still steps in one call.

use std::sync::Arc;

use super::Wrapper;
use crate::environments::batch::{BatchResult, EnvBatch, at, without_panic};
use crate::environments::{Action, Environment, Image, Space, State, Task};
use crate::{Error, Result};

/// Puts wrappers around an environment.
pub(crate) type Wrap = dyn Fn(Box<dyn Environment>) -> Result<Box<dyn Environment>> + Send + Sync;

/// It is given the number of environments, and the threads or processes that they may use.
pub(crate) type MakeBatch<I = Action, O = State> =
    dyn Fn(usize, usize) -> BatchResult<Box<dyn EnvBatch<I, O>>> + Send + Sync;

/// Makes a task's parallel environments together.
#[derive(Clone)]
pub(crate) struct BatchFactory {
    pub make: Arc<MakeBatch>,
    pub takes: BatchWrappers,
    pub kind: BatchKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BatchKind {
    /// Any of its environments can be stepped alone.
    Separate,
    /// It is one simulator, which steps all its environments at once.
    Vector,
    /// It is such a simulator, and is reset from its first seed alone, as most of Gymnasium's vector environments are.
    VectorWithOneSeed,
}

/// The wrappers that can go around a batch. Any other goes around each of as many single environments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BatchWrappers {
    None,
    /// A repeat can end early in one environment, which must then wait while the others step.
    WithoutRepeats,
    All,
}

impl BatchFactory {
    /// Makes batches of `task` with `wrap` around each environment, if that can be done.
    pub fn wrapped(self, task: &Task, wrap: Arc<Wrap>) -> Option<Self> {
        let spaces = [task.observation_space.clone(), task.action_space.clone()];
        let stack = move || {
            let stand_in = Box::new(StandIn { spaces: spaces.clone(), was_called: false });
            without_panic(|| wrap(stand_in)).ok()?.into_wrappers()
        };
        match self.takes {
            BatchWrappers::None => return None,
            BatchWrappers::WithoutRepeats if stack()?.iter().any(|wrapper| wrapper.repeats()) => return None,
            _ => stack()?,
        };
        let make = move |count, threads| {
            let unlike = || Error::invalid("its instances have different wrappers; give them all the same");
            let mut stacks =
                (0..count).map(|_| stack().map(Vec::into_iter)).collect::<Option<Vec<_>>>().ok_or_else(unlike)?;
            let mut batch = (self.make)(count, threads)?;
            while stacks.iter().any(|stack| stack.len() > 0) {
                let wrappers = stacks.iter_mut().map(Iterator::next).collect::<Option<_>>().ok_or_else(unlike)?;
                batch = Box::new(WrappedBatch { inner: batch, wrappers, inner_states: Vec::new() });
            }
            Ok(batch)
        };
        Some(Self { make: Arc::new(make), ..self })
    }
}

/// Has a batch's spaces, for wrappers to be made around.
struct StandIn {
    spaces: [Space; 2],
    /// Whether it was asked for something that only a real environment can do.
    was_called: bool,
}

impl StandIn {
    fn refuse<T>(&mut self) -> Result<T> {
        self.was_called = true;
        Err(Error::invalid("a stand-in has only spaces"))
    }
}

impl Environment for StandIn {
    fn observation_space(&self) -> Space {
        self.spaces[0].clone()
    }

    fn action_space(&self) -> Space {
        self.spaces[1].clone()
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.refuse()
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.refuse()
    }

    fn set_parameter(&mut self, _: &str, _: f64) -> Result<()> {
        self.refuse()
    }

    fn into_wrappers(self: Box<Self>) -> Option<Vec<Box<dyn Wrapper>>> {
        (!self.was_called).then(Vec::new)
    }
}

/// A batch with one wrapper around each environment. It saves no state, since its episodes are played again to resume.
struct WrappedBatch {
    inner: Box<dyn EnvBatch>,
    wrappers: Vec<Box<dyn Wrapper>>,
    inner_states: Vec<State>,
}

impl EnvBatch for WrappedBatch {
    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> BatchResult<()> {
        seeds.iter().for_each(|&(index, seed)| self.wrappers[index].begin(seed));
        self.inner_states.clear();
        self.inner.reset(seeds, &mut self.inner_states)?;
        for (&(index, _), state) in seeds.iter().zip(self.inner_states.drain(..)) {
            states.push(at(index, || self.wrappers[index].observe(state))?);
        }
        Ok(())
    }

    fn step(&mut self, indices: &[usize], actions: &[Action], states: &mut Vec<State>) -> BatchResult<()> {
        let act = |(&index, action): (&usize, &Action)| {
            at(index, || Ok(self.wrappers[index].act(action)?.unwrap_or_else(|| action.clone())))
        };
        let mut actions = indices.iter().zip(actions).map(act).collect::<BatchResult<Vec<_>>>()?;
        let (mut stepping, mut finished) = (indices.to_vec(), vec![None; self.wrappers.len()]);
        while !stepping.is_empty() {
            self.inner_states.clear();
            self.inner.step(&stepping, &actions, &mut self.inner_states)?;
            let stepped = std::mem::take(&mut stepping).into_iter().zip(std::mem::take(&mut actions));
            for ((index, action), state) in stepped.zip(self.inner_states.drain(..)) {
                finished[index] = at(index, || self.wrappers[index].finish_step(&action, state))?;
                if finished[index].is_none() {
                    stepping.push(index);
                    actions.push(action);
                }
            }
        }
        states.extend(finished.into_iter().flatten());
        Ok(())
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.inner.render(index)
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        self.inner.set_parameter(index, name, value)
    }
}
