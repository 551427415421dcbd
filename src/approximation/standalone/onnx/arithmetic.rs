//! The primitives of arithmetic as ONNX's operators.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::Result;
use crate::approximation::arithmetic::{Activation, Expression, Function, Primitive, Reduction};
use crate::onnx::{Attribute, DataType, Tensor};

/// `rows` is a matrix.
pub fn run<'a>(expression: &Expression, rows: &Tensor<'a>) -> Result<Tensor<'a>> {
    let constant = |row: &[f32]| Ok(rows.floats(&[1, row.len()], row));
    expression.translate(rows.clone(), constant, |step, operands, widths| Ok(primitive(step, operands, widths)))
}

fn primitive<'a>(primitive: &Primitive, [x, y]: [&Tensor<'a>; 2], [width, columns]: [usize; 2]) -> Tensor<'a> {
    let other = std::slice::from_ref(y);
    match primitive {
        Primitive::Map(map) => function(*map, x),
        Primitive::Combine(operator) => x.apply(&format!("{operator:?}"), other, []),
        Primitive::Select(selection) => x.select(1, (0..columns).map(|column| selection.source(column, width))),
        Primitive::Reduce(reduction, _) => {
            let groups = x.reshape(&[columns, width / columns]);
            let within = |operator| groups.apply(operator, &[], [Attribute::of_integers("axes", &[2])]);
            let reduced = match reduction {
                Reduction::Sums => groups.apply("ReduceSum", &[x.integers(&[2])], []),
                Reduction::Means => within("ReduceMean"),
                Reduction::Minima => within("ReduceMin"),
                Reduction::Maxima => within("ReduceMax"),
            };
            reduced.map("Flatten")
        }
        Primitive::Concatenate => x.beside(other),
        Primitive::Detach => x.clone(),
    }
}

pub fn function<'a>(function: Function, x: &Tensor<'a>) -> Tensor<'a> {
    let clamp = |low: f32, high: f32| x.with("Max", &[low]).with("Min", &[high]);
    match function {
        // Operator set 17 has no operator for GELU or SiLU.
        Function::Activation(Activation::Gelu) => {
            x.times(&x.with("Mul", &[FRAC_1_SQRT_2]).map("Erf").with("Add", &[1.0]).with("Mul", &[0.5]))
        }
        Function::Activation(Activation::Silu) => x.times(&x.map("Sigmoid")),
        Function::Activation(activation) => x.map(&format!("{activation:?}")),
        Function::Ln => x.map("Log"),
        Function::Square => x.times(x),
        Function::Powf(power) => x.with("Pow", &[power]),
        Function::Clamp(low, high) => clamp(low, high),
        Function::Huber(threshold) => {
            let slope = clamp(-threshold, threshold);
            slope.times(&x.plus(&slope.with("Mul", &[-0.5])))
        }
        Function::IsNegative => x.with("Less", &[0.0]).cast(DataType::Float32),
        Function::Neg
        | Function::Exp
        | Function::Sqrt
        | Function::Abs
        | Function::Softplus
        | Function::Sin
        | Function::Cos => x.map(&format!("{function:?}")),
    }
}
