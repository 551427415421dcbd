//! Each of a plan's operations as ONNX's. An image is (batch, row, column, channel).

mod arithmetic;
mod sets;

use std::ops::Range;

use ndarray::ArrayView4;

use super::Standalone;
use crate::approximation::arithmetic::Function;
use crate::approximation::linalg::Floats;
use crate::approximation::plan::*;
use crate::environments::ElementType;
use crate::error::ensure;
use crate::onnx::{Attribute, DataType, Tensor};
use crate::{Error, Result};

impl Standalone {
    /// The outputs, and the next hidden state if the network has one.
    ///
    /// `observations` has a tensor for each part of a dictionary, or one for the whole if no part is bytes. They hold
    /// floats, even where the observations are bytes.
    pub fn to_onnx<'a>(
        &self,
        observations: &[Tensor<'a>],
        hidden_state: Option<Tensor<'a>>,
    ) -> Result<(Tensor<'a>, Option<Tensor<'a>>)> {
        let (plan, parts) = (&*self.plan, self.plan.observation_space.parts().len().max(1));
        let given = observations.len();
        let is_whole = given == 1 && !plan.observation_space.has_bytes_among_parts();
        ensure!(is_whole || given == parts, "the network takes {parts} tensors, not {given}");
        let export = Export { plan, parameters: &self.parameters, observations, hidden_state };
        let mut values = Vec::<Tensor>::new();
        for node in &plan.nodes {
            let inputs = Vec::from_iter(node.inputs.iter().map(|&input| values[input].clone()));
            values.push(export.operation(node, &inputs)?);
        }
        Ok((values[plan.output_node].clone(), plan.hidden_state_node.map(|node| values[node].clone())))
    }
}

struct Export<'a, 'b> {
    plan: &'b Plan,
    parameters: &'b [f32],
    observations: &'b [Tensor<'a>],
    hidden_state: Option<Tensor<'a>>,
}

impl<'a> Export<'a, '_> {
    fn operation(&self, node: &Node, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Ok(match &node.operation {
            &Operation::Observation { part, divisor } => {
                let is_scaled = self.plan.space_of(part).element() == ElementType::U8 && divisor != 1.0;
                let values =
                    if is_scaled { self.observation(part).with("Div", &[divisor]) } else { self.observation(part) };
                // A convolution undoes this transposition, and runtimes remove such pairs.
                if let Shape::Image(_) = node.shape { values.transpose(&[0, 2, 3, 1]) } else { values.map("Flatten") }
            }
            Operation::Input { columns, .. } => {
                let missing = || Error::invalid("a recurrent network needs its hidden state as an input");
                self.hidden_state.as_ref().ok_or_else(missing)?.columns(columns.clone())
            }
            // Adding the values to zeros gives them a row for each observation.
            Operation::Constant(values) => {
                self.observations[0].map("Flatten").select(1, [0]).with("Mul", &[0.0]).plus(&self.vector(values))
            }
            Operation::Flatten => inputs[0].map("Flatten"),
            Operation::Columns(columns) => inputs[0].columns(columns.clone()),
            Operation::SelectRows => inputs[0].clone(),
            Operation::Concatenate => inputs[0].beside(&inputs[1..]),
            Operation::Sum => inputs[0].plus(&inputs[1]),
            Operation::Activation(function) => arithmetic::function(Function::Activation(*function), &inputs[0]),
            Operation::Arithmetic(expression) => match node.shape {
                Shape::Vector(_) | Shape::Members { .. } => arithmetic::run(expression, &inputs[0])?,
                Shape::Image(Grid { channels, height, width }) => {
                    arithmetic::run(expression, &inputs[0].regroup(&[self.plan.width(node.inputs[0])]))?
                        .regroup(&[height, width, channels])
                }
            },
            Operation::Dense(affine) | Operation::Noisy { mean: affine, .. } => self.dense(affine, &inputs[0]),
            Operation::Convolution(window, affine) => {
                // Our weights are (row, column, input, output), and ONNX's (output, input, row, column).
                let shape = [window.kernel, window.kernel, window.input.channels, affine.outputs];
                let ours =
                    ArrayView4::from_shape(shape, &self.parameters[affine.weights.clone()]).map_err(Error::invalid)?;
                let theirs = ours.permuted_axes([3, 2, 0, 1]);
                let weights = inputs[0].floats(theirs.shape(), &Vec::from_iter(theirs.iter().copied()));
                let others = [weights, self.vector(&affine.biases)];
                relu_if(affine.has_relu, slide(*window, &inputs[0], "Conv", &others, None))
            }
            Operation::Pooling(window, Statistic::Max) => slide(*window, &inputs[0], "MaxPool", &[], None),
            Operation::Pooling(window, Statistic::Average) => {
                slide(*window, &inputs[0], "AveragePool", &[], Some(Attribute::of_integer("count_include_pad", 1)))
            }
            Operation::Embedding(layer) => self.embedding(layer, &inputs[0]),
            Operation::LayerNorm(LayerNorm { gains, biases, has_relu }) => {
                let epsilon = Attribute::of_float("epsilon", LAYER_NORM_EPSILON);
                let others = [self.vector(gains), self.vector(biases)];
                relu_if(*has_relu, inputs[0].apply("LayerNormalization", &others, [epsilon]))
            }
            Operation::BatchNorm(BatchNorm { gains, biases, means, variances, has_relu, .. }) => {
                let others = [gains, biases, means, variances].map(|range| self.vector(range));
                let epsilon = Attribute::of_float("epsilon", BatchNorm::EPSILON);
                relu_if(*has_relu, inputs[0].apply("BatchNormalization", &others, [epsilon]))
            }
            Operation::Recurrent(layer) => self.recurrent(layer, &inputs[0], &inputs[1]),
            &Operation::Dueling { actions, atoms } => {
                let streams = inputs[0].reshape(&[1 + actions, atoms]);
                let (value, advantages) = (streams.select(1, [0]), streams.select(1, 1..=actions));
                let mean = advantages.apply("ReduceMean", &[], [Attribute::of_integers("axes", &[1])]);
                advantages.plus(&value.apply("Sub", &[mean], [])).map("Flatten")
            }
            Operation::QuantileEmbedding { count, embedding, .. } => {
                let (mut cosines, width) = (Floats::new(), embedding.outputs);
                write_cosines(*count, &[], &mut cosines);
                let embedded = self.dense(embedding, &inputs[0].floats(&[*count, COSINES], &cosines));
                inputs[0].reshape(&[1, width]).times(&embedded).regroup(&[width])
            }
            &Operation::QuantileTranspose { count } => {
                inputs[0].regroup(&[count, node.shape.width() / count]).transpose(&[0, 2, 1]).map("Flatten")
            }
            &Operation::Set(operation) => sets::translate(self.plan, node, operation, inputs),
            Operation::CustomTrunk => unreachable!("a standalone network has no custom trunk"),
        })
    }

    /// One part of the observation, or the whole, whichever way it was given.
    fn observation(&self, part: Option<usize>) -> Tensor<'a> {
        let (given, parts) = (self.observations, self.plan.observation_space.parts());
        match part {
            Some(index) if given.len() < parts.len() => {
                given[0].select(1, self.places(index)).reshape(parts[index].space().one_hot().shape())
            }
            None if given.len() > 1 => {
                // Stacked frames each hold every part, so the parts' values lie among each other.
                let places = Vec::from_iter((0..parts.len()).flat_map(|index| self.places(index)));
                let mut order = Vec::from_iter(0..places.len());
                order.sort_by_key(|&column| places[column]);
                let flat = Vec::from_iter(given.iter().map(|part| part.map("Flatten")));
                flat[0].beside(&flat[1..]).select(1, order)
            }
            _ => given[part.unwrap_or(0)].clone(),
        }
    }

    /// Where each value of a part lies in an observation of floats.
    fn places(&self, index: usize) -> impl Iterator<Item = usize> {
        let space = &self.plan.observation_space;
        let (numbered, mut own) =
            (Vec::from_iter(0..space.size() as u32), vec![0_u32; space.parts()[index].space().size()]);
        space.read_part(index, bytemuck::cast_slice(&numbered), bytemuck::cast_slice_mut(&mut own));
        own.into_iter().map(|place| place as usize)
    }

    /// Some of the parameters, as a constant.
    fn array(&self, shape: &[usize], range: &Range<usize>) -> Tensor<'a> {
        self.observations[0].floats(shape, &self.parameters[range.clone()])
    }

    fn vector(&self, range: &Range<usize>) -> Tensor<'a> {
        self.array(&[range.len()], range)
    }

    fn dense(&self, affine: &Affine, input: &Tensor<'a>) -> Tensor<'a> {
        let others = [self.array(&[affine.inputs, affine.outputs], &affine.weights), self.vector(&affine.biases)];
        relu_if(affine.has_relu, input.apply("Gemm", &others, []))
    }

    fn embedding(&self, layer: &Embedding, input: &Tensor<'a>) -> Tensor<'a> {
        let numbers = input.map("Round").with("Max", &[0.0]).with("Min", &[layer.count as f32 - 1.0]);
        let indices = numbers.cast(DataType::Int64).plus(&input.integers(&Vec::from_iter(layer.offsets())));
        let vectors =
            self.array(&[layer.tables * layer.count, layer.width], &layer.vectors).apply("Gather", &[indices], []);
        match layer.is_summed {
            true => vectors.apply("ReduceSum", &[vectors.integers(&[3])], [Attribute::of_integer("keepdims", 0)]),
            false => vectors.map("Flatten"),
        }
    }

    /// One step: the state after it.
    fn recurrent(&self, layer: &Recurrent, state: &Tensor<'a>, input: &Tensor<'a>) -> Tensor<'a> {
        let block = |tensor: &Tensor<'a>, index: usize| tensor.columns(index * layer.width..(index + 1) * layer.width);
        let (input, hidden) = (self.dense(&layer.input, input), self.dense(&layer.hidden, &block(state, 0)));
        let gate = |index, function| block(&input, index).plus(&block(&hidden, index)).map(function);
        if layer.cell == Cell::Gru {
            let n = block(&input, 2).plus(&gate(0, "Sigmoid").times(&block(&hidden, 2))).map("Tanh");
            return n.plus(&gate(1, "Sigmoid").times(&state.apply("Sub", std::slice::from_ref(&n), [])));
        }
        let c = gate(1, "Sigmoid").times(&block(state, 1)).plus(&gate(0, "Sigmoid").times(&gate(2, "Tanh")));
        gate(3, "Sigmoid").times(&c.map("Tanh")).beside(&[c])
    }
}

fn relu_if(has_relu: bool, output: Tensor) -> Tensor {
    if has_relu { output.map("Relu") } else { output }
}

/// Applies an operator with a sliding window. ONNX's take channels first.
fn slide<'a>(
    window: Window,
    images: &Tensor<'a>,
    operator: &str,
    others: &[Tensor<'a>],
    more: Option<Attribute>,
) -> Tensor<'a> {
    let sizes = [("kernel_shape", window.kernel), ("strides", window.stride)]
        .map(|(name, size)| Attribute::of_integers(name, &[size; 2]));
    let pads = (window.padding > 0).then(|| Attribute::of_integers("pads", &[window.padding; 4]));
    let attributes = Vec::from_iter(sizes.into_iter().chain(pads).chain(more));
    images.transpose(&[0, 3, 1, 2]).apply(operator, others, attributes).transpose(&[0, 2, 3, 1])
}
