//! The operators of ONNX that our exports use, in the forms that they use. Every value is a float, whatever its type there.

use std::collections::HashMap;

use autodidact_runtime::program::{Function, Function::*, Operation};

use super::{Array, Builder};
use crate::error::ensure;
use crate::onnx::{Graph, NodeProto, Numbers};
use crate::{Error, Result};

/// From here on an `f32` cannot tell one whole number from the next.
const FIRST_INEXACT: u64 = 1 << f32::MANTISSA_DIGITS;

/// Adds an array for each constant and node of a graph to `arrays`, which has those of its inputs by their names.
pub fn compile(graph: &Graph, builder: &mut Builder, arrays: &mut HashMap<String, Array>) -> Result<()> {
    let graph = graph.contents();
    for constant in &graph.constants {
        let values = match constant.numbers() {
            Numbers::Floats(values) => values,
            Numbers::Integers(values) => {
                let is_exact = values.iter().all(|value| value.unsigned_abs() < FIRST_INEXACT);
                ensure!(
                    is_exact,
                    "a compiled policy takes floats, which cannot tell apart whole numbers past {FIRST_INEXACT}"
                );
                values.into_iter().map(|value| value as f32).collect()
            }
        };
        arrays.insert(constant.name.clone(), builder.constant(&constant.sizes(), values));
    }
    for node in &graph.nodes {
        let inputs = Vec::from_iter(node.inputs.iter().map(|name| arrays[name].clone()));
        arrays.insert(node.output.clone(), builder.operator(node, &inputs)?);
    }
    Ok(())
}

fn function_named(operator: &str) -> Option<Function> {
    let functions = [Abs, Sqrt, Exp, Log, Sin, Cos, Erf, Floor, Round, Add, Sub, Mul, Div, Pow, Min, Max, Less, Equal];
    match operator {
        "Where" => Some(Select),
        "Or" => Some(Max),
        _ => functions.into_iter().find(|function| format!("{function:?}") == operator),
    }
}

impl Builder {
    fn operator(&mut self, node: &NodeProto, inputs: &[Array]) -> Result<Array> {
        let (operator, x) = (node.operator.as_str(), &inputs[0]);
        if let Some(function) = function_named(operator) {
            return Ok(self.map(function, &Vec::from_iter(inputs)));
        }
        let numbers = |builder: &Self, index: usize| builder.values(&inputs[index]).unwrap_or_default();
        let sizes = |builder: &Self, index| Vec::from_iter(numbers(builder, index).into_iter().map(|own| own as usize));
        Ok(match operator {
            "Identity" | "Cast" => x.clone(),
            "Flatten" => self.reshape(x, &[x.shape[0], x.size() / x.shape[0]]),
            "Reshape" => {
                let mut shape = sizes(self, 1);
                // The first size is 0 to keep the batch as it is, or −1 to let it take up the rest.
                shape[0] = x.size() / shape[1..].iter().product::<usize>();
                self.reshape(x, &shape)
            }
            "Transpose" => x.transpose(&node.sizes("perm")),
            "Slice" => x.slice(1, sizes(self, 1)[0]..sizes(self, 2)[0].min(x.shape[1])),
            "Concat" => self.concatenate(x.last_axis(), inputs),
            "Gather" => self.gather(x, node.integer("axis").unwrap_or(0) as usize, &inputs[1]),
            "Pad" => self.pad(x, &sizes(self, 1), numbers(self, 2)[0]),
            "Greater" => self.map(Less, &[&inputs[1], x]),
            "GreaterOrEqual" => {
                let is_less = self.map(Less, &[x, &inputs[1]]);
                self.with(Equal, &is_less, 0.0)
            }
            "ArgMax" => self.reduce(Operation::ArgMax, x, 1),
            "ReduceMin" => self.reduce(Operation::Reduce(Min), x, node.sizes("axes")[0]),
            "ReduceMax" => self.reduce(Operation::Reduce(Max), x, node.sizes("axes")[0]),
            "ReduceMean" => self.mean(x, node.sizes("axes")[0]),
            "ReduceSum" => {
                let axis = sizes(self, 1)[0];
                let sums = self.reduce(Operation::Reduce(Add), x, axis);
                if node.integer("keepdims") == Some(0) { sums.replace_axes(axis..axis + 1, &[]) } else { sums }
            }
            "MatMul" => {
                let terms = self.map(Mul, &[x, &inputs[1]]);
                self.reduce_last(Operation::Reduce(Add), &terms, 1)
            }
            "Gemm" => self.product(x, &inputs[1], &inputs[2]),
            "Conv" | "MaxPool" | "AveragePool" => self.slide(node, inputs),
            "LayerNormalization" => {
                let mean = self.mean(x, x.last_axis());
                let centred = self.map(Sub, &[x, &mean]);
                let squares = self.map(Mul, &[&centred, &centred]);
                let variance = self.mean(&squares, x.last_axis());
                self.normalize(node, [&centred, &variance, &inputs[1], &inputs[2]])
            }
            "BatchNormalization" => {
                let centred = self.map(Sub, &[x, &inputs[3]]);
                self.normalize(node, [&centred, &inputs[4], &inputs[1], &inputs[2]])
            }
            _ => self.activation(operator, x)?,
        })
    }

    fn activation(&mut self, operator: &str, x: &Array) -> Result<Array> {
        Ok(match operator {
            "Neg" => self.with(Mul, x, -1.0),
            "Relu" => self.with(Max, x, 0.0),
            "Sign" => {
                let zero = self.number(0.0);
                let (is_above, is_below) = (self.map(Less, &[&zero, x]), self.map(Less, &[x, &zero]));
                self.map(Sub, &[&is_above, &is_below])
            }
            "Tanh" => {
                let raised = self.with(Max, x, -9.0);
                let clamped = self.with(Min, &raised, 9.0);
                self.map(Tanh, &[&clamped])
            }
            "Sigmoid" => {
                let half = self.with(Mul, x, 0.5);
                let tanh = self.activation("Tanh", &half)?;
                let halved = self.with(Mul, &tanh, 0.5);
                self.with(Add, &halved, 0.5)
            }
            "Elu" => {
                let (is_below, curve) = (self.with(Less, x, 0.0), self.map(Expm1, &[x]));
                self.map(Select, &[&is_below, &curve, x])
            }
            "Softplus" => {
                let size = self.map(Abs, &[x]);
                let negative = self.with(Mul, &size, -1.0);
                let power = self.map(Exp, &[&negative]);
                let (ramp, rest) = (self.with(Max, x, 0.0), self.map(Log1p, &[&power]));
                self.map(Add, &[&ramp, &rest])
            }
            "Softmax" => {
                let highest = self.reduce(Operation::Reduce(Max), x, x.last_axis());
                let lowered = self.map(Sub, &[x, &highest]);
                let powers = self.map(Exp, &[&lowered]);
                let sums = self.reduce(Operation::Reduce(Add), &powers, x.last_axis());
                self.map(Div, &[&powers, &sums])
            }
            _ => return Err(Error::unavailable(format!("the operator {operator} cannot be compiled"))),
        })
    }

    fn normalize(&mut self, node: &NodeProto, [centred, variance, gains, biases]: [&Array; 4]) -> Array {
        let raised = self.with(Add, variance, node.float("epsilon"));
        let deviation = self.map(Sqrt, &[&raised]);
        let standard = self.map(Div, &[centred, &deviation]);
        let scaled = self.map(Mul, &[&standard, gains]);
        self.map(Add, &[&scaled, biases])
    }

    /// A convolution or a pooling, of images with their channels first. Their windows are a view with two more axes.
    fn slide(&mut self, node: &NodeProto, inputs: &[Array]) -> Array {
        let (kernel, stride) = (node.sizes("kernel_shape")[0], node.sizes("strides")[0]);
        let padding = node.sizes("pads").first().copied().unwrap_or(0);
        let filler = if node.operator == "MaxPool" { f32::NEG_INFINITY } else { 0.0 };
        let images = self.pad(&inputs[0].transpose(&[0, 2, 3, 1]), &[0, padding, padding, 0].repeat(2), filler);
        let along = |axis: usize| ((images.shape[axis] - kernel) / stride + 1, stride * images.strides[axis]);
        let windows =
            images.replace_axes(1..3, &[along(1), along(2), (kernel, images.strides[1]), (kernel, images.strides[2])]);
        let by_channel = windows.transpose(&[0, 1, 2, 5, 3, 4]);
        let result = match node.operator.as_str() {
            "Conv" => self.product(&windows, &inputs[1].transpose(&[2, 3, 1, 0]), &inputs[2]),
            "MaxPool" => self.reduce_last(Operation::Reduce(Max), &by_channel, 2),
            _ => {
                let sums = self.reduce_last(Operation::Reduce(Add), &by_channel, 2);
                self.with(Div, &sums, (kernel * kernel) as f32)
            }
        };
        result.transpose(&[0, 3, 1, 2])
    }
}
