use std::path::PathBuf;

use autodidact::environments::Space;
use autodidact::experiments::TrainerBuilder;
use autodidact::{Error, Result, bindings};
use pyo3::prelude::*;

use crate::boundary::{Exclusive, call};
use crate::callback::PythonCallback;
use crate::experiment::{Agent, ProgressFields, progress_fields};
use crate::logger::PythonLogger;
use crate::policy::Policy;
use crate::task::Task;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    logdir: Option<PathBuf>,
    run_dir: Option<PathBuf>,
    resume: bool,
    fresh: bool,
    quiet: bool,
    background: Option<usize>,
    extend: u64,
    stop_at_score: Option<f64>,
    save_every: Option<u64>,
    checkpoint_every: Option<u64>,
}

impl Options {
    fn apply(self, builder: TrainerBuilder) -> TrainerBuilder {
        let mut builder = match (self.run_dir, self.logdir) {
            (Some(folder), _) => builder.run_dir(folder),
            (None, Some(parent)) => builder.logdir(parent),
            (None, None) => builder.without_files(),
        };
        builder = builder.extend(self.extend);
        if let Some(frames) = self.background {
            builder = builder.background(frames);
        }
        if let Some(score) = self.stop_at_score {
            builder = builder.stop_at_score(score);
        }
        if let Some(steps) = self.save_every {
            builder = builder.save_every(steps);
        }
        if let Some(steps) = self.checkpoint_every {
            builder = builder.checkpoint_every(steps);
        }
        builder = if self.quiet { builder.quiet() } else { builder };
        builder = if self.resume { builder.resume() } else { builder };
        if self.fresh { builder.fresh() } else { builder }
    }
}

/// A trainer whose states and actions cross in the bridge's byte format.
#[pyclass(frozen)]
pub struct Trainer {
    /// It is `None` once it is closed.
    trainer: Exclusive<Option<autodidact::Trainer>>,
    spaces: [Space; 2],
    #[pyo3(get)]
    run_dir: Option<PathBuf>,
}

impl Trainer {
    fn open<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut autodidact::Trainer) -> Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || {
            self.trainer.with(|own| work(own.as_mut().ok_or_else(|| Error::invalid("this trainer is closed"))?))
        })
    }
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        py: Python,
        task: &Task,
        agent: Agent,
        options: Options,
        adapters: Vec<(String, Bound<PyAny>)>,
        logger: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let callbacks = PythonCallback::of_each(adapters)?;
        call(py, || {
            let preset = agent.builder(&bindings::for_trainer(&task.0))?.build()?;
            let mut builder = options.apply(autodidact::Trainer::builder(preset));
            if let Some(function) = logger {
                builder = builder.logger(PythonLogger(function));
            }
            let trainer =
                callbacks.into_iter().fold(builder, |builder, (name, own)| builder.callback(name, own)).build()?;
            let spaces = [task.0.observation_space(), task.0.action_space()].map(Clone::clone);
            Ok(Self { run_dir: trainer.run_dir().map(Into::into), trainer: Exclusive::new(Some(trainer)), spaces })
        })
    }

    /// The ids of those that act, and their actions.
    fn step(&self, py: Python, ids: Vec<u64>, states: &[u8]) -> PyResult<(Vec<u64>, Vec<u8>)> {
        self.open(py, |trainer| {
            let states = bindings::read_states(states, &self.spaces[0], &self.spaces[1])?;
            let (ids, actions): (_, Vec<_>) =
                trainer.step(&Vec::from_iter(ids.into_iter().zip(states)))?.into_iter().unzip();
            Ok((ids, bindings::write_actions(&actions)))
        })
    }

    fn checkpoint(&self, py: Python) -> PyResult<()> {
        self.open(py, autodidact::Trainer::checkpoint)
    }

    /// The progress, whether the run has ended, and the frames that have waited.
    fn status(&self, py: Python) -> PyResult<(ProgressFields, bool, u64)> {
        self.open(py, |own| Ok((progress_fields(own.progress()), own.is_finished(), own.late_frames())))
    }

    fn policy(&self, py: Python) -> PyResult<Policy> {
        self.open(py, |trainer| trainer.with_preset(|preset| Policy::of_player(preset, None)))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        call(py, || self.trainer.with(|trainer| Ok(trainer.take())).map(drop))
    }
}
