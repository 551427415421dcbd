//! What a node of a plan can do: its three passes on the `cpu` back end, and its form in libtorch and in ONNX.

use std::ops::Range;

use dyn_clone::DynClone;

use crate::Result;
use crate::approximation::cpu::{Context, Floats, ForwardInputs, GradientOutputs, SavedActivations, Tangents, Value};
use crate::approximation::standalone::Export;
#[cfg(feature = "torch")]
use crate::approximation::torch::TorchPass;
use crate::onnx::Tensor;

/// A plan holds each operation with its buffers empty, and whatever runs it on the `cpu` back end takes a copy.
///
/// On that back end every value is a row-major matrix. A vector has a row for each observation, and an image one for
/// each distinct cell, so most operations need not know which they have. In libtorch and in ONNX an image is (batch,
/// row, column, channel).
pub trait Operation: DynClone + Send + Sync {
    /// An image's map is left empty if it is that of the first input.
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value);

    /// `upstream` is the gradient with respect to the output. With several inputs, this is called for each.
    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    );

    /// The rate of change of the output. With several inputs, this is called for each and the results are summed.
    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats);

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor>;

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>>;

    /// Takes on the ReLU that follows it, if it can.
    fn absorb_relu(&mut self) -> bool {
        false
    }

    /// Its running statistics in the flat buffer, and what they should become, if the last `forward` has moved them.
    fn statistics(&self) -> Option<(Range<usize>, &[f32])> {
        None
    }

    /// Its columns of the network's memory, and their values after the last `forward`.
    fn final_state(&self) -> Option<(Range<usize>, &[f32])> {
        None
    }
}
