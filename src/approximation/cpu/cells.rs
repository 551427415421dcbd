//! Cuts a batch of images into cells, and makes a table of the distinct ones. [`fields`](super::fields) says why.

use multiversion::multiversion;

use super::interner::Interner;
use super::kernel::Value;
use crate::approximation::plan::Grid;
use crate::environments::ElementType;

pub struct Cells {
    pub grid: Grid,
    /// The pixels across a cell.
    side: usize,
    /// What bytes are divided by.
    divisor: f32,
    keys: Vec<u32>,
    interner: Interner,
    /// For each byte of one channel, the bits in which any channel differs from the last image.
    changes: Vec<u8>,
}

impl Cells {
    pub fn new(grid: Grid, side: usize, divisor: f32) -> Self {
        Self { grid, side, divisor, keys: Vec::new(), interner: Interner::default(), changes: Vec::new() }
    }

    /// `images` are (channels, height, width). A row of the table is a cell, as (row, column, channel).
    pub fn find(&mut self, images: &[u8], element: ElementType, shares_cells: bool, output: &mut Value) {
        let Grid { channels, height, width } = self.grid;
        let count = images.len() / (channels * height * width * element.bytes());
        self.interner.clear(count * (height / self.side) * (width / self.side), shares_cells);
        self.changes.resize(height * width * element.bytes(), 0);
        find(self, images, element, output);
    }

    #[inline(always)]
    fn find_with(&mut self, images: &[u8], element: ElementType, [channels, side]: [usize; 2], output: &mut Value) {
        let Grid { height, width, .. } = self.grid;
        let (line, run) = (width * element.bytes(), side * element.bytes());
        let (key_len, positions) = ((channels * side * run).div_ceil(4), (height / side) * (width / side));
        let (map, mut last) = (&mut output.map.rows, None);
        self.keys.clear();
        map.clear();
        for image in images.chunks_exact(channels * height * line) {
            find_changes(image, last, &mut self.changes);
            last = self.interner.compares.then_some(image);
            for top in 0..height / side {
                // The cells' first line takes on the changes of their others.
                let (changes, others) = self.changes[top * side * line..][..side * line].split_at_mut(line);
                for other in others.chunks_exact(line) {
                    for (bits, other) in changes.iter_mut().zip(other) {
                        *bits |= other;
                    }
                }
                for (left, changes) in changes.chunks_exact(run).enumerate() {
                    if is_zero(changes) {
                        map.push(map[map.len() - positions]);
                        continue;
                    }
                    let start = self.keys.len();
                    self.keys.resize(start + key_len, 0);
                    let key: &mut [u8] = bytemuck::cast_slice_mut(&mut self.keys[start..]);
                    for channel in 0..channels {
                        for row in 0..side {
                            let source = (channel * height + top * side + row) * line + left * run;
                            key[(channel * side + row) * run..][..run].copy_from_slice(&image[source..][..run]);
                        }
                    }
                    map.push(self.interner.intern_last(&mut self.keys, key_len));
                }
            }
        }
        // Keys are (channel, pixel), as in the images.
        let pixels = side * side;
        let cells = output.rows.sized(self.keys.len() / key_len * pixels * channels);
        for (cell, key) in cells.chunks_exact_mut(pixels * channels).zip(self.keys.chunks_exact(key_len)) {
            let bytes: &[u8] = bytemuck::cast_slice(key);
            for (pixel, values) in cell.chunks_exact_mut(channels).enumerate() {
                for (channel, value) in values.iter_mut().enumerate() {
                    *value = match element {
                        ElementType::U8 => f32::from(bytes[channel * pixels + pixel]),
                        ElementType::F32 => f32::from_bits(key[channel * pixels + pixel]),
                    };
                }
            }
        }
        if element == ElementType::U8 {
            cells.iter_mut().for_each(|value| *value /= self.divisor);
        }
    }
}

/// With the usual sizes as constants, the compiler unrolls the copying and the hashing.
#[multiversion(targets("x86_64+avx2+fma"))]
fn find(cells: &mut Cells, images: &[u8], element: ElementType, output: &mut Value) {
    match (element, cells.grid.channels, cells.side) {
        (ElementType::U8, 4, 4) => cells.find_with(images, ElementType::U8, [4, 4], output),
        (ElementType::U8, 4, 2) => cells.find_with(images, ElementType::U8, [4, 2], output),
        (ElementType::U8, channels, 1) => cells.find_with(images, ElementType::U8, [channels, 1], output),
        (ElementType::F32, channels, 1) => cells.find_with(images, ElementType::F32, [channels, 1], output),
        (_, channels, side) => cells.find_with(images, element, [channels, side], output),
    }
}

#[inline(always)]
fn is_zero(bytes: &[u8]) -> bool {
    match *bytes {
        [a, b] => [a, b] == [0; 2],
        [a, b, c, d] => [a, b, c, d] == [0; 4],
        _ => bytes.iter().all(|&byte| byte == 0),
    }
}

/// A cell that is as it was in the last image need not be looked up. With no last image, everything has changed.
#[inline(always)]
fn find_changes(image: &[u8], last: Option<&[u8]>, changes: &mut [u8]) {
    changes.fill(u8::from(last.is_none()));
    for (plane, last) in image.chunks_exact(changes.len()).zip(last.unwrap_or_default().chunks_exact(changes.len())) {
        changes.iter_mut().zip(plane.iter().zip(last)).for_each(|(bits, (now, last))| *bits |= now ^ last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_cell_gets_one_row() {
        let mut cells = Cells::new(Grid { channels: 1, height: 2, width: 6 }, 2, 255.0);
        let mut found = Value::default();
        let image = [0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0];
        cells.find(&[image, image].concat(), ElementType::U8, true, &mut found);
        assert_eq!(found.rows[..], [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(found.map.rows, [0, 0, 1, 0, 0, 1]);
    }
}
