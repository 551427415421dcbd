//! The lowered form of an export, from which every back end is made.

use std::sync::Arc;

use super::Conversions;
use super::network::Network;
use crate::Result;
use crate::environments::Task;
use crate::error::ensure;
use crate::policies::action_operation::ActionOperation;
use crate::policies::{ActionScale, Decision, Frames};

/// Every step from a task's observation to its action, as data. The steps run in this order:
///
/// 1. `conversions.observations`
/// 2. the operations of each pipeline of `frames`, then its seat code and its frame stack
/// 3. `network`
/// 4. `action_operations`
/// 5. `conversions.actions`
///
/// A back end runs or translates each step, and decides nothing: `interpreter` is one, and `onnx` another, which `compiled` goes on from.
#[derive(Clone)]
pub(super) struct Graph {
    pub task: Task,
    pub conversions: Conversions,
    /// It has no episode under way.
    pub frames: Frames,
    pub network: Arc<Network>,
    pub action_operations: Vec<ActionOperation>,
    /// What `action_operations` was lowered from. A file holds this and `scale`, so lowering may change between releases.
    pub decision: Decision,
    pub scale: ActionScale,
}

impl Graph {
    /// A graph without conversions, or the reason why the network cannot choose the task's actions.
    pub fn new(task: Task, frames: &Frames, network: Network, decision: Decision, scale: ActionScale) -> Result<Self> {
        network.check_takes(&frames.output)?;
        frames.settings.facts.check(&frames.output, &task.action_space)?;
        decision.width(&scale.agent_space, network.outputs())?;
        let has_value = scale.agent_space.choices().is_some_and(|actions| network.outputs() == actions + 1);
        ensure!(
            network.search.is_none() || has_value,
            "a network that searches needs a logit for each action, and a value"
        );
        let action_operations = scale.lower(decision);
        let (conversions, frames) = (Conversions::default(), frames.without_history());
        Ok(Self { task, conversions, frames, network: network.into(), action_operations, decision, scale })
    }

    /// Makes the graph take and give a Python task's own values.
    pub fn with_conversions(self) -> Result<Self> {
        Ok(Self { conversions: Conversions::of(&self.task)?, ..self })
    }
}
