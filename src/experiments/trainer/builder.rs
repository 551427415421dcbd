use std::path::PathBuf;
use std::time::Duration;

use super::Trainer;
use super::learner::Learner;
use super::session::Session;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::experiments::{Callback, Experiment, ExperimentBuilder, Writer};
use crate::logging::Logger;
use crate::{Preset, Result, ensure_within};

/// Makes a [`Trainer`] with other than the usual options. Most are those of an [`ExperimentBuilder`].
#[derive(Debug)]
#[must_use]
pub struct TrainerBuilder {
    experiment: ExperimentBuilder,
    lag: Option<usize>,
    extension: u64,
}

macro_rules! as_for_an_experiment {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        #[doc = concat!("As [`ExperimentBuilder::", stringify!($name), "`].")]
        pub fn $name(self, $($argument: $kind),*) -> Self {
            Self { experiment: self.experiment.$name($($argument),*), ..self }
        }
    )*};
}

impl TrainerBuilder {
    pub(super) fn new(preset: Preset) -> Self {
        let mut task = EnvironmentFactory::of_spaces(preset.task().clone());
        task.is_stepped_by_caller = true;
        Self { experiment: Experiment::builder(preset, &task), lag: None, extension: 0 }
    }

    /// Learns on another thread, so that `step` only acts. Every so many `frames`, up to 10,000, the trainer hands those to that thread, and takes the
    /// weights that it has learned from the ones before. A run therefore repeats whatever the timing. If the thread has not finished
    /// by then, that frame waits, and the first time the trainer warns of it.
    ///
    /// Callbacks and loggers run on that thread. On-policy agents learn with the probabilities that the older weights gave. An agent of
    /// your own needs `Agent::exploring_actor`, and its checkpoint must list whatever it keeps from `act` for `observe`.
    pub fn background(self, frames: usize) -> Self {
        Self { lag: Some(frames), ..self }
    }

    /// Trains for this many steps beyond the preset's budget, as a second call of [`Experiment::train`] would. This is how to go on with
    /// a run that has finished: its model is kept, and its schedules stretch to the new end.
    pub fn extend(self, steps: u64) -> Self {
        Self { extension: steps, ..self }
    }

    as_for_an_experiment! {
        logdir(folder: impl Into<PathBuf>);
        run_dir(folder: impl Into<PathBuf>);
        fresh();
        resume();
        without_files();
        writers(writers: impl IntoIterator<Item = Writer>);
        logger(logger: impl Logger + Send + 'static);
        callback(name: impl Into<String>, callback: impl Callback + Send + 'static);
        quiet();
        stop_at_score(score: f64);
        save_every(steps: u64);
        checkpoint_every(steps: u64);
        checkpoint_period(period: Duration);
    }

    /// Makes the run's folder, or goes on from the checkpoint that is there.
    pub fn build(self) -> Result<Trainer> {
        let (preset, name) = (&self.experiment.preset, self.experiment.preset.name());
        ensure!(!preset.is_offline(), "`{name}` learns from a dataset and never plays, so it needs an `Experiment`");
        ensure!(preset.ranks().count() == 1, "a trainer cannot learn over several processes");
        ensure!(
            preset.task().game.is_none(),
            "a trainer takes no game for several players; give it one player's spaces, and each player as a creature"
        );
        if let Some(lag) = self.lag {
            ensure_within("background", lag, 1..=10_000)?;
            let explorer = preset.body.borrow().explorer();
            let explorer =
                explorer.map_err(|error| error.context(format!("`{name}` cannot learn in the background")))?;
            ensure!(
                explorer.is_one_network(),
                "`{name}` acts by code of its own, so it cannot learn in the background"
            );
        }
        let experiment = self.experiment.build()?;
        let run_dir = experiment.run_dir().map(Into::into);
        Ok(Trainer { session: Session::start(Learner::start(experiment, self.extension)?, self.lag)?.into(), run_dir })
    }
}
