//! A network's gradients. That of a large layer on a small batch stays as its two factors, which are far smaller than their
//! product. The optimiser multiplies them a band at a time, so the product never leaves the cache.

use std::ops::Range;
use std::sync::Arc;

use ndarray::s;

use crate::approximation::linalg::matrix::{Write, multiply, rows, rows_mut, transpose};
use crate::approximation::linalg::{Floats, Pool};
use crate::approximation::plan::Affine;

/// Fewer weights than this stay in the second-level cache with their gradients.
const FEWEST_WEIGHTS: usize = 1 << 18;

/// The gradient of some weights, as inputᵀ · upstream.
#[derive(Clone, Default)]
pub struct Factors {
    pub weights: Range<usize>,
    /// The weights in one row.
    pub outputs: usize,
    batch: usize,
    transposed_input: Floats,
    upstream: Floats,
    /// The sum of the squares of the product.
    pub square: f32,
}

impl Factors {
    /// The norm takes products of the batch's rows with each other, which must be cheap beside the gradient itself.
    pub fn suit(layer: &Affine, batch: usize) -> bool {
        layer.weights.len() >= FEWEST_WEIGHTS && 8 * batch * (layer.inputs + layer.outputs) <= layer.weights.len()
    }

    pub fn set(&mut self, layer: &Affine, input: &[f32], upstream: &[f32]) {
        (self.weights, self.outputs, self.batch) = (layer.weights.clone(), layer.outputs, input.len() / layer.inputs);
        self.upstream.copied(upstream);
        let (input, upstream) = (rows(input, layer.inputs), rows(upstream, layer.outputs));
        if self.batch > 1 {
            transpose(input, &mut self.transposed_input);
        } else {
            self.transposed_input.copied(input.as_slice().unwrap_or_default());
        }
        // The square of the norm of XᵀG is the sum of XXᵀ times GGᵀ, value by value.
        let pairs = [(input, rows(&self.transposed_input, self.batch)), (upstream, upstream.t())];
        let [of_input, of_upstream] = pairs.map(|(matrix, transposed)| {
            let mut dots = vec![0.0; self.batch * self.batch];
            multiply(Pool::new(1), matrix, transposed, Write::Replace, rows_mut(&mut dots, self.batch));
            dots
        });
        let square: f64 =
            of_input.iter().zip(of_upstream).map(|(&left, right)| f64::from(left) * f64::from(right)).sum();
        // Rounding can leave it just under zero, and `abs`, unlike `max`, lets a NaN through.
        self.square = square.abs() as f32;
    }

    /// Writes whole rows of the product, from the weight at `first` in the flat buffer.
    pub fn write(&self, pool: Pool, first: usize, product: &mut [f32]) {
        let (top, product) = ((first - self.weights.start) / self.outputs, rows_mut(product, self.outputs));
        let left = rows(&self.transposed_input, self.batch).slice_move(s![top..top + product.nrows(), ..]);
        multiply(pool, left, rows(&self.upstream, self.outputs), Write::Replace, product);
    }
}

#[derive(Default)]
pub struct Gradients {
    /// It is zero wherever one of `factored` stands for it.
    pub flat: Floats,
    /// These are in the order of the flat buffer.
    pub factored: Vec<Arc<Factors>>,
    is_written: bool,
}

impl Gradients {
    pub fn new(zeros: Floats) -> Self {
        Self { flat: zeros, ..Self::default() }
    }

    pub fn is_zero(&self) -> bool {
        !self.is_written
    }

    /// The flat buffer, with every product in its place.
    pub fn whole(&mut self) -> &mut [f32] {
        write_products(&self.factored, &mut self.flat);
        self.factored.clear();
        self.is_written = true;
        &mut self.flat
    }

    /// A copy leaves the factors as they are, so reading the gradients does not change the next step's rounding.
    pub fn to_vec(&self) -> Vec<f32> {
        let mut copy = self.flat.to_vec();
        write_products(&self.factored, &mut copy);
        copy
    }

    /// Notes that `flat` has been left zero.
    pub fn forget(&mut self) {
        self.factored.clear();
        self.is_written = false;
    }

    /// The whole of the flat buffer, in order, as the ranges that have factors and those between them.
    pub fn parts(len: usize, factored: &[Arc<Factors>]) -> impl Iterator<Item = (Range<usize>, Option<&Factors>)> {
        let rest = factored.last().map_or(0, |last| last.weights.end)..len;
        let parts = factored.iter().scan(0, |end, factors| {
            let before = std::mem::replace(end, factors.weights.end)..factors.weights.start;
            Some([(before, None), (factors.weights.clone(), Some(&**factors))])
        });
        parts.flatten().chain([(rest, None)])
    }
}

fn write_products(factored: &[Arc<Factors>], flat: &mut [f32]) {
    for factors in factored {
        factors.write(Pool::new(1), factors.weights.start, &mut flat[factors.weights.clone()]);
    }
}
