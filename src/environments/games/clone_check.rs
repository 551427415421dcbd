//! Finds out whether a search on clones of a game would tell the truth about it.

use super::{GameBatch, Position, Symmetry};
use crate::environments::check::{MAX_STEPS, SEEDS};
use crate::environments::{EnvironmentFactory, EnvironmentMonitor, Observation, State};
use crate::error::{ensure, ensure_kind};
use crate::random::Random;
use crate::{Error, ErrorKind, Result};

/// What a player who is to move is shown.
type View = (Option<usize>, Observation, Option<Vec<bool>>);

fn view(state: &State) -> View {
    (state.player(), state.observation.clone(), state.legal_actions.clone())
}

/// A game of random moves: what was shown before each, and the first player's return.
struct Played {
    start: Position,
    moves: Vec<(View, usize)>,
    result: Option<f32>,
}

impl EnvironmentFactory {
    /// Says why a search cannot play this task, if its spaces and what it says of itself show that.
    pub(crate) fn ensure_searchable(&self) -> Result<()> {
        let (name, actions) = (self.name(), self.action_space());
        let Some(game) = &self.task().game else { return Err(Error::invalid(format!("{name} is not a game of two"))) };
        ensure!(game.is_duel(), "{name} is not a zero-sum game of two");
        ensure!(!game.is_simultaneous, "the players of {name} move at once");
        ensure!(game.odd_player().is_none(), "the players of {name} have different spaces");
        ensure!(actions.choices().is_some(), "a move of {name} is not one discrete action, but {actions}");
        ensure!(
            game.can_be_cloned || self.is_stand_in,
            "{name} cannot be cloned, which takes a game in Rust with `MultiAgentEnvironment::try_clone`"
        );
        Ok(())
    }

    /// Refuses a game that a search would not tell the truth about.
    pub(crate) fn check_search(&self) -> Result<()> {
        self.ensure_searchable()?;
        self.check_clones()
            .map_err(|error| Error::environment(error).context(format!("{} cannot be searched", self.name())))
    }

    /// Whether it is a game of the kind that a search can play, even if its clones are at fault.
    pub(crate) fn suits_search(&self) -> bool {
        self.ensure_searchable().is_ok()
            && !self.check_clones().is_err_and(|error| error.kind() == ErrorKind::Unavailable)
    }

    /// Plays some games at random, and holds their clones and their symmetries against them. A game that shows chance or moves at once
    /// gives an error of kind `Unavailable`.
    pub(crate) fn check_clones(&self) -> Result<()> {
        if self.is_stand_in {
            return Ok(());
        }
        let (mut games, actions) = (GameBatch::new(self, 1, 0, 1)?, self.action_space().size());
        let played = SEEDS.iter().map(|&seed| play(&mut games, seed, actions)).collect::<Result<Vec<_>>>()?;
        for (index, own) in played.iter().enumerate() {
            let alike = played[..index].iter().filter(|other| view(&other.start.state) == view(&own.start.state));
            for other in alike {
                ensure_kind!(
                    Unavailable,
                    repeats(own, &other.start, None)?,
                    "two games that start alike go otherwise after the same moves, so it has chance or hidden state, which a search \
                     of its clones would foresee; leave out `try_clone`, and take `ppo`"
                );
            }
            for (place, symmetry) in own.start.symmetries().iter().enumerate() {
                let first = &own.start.state.observation;
                symmetry.check(first, actions)?;
                // Only a start that is its own image gives a game to compare with.
                let holds = symmetry.observation(first) != *first || repeats(own, &own.start, Some(symmetry))?;
                ensure!(holds, "symmetry {place} does not hold: the mirrored moves do not give the mirrored game");
            }
        }
        Ok(())
    }
}

/// Before each move, a clone makes another move, and a second makes the same one. Neither may change the game.
fn play(games: &mut GameBatch, seed: u64, actions: usize) -> Result<Played> {
    let (mut random, mut moves) = (Random::named(seed, "check"), Vec::new());
    let mover = |games: &GameBatch| games[0].state(games[0].undecided().next()?).cloned();
    let first = |games: &GameBatch| mover(games).ok_or_else(|| Error::invalid("nobody is to move after a reset"));
    games.reset(&[(0, seed)])?;
    let ensure_one_mover = |games: &GameBatch| {
        let (movers, turn) = (games[0].undecided().count(), games[0].turns);
        ensure_kind!(
            Unavailable,
            movers < 2,
            "both players are to move at once in turn {turn}; leave out `try_clone`, and take `ppo`"
        );
        Ok(())
    };
    ensure_one_mover(games)?;
    let start = first(games)?.position()?.try_clone()?;
    while let Some(state) = mover(games).filter(|_| games[0].turns < MAX_STEPS) {
        ensure_one_mover(games)?;
        let (position, lead) = (state.position()?, |games: &GameBatch| lead_of(games, state.player().unwrap_or(0)));
        let (action, before) = (position.random_move(actions, &mut random)?, lead(games));
        position.after(position.random_move(actions, &mut random)?)?;
        let (gain, next) = position.after(action)?;
        games[0].choose(position.player(), action.into())?;
        games.step(&[0])?;
        let is_alike = next.map(|next| view(&next.state)) == mover(games).as_ref().map(view);
        if !is_alike || !is_close(gain, lead(games) - before) {
            let fault = format!("a clone plays on differently from its original after the move {action}");
            return Err(
                games[0].locate(Error::invalid(format!("{fault}; make `try_clone` copy every field, and share none")))
            );
        }
        moves.push((view(&state), action));
    }
    Ok(Played { start, moves, result: games[0].is_over().then(|| lead_of(games, 0)) })
}

fn lead_of(games: &GameBatch, player: usize) -> f32 {
    (games[0].episode(player).total_reward - games[0].episode(1 - player).total_reward) as f32 / 2.0
}

fn is_close(one: f32, other: f32) -> bool {
    (one - other).abs() <= 1e-3 * one.abs().max(other.abs())
}

/// Whether the moves of a game, or their images under a symmetry, give that game or its image again from `start`.
fn repeats(played: &Played, start: &Position, symmetry: Option<&Symmetry>) -> Result<bool> {
    let (mut next, mut result) = (Some(start.try_clone()?), 0.0);
    for (shown, action) in &played.moves {
        let (mut expected, mut action) = (shown.clone(), *action);
        if let Some(symmetry) = symmetry {
            (expected.1, action) = (symmetry.observation(&shown.1), symmetry.action(action));
            shown.2.iter().zip(&mut expected.2).for_each(|(from, to)| symmetry.move_by_action(from, to));
        }
        let Some(position) = next.filter(|position| view(&position.state) == expected) else { return Ok(false) };
        let sign = if position.player() == 0 { 1.0 } else { -1.0 };
        let (gain, after) = position.play(action)?;
        (next, result) = (after, result + sign * gain);
    }
    Ok(played.result.is_none_or(|expected| next.is_none() && is_close(result, expected)))
}
