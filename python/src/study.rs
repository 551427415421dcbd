//! Sweeps, searches and reports.

use std::path::PathBuf;

use autodidact::environments::EnvironmentFactory;
use autodidact::studies::{self, Candidate, Runner, Search, Sweep, Values};
use autodidact::{Error, Result, bindings};
use pyo3::prelude::*;

use crate::boundary::call;
use crate::experiment::{Agent, Monitoring};
use crate::task::Task;

/// One environment of a study, the one that its runs are tested on, and the parallel environments that it fixes.
#[derive(FromPyObject)]
pub struct Environment(Py<Task>, Option<Py<Task>>, Option<usize>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    environments: Vec<Environment>,
    logdir: PathBuf,
    jobs: Option<usize>,
    threads: Option<usize>,
    test_episodes: u64,
    quiet: bool,
    monitoring: Monitoring,
}

impl Options {
    fn tasks(&self) -> impl Iterator<Item = &EnvironmentFactory> {
        self.environments.iter().map(|own| &own.0.get().0)
    }

    /// A function from a task of the study to something of its own.
    fn by_task<T: Clone + Send + Sync, F: Fn(&Environment) -> Option<T>>(
        &self,
        value: F,
    ) -> impl Fn(&EnvironmentFactory) -> Option<T> + Clone + Send + Sync + use<T, F> {
        let values = Vec::from_iter(self.tasks().cloned().zip(self.environments.iter().map(value)));
        move |task| values.iter().find(|(own, _)| bindings::is_same_task(own, task))?.1.clone()
    }

    fn runner(&self) -> Runner {
        let (mut runner, monitoring) =
            (Runner::new().logdir(&self.logdir).test_episodes(self.test_episodes), self.monitoring);
        if let Some(jobs) = self.jobs {
            runner = runner.jobs(jobs);
        }
        if let Some(threads) = self.threads {
            runner = runner.threads(threads);
        }
        if self.environments.iter().any(|own| own.1.is_some()) {
            let tested_on = self.by_task(|own| Some(own.1.as_ref()?.get().0.clone()));
            runner = runner.eval_env(move |task| Ok(tested_on(task).unwrap_or_else(|| task.clone())));
        }
        if self.quiet { runner.quiet() } else { runner }.experiment(move |builder| monitoring.apply(builder))
    }
}

/// A run's environment, agent, settings, seed and folder; its test's mean, its last training return, and whether it kept its limits.
type RunFields = (String, String, Vec<String>, u64, Option<PathBuf>, Option<f64>, Option<f64>, bool);

#[pyfunction]
pub fn sweep(
    py: Python,
    agents: Vec<Agent>,
    grid: Vec<(String, Vec<String>)>,
    seeds: Vec<u64>,
    options: Options,
) -> PyResult<Vec<RunFields>> {
    call(py, || {
        let mut sweep = options.tasks().fold(Sweep::new().seeds(seeds), Sweep::env);
        sweep = grid.iter().fold(sweep, |sweep, (key, values)| sweep.grid(key, values));
        for agent in agents {
            let n_envs = options.by_task(|own| own.2);
            sweep = sweep.agent_for(agent.agent.clone(), move |task| agent.with_n_envs(n_envs(task)).builder(task));
        }
        let outcomes = sweep.run(&options.runner())?;
        outcomes.check()?;
        let fields = |run: &studies::Outcome| {
            let (environment, agent, settings) = (run.environment.clone(), run.agent.clone(), run.settings.clone());
            (
                environment,
                agent,
                settings,
                run.seed,
                run.run_dir.clone(),
                run.test_mean,
                run.recent_return,
                !run.breaks_limits,
            )
        };
        Ok(outcomes.iter().map(fields).collect())
    })
}

#[derive(FromPyObject)]
pub enum Choices {
    Range(String),
    List(Vec<String>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SearchOptions {
    space: Vec<(String, Choices)>,
    metric: Option<String>,
    lowest: bool,
    method: String,
    pruning: bool,
    population: usize,
    generations: usize,
    scoring_seeds: u64,
    check_seeds: u64,
    seed: u64,
}

/// A candidate's settings, its mean score, its runs that broke a limit, and the step at which it was pruned.
type CandidateFields = (Vec<String>, Option<f64>, usize, Option<u64>);

/// Gives the preset file of the winner; and the winner, the start and then every candidate.
#[pyfunction]
pub fn tune(
    py: Python,
    agent: Agent,
    settings: SearchOptions,
    options: Options,
) -> PyResult<(PathBuf, Vec<CandidateFields>)> {
    call(py, || {
        let [Environment(task, _, n_envs)] = &options.environments[..] else {
            return Err(Error::invalid("a search is on one environment"));
        };
        let (task, runner) = (&task.get().0, options.runner());
        let mut search = Search::new(agent.with_n_envs(*n_envs).builder(task)?, task)
            .population(settings.population)
            .generations(settings.generations)
            .scoring_seeds(settings.scoring_seeds)
            .check_seeds(settings.check_seeds)
            .seed(settings.seed);
        for (key, choices) in settings.space {
            let values = match choices {
                Choices::Range(text) => text.parse()?,
                Choices::List(values) => Values::list(values),
            };
            search = search.vary(&key, values);
        }
        if let Some(metric) = settings.metric {
            search = search.metric(metric);
        }
        search = if settings.lowest { search.lowest_first() } else { search };
        let search = bindings::with_method(search, &settings.method, settings.pruning)?;
        let (result, preset) = (search.run(&runner)?, bindings::search_folder(&search, &runner).join("best.toml"));
        result.save(&preset)?;
        let fields = |own: &Candidate| (own.settings.clone(), own.mean, own.broken_limits, own.pruned_at);
        Ok((preset, [&result.winner, &result.start].into_iter().chain(&result.candidates).map(fields).collect()))
    })
}

#[derive(FromPyObject)]
pub enum Baseline {
    /// An evaluation, as JSON.
    Played(String),
    Score(Option<String>, f64),
}

#[pyclass(frozen)]
pub struct Report(studies::Report);

#[pymethods]
impl Report {
    #[new]
    fn new(
        py: Python,
        paths: Vec<PathBuf>,
        metric: Option<&str>,
        lowest: bool,
        score: Option<&str>,
        against: &str,
        baselines: Vec<(String, Baseline)>,
    ) -> PyResult<Self> {
        call(py, || -> Result<Self> {
            let mut report = studies::Report::load(paths)?;
            if let Some(name) = metric {
                report = report.of_metric(name)?;
            }
            for (label, baseline) in baselines {
                report = match baseline {
                    Baseline::Played(json) => report.with_baseline(&label, &bindings::read_evaluation(&json)?),
                    Baseline::Score(environment, score) => {
                        report.with_baseline_score(&label, environment.as_deref(), score)
                    }
                }?;
            }
            bindings::with_axis_and_scoring(if lowest { report.lowest_first() } else { report }, against, score)
                .map(Self)
        })
    }

    /// The table as JSON, and as text.
    fn table(&self, py: Python) -> PyResult<(String, String)> {
        call(py, || Ok((bindings::table_json(&self.0)?, self.0.table().to_string())))
    }

    fn svg(&self, py: Python) -> PyResult<String> {
        call(py, || bindings::svg(&self.0))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        call(py, || bindings::save_report(&self.0, &path))
    }
}
