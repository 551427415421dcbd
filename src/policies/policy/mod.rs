mod acting;
mod compiled;
mod conversions;
mod file;
mod graph;
mod interpreter;
mod network;
mod onnx;
mod searching;

use std::sync::Arc;

pub(crate) use self::conversions::Conversions;
use self::graph::Graph;
use self::interpreter::Interpreter;
use self::network::Network;
use super::{ActionScale, Actor, Frames, TestAgent};
use crate::environments::{Action, ObservationBuffer, Space, Task};
use crate::{Device, Result};

/// A trained actor, alone, for a game, a robot or a web page. It takes observations as its task gives them, does all
/// the preprocessing that its agent had, and gives the best action as the task takes it.
///
/// Acting allocates nothing. A clone shares the weights and has an episode of its own, so give one to each thread or
/// creature. It needs none of the crate's features, and builds for `wasm32`.
///
/// An actor that searches is exported as the network that its `Acting::export` names. If it names none, exporting is an error.
///
/// ```
/// use autodidact::{Policy, environments, presets::classic_control};
///
/// let preset = classic_control::dqn().env(&environments::named("CartPole-v1")?).build()?;
/// let file = preset.policy()?.to_bytes()?;
///
/// let mut policy = Policy::from_bytes(&file)?;
/// assert!(policy.act(&[0.0, 0.1, 0.02, -0.3])?.discrete()? < 2);
/// assert!(policy.act(&[0.0, f32::NAN, 0.0, 0.0]).is_err());
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Policy {{ environment: {:?}, .. }}", graph.task.environment)]
pub struct Policy {
    graph: Arc<Graph>,
    interpreter: Interpreter,
    /// The task's observation, converted to what an `Environment` gives.
    converted_observation: ObservationBuffer,
    /// The action, converted to the task's own values.
    converted_action: Action,
}

impl Policy {
    pub(crate) fn of(task: &Task, frames: &Frames, scale: &ActionScale, actor: &Actor) -> Result<Self> {
        let (network, decision) = Network::of(actor, &scale.agent_space)?;
        Ok(Self::new(Graph::new(task.clone(), frames, network, decision, scale.clone())?.with_conversions()?))
    }

    fn new(graph: Graph) -> Self {
        let (interpreter, converted_observation) =
            (Interpreter::new(&graph), ObservationBuffer::of(&graph.frames.input));
        let action = &interpreter.action;
        let converted_action = graph.conversions.actions.as_ref().map_or(action.clone(), |own| own.room_for(action));
        Self { graph: graph.into(), interpreter, converted_observation, converted_action }
    }

    /// A policy that takes and gives a Python task's own values, even if this one's file was written without conversions.
    #[cfg(feature = "cli")]
    pub(crate) fn with_conversions(self) -> Result<Self> {
        Ok(Self::new(Arc::unwrap_or_clone(self.graph).with_conversions()?))
    }

    /// Makes the next observation the first of an episode, which clears the frame stack and any hidden state.
    pub fn reset(&mut self) {
        self.interpreter.starts_episode = true;
    }

    /// The name of the environment that it was trained on.
    pub fn environment_name(&self) -> &str {
        &self.task().environment
    }

    /// The parts of the observation that only a critic has read. The policy ignores them, and they may be left out.
    pub fn privileged_parts(&self) -> &[String] {
        &self.graph.frames.settings.facts.privileged
    }

    pub(crate) fn task(&self) -> &Task {
        &self.graph.task
    }

    /// Whether an action depends on the episode's earlier steps.
    #[cfg(feature = "cli")]
    pub(crate) fn is_stateful(&self) -> bool {
        let settings = &self.graph.frames.settings;
        let has_history = settings.frame_stack > 1 || settings.frame_difference || settings.time_feature;
        has_history || self.graph.network.hidden_state_size() > 0
    }

    /// Walks the frame stack and the hidden state, so that a copy in another process can go on with the episode.
    #[cfg(feature = "cli")]
    pub(crate) fn checkpoint_episode(&mut self, archive: &mut crate::checkpoint::Archive) -> Result<()> {
        archive.child("observations", &mut self.interpreter.frames)?;
        archive.value("starts_episode", &mut self.interpreter.starts_episode)?;
        archive.array("memory", &mut self.interpreter.hidden_state)
    }

    /// What the policy takes and gives, as in "observations of uint8 (96, 96, 3), actions of int64 ()".
    pub(crate) fn describe_values(&self) -> String {
        let Conversions { observations, actions } = &self.graph.conversions;
        let takes = observations.as_ref().map_or_else(|| self.observation_space().to_string(), ToString::to_string);
        let gives = actions.as_ref().map_or_else(|| self.action_space().to_string(), ToString::to_string);
        let mut text = format!("observations of {takes}, actions of {gives}");
        for part in self.observation_space().as_dictionary().parts() {
            if self.graph.frames.settings.facts.is_privileged(part.name()) {
                text += &format!("; it does not take `{}`, which is privileged", part.name());
            } else if part.space().has_sets() {
                text += &format!(
                    "; each member of `{}` is a row that ends in 1, and the other rows are zeros",
                    part.name()
                );
            }
        }
        text
    }

    /// The observations of the `Environment` that it was trained on, in which an image has its channels first and a choice is
    /// one-hot. [`act_on`](Self::act_on) takes these.
    pub fn observation_space(&self) -> &Space {
        &self.graph.frames.input
    }

    /// The actions of the `Environment` that it was trained on, in which each choice is counted from 0.
    pub fn action_space(&self) -> &Space {
        &self.graph.task.action_space
    }

    /// An agent with the same weights, to [`evaluate`](crate::experiments::evaluate) or to watch.
    pub fn test_agent(&self, device: Device) -> Result<TestAgent> {
        let Graph { task, frames, network, decision, scale, .. } = &*self.graph;
        let (rule, search) = (network.rule.clone(), network.search);
        let actor = Actor { rule, search, ..Actor::new(&network.approximation(device)?, *decision)? };
        Ok(TestAgent::new(frames, Some(actor), scale.clone()).trained_on(task))
    }
}
