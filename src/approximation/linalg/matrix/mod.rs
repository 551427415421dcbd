//! Matrix products. Their shapes and their zeros decide which code does them, and on how many threads.

#[cfg(target_arch = "x86_64")]
mod bfloat;
mod general;
#[cfg(target_arch = "x86_64")]
mod tiles;

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::vector::gate;
use super::{Floats, Pool, Precision};

/// Below this many multiplications, moving a shard's data to another core takes longer than the shard would.
const WORK_FOR_THREADS: usize = 2_000_000;
const ROWS_WHILE_READING: usize = 8;

pub type View<'a> = ArrayView2<'a, f32>;
pub type ViewMut<'a> = ArrayViewMut2<'a, f32>;

/// How a product goes into the result.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Add,
    Replace,
    /// Replaces each row with the product's plus the biases, and then takes the ReLU of that if asked to.
    Layer {
        biases: &'a [f32],
        relu: bool,
    },
    /// Replaces the result with the product where these values, laid out as it is, are over zero, and with zero elsewhere.
    Gated(&'a [f32]),
}

impl Write<'_> {
    /// What is left to do once the product has been added to the result, or has replaced it.
    fn finish(self, result: &mut ViewMut) {
        if let Self::Gated(gates) = self {
            gate(result.as_slice_mut().expect("a gated result is in one piece"), gates);
        }
        if let Self::Layer { biases, relu } = self {
            let floor = if relu { 0.0 } else { f32::NEG_INFINITY };
            // Unlike `max`, this lets a NaN through to where it is caught.
            let finish =
                |value: &mut f32, bias: &f32| *value = if *value + bias < floor { floor } else { *value + bias };
            if result.ncols() < result.nrows().min(8) {
                let columns = result.axis_iter_mut(Axis(1)).zip(biases);
                columns.for_each(|(mut column, bias)| column.map_inplace(|value| finish(value, bias)));
            } else {
                let biases = ndarray::aview1(&biases[..result.ncols()]);
                result.zip_mut_with(&biases, finish);
            }
        }
    }

    fn skipping_columns(self, count: usize) -> Self {
        if let Self::Layer { biases, relu } = self { Self::Layer { biases: &biases[count..], relu } } else { self }
    }
}

/// A slice as rows of `columns` values. The checks of a safe constructor would be a tenth of a small network's pass.
#[inline]
#[allow(unsafe_code)]
pub fn rows(values: &[f32], columns: usize) -> View<'_> {
    // SAFETY: so many whole rows lie within the slice, and the view borrows it.
    unsafe { ArrayView2::from_shape_ptr((values.len() / columns, columns), values.as_ptr()) }
}

#[inline]
#[allow(unsafe_code)]
pub fn rows_mut(values: &mut [f32], columns: usize) -> ViewMut<'_> {
    // SAFETY: as for `rows`.
    unsafe { ArrayViewMut2::from_shape_ptr((values.len() / columns, columns), values.as_mut_ptr()) }
}

pub fn has_bfloat16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return bfloat::is_supported();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub fn multiply(pool: Pool, left: View, right: View, write: Write, mut result: ViewMut) {
    // A few rows take as long as more would, since they wait for the weights to be read.
    let is_small = result.len().max(ROWS_WHILE_READING * result.ncols()) * left.ncols() < WORK_FOR_THREADS;
    let is_alone = pool.threads == 1 || is_small;
    if matches!(write, Write::Gated(_)) && !(is_alone && pool.precision == Precision::F32) {
        multiply(pool, left, right, Write::Replace, result.view_mut());
        return write.finish(&mut result);
    }
    if is_alone {
        return multiply_here(pool, left, right, write, result);
    }
    // Cutting the longer side leaves each thread the smaller operand whole and only its share of the larger.
    let axis = Axis(usize::from(result.ncols() > result.nrows()));
    let shard_len = result.len_of(axis).div_ceil(pool.threads).next_multiple_of(16);
    let operand = if axis == Axis(0) { left.view() } else { right.view() };
    let shards = result.axis_chunks_iter_mut(axis, shard_len).zip(operand.axis_chunks_iter(axis, shard_len));
    pool.run(shards.enumerate(), |(index, (result, part))| {
        if axis == Axis(0) {
            multiply_here(pool, part, right, write, result)
        } else {
            multiply_here(pool, left, part, write.skipping_columns(index * shard_len), result)
        }
    });
}

fn multiply_here(pool: Pool, left: View, right: View, write: Write, mut result: ViewMut) {
    assert!(result.dim() == (left.nrows(), right.ncols()) && left.ncols() == right.nrows());
    #[cfg(target_arch = "x86_64")]
    if bfloat::suits(pool.precision, left, right) {
        return bfloat::multiply(left, right, write, &mut result);
    }
    #[cfg(target_arch = "x86_64")]
    if tiles::is_supported() {
        let routine = if pool.never_allocates { tiles::multiply_in_place } else { tiles::multiply };
        return routine(left, right, write, &mut result);
    }
    let routine = if pool.never_allocates { general::multiply_in_place } else { general::multiply };
    routine(left, right, write, &mut result);
}

/// The transpose, with each of its rows in one piece. That pays where it is multiplied by many times.
pub fn transpose<'a>(matrix: View<'a>, copy: &'a mut Floats) -> View<'a> {
    #[cfg(target_arch = "x86_64")]
    if tiles::is_supported() {
        return tiles::with_whole_rows(matrix.reversed_axes(), copy);
    }
    rows_mut(copy.sized(matrix.len()), matrix.nrows()).assign(&matrix.t());
    rows(copy, matrix.nrows())
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ShapeBuilder};

    use super::*;
    use crate::random::Random;

    /// Sizes fall on both sides of every tile's edge, and some left operands are mostly zeros.
    #[test]
    fn every_path_gives_the_product_as_it_is_defined() {
        const SIZES: [usize; 16] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 16, 23, 64, 70, 131, 300];
        let (mut random, pool) = (Random::new(0), Pool::new(2));
        for case in 0..1200 {
            let is_large = case < 24;
            let [height, depth, width] = match [(); 3].map(|()| SIZES[random.below(SIZES.len())]) {
                [some, ..] if is_large && case % 3 == 1 => [1000, some, 300],
                [some, ..] if is_large => [some, 1000, 300],
                sizes => sizes,
            };
            let mut matrix = |rows, columns, transposed: bool| {
                Array2::from_shape_simple_fn((rows, columns).set_f(transposed), || random.uniform(-1.0, 1.0) as f32)
            };
            let (left, right) = (matrix(height, depth, case % 3 == 1), matrix(depth, width, case % 3 == 2));
            let left = left
                .mapv_into(|value| if (is_large && case < 12 || case % 5 == 0) && value < 0.6 { 0.0 } else { value });
            let (before, biases) = (matrix(height, width, false), matrix(1, width, false));
            let product = left.mapv(f64::from).dot(&right.mapv(f64::from)).mapv(|value| value as f32);
            let layer = |relu| Write::Layer { biases: biases.as_slice().unwrap(), relu };
            let (write, expected) = match case % 4 {
                0 => (Write::Add, &product + &before),
                1 if case % 8 == 1 => (Write::Replace, product),
                1 => (Write::Gated(before.as_slice().unwrap()), product * before.mapv(|gate| f32::from(gate > 0.0))),
                2 => (layer(false), &product + &biases),
                _ => (layer(true), (&product + &biases).mapv(|value| value.max(0.0))),
            };
            let [mut chosen, mut plain, mut frugal, mut plain_frugal] = [(); 4].map(|()| before.clone());
            let (columns, copy) = (right.t().as_standard_layout().into_owned(), &mut Floats::new());
            let whole = (left.as_standard_layout(), transpose(columns.view(), copy));
            multiply(Pool::NO_ALLOCATION, whole.0.view(), whole.1, write, frugal.view_mut());
            general::multiply_in_place(whole.0.view(), whole.1, write, &mut plain_frugal.view_mut());
            multiply(pool, left.view(), right.view(), write, chosen.view_mut());
            general::multiply(left.view(), right.view(), write, &mut plain.view_mut());
            for found in [chosen, plain, frugal, plain_frugal] {
                let close = (found - &expected).iter().all(|error| error.abs() < 1e-4);
                assert!(close, "case {case}: {height} × {depth} × {width}");
            }
        }
    }

    #[test]
    fn a_relu_lets_a_nan_through() {
        for width in [1, 16, 19] {
            let (left, right) = (Array2::from_elem((7, 9), f32::NAN), Array2::ones((9, width)));
            let (mut result, biases) = (Array2::zeros((7, width)), vec![0.0; width]);
            let layer = Write::Layer { biases: &biases, relu: true };
            multiply(Pool::new(1), left.view(), right.view(), layer, result.view_mut());
            assert!(result.iter().all(|value| value.is_nan()));
        }
    }
}
