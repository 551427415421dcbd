//! A user's code within the training loop.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Evaluation, Experiment, Progress, portable};
use crate::checkpoint::{Archive, Checkpoint, Snapshot};
use crate::environments::{Episode, Info};
use crate::error::{ensure, panic_message};
use crate::presets::Preset;
use crate::run_files::BEST_FILE;
use crate::{Error, Result};

/// Sees a run as it goes, and steers it. [`ExperimentBuilder::callback`](super::ExperimentBuilder::callback) adds one.
///
/// An error from any method stops the run at the end of that step, with a checkpoint. Under MPI each rank calls its own callbacks, on
/// its own episodes.
///
/// ```
/// use autodidact::environments::{Episode, Info};
/// use autodidact::experiments::{Callback, Control};
///
/// /// Makes the task harder whenever the agent is doing well.
/// struct Curriculum;
///
/// impl Callback for Curriculum {
///     fn on_episode(&mut self, run: &mut Control, episode: Episode, _: &Info) -> autodidact::Result<()> {
///         let difficulty = run.parameter("difficulty").unwrap_or(0.0);
///         run.set_parameter("difficulty", difficulty + 0.01 * f64::from(episode.total_reward > 0.0))
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names are for the documentation")]
pub trait Callback {
    /// Before the first step that it sees of a run. A run that is resumed does not call it again. Parameters that are sent here hold
    /// from the first episode.
    fn on_start(&mut self, run: &mut Control) -> Result<()> {
        Ok(())
    }

    /// At the end of a training episode, with its last `info`.
    fn on_episode(&mut self, run: &mut Control, episode: Episode, info: &Info) -> Result<()> {
        Ok(())
    }

    /// After each step in which the agent has updated, once or more.
    fn on_update(&mut self, run: &mut Control) -> Result<()> {
        Ok(())
    }

    /// After each evaluation of [`eval_every`](super::ExperimentBuilder::eval_every).
    fn on_evaluation(&mut self, run: &mut Control, evaluation: &Evaluation) -> Result<()> {
        Ok(())
    }

    /// Its own state, if it has any. Checkpoints then keep it.
    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        None
    }
}

impl<C: Callback + ?Sized> Callback for Box<C> {
    fn on_start(&mut self, run: &mut Control) -> Result<()> {
        (**self).on_start(run)
    }

    fn on_episode(&mut self, run: &mut Control, episode: Episode, info: &Info) -> Result<()> {
        (**self).on_episode(run, episode, info)
    }

    fn on_update(&mut self, run: &mut Control) -> Result<()> {
        (**self).on_update(run)
    }

    fn on_evaluation(&mut self, run: &mut Control, evaluation: &Evaluation) -> Result<()> {
        (**self).on_evaluation(run, evaluation)
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        (**self).saved_state()
    }
}

/// What a [`Callback`] can read of a run, and do to it.
#[derive(Debug)]
pub struct Control<'a> {
    experiment: &'a mut Experiment,
    progress: Progress,
    has_set_parameters: bool,
}

impl Control<'_> {
    /// How far training has come. Its times differ from run to run, so what depends on them does not resume to the same bits.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The agent as it is now.
    pub fn preset(&self) -> &Preset {
        self.experiment.preset()
    }

    /// The mean of a number in the environment's `info`, over the ends of the last hundred episodes that had it.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.experiment.run.logs.info.recent(name)
    }

    /// The latest value in the logs under this name, such as `train/loss` or `eval/mean_reward`. Times are not kept.
    pub fn logged(&self, name: &str) -> Option<f64> {
        self.experiment.run.logs.latest.get(name).copied()
    }

    /// Logs a number as `custom/NAME`. Each row of the logs has the mean of those since the row before.
    pub fn log(&mut self, name: &str, value: impl Into<f64>) {
        self.experiment.run.logs.custom.add(name, value.into(), false);
    }

    /// Writes the model as `NAME.safetensors` in the run's folder, if it has one.
    pub fn save_model(&mut self, name: &str) -> Result<()> {
        let file = format!("{}.safetensors", portable(name.trim_end_matches(".safetensors")));
        let is_taken = file == BEST_FILE && self.experiment.options.stored.eval_every.is_some();
        ensure!(!is_taken, "{file} is where the run keeps the best model of its evaluations; choose another name");
        self.experiment.save_model(&file)
    }

    /// Writes a checkpoint at the end of this step.
    pub fn checkpoint(&mut self) {
        self.experiment.requests.checkpoint = true;
    }

    /// Ends this call of `train` after this step. If the program is started again, that call is finished.
    pub fn stop(&mut self) {
        self.experiment.requests.stop = true;
    }

    /// Sends a value to the training environments, as [`VectorEnvironment::set_parameter`] does. It is logged as `parameters/NAME`, and
    /// kept in checkpoints. Evaluations and tests never get it. A Python attribute that was an `int` stays one if the value is whole.
    ///
    /// [`VectorEnvironment::set_parameter`]: crate::environments::VectorEnvironment::set_parameter
    pub fn set_parameter(&mut self, name: &str, value: impl Into<f64>) -> Result<()> {
        let (value, Experiment { run, environment, .. }) = (value.into(), &mut *self.experiment);
        ensure!(environment.task().game.is_none(), "a game for several players takes no parameters");
        let envs = run
            .envs
            .as_mut()
            .ok_or_else(|| Error::invalid("an offline run, or a trainer's, has no training environment"))?;
        if envs.parameter(name).is_none() {
            // A wrong name would otherwise show only at the next reset, and by then it may be in a checkpoint.
            environment.make()?.set_parameter(name, value).map_err(|error| error.context(environment.name()))?;
        }
        self.has_set_parameters = true;
        envs.set_parameter(name, value)
    }

    /// The value that was last sent under this name.
    pub fn parameter(&self, name: &str) -> Option<f64> {
        self.experiment.run.envs.as_ref()?.parameter(name)
    }
}

/// What is to happen at the end of the step.
#[derive(Default)]
pub(super) struct Requests {
    pub stop: bool,
    pub checkpoint: bool,
    /// The first error of a callback.
    pub failure: Option<Error>,
}

#[derive(Default, derive_more::Deref)]
pub(super) struct Callbacks(Vec<Named>);

pub(super) struct Named {
    name: String,
    pub callback: Box<dyn Callback>,
    has_started: bool,
    has_set_parameters: bool,
}

impl Callbacks {
    pub fn add(&mut self, name: String, callback: Box<dyn Callback>) {
        self.0.push(Named { name, callback, has_started: false, has_set_parameters: false });
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|named| named.name.as_str())
    }

    pub fn states(&mut self) -> Result<Vec<Option<Snapshot>>> {
        self.0.iter_mut().map(|named| named.callback.saved_state().map(Snapshot::of).transpose()).collect()
    }

    /// Puts back the [`states`](Self::states) that they had before they started.
    pub fn start_over(&mut self, states: Vec<Option<Snapshot>>) -> Result<()> {
        for (named, state) in self.0.iter_mut().zip(states) {
            (named.has_started, named.has_set_parameters) = (false, false);
            if let Some((state, target)) = state.zip(named.callback.saved_state()) {
                state.restore(target)?;
            }
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        for (place, name) in self.names().enumerate() {
            ensure!(self.names().take(place).all(|earlier| earlier != name), "two callbacks have the name `{name}`");
        }
        Ok(())
    }
}

impl Experiment {
    pub(super) fn call_at_start(&mut self, progress: Progress) {
        self.call(progress, |Named { callback, has_started, .. }, run| {
            if !*has_started {
                callback.on_start(run)?;
                // A state that cannot be saved is found now, and not by the first checkpoint.
                callback.saved_state().map(Snapshot::of).transpose()?;
                *has_started = true;
            }
            Ok(())
        });
    }

    /// `before` is the progress before the step.
    #[inline]
    pub(super) fn call_after_step(&mut self, before: &Progress, progress: Progress) {
        if self.run.callbacks.is_empty() {
            return;
        }
        for (episode, info) in Vec::from_iter(self.run.ended().map(|(episode, info)| (episode, info.clone()))) {
            self.call(progress, |named, run| named.callback.on_episode(run, episode, &info));
        }
        if progress.updates > before.updates {
            self.call(progress, |named, run| named.callback.on_update(run));
        }
    }

    /// Every callback is called even after a failure, so that the checkpoint has a whole step.
    pub(super) fn call(&mut self, progress: Progress, call: impl Fn(&mut Named, &mut Control) -> Result<()>) {
        let mut callbacks = std::mem::take(&mut self.run.callbacks);
        for named in &mut callbacks.0 {
            let mut control = Control { experiment: self, progress, has_set_parameters: false };
            let outcome = catch_unwind(AssertUnwindSafe(|| call(named, &mut control)));
            named.has_set_parameters |= control.has_set_parameters;
            let panicked = |payload: Box<_>| Err(Error::invalid(format!("it panicked: {}", panic_message(&*payload))));
            if let Err(error) = outcome.unwrap_or_else(panicked) {
                self.requests.failure.get_or_insert(error.context(format!("the callback `{}`", named.name)));
            }
        }
        self.run.callbacks = callbacks;
    }
}

impl Checkpoint for Callbacks {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let is_needed = |named: &mut Named| named.has_set_parameters || named.callback.saved_state().is_some();
        let needed = |named: &mut Named| (named.name.clone(), is_needed(named));
        // Each that has started, and whether the run would go otherwise without it.
        let mut started = BTreeMap::from_iter(self.0.iter_mut().filter(|named| named.has_started).map(needed));
        archive.unless_default("started", &mut started)?;
        for (name, &is_needed) in &started {
            let is_missing = is_needed && self.names().all(|own| own != name);
            ensure!(!is_missing, "the run has the callback `{name}`, so only a program that adds it can go on");
        }
        for named in &mut self.0 {
            let Some(&is_needed) = started.get(&named.name) else { continue };
            (named.has_started, named.has_set_parameters) = (true, is_needed);
            let place = format!("states.{}", named.name);
            if let Some(state) = named.callback.saved_state().filter(|_| archive.holds(&place)) {
                archive.child(place, state)?;
            }
        }
        Ok(())
    }
}
