//! The copies of a vector environment, on their threads.

use std::sync::Arc;

use super::Outcome;
use super::episode_log::{EnvironmentSnapshot, Parameters};
use super::member::Member;
use super::queue::Queue;
use super::workers::Workers;
use crate::Result;
use crate::environments::{Action, Environment, EnvironmentFactory, Image, State};

pub(super) enum Members {
    Pinned(Workers<Member<Box<dyn Environment>>>),
    Movable(Queue<Member<Box<dyn Environment + Send>>>),
}

impl Members {
    pub fn start(factory: &EnvironmentFactory, copies: usize, seed: u64, threads: usize) -> Result<Self> {
        let threads = threads.clamp(1, copies);
        if let Some(make) = factory.movable().filter(|_| threads > 1) {
            return Queue::start(copies, threads, |index| Member::new(factory, index, seed, make)).map(Self::Movable);
        }
        let factory = factory.clone();
        Workers::start(copies, threads, move |index| Member::new(&factory, index, seed, || factory.make()))
            .map(Self::Pinned)
    }

    /// Works on each member with its input, and hands the results to `take` in the order of the members.
    pub fn each<W: Work>(
        &mut self,
        inputs: impl Iterator<Item = W> + Clone + Send,
        take: impl FnMut(usize, W::Output),
    ) -> Result<()> {
        match self {
            Self::Pinned(members) => members.each(inputs, W::apply, take),
            Self::Movable(members) => members.each(inputs, W::apply, take),
        }
    }
}

/// What can be asked of a member, whichever thread it is on.
pub(super) trait Work: Send + Sized + 'static {
    type Output: Send + 'static;

    fn apply<E: Environment>(member: &mut Member<E>, input: Self) -> Result<Self::Output>;
}

#[derive(Clone)]
pub(super) struct Restart;

/// Starts the present episode again.
#[derive(Clone)]
pub(super) struct Repeat;

#[derive(Clone)]
pub(super) struct Save;

#[derive(Clone)]
pub(super) struct Render;

macro_rules! work {
    ($($input:ty => $output:ty, |$member:ident, $value:pat_param| $body:expr;)*) => {$(
        impl Work for $input {
            type Output = $output;

            fn apply<E: Environment>($member: &mut Member<E>, $value: Self) -> Result<$output> {
                $body
            }
        }
    )*};
}

work! {
    Restart => State, |member, _| member.restart();
    Repeat => State, |member, _| {
        member.episode_log.turn_back();
        member.restart()
    };
    Arc<Parameters> => (), |member, parameters| {
        member.episode_log.send(parameters);
        Ok(())
    };
    Action => Outcome, |member, action| member.step(action);
    Render => Image, |member, _| member.render();
    Save => EnvironmentSnapshot, |member, _| member.snapshot();
    (EnvironmentSnapshot, State) => (State, bool), |member, saved| member.resume(saved);
}
