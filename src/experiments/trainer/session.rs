//! One frame of a trainer: the last step is learned from, here or in the background, and then the next actions are chosen.

use super::background::Background;
use super::creatures::{Creatures, Frame};
use super::learner::Learner;
use crate::checkpoint::{Archive, Checkpoint, Snapshot};
use crate::environments::{Action, State};
use crate::error::warn;
use crate::experiments::Progress;
use crate::policies::{Choice, Explorer};
use crate::{Error, Result};

const LAG: &str = "lag";

pub(super) struct Session {
    creatures: Creatures,
    /// It is `None` while it is at work in the background.
    learner: Option<Box<Learner>>,
    /// What acts, unless the agent itself does.
    explorer: Option<Explorer>,
    background: Option<Background>,
    pub progress: Progress,
    pub is_finished: bool,
    /// Whether the last checkpoint has every frame so far.
    is_saved: bool,
    /// What has ended training. Every later call gives it again.
    failure: Option<Error>,
}

impl Session {
    pub fn start(mut learner: Box<Learner>, lag: Option<usize>) -> Result<Self> {
        let (saved, progress, is_finished) = (learner.take_creatures(), learner.progress, learner.is_finished());
        let mut saved = if saved.is_empty() || is_finished { None } else { Some(Snapshot::from_bytes(&saved)?) };
        // What is kept of the creatures depends on who has acted, so with another lag their episodes start anew.
        saved.take_if(|saved| saved.take(LAG).ok() != Some(lag));
        if saved.is_none() {
            learner.abandon_step()?;
        }
        let mut session = Self {
            creatures: Creatures::new(learner.preset(), progress.steps > 0 || saved.is_some()),
            explorer: if lag.is_some() || is_finished { Some(learner.explorer()?) } else { None },
            background: lag.map(Background::start).transpose()?,
            learner: Some(learner),
            progress,
            is_finished,
            is_saved: true,
            failure: None,
        };
        saved.map_or(Ok(()), |saved| saved.restore(&mut session)).map(|()| session)
    }

    pub fn late_frames(&self) -> u64 {
        self.background.as_ref().map_or(0, |background| background.late_frames)
    }

    fn unless_failed<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failure.clone().map_or_else(|| work(self), Err).inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub fn step(&mut self, given: &[(u64, State)]) -> Result<Vec<(u64, Action)>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let frame = self.creatures.advance(given)?;
        if given.is_empty() {
            return Ok(Vec::new());
        }
        self.is_saved = false;
        self.unless_failed(|session| {
            frame.filter(|_| !session.is_finished).map_or(Ok(()), |frame| session.learn(frame))?;
            session.act()
        })?;
        Ok(self.creatures.actions())
    }

    /// Waits for the learner if it is away. With `is_due`, a frame is waiting for it.
    fn learner(&mut self, is_due: bool) -> Result<&mut Learner> {
        if let (None, Some(background)) = (&self.learner, &mut self.background) {
            self.learner = Some(background.receive(is_due)?);
        }
        let learner = self.learner.as_mut().ok_or_else(|| Error::invalid("training has failed"))?;
        self.progress = learner.progress;
        Ok(learner)
    }

    fn learn(&mut self, frame: Frame) -> Result<()> {
        let Some(background) = &mut self.background else {
            self.learner(false)?.learn(frame)?;
            if self.learner(false)?.is_finished() {
                (self.explorer, self.is_finished) = (Some(self.learner(false)?.explorer()?), true);
            }
            return Ok(());
        };
        background.frames.push(frame);
        background.played += 1;
        if background.played >= background.lag { self.exchange() } else { Ok(()) }
    }

    /// Takes the weights that have been learned from the last batch of frames, and sends off the present one.
    fn exchange(&mut self) -> Result<()> {
        self.learner(true)?;
        let (Some(background), Some(explorer)) = (&mut self.background, &mut self.explorer) else { return Ok(()) };
        let replaced = background.next.take().map(|(mut next, is_last)| {
            next.take_over(explorer);
            self.is_finished = is_last;
            std::mem::replace(explorer, next)
        });
        self.learner.take_if(|_| !self.is_finished).map_or(Ok(()), |learner| background.send(learner, replaced))
    }

    fn act(&mut self) -> Result<()> {
        let Self { creatures, explorer, learner, .. } = self;
        creatures.choices = match (explorer, learner) {
            _ if !creatures.are_any_alive() => Vec::new(),
            (Some(explorer), _) => explorer.act(&creatures.states)?,
            (None, learner) => {
                let actions = learner.as_mut().map_or(Ok(Vec::new()), |learner| learner.act(&creatures.states))?;
                actions.into_iter().map(|action| Choice { action, unscaled: None, log_probability: None }).collect()
            }
        };
        Ok(())
    }

    /// The learner, once it has learned from every frame. The copies that act stay as they are, so the run goes on as it would have.
    pub fn caught_up(&mut self) -> Result<&mut Learner> {
        self.unless_failed(|session| {
            let frames = session.background.as_mut().map(|background| std::mem::take(&mut background.frames));
            let learner = session.learner(false)?;
            frames.into_iter().flatten().try_for_each(|frame| learner.learn(frame))
        })?;
        self.learner(false)
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        if !self.caught_up()?.is_finished() {
            let mut snapshot = Snapshot::of(self)?;
            snapshot.insert(LAG.to_owned(), &self.background.as_ref().map(|background| background.lag))?;
            self.learner(false)?.checkpoint(snapshot.to_bytes()?)?;
        }
        self.is_saved = true;
        Ok(())
    }
}

/// The learner must have caught up. It is saved with the run.
impl Checkpoint for Session {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("creatures", &mut self.creatures)?;
        archive.child("explorer", &mut self.explorer)?;
        let (Some(background), Some(learner)) = (&mut self.background, &self.learner) else { return Ok(()) };
        archive.value("played", &mut background.played)?;
        if archive.is_loading() && archive.holds("next") {
            background.next = Some((learner.explorer()?, false));
        }
        background.next.iter_mut().try_for_each(|(next, _)| archive.child("next", next))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let has_work_to_save = !self.is_saved && self.failure.is_none() && !std::thread::panicking();
        if has_work_to_save && let Err(error) = Session::checkpoint(self) {
            warn(format!("the trainer could not be saved, so its last checkpoint stands: {error}"));
        }
    }
}
