//! A product as bands of a few rows, each a run of tiles. A value's terms are summed in the same order whatever the
//! tile's size, so both widths of register give the same bits.

use std::arch::x86_64::{__m256, __m512};

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::has_whole_rows;
use super::lanes::Lanes;
use crate::approximation::cpu::matrix::Write;

/// A sum over a batch takes this many rows at a time, so that they stay in the first-level cache.
const BATCH_BLOCK: usize = 64;

#[target_feature(enable = "avx2,fma")]
pub(super) fn multiply(left: ArrayView2<f32>, right: ArrayView2<f32>, write: Write, result: &mut ArrayViewMut2<f32>) {
    if result.ncols() > __m256::COUNT && is_x86_feature_detected!("avx512f") {
        // SAFETY: the processor has that feature.
        unsafe { in_avx512(left, right, write, result) }
    } else {
        in_avx2(left, right, write, result);
    }
}

#[target_feature(enable = "avx2,fma")]
fn in_avx2(left: ArrayView2<f32>, right: ArrayView2<f32>, write: Write, result: &mut ArrayViewMut2<f32>) {
    // SAFETY: this function has the register's features.
    unsafe { by_bands::<__m256>(left, right, write, result) }
}

#[target_feature(enable = "avx512f")]
fn in_avx512(left: ArrayView2<f32>, right: ArrayView2<f32>, write: Write, result: &mut ArrayViewMut2<f32>) {
    // SAFETY: this function has the register's features.
    unsafe { by_bands::<__m512>(left, right, write, result) }
}

/// Some rows of a product. Strides count values.
#[derive(Clone, Copy)]
struct Band<'a> {
    left: *const f32,
    left_strides: (isize, isize),
    right: *const f32,
    right_stride: isize,
    result: *mut f32,
    result_stride: isize,
    depth: usize,
    width: usize,
    write: Write<'a>,
}

/// # Safety
/// The processor must have the register `L`.
#[inline(always)]
unsafe fn by_bands<L: Lanes>(
    left: ArrayView2<f32>,
    right: ArrayView2<f32>,
    write: Write,
    result: &mut ArrayViewMut2<f32>,
) {
    let ((height, width), depth) = (result.dim(), left.ncols());
    assert!(has_whole_rows(right) && has_whole_rows(result.view()));
    assert!(left.nrows() == height && right.dim() == (depth, width));
    assert!(!matches!(write, Write::Layer { biases, .. } if biases.len() < width));
    let left_strides = (left.stride_of(Axis(0)), left.stride_of(Axis(1)));
    let (right_stride, result_stride) = (right.stride_of(Axis(0)), result.stride_of(Axis(0)));
    let block = if matches!(write, Write::Add) && !has_whole_rows(left) { BATCH_BLOCK } else { depth };
    for start in (0..depth).step_by(block) {
        let mut top = 0;
        while top < height {
            // Fewer than four rows at a time keep the multipliers waiting.
            let count = if matches!(height - top, 7 | 8) { 4 } else { (height - top).min(6) };
            // SAFETY: by the checks above, these rows and this part of the depth lie within all three matrices.
            unsafe {
                let band = Band {
                    left: left.as_ptr().offset(top as isize * left_strides.0 + start as isize * left_strides.1),
                    right: right.as_ptr().offset(start as isize * right_stride),
                    result: result.as_mut_ptr().offset(top as isize * result_stride),
                    depth: block.min(depth - start),
                    left_strides,
                    right_stride,
                    result_stride,
                    width,
                    write,
                };
                match count {
                    1 => band.fill::<L, 1>(),
                    2 => band.fill::<L, 2>(),
                    3 => band.fill::<L, 3>(),
                    4 => band.fill::<L, 4>(),
                    5 => band.fill::<L, 5>(),
                    _ => band.fill::<L, 6>(),
                }
            }
            top += count;
        }
    }
}

impl Band<'_> {
    /// # Safety
    /// The processor must have the register `L`, and the band's pointers must be valid for `ROWS` rows.
    #[inline(always)]
    unsafe fn fill<L: Lanes, const ROWS: usize>(&self) {
        let mut column = 0;
        while column < self.width {
            // SAFETY: a tile that is not masked is chosen only where that many columns are left.
            column += unsafe {
                match (self.width - column) / L::COUNT {
                    8.. if const { ROWS * 8 <= L::SUMS } => self.tile::<L, ROWS, 8>(column, None),
                    4.. if const { ROWS * 4 <= L::SUMS } => self.tile::<L, ROWS, 4>(column, None),
                    2.. => self.tile::<L, ROWS, 2>(column, None),
                    _ => self.tile::<L, ROWS, 1>(column, Some(L::first(self.width - column))),
                }
            };
        }
    }

    /// Returns the number of columns that it spans.
    ///
    /// # Safety
    /// As for `fill`; and the lanes that are not masked must end within the band's width.
    #[inline(always)]
    unsafe fn tile<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        column: usize,
        mask: Option<L::Mask>,
    ) -> usize {
        // SAFETY: every access is within the tile's rows and the band's depth, and masked lanes are not touched.
        unsafe {
            let mut sums = [[L::splat(0.0); VECTORS]; ROWS];
            let (mut left, mut right) = (self.left, self.right.add(column));
            for _ in 0..self.depth {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factor = L::splat(*left.offset(row as isize * self.left_strides.0));
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(factor, L::load(right.add(vector * L::COUNT), mask));
                    }
                }
                (left, right) = (left.wrapping_offset(self.left_strides.1), right.wrapping_offset(self.right_stride));
            }
            // A closure would be compiled without the register's features.
            macro_rules! store {
                (|$sum:ident, $place:ident, $column:ident| $value:expr) => {
                    for (row, sums) in sums.into_iter().enumerate() {
                        for (vector, $sum) in sums.into_iter().enumerate() {
                            let $column = column + vector * L::COUNT;
                            let $place = self.result.offset(row as isize * self.result_stride).add($column);
                            $value.store($place, mask);
                        }
                    }
                };
            }
            match self.write {
                Write::Replace => store!(|sum, place, column| sum),
                Write::Add => store!(|sum, place, column| sum.add(L::load(place, mask))),
                Write::Layer { biases, relu } => {
                    let (biases, floor) = (biases.as_ptr(), L::splat(if relu { 0.0 } else { f32::NEG_INFINITY }));
                    store!(|sum, place, column| sum.add(L::load(biases.add(column), mask)).at_least(floor));
                }
            }
        }
        VECTORS * L::COUNT
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::random::Random;

    /// A value is its terms' fused sum in order, which is also how the widths come to agree with each other.
    #[test]
    fn each_width_that_the_processor_has_gives_the_same_bits() {
        type Routine = unsafe fn(ArrayView2<f32>, ArrayView2<f32>, Write, &mut ArrayViewMut2<f32>);
        let routines: [(Routine, bool); 2] = [
            (in_avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
            (in_avx512, is_x86_feature_detected!("avx512f")),
        ];
        let mut random = Random::new(0);
        for (height, width) in (1..=13).flat_map(|height| [1, 8, 9, 16, 47, 64, 255].map(|width| (height, width))) {
            let mut matrix = |shape| Array2::from_shape_simple_fn(shape, || random.normal());
            let [left, right, before] = [(height, 5), (5, width), (height, width)].map(&mut matrix);
            let layer = |relu| Write::Layer { biases: &right.as_slice().unwrap()[..width], relu };
            for write in [Write::Add, Write::Replace, layer(false), layer(true)] {
                let mut expected = before.clone();
                for ((row, column), place) in expected.indexed_iter_mut() {
                    let terms = left.row(row).into_iter().zip(right.column(column));
                    write.apply(place, column, terms.fold(0.0, |sum, (left, right)| left.mul_add(*right, sum)));
                }
                for (routine, _) in routines.iter().filter(|(_, is_present)| *is_present) {
                    let mut found = before.clone();
                    // SAFETY: the processor has its features.
                    unsafe { routine(left.view(), right.view(), write, &mut found.view_mut()) };
                    assert_eq!(found, expected, "{height} × {width}");
                }
            }
        }
    }
}
