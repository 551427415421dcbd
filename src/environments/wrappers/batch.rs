//! Wrappers around a whole batch, so that it still steps in one call.

use std::sync::Arc;

use super::Wrapper;
use crate::environments::batch::{Batch, BatchResult, at, without_panic};
use crate::environments::factory::MakeBatch;
use crate::environments::{Action, Environment, Image, Space, State, Task};
use crate::random::Random;
use crate::{Error, Result};

/// The steps of random play in which a task must show an action mask, to be taken for one that has masks.
const MASK_PROBE_STEPS: usize = 20;

/// Puts wrappers around an environment.
pub(crate) type Wrap = dyn Fn(Box<dyn Environment>) -> Result<Box<dyn Environment>> + Send + Sync;

/// Makes batches of `task` with `wrap` around each environment, if that can be done. `sample` is one such environment.
pub(crate) fn around_batch(
    make: Arc<MakeBatch>,
    task: &Task,
    wrap: Arc<Wrap>,
    sample: &mut impl Environment,
) -> Option<Arc<MakeBatch>> {
    let spaces = [task.observation_space.clone(), task.action_space.clone()];
    let stack = move || {
        without_panic(|| wrap(Box::new(StandIn { spaces: spaces.clone(), was_called: false }))).ok()?.into_wrappers()
    };
    // A mask can end a repeat in mid-episode, and an environment of a simulator that steps them all cannot wait for the others.
    if stack()?.iter().any(|wrapper| wrapper.repeats()) && without_panic(|| shows_masks(sample)).unwrap_or(true) {
        return None;
    }
    Some(Arc::new(move |count, threads| {
        let unlike = || Error::invalid("its instances have different wrappers; give them all the same");
        let mut stacks =
            (0..count).map(|_| stack().map(Vec::into_iter)).collect::<Option<Vec<_>>>().ok_or_else(unlike)?;
        let mut batch = make(count, threads)?;
        while stacks.iter().any(|stack| stack.len() > 0) {
            let wrappers = stacks.iter_mut().map(Iterator::next).collect::<Option<_>>().ok_or_else(unlike)?;
            batch = Box::new(WrappedBatch { inner: batch, wrappers, inner_states: Vec::new() });
        }
        Ok(batch)
    }))
}

fn shows_masks(sample: &mut impl Environment) -> Result<bool> {
    let (space, mut random) = (sample.action_space(), Random::new(0));
    if space.flags() == 0 {
        return Ok(false);
    }
    let mut state = sample.reset(0)?;
    for _ in 0..MASK_PROBE_STEPS {
        if state.done || state.legal_actions.is_some() {
            break;
        }
        state = sample.step(&space.sample(&mut random))?;
    }
    Ok(state.legal_actions.is_some())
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
    inner: Box<dyn Batch>,
    wrappers: Vec<Box<dyn Wrapper>>,
    inner_states: Vec<State>,
}

impl Batch for WrappedBatch {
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
