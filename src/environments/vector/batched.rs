//! The copies of a vector environment that are one [`BatchEnvironment`].

use super::Outcome;
use super::diary::{Bookmark, Diary};
use super::umpire::{Umpire, without_panic};
use crate::Result;
use crate::checkpoint::Snapshot;
use crate::environments::batch::check_count;
use crate::environments::{Action, BatchEnvironment, EnvironmentFactory, Image, State};
use crate::error::ensure;
use crate::random::Random;

pub(super) struct Batched {
    batch: Box<dyn BatchEnvironment>,
    name: String,
    umpires: Vec<Umpire>,
    pub diaries: Vec<Diary>,
    /// What the last step came to.
    nexts: Vec<State>,
}

impl Batched {
    pub fn new(
        factory: &EnvironmentFactory,
        copies: usize,
        seed: u64,
        make: impl FnOnce() -> Result<Box<dyn BatchEnvironment>>,
    ) -> Result<Self> {
        Ok(Self {
            batch: without_panic(make).map_err(|error| error.context(factory.name()))?,
            name: factory.name().to_owned(),
            umpires: (0..copies).map(|copy| Umpire::new(factory, copy)).collect(),
            diaries: (0..copies).map(|copy| Diary::new(copy, seed)).collect(),
            nexts: Vec::new(),
        })
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut dyn BatchEnvironment) -> Result<T>) -> Result<T> {
        without_panic(|| call(&mut *self.batch)).map_err(|error| {
            match self.batch.failed_env().and_then(|copy| self.umpires.get(copy)) {
                Some(umpire) => umpire.locate(error),
                None => error.context(&self.name),
            }
        })
    }

    fn begin(&mut self, copy: usize) -> u64 {
        let seed = self.diaries[copy].begin();
        self.umpires[copy].begin(seed);
        seed
    }

    fn deliver(&mut self, copy: usize) -> Result<()> {
        let set = |name: &str, value| without_panic(|| self.batch.set_parameter(copy, name, value));
        self.diaries[copy].deliver(set).map_err(|error| self.umpires[copy].locate(error))
    }

    /// The first states of these copies' next episodes.
    pub fn restart(&mut self, copies: impl IntoIterator<Item = usize>) -> Result<Vec<State>> {
        let begin = |copy| self.deliver(copy).map(|()| (copy, self.begin(copy)));
        let seeds = copies.into_iter().map(begin).collect::<Result<Vec<_>>>()?;
        let mut states = Vec::with_capacity(seeds.len());
        if !seeds.is_empty() {
            self.call(|batch| {
                batch.reset(&seeds, &mut states).and_then(|()| check_count("reset", &states, seeds.len()))
            })?;
        }
        seeds.iter().zip(&states).try_for_each(|(&(copy, _), state)| self.umpires[copy].check(state, true))?;
        Ok(states)
    }

    /// Leaves the states that the actions lead to in `nexts`. That of an idle copy is its new episode's first.
    fn play(&mut self, states: &[State], actions: &[Action]) -> Result<()> {
        for ((umpire, diary), action) in self.umpires.iter_mut().zip(&mut self.diaries).zip(actions) {
            diary.log(action);
            umpire.allow(action)?;
        }
        if self.batch.resets_on_next_step() {
            (0..states.len()).filter(|&copy| states[copy].idle).try_for_each(|copy| self.deliver(copy))?;
        }
        let mut nexts = std::mem::take(&mut self.nexts);
        nexts.clear();
        self.call(|batch| batch.step(actions, &mut nexts).and_then(|()| check_count("step", &nexts, actions.len())))?;
        for (copy, (state, next)) in states.iter().zip(&nexts).enumerate() {
            if state.idle {
                self.begin(copy);
                self.umpires[copy].check(next, true)?;
            } else {
                self.umpires[copy].score(next)?;
            }
        }
        self.nexts = nexts;
        Ok(())
    }

    /// Hands each of the `states` to `take`, with its outcome.
    pub fn step(
        &mut self,
        states: &mut [State],
        actions: &[Action],
        mut take: impl FnMut(&mut State, Outcome),
    ) -> Result<()> {
        self.play(states, actions)?;
        let ended = Vec::from_iter((0..states.len()).filter(|&copy| self.nexts[copy].done));
        let episodes = Vec::from_iter(ended.iter().map(|&copy| self.umpires[copy].episode));
        let firsts = match self.batch.resets_on_next_step() && ended.len() < states.len() {
            true => ended.iter().map(|&copy| self.nexts[copy].to_idle()).collect(),
            false => self.restart(ended)?,
        };
        let mut restarts = episodes.into_iter().zip(firsts);
        for ((state, action), next) in states.iter_mut().zip(actions).zip(self.nexts.drain(..)) {
            let restart = if next.done { restarts.next() } else { None };
            take(state, Outcome { action: action.clone(), next, restart });
        }
        Ok(())
    }

    pub fn render(&mut self) -> Result<Vec<Image>> {
        (0..self.umpires.len()).map(|copy| self.call(|batch| batch.render(copy))).collect()
    }

    pub fn bookmarks(&mut self) -> Result<Vec<Bookmark>> {
        let own_state =
            self.call(|batch| batch.saved_state().map(|state| Snapshot::of(state)?.to_bytes()).transpose())?;
        let marked = |(diary, umpire): (&Diary, &Umpire)| diary.bookmark(umpire.episode, own_state.is_some());
        let mut bookmarks = Vec::from_iter(self.diaries.iter().zip(&self.umpires).map(marked));
        bookmarks[0].own_state = own_state.unwrap_or_default();
        Ok(bookmarks)
    }

    /// Brings each copy back to its one of the `states`, or else to a new episode's first, and counts those that are new.
    pub fn resume(&mut self, bookmarks: &[Bookmark], states: &mut [State]) -> Result<usize> {
        let (all, own_state) = (0..states.len(), &bookmarks[0].own_state);
        self.diaries.iter_mut().zip(bookmarks).for_each(|(diary, bookmark)| diary.turn_to(bookmark));
        let firsts = self.restart(all.clone())?;
        if !own_state.is_empty()
            && self
                .call(|batch| {
                    batch.saved_state().map(|state| Snapshot::from_bytes(own_state)?.restore(state)).transpose()
                })?
                .is_some()
        {
            self.umpires.iter_mut().zip(bookmarks).for_each(|(umpire, bookmark)| umpire.episode = bookmark.episode);
            return Ok(0);
        }
        let reached = self.replay(firsts, bookmarks).unwrap_or_default();
        let is_lost = |&copy: &usize| {
            !reached
                .get(copy)
                .is_some_and(|state| bookmarks[copy].is_reached(self.umpires[copy].episode, state, &states[copy]))
        };
        let mut lost = Vec::from_iter(all.clone().filter(is_lost));
        // A simulator that resets its copies by itself can only be asked to start them all.
        let mut firsts = self.restart_past(&lost, bookmarks);
        if firsts.is_err() && lost.len() < all.len() {
            lost = all.collect();
            firsts = self.restart_past(&lost, bookmarks);
        }
        states.iter_mut().zip(reached).for_each(|(state, reached)| *state = reached);
        lost.iter().zip(firsts?).for_each(|(&copy, first)| states[copy] = first);
        Ok(lost.len())
    }

    fn restart_past(&mut self, copies: &[usize], bookmarks: &[Bookmark]) -> Result<Vec<State>> {
        copies.iter().for_each(|&copy| self.diaries[copy].turn_past(&bookmarks[copy]));
        self.restart_some(copies)
    }

    fn restart_some(&mut self, copies: &[usize]) -> Result<Vec<State>> {
        let is_possible = !self.batch.resets_on_next_step() || [0, self.umpires.len()].contains(&copies.len());
        ensure!(is_possible, "its environments can only start all together");
        self.restart(copies.iter().copied())
    }

    /// The copies step together, so each plays at random until it has just enough steps left for its own episode.
    fn replay(&mut self, mut states: Vec<State>, bookmarks: &[Bookmark]) -> Result<Vec<State>> {
        let (space, mut random) = (self.umpires[0].action_space.clone(), Random::new(0));
        let mut scripts = Vec::from_iter(bookmarks.iter().map(|bookmark| bookmark.actions(space.clone())));
        let lengths = Vec::from_iter(scripts.iter().map(|script| script.as_ref().map_or(0, ExactSizeIterator::len)));
        for steps_left in (0..lengths.iter().copied().max().unwrap_or(0)).rev() {
            let action = |copy: usize| {
                let scripted = scripts[copy].as_mut().filter(|_| lengths[copy] > steps_left).and_then(Iterator::next);
                scripted.unwrap_or_else(|| space.sample_legal(states[copy].legal_actions.as_deref(), &mut random))
            };
            let actions = Vec::from_iter((0..states.len()).map(action));
            self.play(&states, &actions)?;
            std::mem::swap(&mut states, &mut self.nexts);
            let due =
                Vec::from_iter((0..states.len()).filter(|&copy| lengths[copy] == steps_left || states[copy].done));
            due.iter().for_each(|&copy| self.diaries[copy].turn_to(&bookmarks[copy]));
            due.iter().zip(self.restart_some(&due)?).for_each(|(&copy, first)| states[copy] = first);
        }
        Ok(states)
    }
}
