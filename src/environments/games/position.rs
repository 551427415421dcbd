//! A game as it stands, on which a search tries out moves.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::{ClonedGame, MultiAgentEnvironment, Symmetry, Turn};
use crate::environments::State;
use crate::environments::batch::without_panic;
use crate::error::ensure_kind;
use crate::host::by_interface;
use crate::random::Random;
use crate::{Error, Result};

/// A clone of a game of two, with the state of the one player who is to move.
pub(crate) struct Position {
    game: ClonedGame,
    /// It has not been preprocessed, and holds no position itself.
    pub state: State,
}

/// The position that a state carries, if any. It follows from the moves so far, so it takes no part in comparing states.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("{}", _0.is_some())]
pub(crate) struct SharedPosition(Option<Arc<AssertUnwindSafe<Position>>>);

impl PartialEq for SharedPosition {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl State {
    /// Attaches a clone of the game as it stands, for a search to play on. The states of an
    /// [`EnvironmentFactory`](crate::environments::EnvironmentFactory)'s games have one already.
    #[must_use]
    pub fn with_game(mut self, game: ClonedGame) -> Self {
        self.position = SharedPosition::default();
        let position = Position { game, state: self.clone() };
        Self { position: SharedPosition(Some(Arc::new(AssertUnwindSafe(position)))), ..self }
    }

    /// The game as it stands, if it [can be cloned](MultiAgentEnvironment::try_clone) and this state's player alone is to move.
    pub fn game(&self) -> Option<&(dyn MultiAgentEnvironment + Send + Sync)> {
        self.position.0.as_ref().map(|position| &*position.game)
    }

    pub(crate) fn position(&self) -> Result<&Position> {
        let none = || {
            Error::invalid(format!(
                "a search needs a clone of the game, and this state has none; {}",
                by_interface(
                    "give `--simulations 0` to play without search",
                    "take states from `EnvironmentFactory::make_game`, use `State::with_game`, or ask for 0 simulations",
                    "only a game in Rust can be cloned"
                )
            ))
        };
        let position: &Position = self.position.0.as_ref().ok_or_else(none)?;
        ensure_kind!(
            InvalidInput,
            position.state.player().is_some(),
            "a search needs a state that says whose it is, by `Turn::show` or `State::with_player`"
        );
        Ok(position)
    }
}

impl Turn {
    /// Gives a clone of `game` to the state of the player who is to move, if there is just one.
    pub(in crate::environments) fn with_game(mut self, game: &dyn MultiAgentEnvironment) -> Self {
        let mut movers = self.states.iter().enumerate().filter(|(_, (_, state))| !state.done);
        if let (Some((place, _)), None) = (movers.next(), movers.next())
            && let Some(clone) = game.try_clone()
        {
            let (player, state) = self.states.remove(place);
            self.states.insert(place, (player, state.with_player(player).with_game(clone)));
        }
        self
    }
}

impl Position {
    pub fn player(&self) -> usize {
        self.state.player().unwrap_or(0)
    }

    pub fn symmetries(&self) -> Vec<Symmetry> {
        self.game.symmetries()
    }

    /// The legal moves, of so many `actions` in all.
    pub fn moves(&self, actions: usize) -> Result<impl Iterator<Item = usize> + Clone> {
        let legal = self.state.legal_actions.as_deref();
        let is_sound = legal.is_none_or(|legal| legal.len() == actions && legal.contains(&true));
        ensure_kind!(
            Environment,
            is_sound,
            "a clone of the game gives a mask that lacks {actions} flags, or allows no move"
        );
        Ok((0..actions).filter(move |&action| legal.is_none_or(|legal| legal[action])))
    }

    pub fn random_move(&self, actions: usize, random: &mut Random) -> Result<usize> {
        let mut moves = self.moves(actions)?;
        let place = random.below(moves.clone().count());
        Ok(moves.nth(place).unwrap_or(0))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { game: self.clone_game()?, state: self.state.clone() })
    }

    fn clone_game(&self) -> Result<ClonedGame> {
        without_panic(|| {
            self.game.try_clone().ok_or_else(|| Error::environment("a clone of the game cannot be cloned"))
        })
    }

    /// What a move gains for its player, and the position that follows unless the game is over.
    pub fn after(&self, action: usize) -> Result<(f32, Option<Self>)> {
        step(self.clone_game()?, self.player(), action)
    }

    /// As [`after`](Self::after), without a clone.
    pub fn play(self, action: usize) -> Result<(f32, Option<Self>)> {
        let player = self.player();
        step(self.game, player, action)
    }
}

fn step(mut game: ClonedGame, mover: usize, action: usize) -> Result<(f32, Option<Position>)> {
    let turn = without_panic(|| game.step(&[(mover, action.into())]));
    let Turn { states, rewards } =
        turn.map_err(|error| Error::environment(error).context(format!("the move {action} on a clone of the game")))?;
    // A game may report one player's side of a gain a turn later than the other's, so each side counts for half.
    let all = states.iter().map(|(player, state)| (*player, state.reward)).chain(rewards);
    let gain: f32 = all.map(|(player, reward)| if player == mover { reward } else { -reward }).sum::<f32>() / 2.0;
    ensure_kind!(NonFinite, gain.is_finite(), "a clone of the game gives a reward of {gain}");
    let mut movers = states.into_iter().filter(|(_, state)| !state.done);
    let next = movers.next().map(|(player, state)| Position { game, state: state.with_player(player) });
    ensure_kind!(
        Environment,
        movers.next().is_none(),
        "both players are to move at once, which a search cannot try out"
    );
    Ok((gain, next))
}
