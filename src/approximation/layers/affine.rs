//! The matrix product that most layers are built on.

use ndarray::ArrayView2;

use super::Activation;
use super::prelude::*;
use crate::approximation::cpu::matrix::{Write, multiply, rows, rows_mut};

/// x · weights + biases, with the weights as (inputs, outputs) and the biases straight after them.
#[derive(Clone)]
pub struct Affine {
    pub inputs: usize,
    pub outputs: usize,
    pub weights: Range<usize>,
    pub biases: Range<usize>,
    /// It is followed by a ReLU, and together they pass over their outputs once in each direction.
    is_rectified: bool,
    /// The gradient, or the rate of change, between the two.
    between: Floats,
}

impl Affine {
    /// The last axis of `shape` is the outputs. `fills` is given the number of inputs.
    pub fn place(
        graph: &mut Graph,
        name: &str,
        shape: &[usize],
        fills: impl FnOnce(usize) -> [Fill; 2],
    ) -> Result<Self> {
        let outputs = shape[shape.len() - 1];
        ensure_width(outputs)?;
        let inputs = shape[..shape.len() - 1].iter().fold(1usize, |size, &axis| size.saturating_mul(axis));
        let [weight_fill, bias_fill] = fills(inputs);
        let weights = graph.place(format!("{name}.weight"), shape, weight_fill)?;
        let biases = graph.place(format!("{name}.bias"), &[outputs], bias_fill)?;
        Ok(Self { inputs, outputs, weights, biases, is_rectified: false, between: Floats::new() })
    }

    pub fn initialised(graph: &mut Graph, name: &str, shape: &[usize], init: Option<Init>) -> Result<Self> {
        Self::place(graph, name, shape, |inputs| init.unwrap_or(Init::Uniform).fills(inputs, shape[shape.len() - 1]))
    }

    #[inline]
    pub fn weights_in<'a>(&self, parameters: &'a [f32]) -> ArrayView2<'a, f32> {
        rows(&parameters[self.weights.clone()], self.outputs)
    }

    #[inline]
    pub fn apply(&self, context: Context, input: &[f32], output: &mut Floats) {
        let input = rows(input, self.inputs);
        self.apply_to(context, input, output.sized(input.nrows() * self.outputs));
    }

    #[inline]
    pub fn apply_to(&self, context: Context, input: ArrayView2<f32>, output: &mut [f32]) {
        self.product(context, input, self.is_rectified, output);
    }

    #[inline]
    pub fn product(&self, context: Context, input: ArrayView2<f32>, relu: bool, output: &mut [f32]) {
        let write = Write::Layer { biases: &context.parameters[self.biases.clone()], relu };
        multiply(context.pool, input, self.weights_in(context.parameters), write, rows_mut(output, self.outputs));
    }

    pub fn add_weight_gradient(
        &self,
        context: Context,
        input: ArrayView2<f32>,
        upstream: &[f32],
        gradients: &mut [f32],
    ) {
        let weights = rows_mut(&mut gradients[self.weights.clone()], self.outputs);
        multiply(context.pool, input.t(), rows(upstream, self.outputs), Write::Add, weights);
    }

    /// Adds `input` · weights to `sums`.
    pub fn add_product(&self, context: Context, input: ArrayView2<f32>, sums: &mut [f32]) {
        multiply(context.pool, input, self.weights_in(context.parameters), Write::Add, rows_mut(sums, self.outputs));
    }

    /// Makes a call on an input, the weights and the biases, in the pass's precision.
    #[cfg(feature = "torch")]
    pub fn torch_product(
        &self,
        pass: &TorchPass,
        input: &tch::Tensor,
        call: impl FnOnce([&tch::Tensor; 3]) -> Result<tch::Tensor>,
    ) -> Result<tch::Tensor> {
        let operands = [input, pass.array(&self.weights), pass.array(&self.biases)];
        if !pass.precision.rounds(self.inputs, self.outputs) {
            return self.torch_relu(call(operands)?);
        }
        let [input, weights, biases] = operands.map(|operand| operand.f_to_kind(tch::Kind::BFloat16));
        self.torch_relu(call([&input?, &weights?, &biases?])?.f_to_kind(tch::Kind::Float)?)
    }

    #[cfg(feature = "torch")]
    fn torch_relu(&self, output: tch::Tensor) -> Result<tch::Tensor> {
        Ok(if self.is_rectified { output.f_relu()? } else { output })
    }

    pub fn onnx_relu<'a>(&self, output: Tensor<'a>) -> Tensor<'a> {
        if self.is_rectified { output.map("Relu") } else { output }
    }
}

impl Operation for Affine {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.apply(context, forward_inputs.rows(0), &mut output.rows);
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    ) {
        if self.is_rectified {
            Activation::Relu.times_slope(saved.output, upstream, self.between.sized(upstream.len()));
        }
        let upstream = if self.is_rectified { &self.between } else { upstream };
        if let Some(gradients) = gradient_outputs.parameters {
            add_rows(&mut gradients[self.biases.clone()], upstream);
            self.add_weight_gradient(context, rows(saved.input, self.inputs), upstream, gradients);
        }
        if let Some(downstream) = gradient_outputs.input {
            let downstream = rows_mut(downstream.sized(saved.input.len()), self.inputs);
            let weights = self.weights_in(context.parameters);
            multiply(context.pool, rows(upstream, self.outputs), weights.t(), Write::Replace, downstream);
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let input = rows(saved.input, self.inputs);
        let rate = result.sized(input.nrows() * self.outputs);
        self.product(Context { parameters: tangents.parameters, ..context }, input, false, rate);
        self.add_product(context, rows(tangents.input, self.inputs), rate);
        if self.is_rectified {
            Activation::Relu.times_slope(saved.output, self.between.copied(rate), rate);
        }
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        self.torch_product(pass, inputs[0], |[input, weights, biases]| Ok(biases.f_addmm(input, weights)?))
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let others = [export.array(&[self.inputs, self.outputs], &self.weights), export.vector(&self.biases)];
        Ok(self.onnx_relu(inputs[0].apply("Gemm", &others, [])))
    }

    fn absorb_relu(&mut self) -> bool {
        self.is_rectified = true;
        true
    }
}
