//! Copies rows of a table in a given order, and sums their gradients back. A source past the table, as
//! [`BORDER`](super::fields::BORDER) is, stands for zeros.

use multiversion::multiversion;

use crate::approximation::linalg::Floats;

/// Calls a function with a width that is known to the compiler, so that a row is a few moves and not a call or a loop.
macro_rules! at_usual_widths {
    ($width:expr, $function:ident $arguments:tt) => {
        at_usual_widths!($width, $function $arguments, 1 2 3 4 6 7 8 10 12 16 32 64)
    };
    ($width:expr, $function:ident $arguments:tt, $($usual:literal)*) => {
        match $width {
            $($usual => return $function::<$usual> $arguments,)*
            _ => {}
        }
    };
}

pub fn gather(table: &[f32], width: usize, sources: &[u32], output: &mut Floats) {
    gather_into(table, width, sources, output.sized(sources.len() * width));
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn gather_into(table: &[f32], width: usize, sources: &[u32], output: &mut [f32]) {
    #[inline(always)]
    fn copy<const WIDTH: usize>(table: &[f32], sources: &[u32], output: &mut [f32]) {
        let (table, zeros) = (table.as_chunks::<WIDTH>().0, &[0.0; WIDTH]);
        for (row, &source) in output.as_chunks_mut::<WIDTH>().0.iter_mut().zip(sources) {
            *row = *table.get(source as usize).unwrap_or(zeros);
        }
    }
    at_usual_widths!(width, copy(table, sources, output));
    for (row, &source) in output.chunks_exact_mut(width).zip(sources) {
        match table.get((source as usize).saturating_mul(width)..) {
            Some(rest) => row.copy_from_slice(&rest[..width]),
            None => row.fill(0.0),
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn scatter(rows: &[f32], width: usize, sources: &[u32], table: &mut [f32]) {
    #[inline(always)]
    fn add<const WIDTH: usize>(rows: &[f32], sources: &[u32], table: &mut [f32]) {
        let table = table.as_chunks_mut::<WIDTH>().0;
        for (row, &source) in rows.as_chunks::<WIDTH>().0.iter().zip(sources) {
            if let Some(sums) = table.get_mut(source as usize) {
                (0..WIDTH).for_each(|column| sums[column] += row[column]);
            }
        }
    }
    at_usual_widths!(width, add(rows, sources, table));
    for (row, &source) in rows.chunks_exact(width).zip(sources) {
        let sums = table.get_mut((source as usize).saturating_mul(width)..).unwrap_or_default();
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
}
