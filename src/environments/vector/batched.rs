//! The copies of a vector environment that are one [`BatchEnvironment`].

use super::Outcome;
use super::episode_log::{EnvironmentSnapshot, EpisodeLog};
use super::monitor::{EpisodeMonitor, without_panic};
use crate::Result;
use crate::checkpoint::Snapshot;
use crate::environments::batch::check_count;
use crate::environments::{Action, BatchEnvironment, EnvironmentFactory, Image, State};
use crate::error::ensure;
use crate::random::Random;

pub(super) struct Batched {
    batch: Box<dyn BatchEnvironment>,
    name: String,
    monitors: Vec<EpisodeMonitor>,
    pub episode_logs: Vec<EpisodeLog>,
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
            monitors: (0..copies).map(|copy| EpisodeMonitor::new(factory, copy)).collect(),
            episode_logs: (0..copies).map(|copy| EpisodeLog::new(copy, seed)).collect(),
            nexts: Vec::new(),
        })
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut dyn BatchEnvironment) -> Result<T>) -> Result<T> {
        without_panic(|| call(&mut *self.batch)).map_err(|error| {
            match self.batch.failed_env().and_then(|copy| self.monitors.get(copy)) {
                Some(monitor) => monitor.locate(error),
                None => error.context(&self.name),
            }
        })
    }

    fn begin(&mut self, copy: usize) -> u64 {
        let seed = self.episode_logs[copy].begin();
        self.monitors[copy].begin(seed);
        seed
    }

    fn deliver(&mut self, copy: usize) -> Result<()> {
        let set = |name: &str, value| without_panic(|| self.batch.set_parameter(copy, name, value));
        self.episode_logs[copy].deliver(set).map_err(|error| self.monitors[copy].locate(error))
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
        seeds.iter().zip(&states).try_for_each(|(&(copy, _), state)| self.monitors[copy].check(state, true))?;
        Ok(states)
    }

    /// Leaves the states that the actions lead to in `nexts`. That of an idle copy is its new episode's first.
    fn play(&mut self, states: &[State], actions: &[Action]) -> Result<()> {
        for ((monitor, episode_log), action) in self.monitors.iter_mut().zip(&mut self.episode_logs).zip(actions) {
            episode_log.log(action);
            monitor.allow(action)?;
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
                self.monitors[copy].check(next, true)?;
            } else {
                self.monitors[copy].score(next)?;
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
        let episodes = Vec::from_iter(ended.iter().map(|&copy| self.monitors[copy].episode));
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
        (0..self.monitors.len()).map(|copy| self.call(|batch| batch.render(copy))).collect()
    }

    pub fn snapshots(&mut self) -> Result<Vec<EnvironmentSnapshot>> {
        let own_state =
            self.call(|batch| batch.saved_state().map(|state| Snapshot::of(state)?.to_bytes()).transpose())?;
        let marked = |(episode_log, monitor): (&EpisodeLog, &EpisodeMonitor)| {
            episode_log.snapshot(monitor.episode, own_state.is_some())
        };
        let mut snapshots = Vec::from_iter(self.episode_logs.iter().zip(&self.monitors).map(marked));
        snapshots[0].own_state = own_state.unwrap_or_default();
        Ok(snapshots)
    }

    /// Brings each copy back to its one of the `states`, or else to a new episode's first, and counts those that are new.
    pub fn resume(&mut self, snapshots: &[EnvironmentSnapshot], states: &mut [State]) -> Result<usize> {
        let (all, own_state) = (0..states.len(), &snapshots[0].own_state);
        self.episode_logs.iter_mut().zip(snapshots).for_each(|(episode_log, snapshot)| episode_log.turn_to(snapshot));
        let firsts = self.restart(all.clone())?;
        if !own_state.is_empty()
            && self
                .call(|batch| {
                    batch.saved_state().map(|state| Snapshot::from_bytes(own_state)?.restore(state)).transpose()
                })?
                .is_some()
        {
            self.monitors.iter_mut().zip(snapshots).for_each(|(monitor, snapshot)| monitor.episode = snapshot.episode);
            return Ok(0);
        }
        let reached = self.replay(firsts, snapshots).unwrap_or_default();
        let is_lost = |&copy: &usize| {
            !reached
                .get(copy)
                .is_some_and(|state| snapshots[copy].is_reached(self.monitors[copy].episode, state, &states[copy]))
        };
        let mut lost = Vec::from_iter(all.clone().filter(is_lost));
        // A simulator that resets its copies by itself can only be asked to start them all.
        let mut firsts = self.restart_past(&lost, snapshots);
        if firsts.is_err() && lost.len() < all.len() {
            lost = all.collect();
            firsts = self.restart_past(&lost, snapshots);
        }
        states.iter_mut().zip(reached).for_each(|(state, reached)| *state = reached);
        lost.iter().zip(firsts?).for_each(|(&copy, first)| states[copy] = first);
        Ok(lost.len())
    }

    fn restart_past(&mut self, copies: &[usize], snapshots: &[EnvironmentSnapshot]) -> Result<Vec<State>> {
        copies.iter().for_each(|&copy| self.episode_logs[copy].turn_past(&snapshots[copy]));
        self.restart_some(copies)
    }

    fn restart_some(&mut self, copies: &[usize]) -> Result<Vec<State>> {
        let is_possible = !self.batch.resets_on_next_step() || [0, self.monitors.len()].contains(&copies.len());
        ensure!(is_possible, "its environments can only start all together");
        self.restart(copies.iter().copied())
    }

    /// The copies step together, so each plays at random until it has just enough steps left for its own episode.
    fn replay(&mut self, mut states: Vec<State>, snapshots: &[EnvironmentSnapshot]) -> Result<Vec<State>> {
        let (space, mut random) = (self.monitors[0].action_space.clone(), Random::new(0));
        let mut scripts = Vec::from_iter(snapshots.iter().map(|snapshot| snapshot.actions(space.clone())));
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
            due.iter().for_each(|&copy| self.episode_logs[copy].turn_to(&snapshots[copy]));
            due.iter().zip(self.restart_some(&due)?).for_each(|(&copy, first)| states[copy] = first);
        }
        Ok(states)
    }
}
