//! The back end that translates a graph to ONNX.

mod actions;
mod observations;

use std::path::Path;

use self::actions::Actions;
use super::Policy;
use super::graph::Graph;
use crate::Result;
use crate::checkpoint::write_atomically;
use crate::error::ensure;
use crate::onnx::{self, DataType, Tensor};
use crate::run_files::check_overwrite;

impl Policy {
    /// Writes the policy as ONNX, in operator set 17.
    ///
    /// The input, `observation`, is a batch of the task's observations, and the output, `action`, a batch of its actions.
    /// A Python task's have the shapes and the integer types of its Gymnasium spaces, and each part of a `Dict` or a `Tuple`
    /// is `observation.NAME` or `action.NAME`. Floats are `float32`. The caller stacks frames along the axis after the batch,
    /// oldest first. A compound action also comes as `choices` and, if it has any, `axes`.
    ///
    /// A privileged part has no input. A [set](crate::environments::Space::set) has a row for each possible member, which ends in 1
    /// if that is present.
    ///
    /// A policy that was trained with action masks also takes `action_mask`: a row of `bool` for each observation, as
    /// [`act_among`](Self::act_among) takes it. A recurrent one also takes `memory`, which is zeros at an episode's start and
    /// after that the last step's `next_memory`.
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write_onnx(path.as_ref(), self.needs_mask())
    }

    /// As [`save_onnx`](Self::save_onnx), with the input `action_mask` even if training had no masks.
    pub fn save_onnx_with_mask(&self, path: impl AsRef<Path>) -> Result<()> {
        ensure!(self.action_space().flags() > 0, "actions of {} have no mask", self.action_space());
        self.write_onnx(path.as_ref(), true)
    }

    fn write_onnx(&self, path: &Path, takes_mask: bool) -> Result<()> {
        check_overwrite(path, None)?;
        write_atomically(path, &translate(&self.graph, takes_mask)?)
    }
}

/// The names of the inputs that are not observations.
pub(super) const HIDDEN_STATE: &str = "memory";
pub(super) const MASK: &str = "action_mask";

/// What a graph's steps come to, before its actions are converted.
pub(super) struct Results<'a> {
    pub outputs: Tensor<'a>,
    pub next_hidden_state: Option<Tensor<'a>>,
    /// The action mask without the absent members of sets.
    pub mask: Option<Tensor<'a>>,
    pub actions: Actions<'a>,
}

fn translate(graph: &Graph, takes_mask: bool) -> Result<Vec<u8>> {
    let model = onnx::Graph::default();
    let Results { actions, next_hidden_state, .. } = add_steps(&model, graph, takes_mask)?;
    actions::output(actions, &graph.task.action_space, graph.conversions.actions.as_ref());
    if let Some(next) = next_hidden_state {
        next.output("next_memory", DataType::Float32, &[graph.network.hidden_state_size()]);
    }
    model.finish("policy")
}

/// Adds the inputs and the nodes to an ONNX graph, and no outputs.
pub(super) fn add_steps<'a>(model: &'a onnx::Graph, graph: &Graph, takes_mask: bool) -> Result<Results<'a>> {
    let (space, hidden_shape) = (&graph.task.action_space, [graph.network.hidden_state_size()]);
    let inputs = observations::preprocessed(model, &graph.frames, graph.conversions.observations.as_ref())?;
    let hidden_state = (hidden_shape != [0]).then(|| model.input(HIDDEN_STATE, DataType::Float32, &hidden_shape));
    let (outputs, next_hidden_state) = graph.network.to_onnx(&inputs, hidden_state)?;
    let mut mask = takes_mask.then(|| model.input(MASK, DataType::Bool, &[space.flags()]).cast(DataType::Float32));
    let (facts, parts) = (&graph.frames.settings.facts, &graph.frames.output);
    for pick in &facts.picks {
        let ((index, part), flags) = (parts.part_named(&pick.set)?, facts.flags_of(pick));
        let [most, size] = part.space().set_sizes().unwrap_or_default();
        let newest = part.space().shape()[0] - most;
        let present = inputs[index].columns(newest..newest + pick.members).select(2, [size]).map("Flatten");
        let pads = present.integers(&[0, flags.start, 0, space.flags() - flags.end]);
        let own = present.apply("Pad", &[pads, present.floats(&[], &[1.0])], []);
        mask = Some(mask.map_or(own.clone(), |mask| mask.times(&own)));
    }
    let actions = actions::choose(&graph.action_operations, outputs.clone(), mask.clone());
    Ok(Results { outputs, next_hidden_state, mask, actions })
}

/// The name of the input or the output that holds one part.
fn port(whole: &str, part: &str) -> String {
    if part.is_empty() || part == whole { whole.to_owned() } else { format!("{whole}.{part}") }
}
