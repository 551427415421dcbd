//! Products whose factors are rounded to bfloat16, and whose sums keep 32 bits.
//! Both operands are rounded and packed as they are used, so no second copy of the weights is kept.
#![allow(unsafe_code)]

mod packing;
mod units;

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::ops::Range;

use ndarray::s;

use self::packing::{Order, STRIP, pack};
use self::units::{Sums, Unit};
use super::{View, ViewMut, Write};
use crate::approximation::linalg::{Floats, Precision};

/// A strip of the left operand of this depth stays in the first-level cache.
const DEEPEST: usize = 512;
/// The values in a panel of the right operand, which stays in the second-level cache.
const PANEL: usize = 1 << 17;

/// A strip of the left operand, and a panel of the right.
type Packed = [Floats; 2];

thread_local! {
    static PACKED: RefCell<Packed> = const { RefCell::new([Floats::new(), Floats::new()]) };
}

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw")
}

pub(super) fn suits(precision: Precision, left: View, right: View) -> bool {
    let has_runs = |matrix: View| matrix.strides().contains(&1);
    precision.rounds(right.nrows(), right.ncols()) && left.nrows() >= STRIP / 2 && has_runs(left) && has_runs(right)
}

pub(super) fn multiply(left: View, right: View, write: Write, result: &mut ViewMut) {
    assert!(is_supported());
    // SAFETY: the CPU has those features, and that unit.
    PACKED.with_borrow_mut(|packed| unsafe { in_panels(Unit::fastest(), left, right, write, result, packed) });
}

/// # Safety
/// The CPU must have the unit.
#[target_feature(enable = "avx512bf16,avx512bw")]
unsafe fn in_panels(unit: Unit, left: View, right: View, write: Write, result: &mut ViewMut, packed: &mut Packed) {
    let [strip, panel] = packed;
    let ((height, width), depth) = (result.dim(), left.ncols());
    // A panel is read along the runs in which it lies.
    let deepest = if right.strides()[1] == 1 { (PANEL / width).clamp(STRIP, DEEPEST) } else { DEEPEST };
    let panel_depth = depth.div_ceil(depth.div_ceil(deepest)).next_multiple_of(STRIP);
    let panel_width = (PANEL / panel_depth).next_multiple_of(STRIP);
    let mut sums = Sums::default();
    // SAFETY: the caller's term is the same.
    let running = unsafe { unit.start() };
    for first in (0..width).step_by(panel_width) {
        let last = width.min(first + panel_width);
        for start in (0..depth).step_by(panel_depth) {
            let end = depth.min(start + panel_depth);
            pack(right.slice(s![start..end, first..last]).t(), Order::ByPair, panel);
            let adds = start > 0 || matches!(write, Write::Add);
            let finish = if end == depth { write } else { Write::Add };
            for top in (0..height).step_by(STRIP) {
                let rows = top..height.min(top + STRIP);
                pack(left.slice(s![rows.clone(), start..end]), Order::ByLine, strip);
                let mut band = result.slice_mut(s![rows, ..]);
                for (columns, at) in panel.chunks_exact(strip.len()).zip((first..).step_by(STRIP)) {
                    running.sum(strip, columns, &mut sums);
                    store(&sums, adds, finish, &mut band, at..last.min(at + STRIP));
                }
            }
        }
    }
}

#[target_feature(enable = "avx512f")]
fn store(sums: &Sums, adds: bool, finish: Write, result: &mut ViewMut, columns: Range<usize>) {
    let (height, width, stride) = (result.nrows(), columns.end, result.strides()[0]);
    assert!(width <= result.ncols() && result.strides()[1] == 1);
    for first in columns.clone().step_by(16) {
        let mask = packing::first_lanes(width - first);
        // SAFETY: lanes past the width are masked, and each row of the result is in one piece.
        unsafe {
            let (biases, floor) = match finish {
                Write::Layer { biases, relu } => (
                    _mm512_maskz_loadu_ps(mask, biases[first..width].as_ptr()),
                    if relu { 0.0 } else { f32::NEG_INFINITY },
                ),
                _ => (_mm512_setzero_ps(), f32::NEG_INFINITY),
            };
            for (row, sums) in sums.0[..height].iter().enumerate() {
                let place = result.as_mut_ptr().offset(row as isize * stride).add(first);
                let mut values = _mm512_load_ps(sums[first - columns.start..][..16].as_ptr());
                if adds {
                    values = _mm512_add_ps(values, _mm512_maskz_loadu_ps(mask, place));
                }
                // In this order, a NaN stays one.
                _mm512_mask_storeu_ps(place, mask, _mm512_max_ps(_mm512_set1_ps(floor), _mm512_add_ps(values, biases)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ShapeBuilder};

    use super::*;
    use crate::random::Random;

    /// Rounds to the nearest bfloat16, and a tie to the even one.
    fn rounded(value: f32) -> f64 {
        let bits = value.to_bits();
        f32::from_bits((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff_0000).into()
    }

    #[test]
    fn each_unit_that_the_processor_has_gives_the_product_of_the_rounded_factors() {
        if !is_supported() {
            return crate::error::say("SKIPPED the products in bfloat16, which this CPU lacks");
        }
        let sizes = [[16, 32, 16], [33, 47, 17], [64, 65, 95], [20, 530, 270], [17, 40, 2100], [17, 65, 4097]];
        let mut random = Random::new(0);
        for (case, [height, depth, width]) in sizes.into_iter().flat_map(|sizes| [sizes; 4]).enumerate() {
            let mut matrix = |shape: (usize, usize), is_transposed| {
                Array2::from_shape_simple_fn(shape.set_f(is_transposed), || random.normal())
            };
            let (left, right) = (matrix((height, depth), case & 1 == 1), matrix((depth, width), case & 2 == 2));
            let (before, biases) = (matrix((height, width), false), matrix((1, width), false));
            let product = left.mapv(rounded).dot(&right.mapv(rounded)).mapv(|value| value as f32);
            let layer = Write::Layer { biases: biases.as_slice().unwrap(), relu: true };
            let rectified = (&product + &biases).mapv(|value| value.max(0.0));
            for (write, expected) in [(Write::Add, &product + &before), (layer, rectified), (Write::Replace, product)] {
                for unit in [Unit::Vectors, Unit::fastest()] {
                    let (mut found, packed) = (before.clone(), &mut Default::default());
                    // SAFETY: the CPU has the features, and both units.
                    unsafe { in_panels(unit, left.view(), right.view(), write, &mut found.view_mut(), packed) };
                    let close = (found - &expected).iter().all(|error| error.abs() < 2e-4);
                    assert!(close, "case {case} on {unit:?}: {height} × {depth} × {width}");
                }
            }
        }
    }
}
