//! Loops over slices, each compiled for several sets of vector instructions, of which one is chosen at run time. None fuses
//! a multiply with an add, so all versions give the same bits.

use std::ops::Range;

use multiversion::multiversion;

use super::Floats;

/// The values of an array, row after row. They are copied only if they are not already so.
pub fn row_major(array: &ndarray::Array2<f32>) -> std::borrow::Cow<'_, [f32]> {
    array.as_slice().map_or_else(|| array.iter().copied().collect(), Into::into)
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    // Float addition is not associative, so the compiler will not split one sum into lanes by itself.
    const LANES: usize = 32;
    let (left_chunks, left_rest) = left.as_chunks::<LANES>();
    let (right_chunks, right_rest) = right.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.iter().sum::<f32>() + left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum::<f32>()
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (left, right))| *sum += left * right);
}

/// Adds every row of `rows` to `sums`, which is one row long.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn add_rows(sums: &mut [f32], rows: &[f32]) {
    /// Keeps `WIDTH` sums in registers while it goes down the rows. Returns the columns that are left.
    #[inline(always)]
    fn in_strips<'a, const WIDTH: usize>(sums: &'a mut [f32], rows: &[f32], width: usize) -> &'a mut [f32] {
        let first = width - sums.len();
        let (strips, rest) = sums.as_chunks_mut::<WIDTH>();
        for (index, strip) in strips.iter_mut().enumerate() {
            let mut sums = *strip;
            for row in rows.chunks_exact(width) {
                let values = &row[first + index * WIDTH..][..WIDTH];
                (0..WIDTH).for_each(|column| sums[column] += values[column]);
            }
            *strip = sums;
        }
        rest
    }
    let width = sums.len();
    if width == rows.len() {
        return sums.iter_mut().zip(rows).for_each(|(sum, value)| *sum += value);
    }
    in_strips::<1>(in_strips::<16>(in_strips::<64>(sums, rows, width), rows, width), rows, width);
}

/// Adds `terms` to `sums`, and leaves them zero.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn move_into(sums: &mut [f32], terms: &mut [f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += std::mem::take(term));
}

/// Clears each value whose gate is not over zero.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn gate(values: &mut [f32], gates: &[f32]) {
    values.iter_mut().zip(gates).for_each(|(value, &gate)| *value = if gate > 0.0 { *value } else { 0.0 });
}

/// Multiplies every row of `rows` by `factors`, value by value.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn scale_rows(rows: &mut [f32], factors: &[f32]) {
    for row in rows.chunks_exact_mut(factors.len()) {
        row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

#[inline]
pub fn all_finite(values: &[f32]) -> bool {
    // Without an early exit, this loop uses vector instructions.
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}

/// Fills `rows` with `count` copies of `row`.
pub fn repeat_row(rows: &mut Floats, row: &[f32], count: usize) {
    match row {
        &[value] => rows.sized(count).fill(value),
        _ => rows.sized(count * row.len()).chunks_exact_mut(row.len()).for_each(|copy| copy.copy_from_slice(row)),
    }
}

/// Copies some columns of `rows`, which is `width` wide, into a matrix of their own.
pub fn take_columns(buffer: &mut Floats, rows: &[f32], width: usize, columns: Range<usize>) {
    let part = buffer.sized(rows.len() / width * columns.len());
    copy_rows(part, columns.len(), &rows[columns.start..], width, columns.len());
}

/// Copies `part` into some columns of `rows`, which is `width` wide.
pub fn put_columns(rows: &mut [f32], width: usize, columns: Range<usize>, part: &[f32]) {
    copy_rows(&mut rows[columns.start..], width, part, columns.len(), columns.len());
}

/// Copies the first `count` values of each row.
fn copy_rows(target: &mut [f32], target_width: usize, source: &[f32], source_width: usize, count: usize) {
    let pairs = target.chunks_mut(target_width).zip(source.chunks(source_width));
    // At a constant count, a copy is a move or two and not a call.
    match count {
        1 => pairs.for_each(|(target, source)| target[0] = source[0]),
        2 => pairs.for_each(|(target, source)| target[..2].copy_from_slice(&source[..2])),
        3 => pairs.for_each(|(target, source)| target[..3].copy_from_slice(&source[..3])),
        _ => pairs.for_each(|(target, source)| target[..count].copy_from_slice(&source[..count])),
    }
}
