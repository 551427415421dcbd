use multiversion::multiversion;

use super::Observation;

/// Adding this leaves the nearest whole number in a float's low bits, which unlike a cast takes vector instructions.
const ROUNDER: f32 = 8_388_608.0;

/// Resizes images: each new pixel is the mean of the area that it covers.
#[derive(Clone, Debug)]
pub(crate) struct AreaResize {
    source_width: usize,
    rows: Axis,
    columns: Axis,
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
        let weights = starts
            .iter()
            .enumerate()
            .flat_map(|(pixel, &start)| (start..start + taps).map(move |source| weight(pixel, source)));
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
        Self { source_width: source.1, rows: Axis::new(source.0, target.0), columns: Axis::new(source.1, target.1) }
    }

    /// Resizes one channel.
    pub fn bytes(&self, source: &[u8], target: &mut [u8]) {
        self.apply(source, target, |mean| (mean + ROUNDER).to_bits() as u8);
    }

    fn floats(&self, source: &[f32], target: &mut [f32]) {
        self.apply(source, target, |mean| mean);
    }

    /// Resizes every channel.
    pub fn image(&self, source: &Observation, target: &mut Observation) {
        let (old_area, new_area) = (source.shape()[1..].iter().product(), target.shape()[1..].iter().product());
        if let (Some(source), Some(target)) = (source.as_floats(), target.as_floats_mut()) {
            return source
                .chunks(old_area)
                .zip(target.chunks_mut(new_area))
                .for_each(|(old, new)| self.floats(old, new));
        }
        source
            .raw()
            .chunks(old_area)
            .zip(target.raw_mut().chunks_mut(new_area))
            .for_each(|(old, new)| self.bytes(old, new));
    }

    fn apply<T: Copy + Into<f32>>(&self, source: &[T], target: &mut [T], round: impl Fn(f32) -> T) {
        let (old_width, new_width) = (self.source_width, self.columns.starts.len());
        let (mut line, mut means) = (vec![0.0; old_width], vec![0.0; new_width]);
        for ((first_row, weights), row) in self.rows.spans().zip(target.chunks_exact_mut(new_width)) {
            blend_rows(&source[first_row * old_width..], weights, &mut line);
            // With the taps of an Atari screen as a constant, the sums are unrolled.
            match self.columns.taps {
                3 => self.columns.blend(3, &line, &mut means),
                taps => self.columns.blend(taps, &line, &mut means),
            }
            row.iter_mut().zip(&means).for_each(|(pixel, &mean)| *pixel = round(mean));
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
        AreaResize::new((1, 2), (2, 4)).floats(&[1.0, 3.0], &mut target);
        assert_eq!(target, [1.0, 1.0, 3.0, 3.0, 1.0, 1.0, 3.0, 3.0]);
    }
}
