//! Products of any size on any processor, by the `gemm` crate, which picks its vector instructions at run time.
#![allow(unsafe_code)]

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::Write;

pub(super) fn multiply(left: ArrayView2<f32>, right: ArrayView2<f32>, write: Write, result: &mut ArrayViewMut2<f32>) {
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
            matches!(write, Write::Add),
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
    write.finish(result);
}
