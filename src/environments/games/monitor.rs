//! Turns one game into a stream of states for each player, and holds both the game and the players to the rules.

use std::sync::Arc;

use super::{Game, Moves, Turn};
use crate::environments::{Action, EnvironmentMonitor, Episode, ObservationView, State};
use crate::error::ensure;
use crate::random::derive_seed;
use crate::{Error, ErrorKind, Result};

pub(crate) struct GameMonitor {
    game: Arc<Game>,
    label: String,
    seed: u64,
    pub turns: u64,
    /// Whether the next turn is the first of its game.
    awaits_first: bool,
    players: Vec<PlayerState>,
    /// The players who are to move, in order.
    movers: Vec<usize>,
    /// The moves that have been chosen so far in this turn.
    pub(super) moves: Moves,
}

#[derive(Clone, Default)]
struct PlayerState {
    /// What it is to move on, or has left on.
    state: Option<State>,
    /// Its rewards since its last move.
    pending_reward: f32,
    episode: Episode,
}

impl GameMonitor {
    pub(super) fn new(game: Arc<Game>, label: String) -> Self {
        let players = vec![PlayerState::default(); game.players.len()];
        Self { game, label, seed: 0, turns: 0, awaits_first: false, players, movers: Vec::new(), moves: Vec::new() }
    }

    /// The players who are to move and have not yet chosen.
    pub fn undecided(&self) -> impl Iterator<Item = usize> {
        self.movers.iter().copied().filter(|&player| self.is_undecided(player))
    }

    pub fn is_undecided(&self, player: usize) -> bool {
        self.state(player).is_some_and(|state| !state.done)
    }

    /// What a player is to move on, or has left on. Its reward is all that has come since the player's last move.
    pub fn state(&self, player: usize) -> Option<&State> {
        self.players[player].state.as_ref()
    }

    /// A player's return and its moves so far.
    pub fn episode(&self, player: usize) -> Episode {
        self.players[player].episode
    }

    pub fn returns(&self) -> impl Iterator<Item = f64> {
        self.players.iter().map(|player| player.episode.total_reward)
    }

    pub fn choose(&mut self, player: usize, action: Action) -> Result<()> {
        let (seat, own) = (&self.game.players[player], &mut self.players[player]);
        let (space, state) = (&seat.task.action_space, own.state.take());
        let checked = space.check_action(&action).and_then(|()| {
            let is_allowed = state.is_some_and(|state| space.allows(&state, &action));
            ensure!(is_allowed, "the move {action} is one that the action mask forbids");
            Ok(())
        });
        own.episode.length += 1;
        self.moves.insert(self.moves.partition_point(|&(other, _)| other < player), (player, action));
        checked.map_err(|error| self.locate(error.context(format!("the player `{}`", self.game.players[player].name))))
    }

    fn show(&mut self, Turn { states, rewards }: Turn) -> Result<()> {
        rewards.into_iter().try_for_each(|(player, reward)| self.reward(player, reward))?;
        self.movers.clear();
        for (player, mut state) in states {
            self.reward(player, state.reward)?;
            let (seat, own) = (&self.game.players[player], &mut self.players[player]);
            let name = &seat.name;
            let has_no_state = own.state.is_none();
            ensure!(has_no_state, "the player `{name}` is shown two states in one turn, or one after it has left");
            let (observations, actions) = (&seat.task.observation_space, &seat.task.action_space);
            let checked = observations.check_observation(&state.observation).and_then(|()| {
                actions.check_legal_actions(&state)?;
                ObservationView::from(&state.observation).check_finite(observations)
            });
            checked.map_err(|error| error.context(format!("the player `{name}`")))?;
            let (pending_reward, has_moved) = (std::mem::take(&mut own.pending_reward), own.episode.length > 0);
            (state.first, state.reward) = (!has_moved, if has_moved { pending_reward } else { 0.0 });
            self.movers.extend((!state.done).then_some(player));
            own.state = Some(state.with_player(player));
        }
        self.movers.sort_unstable();
        let is_waiting = |own: &PlayerState| own.state.is_none() && own.episode.length > 0;
        let must_be_shown = self.is_over() || self.game.is_simultaneous;
        if let Some(player) = self.players.iter().position(is_waiting).filter(|_| must_be_shown) {
            let when = if self.is_over() { "nobody is to move" } else { "the game is simultaneous" };
            let name = &self.game.players[player].name;
            let message = format!("{when}, and the player `{name}` is shown no state, to move or to leave on");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    fn reward(&mut self, player: usize, reward: f32) -> Result<()> {
        let count = self.players.len();
        ensure!(player < count, "the game names an unknown player, {player}; its {count} players count from 0");
        let (name, own) = (&self.game.players[player].name, &mut self.players[player]);
        if !reward.is_finite() {
            return Err(Error::new(ErrorKind::NonFinite, format!("the reward of the player `{name}` is {reward}")));
        }
        ensure!(reward == 0.0 || own.state.is_none(), "the player `{name}` is rewarded after it has left");
        own.pending_reward += reward;
        own.episode.total_reward += f64::from(reward);
        Ok(())
    }

    /// Tells whether a game that is played again has come to the same place.
    pub(super) fn fingerprint(&self) -> u32 {
        self.players.iter().fold(0, |hash, own| {
            let hash = crc32c::crc32c_append(hash, &own.episode.total_reward.to_le_bytes());
            own.state.iter().fold(hash, |hash, state| crc32c::crc32c_append(hash, state.observation.raw()))
        })
    }
}

impl EnvironmentMonitor for GameMonitor {
    type Input = Moves;
    type Output = Turn;
    /// A log has no players, since the game says whose each move is.
    type Entry = Action;

    fn begin(&mut self, seed: u64) {
        (self.seed, self.turns, self.awaits_first) = (seed, 0, true);
        self.players.fill(PlayerState::default());
        self.moves.clear();
    }

    /// Each move was checked as it was [chosen](Self::choose).
    fn check_input(&mut self, _: &Moves) -> Result<()> {
        Ok(())
    }

    /// The monitor keeps the turn's states, and leaves it empty.
    fn check_output(&mut self, turn: &mut Turn) -> Result<()> {
        self.turns += u64::from(!std::mem::take(&mut self.awaits_first));
        self.show(std::mem::take(turn)).map_err(|error| {
            self.locate(if error.kind() == ErrorKind::InvalidInput { Error::environment(error) } else { error })
        })
    }

    fn is_over(&self) -> bool {
        self.movers.is_empty()
    }

    fn locate(&self, error: Error) -> Error {
        error.context(format!("{} (seed {}, turn {})", self.label, self.seed, self.turns))
    }

    fn episode_seed(seed: u64, slot: u64, game: u64) -> u64 {
        derive_seed(derive_seed(seed, "table", slot), "game", game + 1)
    }

    fn write(&self, moves: &Moves, log: &mut Vec<Action>) {
        log.extend(moves.iter().map(|(_, action)| action.clone()));
    }

    fn read(&mut self, log: &mut &[Action]) -> Option<Moves> {
        for player in self.movers.clone() {
            self.choose(player, log.split_off_first()?.clone()).ok()?;
        }
        Some(std::mem::take(&mut self.moves))
    }
}
