//! Makes the players of many games into the rows of batches, so that any agent can learn them.
//!
//! Where all move at once, each player of each game is a row, which is idle while that player is out of the game. Otherwise a
//! player's next state waits for others' moves, which one `act` cannot give. So one player of each game is a row, and members
//! of the pool play the rest. An agent that searches needs no next state, so each game is a row, with the state of whoever is to move.

use std::collections::BTreeMap;

use super::best::{BestAgent, contestant};
use super::pool::{MEMBER_BATCH, OpponentPool};
use super::{result, standing};
use crate::agents::Body;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{
    Action, EnvironmentFactory, EnvironmentMonitor, Episode, Game, GameBatch, Info, Observation, State, Transition,
    VectorEnvironment,
};
use crate::error::ensure;
use crate::experiments::Listener;
use crate::experiments::time_split::{TimeSplit, timed};
use crate::host::by_interface;
use crate::logging::{Scalars, label};
use crate::presets::Preset;
use crate::{Error, Result, ensure_within};

/// The games in a row that may end before a learner's first move.
const MOST_MISSED: usize = 1000;

pub(in crate::experiments) struct MultiAgentRunner {
    pub games: GameBatch,
    game: Game,
    longest_game: u64,
    /// The states of each agent's rows.
    states: Vec<Vec<State>>,
    /// Absent if every player is a row, or if the agent makes every move.
    pool: Option<OpponentPool>,
    makes_every_move: bool,
    /// Present in self-play.
    pub(super) best: Option<BestAgent>,
    /// The member of the pool in each slot.
    members: Vec<usize>,
    /// What the first agent's last step came to.
    pub transitions: Vec<Transition>,
    pub finished: Vec<(Episode, Info)>,
    /// The seconds that the pool's members have taken to act, while they are being timed.
    pool_seconds: Option<f64>,
}

impl MultiAgentRunner {
    pub fn new(
        preset: &mut Preset,
        environment: &EnvironmentFactory,
        game: &Game,
        seed: u64,
        threads: usize,
    ) -> Result<Self> {
        let (rows, settings, makes_every_move) = (preset.n_envs(), preset.game_settings()?, preset.searches());
        if makes_every_move {
            environment.ensure_searchable()?;
        }
        let agent = preset.agent_mut();
        let agents = 1 + agent.others.len();
        let has_pool = !game.has_rows_for_all() && !makes_every_move;
        let count = if has_pool || makes_every_move { rows * agents } else { rows * agents / game.players.len() };
        ensure_within("n_envs", count, 1..=VectorEnvironment::MAX_ENVS)?;
        let mut runner = Self {
            games: GameBatch::new(environment, count, seed, threads)?,
            game: game.clone(),
            longest_game: environment.longest_episode,
            states: vec![Vec::new(); agents],
            pool: if has_pool { Some(OpponentPool::new(settings, environment, agent, seed)?) } else { None },
            makes_every_move,
            best: if game.is_duel() { Some(BestAgent { agent: contestant(agent)?, is_chosen: false }) } else { None },
            members: vec![0; count],
            transitions: Vec::new(),
            finished: Vec::new(),
            pool_seconds: None,
        };
        runner.restart(Vec::from_iter(0..count))?;
        runner.update_states();
        Ok(runner)
    }

    fn rows(&self) -> usize {
        let players = if self.game.has_rows_for_all() { self.game.players.len() } else { 1 };
        self.members.len() * players / self.states.len()
    }

    /// The player who learns in a slot, unless all do. One agent takes the seats in turn.
    fn learner_in(&self, slot: usize) -> Option<usize> {
        self.pool.as_ref().map(|_| match self.states.len() {
            1 => (slot + self.games.games_begun(slot) as usize) % self.game.players.len(),
            _ => slot / self.rows(),
        })
    }

    /// The slot and the player of an agent's row.
    fn seat_of(&self, agent: usize, row: usize) -> (usize, usize) {
        let slot = agent * self.rows() + row;
        match (&self.pool, self.states.len()) {
            _ if self.makes_every_move => {
                let has_left = |&player: &usize| self.games[slot].state(player).is_some();
                (slot, self.games[slot].undecided().next().or((0..2).find(has_left)).unwrap_or(0))
            }
            (Some(_), _) => (slot, self.learner_in(slot).unwrap_or(0)),
            (None, 1) => (row / self.game.players.len(), row % self.game.players.len()),
            (None, _) => (row, agent),
        }
    }

    /// Every row moves once. A step has so far taken the `usual` seconds.
    pub fn step(
        &mut self,
        preset: &mut Preset,
        times: &mut TimeSplit,
        weight: u64,
        (signals, usual): (&Listener, f64),
    ) -> Result<()> {
        let (schedule_steps, body) = (preset.schedule_steps(), preset.agent_mut());
        let (agents, before) = (0..self.states.len(), body.steps());
        let act = |agent| timed(&mut times.acting, weight, || body.of_player(agent).act(&self.states[agent]));
        let actions = agents.clone().map(act).collect::<Result<Vec<_>>>()?;
        self.pool_seconds = (weight > 0).then_some(0.0);
        let mut all = timed(&mut times.environments, weight, || signals.waiting(usual, || self.play(actions)))?;
        let pool_seconds = weight as f64 * self.pool_seconds.unwrap_or(0.0);
        (times.acting, times.environments) = (times.acting + pool_seconds, times.environments - pool_seconds);
        agents.zip(&all).try_for_each(|(agent, transitions)| body.of_player(agent).observe(transitions))?;
        self.transitions = all.swap_remove(0);
        self.pool.iter_mut().try_for_each(|pool| pool.follow(body, before, schedule_steps))
    }

    /// Gives each agent's transitions.
    fn play(&mut self, actions: Vec<Vec<Action>>) -> Result<Vec<Vec<Transition>>> {
        for (agent, own) in actions.iter().enumerate() {
            for (row, action) in own.iter().enumerate().filter(|&(row, _)| !self.states[agent][row].idle) {
                let (slot, player) = self.seat_of(agent, row);
                self.games[slot].choose(player, action.clone())?;
            }
        }
        self.play_on(Vec::from_iter(0..self.members.len()))?;
        let mut all = Vec::new();
        for (agent, own) in actions.into_iter().enumerate() {
            let states = std::mem::take(&mut self.states[agent]);
            let transition = |(row, (state, action)): (usize, (State, _))| {
                let (slot, player) = self.seat_of(agent, row);
                match self.games[slot].state(player).filter(|_| !state.idle).cloned() {
                    Some(next) => Transition::new(state, action, next),
                    None => Transition::idle(state, action),
                }
            };
            all.push(states.into_iter().zip(own).enumerate().map(transition).collect());
        }
        let over = Vec::from_iter((0..self.members.len()).filter(|&slot| self.games[slot].is_over()));
        self.finished.clear();
        over.iter().for_each(|&slot| self.record(slot));
        self.restart(over)?;
        self.update_states();
        Ok(all)
    }

    /// The logs count the first agent's steps, so they have its games, and their lengths are in those steps.
    fn record(&mut self, slot: usize) {
        let (own, monitor) = (self.learner_in(slot), &self.games[slot]);
        if own.is_some() && slot >= self.rows() {
            return;
        }
        let (mut episode, info) = result(&self.game, monitor, own);
        episode.length *= (self.rows() / self.members.len()).max(1) as u64;
        self.finished.push((episode, info));
        if let (Some(pool), Some(player), true) = (&mut self.pool, own, self.game.is_duel()) {
            pool.rate(self.members[slot], standing(monitor, player));
        }
    }

    /// Plays in these slots until a learner is to move, or the game is over.
    fn play_on(&mut self, mut slots: Vec<usize>) -> Result<()> {
        loop {
            slots.retain(|&slot| {
                let monitor = &self.games[slot];
                let waits =
                    self.learner_in(slot).map_or(monitor.undecided().next().is_some(), |own| monitor.is_undecided(own));
                !monitor.is_over() && !waits
            });
            if slots.is_empty() {
                return Ok(());
            }
            if let Some(&slot) = slots.iter().find(|&&slot| self.games[slot].turns >= self.longest_game) {
                let more = by_interface("", ", or allow more with `EnvironmentFactory::with_longest_episode`", "");
                return Err(self.games[slot]
                    .locate(Error::environment(format!("the game does not end; give it a limit{more}"))));
            }
            self.choose_for_pool(&slots)?;
            self.games.step(&slots)?;
        }
    }

    /// Each member acts once for each player, on all its slots together.
    fn choose_for_pool(&mut self, slots: &[usize]) -> Result<()> {
        let Some(pool) = &mut self.pool else { return Ok(()) };
        let (monitors, players) = (&mut self.games, self.game.players.len());
        let mut batches = BTreeMap::<_, (Vec<usize>, Vec<State>)>::new();
        for &slot in slots {
            for player in monitors[slot].undecided() {
                let member = self.members[slot];
                let agent = if pool.members[member].others.is_empty() { 0 } else { player };
                let (places, states) = batches.entry((member, agent)).or_default();
                places.push(slot * players + player);
                states.extend(monitors[slot].state(player).cloned());
            }
        }
        for ((member, agent), (places, states)) in batches {
            for (places, states) in places.chunks(MEMBER_BATCH).zip(states.chunks(MEMBER_BATCH)) {
                let weight = u64::from(self.pool_seconds.is_some());
                let act = || pool.members[member].act_as(agent, places, states);
                let actions = timed(self.pool_seconds.as_mut().unwrap_or(&mut 0.0), weight, act)?;
                for (place, action) in places.iter().zip(actions) {
                    monitors[place / players].choose(place % players, action)?;
                }
            }
        }
        Ok(())
    }

    fn restart(&mut self, mut slots: Vec<usize>) -> Result<()> {
        for _ in 0..MOST_MISSED {
            if slots.is_empty() {
                return Ok(());
            }
            self.games.restart(&slots)?;
            slots.iter().for_each(|&slot| self.members[slot] = self.pool.as_mut().map_or(0, OpponentPool::draw));
            self.play_on(slots.clone())?;
            slots.retain(|&slot| self.games[slot].is_over());
        }
        let message = format!("{MOST_MISSED} games in a row have ended before a player who learns has had a move");
        Err(self.games[slots.first().copied().unwrap_or(0)].locate(Error::environment(message)))
    }

    fn update_states(&mut self) {
        for agent in 0..self.states.len() {
            let state = |row| {
                let (slot, player) = self.seat_of(agent, row);
                self.games[slot].state(player).filter(|state| !state.done).cloned().unwrap_or_else(|| {
                    let space = &self.game.players[player].task.observation_space;
                    State::first(Observation::zeros(space.element(), space.shape())).with_player(player).to_idle()
                })
            };
            self.states[agent] = (0..self.rows()).map(state).collect();
        }
        if self.makes_every_move {
            self.states[0].iter_mut().enumerate().for_each(|(slot, state)| state.first = self.games[slot].turns == 0);
        }
    }

    /// The pool's numbers, and the other agents' under their players' names.
    pub fn report(&mut self, body: &mut Body, scalars: &mut Scalars) -> Result<()> {
        self.pool.iter_mut().for_each(|pool| pool.report(scalars));
        for (other, seat) in body.others.iter_mut().zip(&self.game.players[1..]) {
            let (mut own, prefix) = (Scalars::default(), label("players/", &seat.name));
            other.diagnostics(&mut own)?;
            own.iter().for_each(|(name, value)| scalars.set(&format!("{prefix}/{name}"), value));
        }
        Ok(())
    }
}

impl Checkpoint for MultiAgentRunner {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("pool", &mut self.pool)?;
        archive.child("best", &mut self.best)?;
        archive.child("tables", &mut self.games)?;
        archive.value("members", &mut self.members)?;
        if archive.is_loading() {
            let size = self.pool.as_ref().map_or(1, |pool| pool.members.len());
            let fits = self.members.len() == self.games.slots() && self.members.iter().all(|&member| member < size);
            ensure!(fits, "its games do not go with its pool");
            self.restart(self.games.lost.clone())?;
            self.update_states();
        }
        Ok(())
    }
}
