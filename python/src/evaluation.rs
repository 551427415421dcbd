//! Scoring and recording policies, whether ours or Python's functions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use autodidact::environments::EnvironmentFactory;
use autodidact::experiments::{Evaluation, Evaluator};
use autodidact::policies::TestAgent;
use autodidact::{Result, bindings};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::boundary::{call, in_python};
use crate::policy::Policy;
use crate::task::Task;

/// The fields of `Evaluation` in `_results.py`, in their order.
pub type EvaluationFields = (
    Vec<(f64, u64)>,
    [f64; 5],
    Option<f64>,
    BTreeMap<String, f64>,
    bool,
    BTreeMap<String, f64>,
    bool,
    [Option<u64>; 3],
    [String; 2],
);

pub fn evaluation_fields(test: &Evaluation) -> EvaluationFields {
    let episodes = test.episodes().iter().map(|episode| (episode.total_reward, episode.length)).collect();
    let numbers = [test.mean(), test.std(), test.min(), test.max(), test.mean_length()];
    (
        episodes,
        numbers,
        test.success_rate(),
        test.info().clone(),
        test.is_cut(),
        test.limits().iter().map(|own| (own.limit.name.clone(), own.mean)).collect(),
        test.keeps_limits(),
        [test.wins(), test.draws(), test.losses()],
        [test.to_string(), bindings::write_evaluation(test)],
    )
}

#[derive(FromPyObject)]
pub enum Player {
    Ours(Py<Policy>),
    /// A name such as `random`, or else the path of a model.
    Named(PathBuf),
    /// A `FunctionPolicy` of `_gymnasium/functions.py`.
    Function(Py<PyAny>),
}

impl Player {
    fn into_agent(self, environment: &EnvironmentFactory) -> Result<TestAgent> {
        match self {
            Self::Ours(policy) => policy.get().test_agent(environment),
            Self::Named(path) => bindings::agent_named(&path.to_string_lossy(), environment)
                .unwrap_or_else(|| Policy::read(&path, None)?.test_agent(environment)),
            Self::Function(function) => {
                bindings::agent_of_function(environment, move |(player, is_first, bytes, mask)| {
                    in_python(|py| function.call1(py, (player, is_first, PyBytes::new(py, bytes), mask))?.extract(py))
                })
            }
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    episodes: u64,
    seed: u64,
    seeds: Option<Vec<u64>>,
    threads: Option<usize>,
    n_envs: Option<usize>,
    limits: Vec<(String, f64)>,
    deterministic: bool,
    opponent: Option<Player>,
    opening_moves: u64,
}

/// Plays the same episodes with each player. With a `folder`, they are recorded there.
#[pyfunction]
pub fn evaluate(
    py: Python,
    task: &Task,
    players: Vec<Player>,
    options: Options,
    folder: Option<PathBuf>,
) -> PyResult<Vec<EvaluationFields>> {
    call(py, || {
        let mut evaluator = Evaluator::new(&task.0).episodes(options.episodes, options.seed);
        evaluator = options.limits.iter().fold(evaluator, |evaluator, (name, most)| evaluator.limit(name, *most));
        if let Some(seeds) = options.seeds {
            evaluator = evaluator.seeds(seeds);
        }
        if let Some(threads) = options.threads {
            evaluator = evaluator.threads(threads);
        }
        if let Some(n_envs) = options.n_envs {
            evaluator = evaluator.n_envs(n_envs);
        }
        let agent_of = |player: Player| {
            let mut agent = player.into_agent(&task.0)?;
            if options.deterministic {
                agent.set_sampling(false).and_then(|()| agent.set_epsilon(0.0))?;
            }
            Ok(agent)
        };
        let opponent = options.opponent.map(agent_of).transpose()?;
        let agents = players.into_iter().map(agent_of).collect::<Result<Vec<_>>>()?;
        let evaluator = agents.iter().fold(evaluator, bindings::with_limits_of);
        let play = |mut agent: TestAgent| {
            if let Some(opponent) = &opponent {
                agent = agent.against(opponent.try_clone()?);
            }
            let agent = agent.with_opening_moves(options.opening_moves);
            let played =
                folder.as_ref().map_or_else(|| evaluator.run(&agent), |folder| evaluator.record(&agent, folder));
            played.map(|evaluation| evaluation_fields(&evaluation))
        };
        agents.into_iter().map(play).collect()
    })
}

type Columns = Vec<(String, Vec<f64>)>;

/// The seeds and the other columns of an evaluation's episodes.
#[pyfunction]
pub fn episode_table(py: Python, evaluation: &str) -> PyResult<(Vec<u64>, Columns)> {
    call(py, || bindings::read_evaluation(evaluation).map(|own| (own.seeds(), own.columns())))
}

/// The fields of `Difference` in `_results.py`.
type DifferenceFields = (String, f64, Option<(f64, f64)>, usize, String);

#[pyfunction]
pub fn compare(py: Python, evaluation: &str, baseline: &str, column: &str) -> PyResult<DifferenceFields> {
    call(py, || {
        let own = bindings::read_evaluation(evaluation)?.compare(&bindings::read_evaluation(baseline)?, column)?;
        Ok((own.column.clone(), own.mean, own.interval, own.episodes, own.to_string()))
    })
}
