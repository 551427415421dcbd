mod player;
mod queue;
mod workers;

pub(crate) use player::Player;
use queue::Queue;
use workers::Workers;

use super::{Action, Environment, EnvironmentFactory, State, States, Transition, Transitions};
use crate::Result;
use crate::error::{ensure, ensure_within};
use crate::random::derive_seed;

/// The result of a whole episode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Episode {
    /// The sum of its raw rewards.
    pub total_reward: f64,
    /// Its number of steps.
    pub length: u64,
}

/// Copies of an environment that step together, and start their next episodes by themselves.
///
/// A copy resets in the very step that ends its episode, so there are two views of a step: the
/// [`transitions`](Self::transitions), which end in the true final state, and the [`states`](Self::states) to act on
/// next. No transition joins two episodes.
///
/// ```
/// use autodidact::environments::{self, Action, VectorEnvironment};
///
/// let mut copies = VectorEnvironment::new(&environments::named("CartPole-v1")?, 4, 0)?;
/// while copies.finished().is_empty() {
///     copies.step(vec![Action::Discrete(0); 4])?;
/// }
/// assert!(copies.states().iter().any(|state| state.first));
/// # Ok::<(), autodidact::Error>(())
/// ```
pub struct VectorEnvironment {
    members: Members,
    states: Vec<State>,
    transitions: Vec<Transition>,
    finished: Vec<Episode>,
    failed: bool,
}

impl VectorEnvironment {
    /// The most copies that one vector environment holds.
    pub const MAX_COPIES: usize = 16_384;

    /// Copies that step one after another on this thread.
    pub fn new(factory: &EnvironmentFactory, copies: usize, seed: u64) -> Result<Self> {
        Self::with_threads(factory, copies, seed, 1)
    }

    /// Copies shared out among `threads` threads, of which this is one. Their number never changes a trajectory.
    ///
    /// The first episode of the first copy starts from `seed` itself, and every other from a seed derived from it.
    pub fn with_threads(factory: &EnvironmentFactory, copies: usize, seed: u64, threads: usize) -> Result<Self> {
        ensure_within("n_envs", copies, 1..=Self::MAX_COPIES)?;
        let mut members = Members::start(factory, copies, seed, threads)?;
        let mut states = Vec::with_capacity(copies);
        members.restart(|_, state| states.push(state))?;
        Ok(Self { members, states, transitions: Vec::new(), finished: Vec::new(), failed: false })
    }

    /// The states to act on next, one for each copy. None of them is `done`.
    pub fn states(&self) -> &States {
        &self.states
    }

    /// Takes one action in each copy.
    pub fn step(&mut self, actions: impl AsRef<[Action]>) -> Result<&Transitions> {
        let actions = actions.as_ref();
        ensure!(!self.failed, "a copy of this environment has failed, so the copies are out of step; make them anew");
        ensure!(
            actions.len() == self.states.len(),
            "{} copies were given {} actions",
            self.states.len(),
            actions.len()
        );
        self.transitions.clear();
        self.finished.clear();
        self.failed = true;
        self.members.step(actions, |index, Outcome { action, next, restart }| {
            let upcoming = match restart {
                Some((episode, first)) => {
                    self.finished.push(episode);
                    first
                }
                None => next.clone(),
            };
            let state = std::mem::replace(&mut self.states[index], upcoming);
            self.transitions.push(Transition::new(state, action, next));
        })?;
        self.failed = false;
        Ok(&self.transitions)
    }

    /// The transitions of the last step, one for each copy.
    pub fn transitions(&self) -> &Transitions {
        &self.transitions
    }

    /// The episodes that ended in the last step.
    pub fn finished(&self) -> &[Episode] {
        &self.finished
    }
}

impl std::fmt::Debug for VectorEnvironment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("VectorEnvironment").field("copies", &self.states.len()).finish_non_exhaustive()
    }
}

enum Members {
    Pinned(Workers<Member<Box<dyn Environment>>>),
    Movable(Queue<Member<Box<dyn Environment + Send>>>),
}

impl Members {
    fn start(factory: &EnvironmentFactory, copies: usize, seed: u64, threads: usize) -> Result<Self> {
        let threads = threads.clamp(1, copies);
        if let Some(make) = factory.movable().filter(|_| threads > 1) {
            return Queue::start(copies, threads, |index| Member::new(factory, index, seed, make)).map(Self::Movable);
        }
        let factory = factory.clone();
        Workers::start(copies, threads, move |index| Member::new(&factory, index, seed, || factory.make()))
            .map(Self::Pinned)
    }

    fn restart(&mut self, take: impl FnMut(usize, State)) -> Result<()> {
        match self {
            Self::Pinned(members) => members.each(std::iter::repeat(()), |member, ()| member.restart(), take),
            Self::Movable(members) => members.each(std::iter::repeat(()), |member, ()| member.restart(), take),
        }
    }

    fn step(&mut self, actions: &[Action], take: impl FnMut(usize, Outcome)) -> Result<()> {
        match self {
            Self::Pinned(members) => members.each(actions.iter().cloned(), Member::step, take),
            Self::Movable(members) => members.each(actions.iter().cloned(), Member::step, take),
        }
    }
}

/// One copy, with its own sequence of seeds.
struct Member<E> {
    player: Player<E>,
    index: usize,
    seed: u64,
    episodes: u64,
}

struct Outcome {
    action: Action,
    next: State,
    restart: Option<(Episode, State)>,
}

impl<E: Environment> Member<E> {
    fn new(factory: &EnvironmentFactory, index: usize, seed: u64, make: impl FnOnce() -> Result<E>) -> Result<Self> {
        Ok(Self { player: Player::new(factory, index, make)?, index, seed, episodes: 0 })
    }

    fn restart(&mut self) -> Result<State> {
        let seed = match (self.index, self.episodes) {
            (0, 0) => self.seed,
            (index, episode) => derive_seed(derive_seed(self.seed, "copy", index as u64), "episode", episode),
        };
        self.episodes += 1;
        self.player.reset(seed)
    }

    fn step(&mut self, action: Action) -> Result<Outcome> {
        let next = self.player.step(&action)?;
        let restart = if next.done { Some((self.player.episode(), self.restart()?)) } else { None };
        Ok(Outcome { action, next, restart })
    }
}
