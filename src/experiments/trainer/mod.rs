//! Training from a loop that the caller owns.

mod background;
mod builder;
mod creatures;
mod learner;
mod session;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use self::builder::TrainerBuilder;
pub(super) use self::creatures::Frame;
use self::session::Session;
use super::Progress;
use crate::environments::{Action, State};
use crate::threads::lock;
use crate::{Policy, Preset, Result};

/// Trains a preset from a loop of your own, such as a game engine's, with a run's folder, logs and callbacks.
///
/// Each frame, give [`step`](Self::step) the state of every creature that is alive, under an id of your choice. All of them share the
/// agent, and up to the preset's `n_envs` can be alive at once. When the preset's budget is spent, they play on and learn no more.
/// Only their actions count as steps. Dropping a trainer writes a checkpoint. One is also written every five minutes, without the
/// creatures.
///
/// ```
/// use autodidact::environments::{EnvironmentFactory, Space, State};
/// use autodidact::{Trainer, presets};
///
/// let task = EnvironmentFactory::from_spaces("Forager", Space::vector(2), Space::discrete(4))?;
/// let mut trainer = Trainer::builder(presets::named("ppo", &task)?.build()?).without_files().build()?;
///
/// let actions = trainer.step(&[(7, State::first([0.0, 0.0]))])?;
/// assert_eq!(actions[0].0, 7);
/// // Creature 7 has died of its action, and creature 8 is born.
/// let actions = trainer.step(&[(7, State::terminal([0.0, 1.0], -1.0)), (8, State::first([1.0, 0.0]))])?;
/// assert_eq!((actions.len(), actions[0].0, trainer.progress().episodes), (1, 8, 1));
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Trainer {{ folder: {run_dir:?}, .. }}")]
pub struct Trainer {
    session: Mutex<Session>,
    run_dir: Option<PathBuf>,
}

impl Trainer {
    /// A trainer with a folder under `runs`, which learns within `step`.
    pub fn new(preset: Preset) -> Result<Self> {
        Self::builder(preset).build()
    }

    /// Starts to make one with other options.
    pub fn builder(preset: Preset) -> TrainerBuilder {
        TrainerBuilder::new(preset)
    }

    fn session(&mut self) -> &mut Session {
        self.session.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a state for each creature, and gives the action of each whose episode goes on, in the same order.
    ///
    /// A creature is born with a [`State::first`]. It is then in every frame, with the reward of its last action, up to a
    /// [`State::terminal`] or a [`State::truncated`]. From the next frame on its id is free. A frame with an id that is unknown, repeated
    /// or missing, or with a state that does not fit the spaces, is refused and changes nothing. Give an action mask in every state
    /// or in none.
    pub fn step(&mut self, creatures: &[(u64, State)]) -> Result<Vec<(u64, Action)>> {
        self.session().step(creatures)
    }

    /// Writes the model and a checkpoint that has the creatures too. It waits for any learning in the background, and changes nothing
    /// of what is learned. In the first frame after a resume, any creature may be left out or born anew.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.session().checkpoint()
    }

    /// How far learning has come. In the background that is a little behind the frames.
    pub fn progress(&self) -> Progress {
        lock(&self.session).progress
    }

    /// Whether the budget is spent, or a callback has stopped the run. The model is then saved, and creatures act as in a test.
    pub fn is_finished(&self) -> bool {
        lock(&self.session).is_finished
    }

    /// The frames that have had to wait for learning in the background.
    pub fn late_frames(&self) -> u64 {
        lock(&self.session).late_frames()
    }

    /// The run's folder, unless it has none.
    pub fn run_dir(&self) -> Option<&Path> {
        self.run_dir.as_deref()
    }

    /// The actor as it is now, to ship. It waits for any learning in the background.
    pub fn policy(&self) -> Result<Policy> {
        self.with_preset(Preset::policy)
    }

    /// Reads the preset as it is now, as in `trainer.with_preset(|preset| preset.save(path))`. It waits for any learning in the background.
    pub fn with_preset<T>(&self, read: impl FnOnce(&Preset) -> Result<T>) -> Result<T> {
        read(lock(&self.session).caught_up()?.preset())
    }
}
