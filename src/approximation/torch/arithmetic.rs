//! The primitives of arithmetic in libtorch. At a kink or a tie, each has the slope that it has on the `cpu` back end.

use tch::{Kind, Tensor};

use crate::Result;
use crate::approximation::arithmetic::{Activation, Expression, Function, Operator, Primitive, Reduction};
use crate::approximation::device::runtime::upload;

/// Runs an expression on the last axis.
pub fn run(expression: &Expression, input: &Tensor) -> Result<Tensor> {
    let (device, mut sizes) = (input.device(), input.size());
    let constant = |row: &[f32]| upload(row, &[1, row.len()], device);
    let output = expression.translate(input.f_flatten(0, -2)?, constant, primitive)?;
    sizes.pop();
    Ok(output.f_reshape([sizes, vec![-1]].concat())?)
}

fn primitive(primitive: &Primitive, [x, y]: [&Tensor; 2], [width, columns]: [usize; 2]) -> Result<Tensor> {
    Ok(match primitive {
        Primitive::Map(map) => return function(*map, x),
        Primitive::Combine(Operator::Add) => x.f_add(y),
        Primitive::Combine(Operator::Sub) => x.f_sub(y),
        Primitive::Combine(Operator::Mul) => x.f_mul(y),
        Primitive::Combine(Operator::Div) => x.f_div(y),
        Primitive::Combine(Operator::Min) => y.f_where_self(&y.f_lt_tensor(x)?.f_logical_or(&y.f_isnan()?)?, x),
        Primitive::Combine(Operator::Max) => y.f_where_self(&y.f_gt_tensor(x)?.f_logical_or(&y.f_isnan()?)?, x),
        Primitive::Select(selection) => {
            let sources = Vec::from_iter((0..columns).map(|column| selection.source(column, width) as i64));
            x.f_index_select(1, &upload(&sources, &[columns], x.device())?)
        }
        Primitive::Reduce(reduction, _) => {
            let groups = x.f_reshape([-1, columns as i64, (width / columns) as i64])?;
            match reduction {
                Reduction::Sums => groups.f_sum_dim_intlist(2, false, Kind::Float),
                Reduction::Means => groups.f_mean_dim(2, false, Kind::Float),
                Reduction::Minima => groups.f_min_dim(2, false).map(|(values, _)| values),
                Reduction::Maxima => groups.f_max_dim(2, false).map(|(values, _)| values),
            }
        }
        Primitive::Concatenate => Tensor::f_cat(&[x, y], 1),
        Primitive::Detach => x.f_detach(),
    }?)
}

pub fn function(function: Function, x: &Tensor) -> Result<Tensor> {
    Ok(match function {
        Function::Activation(Activation::Relu) => x.f_relu(),
        Function::Activation(Activation::Tanh) => x.f_tanh(),
        Function::Activation(Activation::Elu) => x.f_elu(),
        Function::Activation(Activation::Gelu) => x.f_gelu("none"),
        Function::Activation(Activation::Silu) => x.f_silu(),
        Function::Activation(Activation::Sigmoid) => x.f_sigmoid(),
        Function::Neg => x.f_neg(),
        Function::Exp => x.f_exp(),
        Function::Ln => x.f_log(),
        Function::Sqrt => x.f_sqrt(),
        Function::Square => x.f_square(),
        Function::Powf(power) => x.f_pow_tensor_scalar(f64::from(power)),
        Function::Abs => x.f_abs(),
        Function::Softplus => x.f_softplus(),
        Function::Sin => x.f_sin(),
        Function::Cos => x.f_cos(),
        Function::Clamp(low, high) => x.f_clamp(f64::from(low), f64::from(high)),
        Function::Huber(threshold) => {
            let slope = x.f_clamp(f64::from(-threshold), f64::from(threshold))?;
            slope.f_mul(&x.f_sub(&slope.f_div_scalar(2.0)?)?)
        }
        Function::IsNegative => x.f_lt(0.0)?.f_to_kind(Kind::Float),
    }?)
}
