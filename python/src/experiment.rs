use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use autodidact::environments::EnvironmentFactory;
use autodidact::experiments::{self, ExperimentBuilder, Progress, Writer};
use autodidact::presets::{self, AnyAlgorithm, Family, PresetBuilder, PresetFile};
use autodidact::{Error, Preset, Result, bindings};
use pyo3::prelude::*;

use crate::boundary::{Exclusive, call};
use crate::callback::PythonCallback;
use crate::evaluation::{EvaluationFields, evaluation_fields};
use crate::logger::PythonLogger;
use crate::policy::Policy;
use crate::task::Task;

/// The fields of `Progress` in `_results.py`, in their order.
pub type ProgressFields = (u64, u64, u64, Option<f64>, f64, f64);
pub fn progress_fields(progress: Progress) -> ProgressFields {
    let Progress { steps, updates, episodes, recent_return, seconds, steps_per_second, .. } = progress;
    (steps, updates, episodes, recent_return, seconds, steps_per_second)
}

/// What makes an agent.
#[derive(Clone, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Agent {
    pub agent: String,
    family: Option<String>,
    preset: Option<PathBuf>,
    seed: Option<u64>,
    steps: Option<u64>,
    threads: Option<usize>,
    weights_from: Option<PathBuf>,
    dataset: Option<PathBuf>,
    replay_from: Option<PathBuf>,
    /// Each `key=value`.
    settings: Vec<String>,
}

impl Agent {
    /// The agent for an environment that fixes the number of parallel ones. The user's own setting comes later, and so is checked against that.
    pub fn with_n_envs(&self, n_envs: Option<usize>) -> Self {
        let fixed = n_envs.map(|count| format!("n_envs={count}"));
        Self { settings: fixed.into_iter().chain(self.settings.iter().cloned()).collect(), ..self.clone() }
    }

    pub fn builder(&self, environment: &EnvironmentFactory) -> Result<PresetBuilder<AnyAlgorithm>> {
        let mut builder = match &self.family {
            Some(family) => family.parse::<Family>()?.preset(&self.agent)?.env(environment),
            None => presets::named(&self.agent, environment)?,
        };
        if let Some(path) = &self.preset {
            builder = builder.file(&PresetFile::load(path)?);
        }
        if let Some(seed) = self.seed {
            builder = builder.seed(seed);
        }
        if let Some(steps) = self.steps {
            builder = builder.steps(steps);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(model) = &self.weights_from {
            builder = builder.weights_from(model);
        }
        if let Some(run) = &self.replay_from {
            builder = builder.replay_from(run);
        }
        if let Some(dataset) = &self.dataset {
            builder = builder.dataset(dataset);
        }
        Ok(self.settings.iter().fold(builder, |builder, setting| builder.set(setting)))
    }
}

/// The options of a new run.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    logdir: Option<PathBuf>,
    run_dir: Option<PathBuf>,
    resume: bool,
    fresh: bool,
    writers: Vec<String>,
    monitoring: Monitoring,
}

/// When a run is evaluated, saved and stopped.
#[derive(Clone, Copy, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Monitoring {
    eval_every: Option<u64>,
    eval_episodes: u64,
    stop_at_score: Option<f64>,
    stop_without_improvement: Option<u64>,
    save_every: Option<u64>,
    checkpoint_every: Option<u64>,
}

impl Options {
    fn apply(self, builder: ExperimentBuilder) -> Result<ExperimentBuilder> {
        let mut builder = match (self.run_dir, self.logdir) {
            (Some(folder), _) => builder.run_dir(folder),
            (None, Some(parent)) => builder.logdir(parent),
            (None, None) => builder.without_files(),
        };
        builder = builder.writers(self.writers.iter().map(|name| name.parse()).collect::<Result<Vec<Writer>>>()?);
        builder = self.monitoring.apply(if self.resume { builder.resume() } else { builder });
        Ok(if self.fresh { builder.fresh() } else { builder })
    }
}

impl Monitoring {
    pub fn apply(self, mut builder: ExperimentBuilder) -> ExperimentBuilder {
        if let Some(steps) = self.eval_every {
            builder = builder.eval_every(steps, self.eval_episodes);
        }
        if let Some(score) = self.stop_at_score {
            builder = builder.stop_at_score(score);
        }
        if let Some(evaluations) = self.stop_without_improvement {
            builder = builder.stop_without_improvement(evaluations);
        }
        if let Some(steps) = self.save_every {
            builder = builder.save_every(steps);
        }
        if let Some(steps) = self.checkpoint_every {
            builder = builder.checkpoint_every(steps);
        }
        builder
    }
}

/// A dataset's spaces, in the place of an environment.
#[pyfunction]
pub fn dataset_task(py: Python, dataset: PathBuf) -> PyResult<Task> {
    call(py, || bindings::stand_in_for_dataset(&dataset).map(Task))
}

#[pyclass(frozen)]
pub struct SavedRun(experiments::SavedRun);

#[pymethods]
impl SavedRun {
    #[new]
    fn new(py: Python, folder: PathBuf, steps: Option<u64>, threads: Option<usize>) -> PyResult<Self> {
        let run = call(py, || experiments::SavedRun::open(folder))?;
        let run = if let Some(steps) = steps { run.steps(steps) } else { run };
        Ok(Self(if let Some(threads) = threads { run.threads(threads) } else { run }))
    }

    /// The environment's name, and its options if they are enough to make it again.
    fn environment(&self) -> (&str, Option<Vec<String>>) {
        (self.0.environment_name(), bindings::environment_options(&self.0))
    }

    /// The spaces of the run's dataset, if the run has no environment.
    fn dataset_task(&self, py: Python) -> PyResult<Option<Task>> {
        call(py, || Ok(bindings::dataset_stand_in(&self.0)?.map(Task)))
    }

    fn resume(&self, py: Python, task: &Task) -> PyResult<Builder> {
        call(py, || bindings::resume(&self.0, &task.0).map(Builder::of))
    }
}

#[pyclass(frozen)]
pub struct Builder(Exclusive<Option<ExperimentBuilder>>);

impl Builder {
    fn of(builder: ExperimentBuilder) -> Self {
        Self(Exclusive::new(Some(builder)))
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new(py: Python, task: &Task, agent: Agent, options: Options) -> PyResult<Self> {
        call(py, || {
            options.apply(experiments::Experiment::builder(agent.builder(&task.0)?.build()?, &task.0)).map(Self::of)
        })
    }

    fn folder(&self, py: Python) -> PyResult<Option<PathBuf>> {
        call(py, || self.0.with(|builder| builder.as_mut().map_or(Ok(None), bindings::folder)))
    }

    fn build(
        &self,
        py: Python,
        eval_task: Option<&Task>,
        adapters: Vec<(String, Bound<PyAny>)>,
        logger: Option<Py<PyAny>>,
        quiet: bool,
    ) -> PyResult<Experiment> {
        let callbacks = PythonCallback::of_each(adapters)?;
        call(py, || {
            let mut builder =
                self.0.with(|builder| builder.take().ok_or_else(|| Error::invalid("it is built already")))?;
            builder = callbacks.into_iter().fold(builder, |builder, (name, callback)| builder.callback(name, callback));
            if let Some(function) = logger {
                builder = builder.logger(PythonLogger(function));
            }
            if let Some(task) = eval_task {
                builder = builder.eval_env(&task.0);
            }
            let experiment = if quiet { builder.quiet() } else { builder }.build()?;
            let run_dir = Mutex::new(experiment.run_dir().map(Into::into));
            Ok(Experiment { state: Exclusive::new((Some(experiment), None)), run_dir })
        })
    }
}

#[pyclass(frozen)]
pub struct Experiment {
    /// Once it is closed, its preset alone is left.
    state: Exclusive<(Option<experiments::Experiment>, Option<Preset>)>,
    /// A callback may ask for this while the experiment is at work.
    run_dir: Mutex<Option<PathBuf>>,
}

impl Experiment {
    fn open<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut experiments::Experiment) -> Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || self.state.with(|(experiment, _)| work(experiment.as_mut().ok_or_else(closed)?)))
    }

    fn preset<T: Send>(&self, py: Python, work: impl FnOnce(&Preset) -> Result<T> + Send) -> PyResult<T> {
        call(py, || {
            self.state.with(|(experiment, left)| {
                work(experiment.as_ref().map(experiments::Experiment::preset).or(left.as_ref()).ok_or_else(closed)?)
            })
        })
    }
}

fn closed() -> Error {
    Error::invalid("this experiment is closed, by `close` or by a later one in the same folder")
}

#[pymethods]
impl Experiment {
    fn train(&self, py: Python, steps: Option<u64>) -> PyResult<ProgressFields> {
        self.open(py, |run| {
            let steps = steps.unwrap_or_else(|| bindings::budget_left(run));
            bindings::choose_run(run, steps)?;
            *self.run_dir.lock().unwrap_or_else(PoisonError::into_inner) = run.run_dir().map(Into::into);
            run.train(steps).map(progress_fields)
        })
    }

    fn run_dir(&self) -> Option<PathBuf> {
        self.run_dir.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn test(&self, py: Python, episodes: u64) -> PyResult<EvaluationFields> {
        self.open(py, |run| Ok(evaluation_fields(&run.test(episodes)?)))
    }

    fn diagnose(&self, py: Python) -> PyResult<Vec<(&'static str, String)>> {
        self.open(py, |run| Ok(run.diagnose()?.iter().map(|finding| (finding.symptom, finding.to_string())).collect()))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        self.preset(py, |preset| preset.save(path))
    }

    fn policy(&self, py: Python, player: Option<&str>) -> PyResult<Policy> {
        self.preset(py, |preset| Policy::of_player(preset, player))
    }

    fn explanation(&self, py: Python) -> PyResult<Option<String>> {
        self.preset(py, |preset| Ok(preset.explanation()))
    }

    fn config(&self, py: Python) -> PyResult<String> {
        self.preset(py, |preset| Ok(preset.config()))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        call(py, || {
            self.state.with(|(experiment, left)| {
                *left = experiment.take().map(experiments::Experiment::into_preset).or(left.take());
                Ok(())
            })
        })
    }
}
