//! Loops over slices, each compiled twice so that AVX2 is chosen at run time. None fuses a multiply with an add,
//! so both versions give the same bits.

use std::ops::Range;

use multiversion::multiversion;

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    // Float addition is not associative, so the compiler will not split one sum into lanes by itself.
    const LANES: usize = 32;
    let ((left_chunks, left_rest), (right_chunks, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.iter().sum::<f32>() + left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum::<f32>()
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

/// Adds every row of `rows` to `sums`, which is one row long.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn add_rows(sums: &mut [f32], rows: &[f32]) {
    for row in rows.chunks_exact(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
}

/// Multiplies every row of `rows` by `factors`, value by value.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn scale_rows(rows: &mut [f32], factors: &[f32]) {
    for row in rows.chunks_exact_mut(factors.len()) {
        row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

/// Fills `rows` with `count` copies of `row`.
pub fn repeat_row(rows: &mut Vec<f32>, row: &[f32], count: usize) {
    sized(rows, count * row.len()).iter_mut().zip(row.iter().cycle()).for_each(|(copy, value)| *copy = *value);
}

/// The buffer at this length, holding anything. It allocates only when it grows past its largest size so far.
pub fn sized(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.resize(len, 0.0);
    buffer
}

pub fn zeroed(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.clear();
    sized(buffer, len)
}

pub fn copied<'a>(buffer: &'a mut Vec<f32>, values: &[f32]) -> &'a mut [f32] {
    buffer.clear();
    buffer.extend_from_slice(values);
    buffer
}

/// Copies some columns of `rows`, which is `width` wide, into a matrix of their own.
pub fn take_columns(buffer: &mut Vec<f32>, rows: &[f32], width: usize, columns: Range<usize>) {
    let part = sized(buffer, rows.len() / width * columns.len());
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
