//! Results so narrow that they would leave most lanes idle, whose transposes are computed instead.

use std::arch::x86_64::*;

use ndarray::Axis;

use super::copying::has_whole_rows;
use super::lanes::Lanes;
use super::panels::{self, Scratch};
use super::with_whole_rows;
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::matrix::{View, ViewMut, Write, rows_mut};

const LANES: usize = __m256::COUNT;

/// A transposed left operand has whole columns, which makes the transposed product an ordinary wide one.
pub fn suits(left: View, width: usize) -> bool {
    width <= 4 || !has_whole_rows(left) && width <= 32 && left.nrows() >= 64
}

#[target_feature(enable = "avx2,fma")]
pub fn multiply(left: View, right: View, write: Write, result: &mut ViewMut, buffers: &mut (Scratch, Floats)) {
    let (scratch, transposed) = buffers;
    let (height, width) = result.dim();
    let stride = height.next_multiple_of(2 * LANES);
    let mut transposed = rows_mut(transposed.sized(width * stride), stride);
    if has_whole_rows(left) {
        by_dots(with_whole_rows(right.t(), &mut scratch[0]), left, &mut transposed);
    } else {
        let mut part = transposed.slice_axis_mut(Axis(1), (..height).into());
        panels::multiply(right.t(), left.t(), Write::Replace, &mut part, Some(scratch));
    }
    let products = with_whole_rows(transposed.view().split_at(Axis(1), height).0.reversed_axes(), &mut scratch[0]);
    match write {
        Write::Add => *result += &products,
        _ => result.assign(&products),
    }
    write.finish(result);
}

/// For each of `few` rows, its dot product with each of `many`, padded to whole vectors.
#[target_feature(enable = "avx2,fma")]
fn by_dots(few: View, many: View, dots: &mut ViewMut) {
    let (count, depth) = many.dim();
    assert!(has_whole_rows(few) && has_whole_rows(many) && few.ncols() == depth);
    let whole = depth / LANES * LANES;
    for (one, dots) in few.outer_iter().zip(dots.outer_iter_mut()) {
        let dots = &mut dots.into_slice().expect("the rows are whole")[..count.next_multiple_of(LANES)];
        for (group, dots) in dots.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            // SAFETY: past the last row, that row is read again; and past the end of a row, lanes are masked.
            unsafe {
                let mut others = [many.as_ptr(); LANES];
                for (lane, other) in others.iter_mut().enumerate() {
                    *other = other.offset((group * LANES + lane).min(count - 1) as isize * many.stride_of(Axis(0)));
                }
                let mut sums = [_mm256_setzero_ps(); LANES];
                for at in (0..whole).step_by(LANES) {
                    let factor = _mm256_loadu_ps(one.as_ptr().add(at));
                    for (sum, other) in sums.iter_mut().zip(others) {
                        *sum = _mm256_fmadd_ps(factor, _mm256_loadu_ps(other.add(at)), *sum);
                    }
                }
                if whole < depth {
                    let rest = __m256::first(depth % LANES);
                    let factor = _mm256_maskload_ps(one.as_ptr().add(whole), rest);
                    for (sum, other) in sums.iter_mut().zip(others) {
                        *sum = _mm256_fmadd_ps(factor, _mm256_maskload_ps(other.add(whole), rest), *sum);
                    }
                }
                let four = |at: usize| {
                    _mm256_hadd_ps(_mm256_hadd_ps(sums[at], sums[at + 1]), _mm256_hadd_ps(sums[at + 2], sums[at + 3]))
                };
                let (low, high) = (four(0), four(4));
                let halves = (_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high));
                _mm256_storeu_ps(dots.as_mut_ptr(), _mm256_add_ps(halves.0, halves.1));
            }
        }
    }
}
