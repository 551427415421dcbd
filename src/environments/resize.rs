use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;

use super::ElementType;

/// Adding this leaves the nearest whole number in a float's low bits, which unlike a cast takes vector instructions.
const ROUNDER: f32 = 8_388_608.0;

/// Resizes images: each new pixel is the mean of the area that it covers.
#[derive(Clone, Debug)]
pub(crate) struct AreaResize {
    source_area: usize,
    rows: Axis,
    columns: Axis,
    /// One new row, before and after it is narrowed.
    line: Vec<f32>,
    means: Vec<f32>,
}

/// One term of the sums along an axis: for each new pixel, an old one and its weight.
pub(crate) struct Tap {
    pub sources: Vec<usize>,
    pub weights: Vec<f32>,
}

/// For each new pixel along an axis, the first old pixel under it and the weights of `taps` pixels from there.
#[derive(Clone, Debug)]
struct Axis {
    taps: usize,
    starts: Vec<usize>,
    weights: Vec<f32>,
}

impl Axis {
    fn new(old: usize, new: usize) -> Self {
        // In units of 1 / `new` of an old pixel, every edge falls on a whole number.
        let span = |pixel: usize| (pixel * old / new, ((pixel + 1) * old).div_ceil(new));
        let taps = (0..new).map(span).map(|(start, end)| end - start).max().unwrap_or(1);
        let starts: Vec<usize> = (0..new).map(|pixel| span(pixel).0.min(old - taps)).collect();
        let weight = |pixel: usize, source: usize| {
            let overlap = ((pixel + 1) * old).min((source + 1) * new).saturating_sub((pixel * old).max(source * new));
            overlap as f32 / old as f32
        };
        let of_pixel =
            |(pixel, &start): (usize, &usize)| (start..start + taps).map(move |source| weight(pixel, source));
        let weights = starts.iter().enumerate().flat_map(of_pixel);
        Self { taps, weights: weights.collect(), starts }
    }

    #[inline(always)]
    fn blend(&self, taps: usize, line: &[f32], means: &mut [f32]) {
        for ((&start, weights), mean) in self.starts.iter().zip(self.weights.chunks_exact(taps)).zip(means) {
            *mean = weights.iter().zip(&line[start..start + taps]).map(|(weight, value)| weight * value).sum();
        }
    }

    fn spans(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.starts.iter().copied().zip(self.weights.chunks_exact(self.taps))
    }
}

impl AreaResize {
    /// Sizes are (height, width).
    pub fn new(source: (usize, usize), target: (usize, usize)) -> Self {
        let (rows, columns) = (Axis::new(source.0, target.0), Axis::new(source.1, target.1));
        Self { source_area: source.0 * source.1, rows, columns, line: vec![0.0; source.1], means: vec![0.0; target.1] }
    }

    /// The taps of the rows, and the taps of the columns.
    pub fn taps(&self) -> [Vec<Tap>; 2] {
        let tap = |axis: &Axis, tap: usize| {
            let (sources, weights) = axis.spans().map(|(start, weights)| (start + tap, weights[tap])).unzip();
            Tap { sources, weights }
        };
        [&self.rows, &self.columns].map(|axis| (0..axis.taps).map(|index| tap(axis, index)).collect())
    }

    /// Resizes one channel.
    pub fn bytes(&mut self, source: &[u8], target: &mut [u8]) {
        self.apply(source, target, |mean| (mean + ROUNDER).to_bits() as u8);
    }

    /// Resizes every channel of an image, given as the bytes of its values.
    pub fn image(&mut self, element: ElementType, source: &[u8], target: &mut [u8]) {
        let [old, new] =
            [self.source_area, self.rows.starts.len() * self.means.len()].map(|area| area * element.bytes());
        for (old, new) in source.chunks(old).zip(target.chunks_mut(new)) {
            match element {
                ElementType::F32 => self.apply::<f32>(cast_slice(old), cast_slice_mut(new), |mean| mean),
                ElementType::U8 => self.bytes(old, new),
            }
        }
    }

    fn apply<T: Copy + Into<f32>>(&mut self, source: &[T], target: &mut [T], round: impl Fn(f32) -> T) {
        let Self { rows, columns, line, means, .. } = self;
        for ((first_row, weights), row) in rows.spans().zip(target.chunks_exact_mut(means.len())) {
            blend_rows(&source[first_row * line.len()..], weights, line);
            // With the taps of an Atari screen as a constant, the sums are unrolled.
            match columns.taps {
                3 => columns.blend(3, line, means),
                taps => columns.blend(taps, line, means),
            }
            row.iter_mut().zip(&*means).for_each(|(pixel, &mean)| *pixel = round(mean));
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn blend_rows<T: Copy + Into<f32>>(rows: &[T], weights: &[f32], line: &mut [f32]) {
    line.fill(0.0);
    for (row, weight) in rows.chunks_exact(line.len()).zip(weights) {
        line.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * value.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pixel_on_an_edge_is_shared_between_its_two_areas() {
        let mut target = [0; 2];
        AreaResize::new((2, 5), (1, 2)).bytes(&[10, 20, 100, 0, 0, 10, 20, 100, 50, 50], &mut target);
        assert_eq!(target, [32, 40]);
    }

    #[test]
    fn enlarging_repeats_pixels() {
        let mut target = [0.0; 8];
        AreaResize::new((1, 2), (2, 4)).apply(&[1.0, 3.0], &mut target, |mean| mean);
        assert_eq!(target, [1.0, 1.0, 3.0, 3.0, 1.0, 1.0, 3.0, 3.0]);
    }
}
