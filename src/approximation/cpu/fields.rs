//! Finds the distinct receptive fields in a batch of images.
//!
//! In a batch of game screens most fields are the same piece of background. Each layer therefore computes a table with
//! one row for each distinct field, and a map says which row stands at each position. A deeper field is known by the
//! rows under it, so the maps follow from the images alone, whatever the weights. In the backward pass the gradients of
//! a row's copies are summed, which makes the result exact up to rounding.

use super::interner::Interner;
use super::kernel::{ForwardInputs, Map};
use crate::approximation::plan::Window;

/// Stands for a row wherever a field lies over an image's padding.
pub const BORDER: u32 = u32::MAX;
/// Once a layer's fields are nearly all distinct, those of deeper layers are not compared.
const WORTH_COMPARING: f64 = 0.9;

#[derive(Default)]
pub struct Fields {
    /// The input's rows that make up each distinct field.
    pub sources: Vec<u32>,
    interner: Interner,
    padded: Vec<u32>,
}

fn is_worth_comparing(given: ForwardInputs, map: &Map) -> bool {
    given.shares_fields && (map.distinct as f64) < WORTH_COMPARING * map.rows.len() as f64
}

impl Fields {
    /// A field is a window of the first input, row by row.
    pub fn find_windows(&mut self, given: ForwardInputs, window: Window, next: &mut Map) {
        let (map, output, mut padded) = (given.map(0), window.output(), std::mem::take(&mut self.padded));
        self.start(given.batch.rows * output.height * output.width, is_worth_comparing(given, map), next);
        let rows = if window.padding == 0 { &map.rows } else { pad(&map.rows, window, &mut padded) };
        match window.kernel {
            2 => self.list_windows(rows, Window { kernel: 2, ..window }, &mut next.rows),
            3 => self.list_windows(rows, Window { kernel: 3, ..window }, &mut next.rows),
            4 => self.list_windows(rows, Window { kernel: 4, ..window }, &mut next.rows),
            _ => self.list_windows(rows, window, &mut next.rows),
        }
        (next.distinct, self.padded) = (self.interner.count as usize, padded);
    }

    /// A field is one position in each of so many inputs.
    pub fn find_stacks(&mut self, given: ForwardInputs, inputs: usize, next: &mut Map) {
        let positions = given.map(0).rows.len();
        self.start(positions, (0..inputs).all(|which| is_worth_comparing(given, given.map(which))), next);
        for position in 0..positions {
            self.sources.extend((0..inputs).map(|which| given.map(which).rows[position]));
            next.rows.push(self.interner.intern_last(&mut self.sources, inputs));
        }
        next.distinct = self.interner.count as usize;
    }

    fn start(&mut self, positions: usize, compares: bool, next: &mut Map) {
        self.interner.clear(positions, compares);
        self.sources.clear();
        next.rows.clear();
    }

    #[inline(always)]
    fn list_windows(&mut self, rows: &[u32], window: Window, next: &mut Vec<u32>) {
        let (Window { kernel, stride, padding, input }, output) = (window, window.output());
        let width = input.width + 2 * padding;
        let (positions, mut last) = (output.height * output.width, &[][..]);
        for image in rows.chunks_exact((input.height + 2 * padding) * width) {
            for top in 0..output.height {
                for left in 0..output.width {
                    let corner = top * stride * width + left * stride;
                    // Comparing with the same place in the last image is quicker than looking the field up.
                    let has_last = self.interner.compares && !last.is_empty();
                    if has_last && is_same(&image[corner..], &last[corner..], kernel, width) {
                        next.push(next[next.len() - positions]);
                        continue;
                    }
                    for row in 0..kernel {
                        self.sources.extend_from_slice(&image[corner + row * width..][..kernel]);
                    }
                    next.push(self.interner.intern_last(&mut self.sources, kernel * kernel));
                }
            }
            last = image;
        }
    }
}

/// Whether the windows at the starts of two images hold the same rows.
#[inline(always)]
fn is_same(image: &[u32], other: &[u32], kernel: usize, width: usize) -> bool {
    let mut differences = 0;
    for row in 0..kernel {
        let (own, other) = (&image[row * width..][..kernel], &other[row * width..][..kernel]);
        for column in 0..kernel {
            differences |= own[column] ^ other[column];
        }
    }
    differences == 0
}

fn pad<'a>(rows: &[u32], Window { padding, input, .. }: Window, padded: &'a mut Vec<u32>) -> &'a [u32] {
    let (height, width) = (input.height + 2 * padding, input.width + 2 * padding);
    let images = rows.chunks_exact(input.height * input.width);
    // Every batch leaves the borders where they were.
    padded.resize(images.len() * height * width, BORDER);
    for (image, padded) in images.zip(padded.chunks_exact_mut(height * width)) {
        for (line, padded) in image.chunks_exact(input.width).zip(padded.chunks_exact_mut(width).skip(padding)) {
            padded[padding..][..input.width].copy_from_slice(line);
        }
    }
    padded
}
