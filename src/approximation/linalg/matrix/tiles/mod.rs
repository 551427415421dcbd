//! Products in AVX2 or AVX-512. Each tile of the result is summed in registers, and gets its biases and its ReLU on the way
//! out. Small weights are read where they lie, and large ones are copied a panel at a time.
#![allow(unsafe_code)]

mod block;
mod copying;
mod lanes;
mod narrow;
mod panels;

use std::cell::RefCell;

use self::copying::copy_rows;
pub(super) use self::copying::has_whole_rows;
use super::{View, ViewMut, Write, rows};
use crate::approximation::linalg::Floats;

thread_local! {
    static SCRATCH: RefCell<(panels::Scratch, Floats)> = const { RefCell::new(([Floats::new(), Floats::new()], Floats::new())) };
}

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi1")
}

pub(super) fn multiply(left: View, right: View, write: Write, result: &mut ViewMut) {
    assert!(is_supported());
    // SAFETY: the CPU has those features.
    SCRATCH.with_borrow_mut(|scratch| unsafe {
        match narrow::suits(left, result.ncols()) {
            true => narrow::multiply(left, right, write, result, scratch),
            false => panels::multiply(left, right, write, result, Some(&mut scratch.0)),
        }
    });
}

/// Multiplies with no scratch space, for operands whose rows are whole.
pub(super) fn multiply_in_place(left: View, right: View, write: Write, result: &mut ViewMut) {
    assert!(is_supported());
    // SAFETY: the CPU has those features.
    unsafe { panels::multiply(left, right, write, result, None) }
}

/// A view of the matrix with each row in one piece, which takes a copy if it is a transpose.
pub(super) fn with_whole_rows<'a>(matrix: View<'a>, copy: &'a mut Floats) -> View<'a> {
    if has_whole_rows(matrix) {
        return matrix;
    }
    copy_rows(matrix, copy.sized(matrix.len()), matrix.ncols());
    rows(copy, matrix.ncols())
}
