//! The operations on sets in libtorch. Only the members that are present have rows, and a place holds its member's row, or −1.

use tch::{Kind, Tensor};

use crate::Result;
use crate::approximation::plan::{Pairs, SetOperation};

/// `width` is that of the output.
pub fn run(operation: SetOperation, width: usize, inputs: &[&Tensor]) -> Result<Tensor> {
    let width = width as i64;
    Ok(match operation {
        SetOperation::Members => {
            let rows = inputs[0].f_reshape([-1, width + 1])?;
            let present = rows.f_select(1, width)?.f_gt(0.0)?.f_nonzero()?.f_squeeze_dim(1)?;
            rows.f_narrow(1, 0, width)?.f_index_select(0, &present)?
        }
        SetOperation::Places => numbered(&inputs[0].f_unflatten(1, [width, -1])?.f_select(2, -1)?.f_gt(0.0)?)?,
        SetOperation::Pool => {
            let (members, is_absent) = (at_places(inputs[0], inputs[1])?, inputs[1].f_lt(0)?);
            let counts = is_absent.f_logical_not()?.f_sum_dim_intlist(1, true, Kind::Float)?;
            let means = members.f_sum_dim_intlist(1, false, Kind::Float)?.f_div(&counts.f_clamp_min(1.0)?)?;
            let maxima = members.f_masked_fill(&is_absent.f_unsqueeze(2)?, f64::NEG_INFINITY)?.f_max_dim(1, false)?.0;
            Tensor::f_cat(&[means, maxima.f_masked_fill(&counts.f_eq(0.0)?, 0.0)?, counts.f_log1p()?], 1)?
        }
        SetOperation::Pair(pairs) => {
            let places = paired(inputs[1], pairs)?;
            let is_present = places.f_ge(0)?;
            let vectors = inputs[2].f_index_select(0, &is_present.f_nonzero()?.f_select(1, 0)?)?;
            inputs[0].f_index_select(0, &places.f_masked_select(&is_present)?)?.f_add(&vectors)?
        }
        SetOperation::Place(pairs) => {
            at_places(inputs[0], &numbered(&paired(inputs[1], pairs)?.f_ge(0)?)?)?.f_flatten(1, 2)?
        }
        SetOperation::Weigh => {
            let members = at_places(inputs[0], &inputs[1].f_narrow(1, 0, inputs[2].size()[1])?)?;
            members.f_mul(&inputs[2].f_unsqueeze(2)?)?.f_sum_dim_intlist(1, false, Kind::Float)?
        }
    })
}

/// Counts the places that are present, from 0.
fn numbered(is_present: &Tensor) -> Result<Tensor> {
    let counts = is_present.f_flatten(0, 1)?.f_cumsum(0, Kind::Int64)?.f_reshape_as(is_present)?;
    Ok(counts.f_mul(is_present)?.f_sub_scalar(1)?)
}

/// For each vector, the places that are paired with it.
fn paired(places: &Tensor, Pairs { members, repeats }: Pairs) -> Result<Tensor> {
    Ok(places.f_narrow(1, 0, members as i64)?.f_repeat_interleave_self_int(repeats as i64, 0, None)?)
}

/// The row at each place, or zeros, as (observation, place, value).
fn at_places(rows: &Tensor, places: &Tensor) -> Result<Tensor> {
    let table = rows.f_constant_pad_nd([0, 0, 1, 0])?;
    Ok(table.f_index_select(0, &places.f_add_scalar(1)?.f_flatten(0, 1)?)?.f_unflatten(0, places.size())?)
}
