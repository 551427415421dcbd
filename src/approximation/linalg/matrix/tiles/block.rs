//! A part of a product, whose tiles are summed in registers. A value's terms are summed in order whatever the tile's size, and
//! a term that is skipped is zero, so every routine here gives the same values in both widths of register.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

use super::lanes::Lanes;

/// The depth of a block whose zeros are skipped, since a row's terms are then the bits of one word.
pub const SPARSE_DEPTH: usize = u64::BITS as usize;
/// The registers across such a block. Fewer sums would each wait for their last term.
pub const SPARSE_VECTORS: usize = 8;

/// Strides count values. A row of `right` or of `result` is in one piece.
#[derive(Clone, Copy)]
pub struct Block {
    pub left: *const f32,
    pub left_strides: (isize, isize),
    pub right: *const f32,
    pub right_stride: isize,
    pub result: *mut f32,
    pub result_stride: isize,
    pub height: usize,
    pub depth: usize,
    pub width: usize,
    /// The sums start from the result, and not from zero.
    pub adds: bool,
    /// The biases to add at the end, and the least value to store.
    pub finish: Option<(*const f32, f32)>,
    /// The gates of the results, laid out as those are.
    pub gates: Option<*const f32>,
}

/// Runs of memory that the next block will read, to be brought into the cache while this one is summed.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const f32,
    pub stride: isize,
    pub runs: usize,
    pub run_len: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self { start: std::ptr::null(), stride: 0, runs: 0, run_len: 0 };

    #[inline(always)]
    fn fetch(&mut self, runs: usize) {
        for _ in 0..runs.min(self.runs) {
            for at in (0..self.run_len).step_by(16) {
                // SAFETY: a prefetch reads nothing, so any address will do.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(self.start.wrapping_add(at).cast()) };
            }
            (self.start, self.runs) = (self.start.wrapping_offset(self.stride), self.runs - 1);
        }
    }
}

impl Block {
    /// # Safety
    /// The CPU must have the register `L`, and the pointers must be valid for the block's sizes.
    #[inline(always)]
    pub unsafe fn sum<L: Lanes>(mut self, mut ahead: Ahead) {
        let runs = if ahead.runs == 0 { 0 } else { ahead.runs.div_ceil(self.height.div_ceil(6)) };
        while self.height > 0 {
            // Fewer than four rows at a time keep the multipliers waiting.
            let count = if matches!(self.height, 7 | 8) { 4 } else { self.height.min(6) };
            ahead.fetch(runs);
            // SAFETY: so many rows are left.
            unsafe {
                match count {
                    1 => self.band::<L, 1>(),
                    2 => self.band::<L, 2>(),
                    3 => self.band::<L, 3>(),
                    4 => self.band::<L, 4>(),
                    5 => self.band::<L, 5>(),
                    _ => self.band::<L, 6>(),
                }
            }
            self.skip_rows(count);
        }
    }

    /// Sums the block row by row, with only the terms whose left factor is not zero.
    ///
    /// # Safety
    /// As for `sum`. Also, the left rows must be whole and at most `SPARSE_DEPTH` long, and the width `SPARSE_VECTORS` registers.
    #[inline(always)]
    pub unsafe fn sum_sparse<L: Lanes>(mut self, mut ahead: Ahead) {
        let runs = ahead.runs.div_ceil(self.height);
        while self.height > 0 {
            ahead.fetch(runs);
            // SAFETY: a bit is set only for a term within the depth.
            unsafe {
                let mut terms = nonzero::<L>(self.left, self.depth);
                let [mut sums] = self.start::<L, 1, SPARSE_VECTORS>(0, None);
                while terms != 0 {
                    let term = terms.trailing_zeros() as usize;
                    let (factor, right) =
                        (L::splat(*self.left.add(term)), self.right.offset(term as isize * self.right_stride));
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(factor, L::load(right.add(vector * L::COUNT), None));
                    }
                    terms &= terms - 1;
                }
                self.store([sums], 0, None);
            }
            self.skip_rows(1);
        }
    }

    #[inline(always)]
    fn skip_rows(&mut self, count: usize) {
        self.left = self.left.wrapping_offset(count as isize * self.left_strides.0);
        self.result = self.result.wrapping_offset(count as isize * self.result_stride);
        self.gates = self.gates.map(|gates| gates.wrapping_offset(count as isize * self.result_stride));
        self.height -= count;
    }

    /// # Safety
    /// As for `sum`, with at least `ROWS` rows.
    #[inline(always)]
    unsafe fn band<L: Lanes, const ROWS: usize>(&self) {
        let mut column = 0;
        while column < self.width {
            // SAFETY: a tile that is not masked is chosen only where that many columns are left.
            column += unsafe {
                match (self.width - column) / L::COUNT {
                    8.. if const { ROWS * 8 <= L::SUMS } => self.tile::<L, ROWS, 8>(column, None),
                    4.. if const { ROWS * 4 <= L::SUMS } => self.tile::<L, ROWS, 4>(column, None),
                    2.. => self.tile::<L, ROWS, 2>(column, None),
                    1 if const { ROWS == 6 } => self.tile::<L, ROWS, 1>(column, None),
                    _ => self.tile::<L, ROWS, 1>(column, Some(L::first(self.width - column))),
                }
            };
        }
    }

    /// Returns the number of columns that it spans.
    ///
    /// # Safety
    /// As for `band`; and the lanes that are not masked must end within the width.
    #[inline(always)]
    unsafe fn tile<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        column: usize,
        mask: Option<L::Mask>,
    ) -> usize {
        // SAFETY: every access is within the tile's rows and the block's depth, and masked lanes are not touched.
        unsafe {
            let mut sums = self.start::<L, ROWS, VECTORS>(column, mask);
            let (mut left, mut right) = (self.left, self.right.add(column));
            for _ in 0..self.depth {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factor = L::splat(*left.offset(row as isize * self.left_strides.0));
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(factor, L::load(right.add(vector * L::COUNT), mask));
                    }
                }
                (left, right) = (left.wrapping_offset(self.left_strides.1), right.wrapping_offset(self.right_stride));
            }
            self.store(sums, column, mask);
        }
        VECTORS * L::COUNT
    }

    /// # Safety
    /// As for `tile`.
    #[inline(always)]
    unsafe fn start<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        column: usize,
        mask: Option<L::Mask>,
    ) -> [[L; VECTORS]; ROWS] {
        // SAFETY: these are the tile's own places. A closure would be compiled without the register's features.
        unsafe {
            let mut sums = [[L::splat(0.0); VECTORS]; ROWS];
            if self.adds {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = L::load(self.place(row, column + vector * L::COUNT), mask);
                    }
                }
            }
            sums
        }
    }

    /// # Safety
    /// As for `tile`.
    #[inline(always)]
    unsafe fn store<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        mut sums: [[L; VECTORS]; ROWS],
        column: usize,
        mask: Option<L::Mask>,
    ) {
        // SAFETY: these are the tile's own places, their gates, and the biases of its columns.
        unsafe {
            if let Some((biases, floor)) = self.finish {
                for sums in &mut sums {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add(L::load(biases.add(column + vector * L::COUNT), mask)).at_least(L::splat(floor));
                    }
                }
            }
            if let Some(gates) = self.gates {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let gates = gates.offset(row as isize * self.result_stride).add(column);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.gated(L::load(gates.add(vector * L::COUNT), mask));
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                for (vector, sum) in sums.iter().enumerate() {
                    sum.store(self.place(row, column + vector * L::COUNT), mask);
                }
            }
        }
    }

    #[inline(always)]
    fn place(&self, row: usize, column: usize) -> *mut f32 {
        self.result.wrapping_offset(row as isize * self.result_stride).wrapping_add(column)
    }
}

/// A bit for each of up to 64 values that is not zero.
///
/// # Safety
/// The CPU must have the register `L`, and the values must be valid.
#[inline(always)]
pub unsafe fn nonzero<L: Lanes>(values: *const f32, len: usize) -> u64 {
    let mut bits = 0;
    // SAFETY: lanes past the end are masked.
    unsafe {
        if len == SPARSE_DEPTH {
            for at in (0..SPARSE_DEPTH).step_by(L::COUNT) {
                bits |= L::load(values.add(at), None).nonzero() << at;
            }
        } else {
            for at in (0..len).step_by(L::COUNT) {
                bits |= L::load(values.add(at), Some(L::first(len - at))).nonzero() << at;
            }
        }
    }
    bits
}
