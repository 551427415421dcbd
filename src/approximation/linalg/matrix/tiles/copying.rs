//! Copies a matrix, or a transpose, into rows that are each in one piece.

use std::arch::x86_64::*;

use ndarray::Axis;

use super::lanes::Lanes;
use crate::approximation::linalg::matrix::View;

pub fn has_whole_rows(matrix: View) -> bool {
    matrix.ncols() == 1 || matrix.stride_of(Axis(1)) == 1
}

/// The rows of the copy are `stride` apart.
pub fn copy_rows(matrix: View, copy: &mut [f32], stride: usize) {
    let (height, width) = matrix.dim();
    assert!(super::is_supported() && width <= stride && (height == 0 || (height - 1) * stride + width <= copy.len()));
    let routine = if is_x86_feature_detected!("avx512f") { in_avx512 } else { in_avx2 };
    // SAFETY: the CPU has the features, and the copy has room.
    unsafe { routine(matrix, copy.as_mut_ptr(), stride) }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn in_avx2(matrix: View, copy: *mut f32, stride: usize) {
    // SAFETY: this function has the register's features, and its caller has checked the rest.
    unsafe { in_registers::<__m256>(matrix, copy, stride) }
}

#[target_feature(enable = "avx512f")]
unsafe fn in_avx512(matrix: View, copy: *mut f32, stride: usize) {
    // SAFETY: as above.
    unsafe { in_registers::<__m512>(matrix, copy, stride) }
}

/// # Safety
/// The CPU must have the register `L`, and `copy` must have room for the matrix.
#[inline(always)]
unsafe fn in_registers<L: Lanes>(matrix: View, copy: *mut f32, stride: usize) {
    let ((height, width), steps) = (matrix.dim(), (matrix.stride_of(Axis(0)), matrix.stride_of(Axis(1))));
    let source =
        |row: usize, column: usize| matrix.as_ptr().wrapping_offset(row as isize * steps.0 + column as isize * steps.1);
    let whole_width = width / L::COUNT * L::COUNT;
    // SAFETY: each register's values lie within the matrix, along its axis of stride 1, and within the copy.
    unsafe {
        let done = if has_whole_rows(matrix) {
            for row in 0..height {
                for first in (0..whole_width).step_by(L::COUNT) {
                    L::load(source(row, first), None).store(copy.add(row * stride + first), None);
                }
            }
            (height, whole_width)
        } else if has_whole_rows(matrix.t()) {
            for first in (0..whole_width).step_by(L::COUNT) {
                for top in (0..height / 4 * 4).step_by(4) {
                    for (row, values) in L::four_rows(source(top, first), steps.1).into_iter().enumerate() {
                        values.store(copy.add((top + row) * stride + first), None);
                    }
                }
            }
            (height / 4 * 4, whole_width)
        } else {
            (0, 0)
        };
        for row in (if done.1 == width { done.0 } else { 0 })..height {
            for column in (if row < done.0 { done.1 } else { 0 })..width {
                *copy.add(row * stride + column) = *source(row, column);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;

    #[test]
    fn both_widths_copy_a_matrix_and_its_transpose() {
        let matrix = Array2::from_shape_fn((37, 43), |(row, column)| (100 * row + column) as f32);
        for view in [matrix.view(), matrix.t()].into_iter().filter(|_| super::super::is_supported()) {
            let [mut narrow, mut widest] = [(); 2].map(|()| Array2::zeros(view.dim()));
            copy_rows(view, widest.as_slice_mut().unwrap(), view.ncols());
            // SAFETY: the CPU has the features, and the copy has the same size.
            unsafe { in_avx2(view, narrow.as_mut_ptr(), view.ncols()) };
            assert!(narrow == view && widest == view);
        }
    }
}
