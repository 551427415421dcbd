//! Games for several players.

mod batch;
mod check;
mod clone_check;
pub(crate) mod connect_four;
mod game;
mod monitor;
mod position;
mod single;
mod symmetry;

pub(crate) use self::batch::GameBatch;
pub(super) use self::batch::Moves;
pub(super) use self::check::check;
pub(crate) use self::game::{Game, Seat};
pub(crate) use self::monitor::GameMonitor;
pub(crate) use self::position::{Position, SharedPosition};
pub(super) use self::single::SingleGame;
pub use self::symmetry::Symmetry;
use super::environment::no_pictures;
use super::{Action, Image, Space, State};
use crate::Result;
use crate::random::Random;

/// What [`MultiAgentEnvironment::try_clone`] gives.
pub type ClonedGame = Box<dyn MultiAgentEnvironment + Send + Sync>;

/// A player that chooses its moves by code.
pub(crate) type Script = dyn Fn(&State, &mut Random) -> Result<Action> + Send + Sync;

/// A game for several players, who move in turn or at once. [`EnvironmentFactory::game`] makes a task of it.
///
/// A player is known by its place among the [`players`](Self::players). It is shown a state only when it is to move, or to
/// leave, so to its agent the game is an ordinary [`Environment`](super::Environment), whose contract holds here too. The
/// rewards that it gets between two of its moves are summed, and follow from the first.
///
/// ```
/// use autodidact::environments::{self, Action, EnvironmentFactory, MultiAgentEnvironment, Space, State, Turn};
///
/// /// Each takes one stone or two, and whoever takes the last has won.
/// struct Nim(usize);
///
/// impl Nim {
///     fn state(&self) -> State {
///         State::running([self.0 as f32], 0.0).with_legal_actions([true, self.0 > 1])
///     }
/// }
///
/// impl MultiAgentEnvironment for Nim {
///     fn players(&self) -> Vec<String> { vec!["first".into(), "second".into()] }
///     fn observation_space(&self, _player: usize) -> Space { Space::vector(1) }
///     fn action_space(&self, _player: usize) -> Space { Space::discrete(2) }
///     fn is_zero_sum(&self) -> bool { true }
///
///     fn reset(&mut self, _seed: u64) -> autodidact::Result<Turn> {
///         self.0 = 7;
///         Ok(Turn::new().show(0, self.state()))
///     }
///
///     fn step(&mut self, moves: &[(usize, Action)]) -> autodidact::Result<Turn> {
///         let (player, action) = &moves[0];
///         self.0 -= 1 + action.discrete()?;
///         Ok(match self.0 {
///             0 => Turn::new().show(*player, State::terminal([0.0], 1.0)).show(1 - player, State::terminal([0.0], -1.0)),
///             _ => Turn::new().show(1 - player, self.state()),
///         })
///     }
/// }
///
/// environments::check(&EnvironmentFactory::game("Nim", || Ok(Nim(0)))?)?;
/// # Ok::<(), autodidact::Error>(())
/// ```
///
/// [`EnvironmentFactory::game`]: super::EnvironmentFactory::game
#[doc(alias("MARL", "PettingZoo", "self-play"))]
pub trait MultiAgentEnvironment {
    /// The names of all who may take part, up to 1,000.
    fn players(&self) -> Vec<String>;

    /// The observations that a player is shown.
    fn observation_space(&self, player: usize) -> Space;

    /// The actions that a player takes.
    fn action_space(&self, player: usize) -> Space;

    /// Whether each player moves in every turn, from its first until it leaves. Every move of a game can then be learned from.
    fn is_simultaneous(&self) -> bool {
        false
    }

    /// Whether what one player gains, the other loses. A game of two that says so is learned by self-play.
    fn is_zero_sum(&self) -> bool {
        false
    }

    /// Whether an observation says all that a player needs to know of which player it is, as a board that is turned towards
    /// the mover does. Otherwise an agent that the players share is told its seat, and each player has a policy of its own.
    fn observations_show_seat(&self) -> bool {
        false
    }

    /// A copy of the game as it stands, which is `Some(Box::new(self.clone()))` as a rule. With it, `alphazero` and `uct` can search
    /// a zero-sum game of two who move in turn. A search sees all that the copy holds, so leave this out if the game hides anything
    /// from a player, or draws by chance after its reset.
    ///
    /// Checks, training and tests first play five games at random, and refuse a clone that plays on differently from its original. They
    /// find chance only where two of those games start alike, and a wrong symmetry only where the start is its own image.
    fn try_clone(&self) -> Option<ClonedGame> {
        None
    }

    /// The ways to turn or mirror the game that leave its rules as they are, but for the one that changes nothing.
    fn symmetries(&self) -> Vec<Symmetry> {
        Vec::new()
    }

    /// Starts a game.
    fn reset(&mut self, seed: u64) -> Result<Turn>;

    /// Makes the move of each player that the last turn showed a state which is not `done`, in the order of the players. Each
    /// is one that the state's mask allows.
    fn step(&mut self, moves: &[(usize, Action)]) -> Result<Turn>;

    /// A picture of the game, for people to look at.
    fn render(&mut self) -> Result<Image> {
        Err(no_pictures())
    }
}

/// What a game has come to: who is to move, who leaves, and who is rewarded. It is over when nobody is to move.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Turn {
    /// A player moves on a state that is not `done`, and leaves the game on one that is. Its `first` flag does not matter.
    pub states: Vec<(usize, State)>,
    /// Rewards besides those of the states, for any player that has not left.
    pub rewards: Vec<(usize, f32)>,
}

impl Turn {
    /// A turn in which nothing happens.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to the [`states`](Self::states).
    pub fn show(mut self, player: usize, state: State) -> Self {
        self.states.push((player, state.with_player(player)));
        self
    }

    /// Adds to the [`rewards`](Self::rewards).
    pub fn reward(mut self, player: usize, reward: f32) -> Self {
        self.rewards.push((player, reward));
        self
    }
}
