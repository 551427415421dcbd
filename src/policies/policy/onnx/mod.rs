//! A policy as an ONNX graph: its preprocessing, its network and its choice.

mod choice;
mod ports;
mod preprocessing;

use std::path::Path;

use super::Policy;
use crate::Result;
use crate::checkpoint::write_atomically;
use crate::error::ensure;
use crate::onnx::{DataType, Graph};
use crate::run_files::check_overwrite;

impl Policy {
    /// Writes it as ONNX, in operator set 17.
    ///
    /// The input, `observation`, is a batch of the task's observations, and the output, `action`, a batch of its actions.
    /// A Python task's have the shapes and the integer types of its Gymnasium spaces, and each part of a `Dict` or a `Tuple`
    /// is `observation.NAME` or `action.NAME`. Floats are `float32`. The caller stacks frames along the axis after the batch,
    /// oldest first. A compound action also comes as `choices` and, if it has any, `axes`.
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
        let (settings, graph) = (self.frames.settings(), Graph::default());
        ensure!(
            !settings.frame_difference && !settings.time_feature,
            "`frame_difference` and `time_feature` depend on the episode so far, of which an ONNX graph has no memory; \
             export this policy as .safetensors"
        );
        let raw = ports::observations(&graph, &self.frames, self.conversions.observations.as_ref());
        let stages = raw.into_iter().zip(self.frames.stages());
        let inputs =
            Vec::from_iter(stages.map(|(raw, stage)| preprocessing::preprocess(raw, stage, settings.frame_stack)));
        let inputs = self.frames.seat_to_onnx(inputs);
        let super::Shared { network, rule, decision, scale, .. } = &*self.actor;
        let memory = [network.memory_size()];
        let start = (memory != [0]).then(|| graph.input("memory", DataType::F32, &memory));
        let (outputs, next_memory) = network.to_onnx(&inputs, start)?;
        let outputs = rule.iter().try_fold(outputs, |outputs, rule| rule.to_onnx(&outputs, network.outputs()))?;
        let mask = takes_mask.then(|| graph.input("action_mask", DataType::Bool, &[self.action_space().flags()]));
        let chosen = choice::choose(&outputs, mask.map(|mask| mask.cast(DataType::F32)).as_ref(), *decision, scale);
        ports::actions(chosen, self.action_space(), self.conversions.actions.as_ref());
        next_memory.iter().for_each(|next| next.output("next_memory", DataType::F32, &memory));
        write_atomically(path, &graph.finish("policy")?)
    }
}
