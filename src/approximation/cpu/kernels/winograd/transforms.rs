//! The changes of basis of Winograd's convolution, for the points 0, 1, −1 and ∞. Each takes a square of a table's rows to 16 planes.

use multiversion::multiversion;

use crate::approximation::linalg::Floats;
use crate::approximation::linalg::matrix::{View, ViewMut, rows, rows_mut};

/// The positions across a tile of the input.
pub const TILE: usize = 4;
pub const PLANES: usize = TILE * TILE;
/// The channels that are transformed in registers at a time. A table's must be a multiple of this.
pub const LANES: usize = 16;

type Lanes = [f32; LANES];

/// What a square holds. The number is that of its positions across.
#[derive(Clone, Copy)]
pub enum Square {
    Input,
    Weights(usize),
    Output(usize),
}

/// Calls a function with the square's matrix, which is the paper's Bᵀ, G or A, as a constant, so that its zeros and ones cost nothing.
macro_rules! with_matrix {
    ($square:expr, $function:ident($($argument:expr),*)) => {
        match $square {
            Square::Input => $function([[1.0, 0.0, -1.0, 0.0], [0.0, 1.0, 1.0, 0.0], [0.0, -1.0, 1.0, 0.0], [0.0, -1.0, 0.0, 1.0]], $($argument),*),
            Square::Weights(2) => $function([[1.0, 0.0], [0.5, 0.5], [0.5, -0.5], [0.0, 1.0]], $($argument),*),
            Square::Weights(_) => $function([[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]], $($argument),*),
            Square::Output(2) => $function([[1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [0.0, 1.0]], $($argument),*),
            Square::Output(_) => $function([[1.0, 0.0, 0.0], [1.0, 1.0, 1.0], [1.0, -1.0, 1.0], [0.0, 0.0, 1.0]], $($argument),*),
        }
    };
}

/// Nested loops of up to four turns each, written out. The compiler keeps a square in registers only if every index is a constant.
macro_rules! unrolled {
    ($body:block) => { $body };
    ($index:ident < $count:ident, $($rest:tt)*) => {
        unrolled!(@ 0, $index, $count, $($rest)*);
        unrolled!(@ 1, $index, $count, $($rest)*);
        unrolled!(@ 2, $index, $count, $($rest)*);
        unrolled!(@ 3, $index, $count, $($rest)*);
    };
    (@ $turn:literal, $index:ident, $count:ident, $($rest:tt)*) => {
        if const { $turn < $count } {
            let $index: usize = $turn % $count;
            unrolled!($($rest)*);
        }
    };
}

/// Sixteen matrices of one size.
#[derive(Default)]
pub struct Planes {
    values: Floats,
    len: usize,
}

impl Planes {
    /// Gives each plane `len` values, which may be anything.
    pub fn resize(&mut self, len: usize) {
        self.len = len;
        self.values.sized(PLANES * self.stride());
    }

    /// The gap keeps the planes' places from sharing a set of the cache.
    fn stride(&self) -> usize {
        self.len + LANES
    }

    pub fn iter(&self, columns: usize) -> impl Iterator<Item = View<'_>> {
        self.values.chunks_exact(self.stride()).map(move |plane| rows(&plane[..self.len], columns))
    }

    pub fn iter_mut(&mut self, columns: usize) -> impl Iterator<Item = ViewMut<'_>> {
        let (len, stride) = (self.len, self.stride());
        self.values.chunks_exact_mut(stride).map(move |plane| rows_mut(&mut plane[..len], columns))
    }

    /// Becomes M · square · Mᵀ for each square of rows that `sources` lists. A row past the table stands for zeros.
    pub fn transform(&mut self, square: Square, table: &[f32], width: usize, sources: &[u32]) {
        transform(self, square, table.as_chunks().0, width / LANES, sources);
    }

    /// Adds Mᵀ · planes · M to each square of rows that `sources` lists, which is the transpose of [`transform`](Self::transform).
    pub fn add_back(&self, square: Square, table: &mut [f32], width: usize, sources: &[u32]) {
        add_back(self, square, table.as_chunks_mut().0, width / LANES, sources);
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn transform(planes: &mut Planes, square: Square, table: &[Lanes], strips: usize, sources: &[u32]) {
    #[inline(always)]
    fn by<const N: usize>(
        matrix: [[f32; N]; TILE],
        planes: &mut Planes,
        table: &[Lanes],
        strips: usize,
        sources: &[u32],
    ) {
        planes.resize(sources.len() / (N * N) * strips * LANES);
        let (stride, planes) = (planes.stride() / LANES, planes.values.as_chunks_mut().0);
        for (item, sources) in sources.chunks_exact(N * N).enumerate() {
            for strip in 0..strips {
                let mut square = [[[0.0; LANES]; N]; N];
                unrolled!(row < N, column < N, {
                    let place = sources[row * N + column] as usize * strips + strip;
                    square[row][column] = *table.get(place).unwrap_or(&[0.0; LANES]);
                });
                let result = times_transpose(matrix, times_transpose(matrix, square));
                unrolled!(row < TILE, column < TILE, {
                    planes[(row * TILE + column) * stride + item * strips + strip] = result[row][column];
                });
            }
        }
    }
    with_matrix!(square, by(planes, table, strips, sources));
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn add_back(planes: &Planes, square: Square, table: &mut [Lanes], strips: usize, sources: &[u32]) {
    #[inline(always)]
    fn by<const N: usize>(
        matrix: [[f32; N]; TILE],
        planes: &Planes,
        table: &mut [Lanes],
        strips: usize,
        sources: &[u32],
    ) {
        let (stride, planes, mut transpose) = (planes.stride() / LANES, planes.values.as_chunks().0, [[0.0; TILE]; N]);
        unrolled!(row < N, column < TILE, { transpose[row][column] = matrix[column][row] });
        for (item, sources) in sources.chunks_exact(N * N).enumerate() {
            for strip in 0..strips {
                let mut square = [[[0.0; LANES]; TILE]; TILE];
                unrolled!(row < TILE, column < TILE, {
                    square[row][column] = planes[(row * TILE + column) * stride + item * strips + strip];
                });
                let result = times_transpose(transpose, times_transpose(transpose, square));
                unrolled!(row < N, column < N, {
                    if let Some(sums) = table.get_mut(sources[row * N + column] as usize * strips + strip) {
                        *sums = plus(*sums, 1.0, result[row][column]);
                    }
                });
            }
        }
    }
    with_matrix!(square, by(planes, table, strips, sources));
}

/// `matrix` · `values`ᵀ.
#[inline(always)]
fn times_transpose<const ROWS: usize, const DEPTH: usize, const COLUMNS: usize>(
    matrix: [[f32; DEPTH]; ROWS],
    values: [[Lanes; DEPTH]; COLUMNS],
) -> [[Lanes; COLUMNS]; ROWS] {
    // Adding to −0 changes no value, so the compiler drops the first addition.
    let mut result = [[[-0.0; LANES]; COLUMNS]; ROWS];
    unrolled!(row < ROWS, column < COLUMNS, term < DEPTH, {
        if matrix[row][term] != 0.0 {
            result[row][column] = plus(result[row][column], matrix[row][term], values[column][term]);
        }
    });
    result
}

#[inline(always)]
fn plus(mut sums: Lanes, factor: f32, terms: Lanes) -> Lanes {
    for lane in 0..LANES {
        sums[lane] += factor * terms[lane];
    }
    sums
}
