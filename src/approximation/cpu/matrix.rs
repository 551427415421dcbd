//! Matrix products, by the `gemm` crate, which picks its vector instructions at run time.
#![allow(unsafe_code)]

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::pool::Pool;

/// Below this many multiplications, waking another thread takes longer than the share that it would do.
const WORK_FOR_THREADS: usize = 4_000_000;

/// What becomes of the values that the result held before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    Add,
    Replace,
}

/// A slice as rows of `columns` values.
pub(super) fn rows(values: &[f32], columns: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / columns, columns), values).expect("the shape is taken from the length")
}

pub(super) fn rows_mut(values: &mut [f32], columns: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((values.len() / columns, columns), values).expect("the shape is taken from the length")
}

pub(super) fn multiply(
    pool: &Pool,
    left: ArrayView2<f32>,
    right: ArrayView2<f32>,
    write: Write,
    mut result: ArrayViewMut2<f32>,
) {
    if pool.threads() == 1 || result.len() * left.ncols() < WORK_FOR_THREADS {
        return multiply_here(left, right, write, result);
    }
    // Cutting the longer side leaves each thread the smaller operand whole and only its share of the larger.
    let axis = Axis(usize::from(result.ncols() > result.nrows()));
    let share = result.len_of(axis).div_ceil(pool.threads()).next_multiple_of(16);
    let operand = if axis == Axis(0) { left.view() } else { right.view() };
    pool.run(result.axis_chunks_iter_mut(axis, share).zip(operand.axis_chunks_iter(axis, share)), |(result, part)| {
        if axis == Axis(0) {
            multiply_here(part, right, write, result)
        } else {
            multiply_here(left, part, write, result)
        }
    });
}

fn multiply_here(left: ArrayView2<f32>, right: ArrayView2<f32>, write: Write, mut result: ArrayViewMut2<f32>) {
    assert!(result.dim() == (left.nrows(), right.ncols()) && left.ncols() == right.nrows());
    // SAFETY: the sizes were just checked, each pointer comes with the strides of its own view, and `result` is
    // borrowed mutably, so it overlaps neither operand.
    unsafe {
        gemm::gemm(
            left.nrows(),
            right.ncols(),
            left.ncols(),
            result.as_mut_ptr(),
            result.stride_of(Axis(1)),
            result.stride_of(Axis(0)),
            write == Write::Add,
            left.as_ptr(),
            left.stride_of(Axis(1)),
            left.stride_of(Axis(0)),
            right.as_ptr(),
            right.stride_of(Axis(1)),
            right.stride_of(Axis(0)),
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
