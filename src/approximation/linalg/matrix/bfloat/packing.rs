//! Rounds an operand, and lays it out in the squares that the instructions read.
//!
//! A line is a row of the left operand or a column of the right. A word is two terms of a line that follow each other, and a
//! square is 16 words of 16 lines. A strip is 32 lines: two squares for their first 32 terms, two for the next, and so on.
//! Whatever lies past an edge is zero.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::approximation::linalg::Floats;
use crate::approximation::linalg::matrix::View;
use crate::approximation::linalg::matrix::tiles::has_whole_rows;

pub const STRIP: usize = 32;
/// This size is in words, which are kept as floats.
pub const SQUARE: usize = 16 * 16;

/// What each register's worth of a square holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The words of one line.
    ByLine,
    /// One word of each line.
    ByPair,
}

type Square = [__m512i; 16];

pub fn first_lanes(count: usize) -> __mmask16 {
    ((1_u32 << count.min(16)) - 1) as u16
}

/// `lines` has a row for each line, and lies in runs along one of its axes.
#[target_feature(enable = "avx512bf16,avx512bw")]
pub fn pack(lines: View, order: Order, packed: &mut Floats) {
    let (halves, steps) = (2 * lines.nrows().div_ceil(STRIP), lines.ncols().div_ceil(STRIP));
    let packed = packed.sized(halves * steps * SQUARE);
    let natural = if has_whole_rows(lines) { Order::ByLine } else { Order::ByPair };
    assert!(natural == Order::ByLine || has_whole_rows(lines.t()));
    for index in 0..halves * steps {
        let (half, step) =
            if natural == Order::ByLine { (index / steps, index % steps) } else { (index % halves, index / halves) };
        let corner = [16 * half, STRIP * step];
        // SAFETY: it lies in runs along that axis.
        let square = unsafe { if natural == Order::ByLine { by_line(lines, corner) } else { by_pair(lines, corner) } };
        let square = if natural == order { square } else { transposed(square) };
        let place = &mut packed[((half / 2 * steps + step) * 2 + half % 2) * SQUARE..][..SQUARE];
        // SAFETY: the place has the size of a square.
        unsafe { place.as_mut_ptr().cast::<Square>().write_unaligned(square) };
    }
}

/// # Safety
/// Each line must be in one piece.
#[inline]
#[target_feature(enable = "avx512bf16,avx512bw")]
unsafe fn by_line(lines: View, [top, first]: [usize; 2]) -> Square {
    let (terms, mut square) = (lines.ncols() - first, [_mm512_setzero_si512(); 16]);
    let masks = [first_lanes(terms), first_lanes(terms.saturating_sub(16))];
    for (row, words) in square.iter_mut().enumerate() {
        if top + row < lines.nrows() {
            let at = lines.as_ptr().wrapping_offset((top + row) as isize * lines.strides()[0]).wrapping_add(first);
            // SAFETY: terms past the line's end are masked.
            *words = unsafe { rounded([at, at.wrapping_add(16)], masks) };
        }
    }
    square
}

/// # Safety
/// The same term of all the lines must be in one piece.
#[inline]
#[target_feature(enable = "avx512bf16,avx512bw")]
unsafe fn by_pair(lines: View, [top, first]: [usize; 2]) -> Square {
    let (mask, mut square) = (first_lanes(lines.nrows().saturating_sub(top)), [_mm512_setzero_si512(); 16]);
    let alternate: [u16; 32] = std::array::from_fn(|place| (place / 2 + place % 2 * 16) as u16);
    let stride = lines.strides()[1];
    for (pair, words) in square.iter_mut().enumerate() {
        let term = first + 2 * pair;
        if term < lines.ncols() {
            let at = lines.as_ptr().wrapping_offset(term as isize * stride).wrapping_add(top);
            let masks = [mask, if term + 1 < lines.ncols() { mask } else { 0 }];
            // SAFETY: lines and terms past the ends are masked, and the indices fill a register.
            unsafe {
                let terms = rounded([at, at.wrapping_offset(stride)], masks);
                *words = _mm512_permutexvar_epi16(_mm512_loadu_si512(alternate.as_ptr().cast()), terms);
            }
        }
    }
    square
}

/// Two runs of 16 values, one after the other.
///
/// # Safety
/// The lanes that are not masked must be valid.
#[inline]
#[target_feature(enable = "avx512bf16,avx512bw")]
unsafe fn rounded([low, high]: [*const f32; 2], masks: [__mmask16; 2]) -> __m512i {
    // SAFETY: the caller's term is the loads', and any bits are a valid register.
    unsafe {
        let (low, high) = (_mm512_maskz_loadu_ps(masks[0], low), _mm512_maskz_loadu_ps(masks[1], high));
        transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low))
    }
}

/// Four perfect shuffles of the words, each of which moves one bit of a word's row to its column.
#[inline]
#[target_feature(enable = "avx512f")]
fn transposed(mut square: Square) -> Square {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for _ in 0..4 {
        let before = square;
        for row in 0..8 {
            square[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + 8]);
            square[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + 8]);
        }
    }
    square
}
