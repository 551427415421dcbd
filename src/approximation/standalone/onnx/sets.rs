//! The operations on sets as ONNX's. Every possible member has a row, and a place is 1 if its member is present, and otherwise 0.

use crate::approximation::plan::{Node, Pairs, Plan, SetOperation};
use crate::onnx::{Attribute, Tensor};

pub fn translate<'a>(plan: &Plan, node: &Node, operation: SetOperation, inputs: &[Tensor<'a>]) -> Tensor<'a> {
    let (input_width, width) = (|which: usize| plan.width(node.inputs[which]), node.shape.width());
    let sums = |values: &Tensor<'a>| values.apply("ReduceSum", &[values.integers(&[1])], []).map("Flatten");
    match operation {
        SetOperation::Members => inputs[0].regroup(&[width + 1]).columns(0..width),
        SetOperation::Places => {
            let row = input_width(0) / width;
            inputs[0].regroup(&[row]).columns(row - 1..row).map("Sign").map("Relu").regroup(&[width])
        }
        SetOperation::Pool => {
            let members = inputs[0].regroup(&[input_width(1), input_width(0)]);
            let (flags, counts) = (inputs[1].reshape(&[input_width(1), 1]), sums(&inputs[1]));
            let means = sums(&members.times(&flags)).apply("Div", &[counts.with("Max", &[1.0])], []);
            // The logarithm of a flag is 0 or −∞.
            let maxima =
                members.plus(&flags.map("Log")).apply("ReduceMax", &[], [Attribute::of_integers("axes", &[1])]);
            let maxima = counts.with("Greater", &[0.0]).apply("Where", &[maxima.map("Flatten"), counts.clone()], []);
            means.beside(&[maxima, counts.with("Add", &[1.0]).map("Log")])
        }
        SetOperation::Pair(Pairs { members, repeats }) => {
            let own = inputs[0].regroup(&[input_width(1), width]).columns(0..members).reshape(&[1, members, width]);
            own.plus(&inputs[2].regroup(&[repeats, 1, width])).regroup(&[width])
        }
        SetOperation::Place(Pairs { members, repeats }) => {
            let flags = inputs[1].columns(0..members).reshape(&[1, members, 1]);
            inputs[0].regroup(&[repeats, members, input_width(0)]).times(&flags).regroup(&[width])
        }
        SetOperation::Weigh => {
            let count = input_width(2);
            let weights = inputs[2].times(&inputs[1].columns(0..count)).reshape(&[count, 1]);
            sums(&inputs[0].regroup(&[input_width(1), width]).columns(0..count).times(&weights))
        }
    }
}
