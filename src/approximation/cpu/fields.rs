//! Finds the distinct receptive fields in a batch of images.
//!
//! In a batch of game screens most fields are the same piece of background. Each convolution therefore computes a
//! table with one row for each distinct field, and a map says which row stands at each position. A deeper field is
//! known by the rows under it, so all the maps follow from the images alone, before any arithmetic. In the backward
//! pass the gradients of a row's copies are summed, which makes the result exact up to rounding.

use super::interner::Interner;
use crate::approximation::plan::Window;
use crate::environments::ElementType;

/// Once a layer's fields are nearly all distinct, those of deeper layers are not compared.
const WORTH_COMPARING: f64 = 0.9;

pub(super) struct Fields {
    windows: Vec<Window>,
    /// The first table: the distinct cells of the images, each as (row, column, channel).
    pub cells: Vec<f32>,
    /// For each convolution, the rows of its input table that make up each distinct field; and last, the whole map.
    pub sources: Vec<Vec<u32>>,
    map: Map,
    next_rows: Vec<u32>,
    keys: Vec<u32>,
    interner: Interner,
}

/// The table row at each (image, row, column).
#[derive(Default)]
struct Map {
    rows: Vec<u32>,
    height: usize,
    width: usize,
    distinct: usize,
}

/// The side of the squares that images are cut into: the largest of which the first windows are made.
pub(super) fn cell_side(first: Window) -> usize {
    (1..=first.kernel)
        .rev()
        .find(|&side| first.kernel.is_multiple_of(side) && first.stride.is_multiple_of(side))
        .unwrap_or(1)
}

impl Fields {
    pub fn new(windows: Vec<Window>) -> Self {
        Self {
            sources: vec![Vec::new(); windows.len() + 1],
            windows,
            cells: Vec::new(),
            map: Map::default(),
            next_rows: Vec::new(),
            keys: Vec::new(),
            interner: Interner::default(),
        }
    }

    /// `images` holds whole images of `shape`, which is (channels, height, width).
    pub fn find(&mut self, images: &[u8], element: ElementType, shape: &[usize]) {
        let side = cell_side(self.windows[0]);
        // With the sizes of the Nature network as constants, the compiler unrolls the copying and the hashing.
        match (element, shape[0], side) {
            (ElementType::U8, 4, 4) => self.find_cells(images, ElementType::U8, [4, shape[1], shape[2]], 4),
            _ => self.find_cells(images, element, [shape[0], shape[1], shape[2]], side),
        }
        for index in 0..self.windows.len() {
            let Window { kernel, stride, .. } = self.windows[index];
            let (kernel, stride) = if index == 0 { (kernel / side, stride / side) } else { (kernel, stride) };
            match kernel {
                2 => self.find_windows(2, stride),
                3 => self.find_windows(3, stride),
                4 => self.find_windows(4, stride),
                _ => self.find_windows(kernel, stride),
            }
            if index == 0 {
                self.list_strips(kernel, side);
            } else {
                std::mem::swap(&mut self.sources[index], &mut self.keys);
            }
        }
        std::mem::swap(&mut self.sources[self.windows.len()], &mut self.map.rows);
    }

    #[inline(always)]
    fn find_cells(&mut self, images: &[u8], element: ElementType, [channels, height, width]: [usize; 3], side: usize) {
        let (line, run) = (width * element.bytes(), side * element.bytes());
        let key_len = (channels * side * run).div_ceil(4);
        (self.map.height, self.map.width) = (height / side, width / side);
        let images = images.chunks_exact(channels * height * line);
        self.interner.clear(images.len() * self.map.height * self.map.width);
        self.keys.clear();
        self.map.rows.clear();
        for image in images {
            for (top, left) in grid(self.map.height, self.map.width) {
                let start = self.keys.len();
                self.keys.resize(start + key_len, 0);
                let key: &mut [u8] = bytemuck::cast_slice_mut(&mut self.keys[start..]);
                for channel in 0..channels {
                    for row in 0..side {
                        let source = (channel * height + top * side + row) * line + left * run;
                        key[(channel * side + row) * run..][..run].copy_from_slice(&image[source..][..run]);
                    }
                }
                self.map.rows.push(self.interner.intern_last(&mut self.keys, key_len));
            }
        }
        // Even where no cell repeats, no window has been compared yet.
        self.map.distinct = 0;
        self.convert_cells(element, key_len, channels, side * side);
    }

    /// From keys, which are (channel, pixel) as in the images, to floats with channels last.
    #[inline(always)]
    fn convert_cells(&mut self, element: ElementType, key_len: usize, channels: usize, pixels: usize) {
        self.cells.resize(self.keys.len() / key_len * pixels * channels, 0.0);
        for (cell, key) in self.cells.chunks_exact_mut(pixels * channels).zip(self.keys.chunks_exact(key_len)) {
            let bytes: &[u8] = bytemuck::cast_slice(key);
            for (pixel, values) in cell.chunks_exact_mut(channels).enumerate() {
                for (channel, value) in values.iter_mut().enumerate() {
                    *value = match element {
                        ElementType::U8 => f32::from(bytes[channel * pixels + pixel]) / 255.0,
                        ElementType::F32 => f32::from_bits(key[channel * pixels + pixel]),
                    };
                }
            }
        }
    }

    /// Replaces the map with the next layer's, and leaves that layer's distinct fields in `keys`.
    #[inline(always)]
    fn find_windows(&mut self, kernel: usize, stride: usize) {
        let Map { ref rows, height, width, distinct } = self.map;
        let compare = (distinct as f64) < WORTH_COMPARING * rows.len() as f64;
        let (next_height, next_width) = ((height - kernel) / stride + 1, (width - kernel) / stride + 1);
        let images = rows.chunks_exact(height * width);
        self.interner.clear(images.len() * next_height * next_width);
        self.keys.clear();
        self.next_rows.clear();
        for image in images {
            for (top, left) in grid(next_height, next_width) {
                for row in 0..kernel {
                    self.keys.extend_from_slice(&image[(top * stride + row) * width + left * stride..][..kernel]);
                }
                let unshared = self.next_rows.len() as u32;
                self.next_rows.push(if compare {
                    self.interner.intern_last(&mut self.keys, kernel * kernel)
                } else {
                    unshared
                });
            }
        }
        std::mem::swap(&mut self.map.rows, &mut self.next_rows);
        (self.map.height, self.map.width, self.map.distinct) =
            (next_height, next_width, self.keys.len() / (kernel * kernel));
    }

    /// The first convolution reads its field row by row, so it takes each cell as `side` strips of one pixel's height.
    fn list_strips(&mut self, cells_across: usize, side: usize) {
        let strips = &mut self.sources[0];
        strips.clear();
        for cells in self.keys.chunks_exact(cells_across) {
            for row in 0..side as u32 {
                strips.extend(cells.iter().map(|cell| cell * side as u32 + row));
            }
        }
    }
}

#[inline(always)]
fn grid(height: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..height).flat_map(move |row| (0..width).map(move |column| (row, column)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_field_gets_one_row() {
        let mut fields = Fields::new(vec![Window { kernel: 2, stride: 2, channels: 1 }]);
        let image = [0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0];
        fields.find(&[image, image].concat(), ElementType::U8, &[1, 2, 6]);
        assert_eq!(fields.cells, [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(fields.sources, [vec![0, 1, 2, 3], vec![0, 0, 1, 0, 0, 1]]);
    }
}
