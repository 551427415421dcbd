use multiversion::multiversion;

use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::{sized, zeroed};

/// Copies rows of its input, each `width` long, in the order of one of the context's lists of sources.
pub(super) struct Gather {
    pub list: usize,
    pub width: usize,
}

impl Kernel for Gather {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        let sources = &context.sources[self.list];
        gather(input, self.width, sources, sized(output, sources.len() * self.width));
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        if let Some(downstream) = wanted.input {
            scatter(upstream, self.width, &context.sources[self.list], zeroed(downstream, seen.input.len()));
        }
    }

    fn tangent(&mut self, context: Context, _: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.forward(context, motion.input, result);
    }

    fn has_parameters(&self) -> bool {
        false
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn gather(table: &[f32], width: usize, sources: &[u32], output: &mut [f32]) {
    #[inline(always)]
    fn copy(table: &[f32], width: usize, sources: &[u32], output: &mut [f32]) {
        for (row, &source) in output.chunks_exact_mut(width).zip(sources) {
            row.copy_from_slice(&table[source as usize * width..][..width]);
        }
    }
    // At a constant width, a copy is a few moves and not a call.
    match width {
        16 => copy(table, 16, sources, output),
        32 => copy(table, 32, sources, output),
        64 => copy(table, 64, sources, output),
        _ => copy(table, width, sources, output),
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn scatter(rows: &[f32], width: usize, sources: &[u32], table: &mut [f32]) {
    for (row, &source) in rows.chunks_exact(width).zip(sources) {
        table[source as usize * width..][..width].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
}
