//! Environments or games that are values of their own, as a batch.

use super::workers::{Pool, Queue, Workers};
use super::{Batch, BatchResult, at};
use crate::Result;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::environments::environment::no_parameter;
use crate::environments::{Action, Environment, Image, State};

/// One environment or one game of a batch.
pub(crate) trait Member: 'static {
    type Input: Clone + Send + Sync + 'static;
    type Output: Send + 'static;

    fn reset(&mut self, seed: u64) -> Result<Self::Output>;

    fn step(&mut self, input: &Self::Input) -> Result<Self::Output>;

    fn render(&mut self) -> Result<Image>;

    fn set_parameter(&mut self, name: &str, _value: f64) -> Result<()> {
        Err(no_parameter(name))
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        None
    }
}

impl<E: Environment + 'static> Member for E {
    type Input = Action;
    type Output = State;

    fn reset(&mut self, seed: u64) -> Result<State> {
        Environment::reset(self, seed)
    }

    #[inline]
    fn step(&mut self, action: &Action) -> Result<State> {
        Environment::step(self, action)
    }

    fn render(&mut self) -> Result<Image> {
        Environment::render(self)
    }

    fn set_parameter(&mut self, name: &str, value: f64) -> Result<()> {
        Environment::set_parameter(self, name, value)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        Environment::saved_state(self)
    }
}

/// The members of a pool of threads.
pub(crate) struct Separate<P>(P);

impl<M: Member> Separate<Workers<M>> {
    /// Each member stays on the thread that has made it.
    pub fn pinned(
        count: usize,
        threads: usize,
        make: impl Fn() -> Result<M> + Send + Sync + 'static,
    ) -> BatchResult<Box<dyn Batch<M::Input, M::Output>>> {
        Ok(Box::new(Self(Workers::start(count, threads, move |index| at(index, &make))?)))
    }
}

impl<M: Member + Send> Separate<Queue<M>> {
    /// Each member is stepped by whichever thread is free.
    pub fn movable(
        count: usize,
        threads: usize,
        make: impl Fn() -> Result<M> + Sync,
    ) -> BatchResult<Box<dyn Batch<M::Input, M::Output>>> {
        Ok(Box::new(Self(Queue::start(count, threads, |index| at(index, &make))?)))
    }
}

impl<M: Member, P: Pool<Item = M>> Batch<M::Input, M::Output> for Separate<P> {
    fn reset(&mut self, seeds: &[(usize, u64)], outputs: &mut Vec<M::Output>) -> BatchResult<()> {
        self.0.each(seeds.iter().map(|(index, seed)| (*index, seed)), |member, &seed| member.reset(seed), outputs)
    }

    fn step(&mut self, indices: &[usize], inputs: &[M::Input], outputs: &mut Vec<M::Output>) -> BatchResult<()> {
        self.0.each(indices.iter().copied().zip(inputs), M::step, outputs)
    }

    fn render(&mut self, index: usize) -> BatchResult<Image> {
        self.0.one(index, &(), |member, ()| member.render())
    }

    fn set_parameter(&mut self, index: usize, name: &str, value: f64) -> BatchResult<()> {
        self.0.one(index, &(name.to_owned(), value), |member, (name, value)| member.set_parameter(name, *value))
    }

    fn save(&mut self, snapshots: &mut [Option<Vec<u8>>]) -> BatchResult<()> {
        let save = |member: &mut M, _: &()| match member.saved_state() {
            Some(state) => Snapshot::of(state)?.to_bytes().map(Some),
            None => Ok(None),
        };
        let mut saved = Vec::new();
        self.0.each((0..snapshots.len()).map(|index| (index, &())), save, &mut saved)?;
        snapshots.swap_with_slice(&mut saved);
        Ok(())
    }

    fn restore(&mut self, snapshots: &[Vec<u8>]) -> BatchResult<Vec<bool>> {
        let mut restored = Vec::new();
        self.0.each(
            snapshots.iter().enumerate(),
            |member, bytes| restore(member.saved_state(), bytes),
            &mut restored,
        )?;
        Ok(restored)
    }
}

/// Says whether there was both a state and a snapshot to restore it from.
pub(super) fn restore(state: Option<&mut dyn Checkpoint>, snapshot: &[u8]) -> Result<bool> {
    match state {
        Some(state) if !snapshot.is_empty() => Snapshot::from_bytes(snapshot)?.restore(state).map(|()| true),
        _ => Ok(false),
    }
}
