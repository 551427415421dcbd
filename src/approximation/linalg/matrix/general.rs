//! Products on CPUs that have no tiles of ours.
#![allow(unsafe_code)]

use ndarray::Axis;

use super::{View, ViewMut, Write};

/// By the `gemm` crate, which picks its vector instructions at run time.
pub(super) fn multiply(left: View, right: View, write: Write, result: &mut ViewMut) {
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

/// Multiplies with nothing allocated. `right` must be in one piece, and the others have whole rows.
pub(super) fn multiply_in_place(left: View, right: View, write: Write, result: &mut ViewMut) {
    let weights = right.to_slice().expect("the weights are in one piece");
    for (factors, sums) in left.outer_iter().zip(result.outer_iter_mut()) {
        let sums = sums.into_slice().expect("a result has whole rows");
        if !matches!(write, Write::Add) {
            sums.fill(0.0);
        }
        let factors = factors.to_slice().expect("an input has whole rows");
        for (row, &factor) in weights.chunks_exact(sums.len()).zip(factors).filter(|(_, factor)| **factor != 0.0) {
            sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += factor * weight);
        }
    }
    write.finish(result);
}
