//! Cuts a product into blocks whose right operand, a panel, stays in the first-level cache.

use std::arch::x86_64::{__m256, __m512};

use ndarray::{Axis, s};

use super::block::{Ahead, Block, SPARSE_DEPTH, SPARSE_VECTORS, nonzero};
use super::copying::{copy_rows, has_whole_rows};
use super::lanes::Lanes;
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::matrix::{View, ViewMut, Write, rows};

/// The values in a panel: 32 KiB.
const PANEL: usize = 8192;
const DENSE_WIDTH: usize = 64;
/// The rows of the left operand and of the result that are kept in the second-level cache from one panel to the next.
const BAND: usize = 256;
/// A sum over a batch takes this many rows at a time, so that they stay in the first-level cache.
const BATCH_BLOCK: usize = 64;
/// With fewer rows than this to use it, copying a panel costs more than it saves.
const FEWEST_ROWS: usize = 12;
/// Skipping zeros pays up to this share of other values, since each remaining term then needs its own load.
const DENSEST: f32 = 0.4;
/// A right operand of more values than this is taken to be outside the second-level cache.
const FAR: usize = 1 << 16;

/// Room for the panels, and for a block of a left operand that is a transpose.
pub type Scratch = [Floats; 2];

/// Without `scratch`, the rows of both operands must be whole.
#[target_feature(enable = "avx2,fma")]
pub fn multiply(left: View, right: View, write: Write, result: &mut ViewMut, scratch: Option<&mut Scratch>) {
    if result.ncols() > __m256::COUNT && is_x86_feature_detected!("avx512f") {
        // SAFETY: the CPU has that feature.
        unsafe { in_panels::<__m512>(left, right, write, result, scratch) }
    } else {
        // SAFETY: this function has the register's features.
        unsafe { in_panels::<__m256>(left, right, write, result, scratch) }
    }
}

/// The routines of a register, each compiled for it once.
trait Routines: Lanes {
    /// # Safety
    /// As for [`Block::sum`], or for [`Block::sum_sparse`].
    unsafe fn sum(block: &Block, is_sparse: bool, ahead: &Ahead);
    /// # Safety
    /// The CPU must have the register.
    unsafe fn count_nonzero(values: &[f32]) -> u32;
}

macro_rules! routines {
    ($($register:ty, $features:literal;)*) => {$(
        impl Routines for $register {
            #[target_feature(enable = $features)]
            unsafe fn sum(block: &Block, is_sparse: bool, ahead: &Ahead) {
                // SAFETY: the caller keeps to the same terms.
                unsafe { if is_sparse { block.sum_sparse::<Self>(*ahead) } else { block.sum::<Self>(*ahead) } }
            }

            #[target_feature(enable = $features)]
            unsafe fn count_nonzero(values: &[f32]) -> u32 {
                // SAFETY: a chunk is valid, and is not too long.
                values.chunks(SPARSE_DEPTH).map(|chunk| unsafe { nonzero::<Self>(chunk.as_ptr(), chunk.len()) }.count_ones()).sum()
            }
        }
    )*};
}

routines! {
    __m256, "avx2,fma,bmi1,popcnt";
    __m512, "avx512f,bmi1,popcnt";
}

/// Sparseness is judged by a few of the matrix's runs in memory, spread evenly.
///
/// # Safety
/// The CPU must have the register `L`.
unsafe fn is_mostly_zeros<L: Routines>(matrix: View) -> bool {
    let matrix = if has_whole_rows(matrix) { matrix } else { matrix.t() };
    let runs = matrix.axis_iter(Axis(0)).step_by(matrix.nrows().div_ceil(8)).filter_map(|run| run.to_slice());
    // SAFETY: the caller's term is the same.
    let (others, all) =
        runs.fold((0, 0), |(others, all), run| (others + unsafe { L::count_nonzero(run) }, all + run.len()));
    (others as f32) < DENSEST * all as f32
}

/// # Safety
/// The CPU must have the register `L`.
unsafe fn in_panels<L: Routines>(
    left: View,
    right: View,
    write: Write,
    result: &mut ViewMut,
    scratch: Option<&mut Scratch>,
) {
    let ((height, width), depth) = (result.dim(), left.ncols());
    assert!(left.nrows() == height && right.dim() == (depth, width) && has_whole_rows(result.view()));
    let finish = match write {
        Write::Layer { biases, relu } => Some((biases[..width].as_ptr(), if relu { 0.0 } else { f32::NEG_INFINITY })),
        _ => None,
    };
    let gates = if let Write::Gated(gates) = write { Some(gates[..result.len()].as_ptr()) } else { None };
    assert!(gates.is_none() || result.is_standard_layout());
    let strides = |matrix: View| (matrix.stride_of(Axis(0)), matrix.stride_of(Axis(1)));
    let whole = Block {
        left: left.as_ptr(),
        left_strides: strides(left),
        right: right.as_ptr(),
        right_stride: right.stride_of(Axis(0)),
        result_stride: result.stride_of(Axis(0)),
        result: result.as_mut_ptr(),
        height,
        depth,
        width,
        adds: matches!(write, Write::Add),
        finish,
        gates,
    };
    let sparse_width = SPARSE_VECTORS * L::COUNT;
    // SAFETY: the caller's term is the same.
    let is_sparse = width >= sparse_width.max(128)
        && depth >= SPARSE_DEPTH / 2
        && height > 0
        && (height == 1 && right.len() > FAR || unsafe { is_mostly_zeros::<L>(left) });
    // A small operand stays in the first-level cache as it is, and a larger one streams from the second if it is aligned.
    let is_aligned =
        (right.as_ptr().addr() | (size_of::<f32>() * whole.right_stride as usize)).is_multiple_of(size_of::<L>());
    let is_near = right.len() <= PANEL || is_aligned && right.len() <= FAR || height < FEWEST_ROWS || scratch.is_none();
    let is_in_place = has_whole_rows(right) && is_near;
    if is_in_place && !is_sparse && right.len() <= FAR && (has_whole_rows(left) || depth <= BATCH_BLOCK)
        || result.is_empty()
    {
        // SAFETY: the sizes have been checked.
        return unsafe { L::sum(&whole, false, &Ahead::NOTHING) };
    }
    let packs = !is_in_place || is_sparse && height >= FEWEST_ROWS && scratch.is_some();
    let (panel_depth, panel_width) = match (is_sparse, packs) {
        (true, _) => (SPARSE_DEPTH, sparse_width),
        (false, false) => (BATCH_BLOCK, width),
        (false, true) => (depth.div_ceil(depth.div_ceil(PANEL / DENSE_WIDTH)), DENSE_WIDTH),
    };
    let mut none = Scratch::default();
    let [panels, transposed] = scratch.unwrap_or(&mut none);
    let panel_len = if packs { panel_depth * panel_width } else { 0 };
    // With one band, each panel is used at once, and can take the place of the last.
    let panel_step = if height > BAND { panel_len } else { 0 };
    let panels = panels.sized(panel_len + panel_step * ((width - 1) / panel_width));
    for start in (0..depth).step_by(panel_depth) {
        let end = depth.min(start + panel_depth);
        for top in (0..height).step_by(BAND) {
            let mut band = left.slice(s![top..height.min(top + BAND), start..end]);
            if is_sparse && !has_whole_rows(band) {
                let copy = transposed.sized(band.len());
                copy_rows(band, copy, end - start);
                band = rows(copy, end - start);
            }
            for (index, first) in (0..width).step_by(panel_width).enumerate() {
                let (panel, mut block) = (right.slice(s![start..end, first..width.min(first + panel_width)]), whole);
                (block.left, block.left_strides, block.right) = (band.as_ptr(), strides(band), panel.as_ptr());
                (block.height, block.depth, block.width) = (band.nrows(), end - start, panel.ncols());
                block.result = whole.result.wrapping_offset(top as isize * whole.result_stride).wrapping_add(first);
                block.adds |= start > 0;
                block.finish =
                    finish.filter(|_| end == depth).map(|(biases, floor)| (biases.wrapping_add(first), floor));
                block.gates = gates.filter(|_| end == depth).map(|gates| gates.wrapping_add(top * width + first));
                if packs {
                    let copy = &mut panels[index * panel_step..][..panel_len];
                    if top == 0 {
                        copy_rows(panel, copy, panel_width);
                    }
                    (block.right, block.right_stride) = (copy.as_ptr(), panel_width as isize);
                }
                let (term, column) = if first + panel_width < width { (start, first + panel_width) } else { (end, 0) };
                let next =
                    || right.slice(s![term..depth.min(term + panel_depth), column..width.min(column + panel_width)]);
                let fetches = packs && top == 0 && right.len() > FAR && term < depth;
                let ahead = if fetches { runs_of(next()) } else { Ahead::NOTHING };
                // SAFETY: the block is made of parts of the three matrices, or of copies of those, with the same sizes.
                unsafe { L::sum(&block, is_sparse && block.width == sparse_width, &ahead) };
            }
        }
    }
}

fn runs_of(panel: View) -> Ahead {
    let runs = if has_whole_rows(panel) { panel } else { panel.t() };
    Ahead { start: runs.as_ptr(), stride: runs.stride_of(Axis(0)), runs: runs.nrows(), run_len: runs.ncols() }
}

#[cfg(test)]
mod tests {
    use std::arch::x86_64::{_mm_cvtss_f32, _mm_fmadd_ss, _mm_set_ss};

    use ndarray::{Array2, ShapeBuilder};

    use super::*;
    use crate::random::Random;

    /// An unoptimised `mul_add` calls the C library, and MinGW's rounds more than once.
    #[target_feature(enable = "fma")]
    fn fused(left: f32, right: f32, sum: f32) -> f32 {
        _mm_cvtss_f32(_mm_fmadd_ss(_mm_set_ss(left), _mm_set_ss(right), _mm_set_ss(sum)))
    }

    /// A value is its terms' fused sum in order, which is also how the widths come to agree with each other.
    #[test]
    fn each_width_that_the_processor_has_gives_the_same_values() {
        type Routine = unsafe fn(View, View, Write, &mut ViewMut, Option<&mut Scratch>);
        let routines: [(Routine, bool); 2] = [
            (in_panels::<__m256>, super::super::is_supported()),
            (in_panels::<__m512>, is_x86_feature_detected!("avx512f")),
        ];
        if routines.iter().any(|(_, is_supported)| !is_supported) {
            crate::error::say("SKIPPED the products in the widths of register that this CPU lacks");
        }
        if !super::super::is_supported() {
            return;
        }
        let small = (1..=13).flat_map(|height| [1, 8, 9, 16, 47, 64, 255].map(|width| [height, 5, width]));
        let large = [[1, 300, 270], [13, 150, 130], [BAND + 3, 70, 131]].into_iter().flat_map(|sizes| [sizes; 6]);
        let mut random = Random::new(0);
        for (case, [height, depth, width]) in small.chain(large).enumerate() {
            let mut matrix = |(rows, columns), density, is_transposed: bool| {
                let value = || if random.chance(density) { random.normal() } else { 0.0 };
                Array2::from_shape_simple_fn((rows, columns).set_f(is_transposed), value)
            };
            let left = matrix((height, depth), [1.0, 0.2][case % 2], case % 3 == 1);
            let right = matrix((depth, width), 1.0, case % 3 == 2);
            let (before, biases) = (matrix((height, width), 1.0, false), matrix((1, width), 1.0, false));
            let layer = Write::Layer { biases: biases.as_slice().unwrap(), relu: true };
            for write in [Write::Add, layer, Write::Gated(before.as_slice().unwrap())] {
                let mut expected =
                    if matches!(write, Write::Add) { before.clone() } else { Array2::zeros(before.dim()) };
                for ((row, column), sum) in expected.indexed_iter_mut() {
                    let terms = left.row(row).into_iter().zip(right.column(column));
                    // SAFETY: the CPU has that feature.
                    *sum = terms.fold(*sum, |sum, (left, right)| unsafe { fused(*left, *right, sum) });
                }
                write.finish(&mut expected.view_mut());
                for (routine, _) in routines.iter().filter(|(_, is_present)| *is_present) {
                    let (mut found, mut scratch) = (before.clone(), Scratch::default());
                    // SAFETY: the CPU has its register.
                    unsafe { routine(left.view(), right.view(), write, &mut found.view_mut(), Some(&mut scratch)) };
                    assert_eq!(found, expected, "{height} × {depth} × {width}");
                }
            }
        }
    }
}
