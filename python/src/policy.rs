use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use autodidact::approximation::Layer;
use autodidact::bindings::Episodes;
use autodidact::environments::{EnvironmentFactory, State};
use autodidact::policies::TestAgent;
use autodidact::{Device, Preset, Result, bindings};
use pyo3::prelude::*;

use crate::boundary::call;
use crate::task::Task;

/// The states and activations of this many rows stay in the cache, where those of a large batch would not.
const ROWS_AT_ONCE: usize = 128;

fn lock<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A policy whose states and actions cross in the bridge's byte format.
#[pyclass(frozen)]
pub struct Policy {
    policy: Mutex<autodidact::Policy>,
    /// The agent that each `Actor` copies. Unlike an exported policy's, a model's has its distribution and its critic.
    agent: Mutex<TestAgent>,
    /// The model's file and the player's name, from which a pickle makes the policy again.
    model: Option<(Vec<u8>, Option<String>)>,
}

impl Policy {
    pub fn of_player(preset: &Preset, player: Option<&str>) -> Result<Self> {
        let (policy, agent) = match player {
            Some(name) => (preset.policy_of(name)?, bindings::player(preset, name)?),
            None => (preset.policy()?, preset.test_agent()?),
        };
        let model = Some((bindings::model_bytes(preset)?, player.map(str::to_owned)));
        Self::new(policy, agent, model)
    }

    pub fn read(path: &Path, player: Option<&str>) -> Result<Self> {
        match autodidact::Policy::load(path) {
            Ok(policy) if player.is_none() => Self::exported(policy),
            _ => Self::of_player(&Preset::load(path)?, player),
        }
    }

    /// The agent as a test of its run would have it, with any search.
    pub fn test_agent(&self, environment: &EnvironmentFactory) -> Result<TestAgent> {
        match &self.model {
            Some((bytes, None)) => bindings::agent_of_model(bindings::read_model(bytes)?, environment),
            _ => lock(&self.agent).try_clone(),
        }
    }

    fn new(policy: autodidact::Policy, mut agent: TestAgent, model: Option<(Vec<u8>, Option<String>)>) -> Result<Self> {
        // An observation from Python comes with no game to search.
        agent.set_simulations(0)?;
        Ok(Self { policy: policy.into(), agent: agent.into(), model })
    }

    fn exported(policy: autodidact::Policy) -> Result<Self> {
        let policy = bindings::with_conversions(policy)?;
        let agent = policy.test_agent(Device::Cpu)?;
        Self::new(policy, agent, None)
    }
}

#[pymethods]
impl Policy {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, player: Option<&str>) -> PyResult<Self> {
        call(py, || Self::read(&path, player))
    }

    /// The bytes of the model or of the exported policy, and the player's name.
    fn file(&self, py: Python) -> PyResult<(Vec<u8>, Option<String>)> {
        call(py, || self.model.clone().map_or_else(|| Ok((lock(&self.policy).to_bytes()?, None)), Ok))
    }

    #[staticmethod]
    fn of_file(py: Python, file: &[u8], player: Option<&str>) -> PyResult<Self> {
        call(py, || match autodidact::Policy::from_bytes(file) {
            Ok(policy) => Self::exported(policy),
            Err(_) => Self::of_player(&bindings::read_model(file)?, player),
        })
    }

    fn save_episode(&self, py: Python) -> PyResult<Vec<u8>> {
        call(py, || Episodes::OfPolicy(&mut lock(&self.policy)).save())
    }

    fn restore_episode(&self, py: Python, episode: &[u8]) -> PyResult<()> {
        call(py, || Episodes::OfPolicy(&mut lock(&self.policy)).restore(episode))
    }

    /// `parameters` are floats, in the order of the layers.
    #[staticmethod]
    fn assemble(
        py: Python,
        task: &Task,
        encoders: Vec<(String, Vec<String>)>,
        layers: Vec<String>,
        parameters: &[u8],
        statistics: Vec<(f64, f64)>,
        is_squashed: bool,
    ) -> PyResult<Self> {
        call(py, || {
            let parse = |texts: Vec<String>| texts.iter().map(|text| text.parse()).collect::<Result<Vec<Layer>>>();
            let encoders =
                encoders.into_iter().map(|(part, own)| Ok((part, parse(own)?))).collect::<Result<Vec<_>>>()?;
            let layers = (!encoders.is_empty()).then(|| Layer::parts(encoders)).into_iter().chain(parse(layers)?);
            let parameters = Vec::from_iter(parameters.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)));
            Self::exported(bindings::assemble(&task.0, (layers.collect(), &parameters), statistics, is_squashed)?)
        })
    }

    fn task(&self, py: Python) -> PyResult<String> {
        call(py, || bindings::task(&lock(&self.policy)))
    }

    fn remembers(&self) -> bool {
        bindings::is_stateful(&lock(&self.policy))
    }

    fn needs_mask(&self) -> bool {
        lock(&self.policy).needs_mask()
    }

    fn act(&self, py: Python, state: &[u8]) -> PyResult<Vec<u8>> {
        call(py, || {
            let mut policy = lock(&self.policy);
            let states = bindings::read_states(state, policy.observation_space(), policy.action_space())?;
            let actions = states.iter().map(|state| policy.act_on(state).cloned()).collect::<Result<Vec<_>>>()?;
            Ok(bindings::write_actions(&actions))
        })
    }

    fn reset(&self) {
        lock(&self.policy).reset();
    }

    fn actor(&self, py: Python, seed: u64) -> PyResult<Actor> {
        call(py, || {
            let mut agent = lock(&self.agent).try_clone()?;
            agent.reseed(seed);
            let policy = lock(&self.policy);
            let spaces = [policy.observation_space(), policy.action_space()].map(Clone::clone);
            let rows_at_once = if bindings::is_stateful(&policy) { usize::MAX } else { ROWS_AT_ONCE };
            Ok(Actor { exploration: bindings::exploration(&agent), agent: agent.into(), spaces, rows_at_once })
        })
    }

    fn export(&self, py: Python, path: PathBuf, takes_mask: bool) -> PyResult<()> {
        call(py, || bindings::export(&lock(&self.policy), &path, takes_mask))
    }
}

/// Acts on batches, each row of which has an episode of its own.
#[pyclass(frozen)]
pub struct Actor {
    agent: Mutex<TestAgent>,
    spaces: [autodidact::environments::Space; 2],
    /// Whether the agent can sample, and its ε.
    exploration: (bool, f64),
    /// An agent that remembers knows each episode by its row, so it is given a batch whole.
    rows_at_once: usize,
}

impl Actor {
    fn agent(&self, is_deterministic: bool) -> Result<MutexGuard<'_, TestAgent>> {
        let (mut agent, (can_sample, epsilon)) = (lock(&self.agent), self.exploration);
        agent.set_sampling(can_sample && !is_deterministic)?;
        agent.set_epsilon(if is_deterministic { 0.0 } else { epsilon })?;
        Ok(agent)
    }

    /// The bytes of the answers for all the states.
    fn ask<Floats: IntoIterator<Item = f32>>(
        &self,
        py: Python,
        states: &[u8],
        question: impl Fn(&mut TestAgent, &[State]) -> Result<Floats> + Send,
    ) -> PyResult<Vec<u8>> {
        call(py, move || {
            let (mut agent, mut answers) = (self.agent(false)?, Vec::new());
            bindings::for_batches_of_states(states, &self.spaces, self.rows_at_once, |states| {
                question(&mut agent, states).map(|floats| answers.extend(floats.into_iter().flat_map(f32::to_ne_bytes)))
            })?;
            Ok(answers)
        })
    }
}

#[pymethods]
impl Actor {
    fn act(&self, py: Python, states: &[u8], is_deterministic: bool) -> PyResult<Vec<u8>> {
        call(py, || bindings::act(&mut *self.agent(is_deterministic)?, states, &self.spaces, self.rows_at_once))
    }

    fn save_episodes(&self, py: Python) -> PyResult<Vec<u8>> {
        call(py, || Episodes::OfAgent(&mut lock(&self.agent)).save())
    }

    fn restore_episodes(&self, py: Python, episodes: &[u8]) -> PyResult<()> {
        call(py, || Episodes::OfAgent(&mut lock(&self.agent)).restore(episodes))
    }

    fn probabilities(&self, py: Python, states: &[u8]) -> PyResult<Vec<u8>> {
        self.ask(py, states, TestAgent::probabilities)
    }

    fn action_values(&self, py: Python, states: &[u8]) -> PyResult<Vec<u8>> {
        self.ask(py, states, TestAgent::action_values)
    }

    fn values(&self, py: Python, states: &[u8]) -> PyResult<Vec<u8>> {
        self.ask(py, states, TestAgent::values)
    }
}
