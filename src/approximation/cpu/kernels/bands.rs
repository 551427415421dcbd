//! A small batch through a large layer, whose weights are fetched a band of rows at a time. After a ReLU many inputs are zero in the
//! whole batch, and their rows are never read. A noisy layer makes its noisy weights as they are fetched.

use ndarray::Axis;

use super::prelude::*;
use crate::approximation::linalg::matrix::{Write, multiply, rows, rows_mut, transpose};

/// The rows of weights in a band, which stays in the second-level cache while it is multiplied.
const BAND: usize = 64;
/// With fewer rows in a batch, fetching a band costs more than its product.
const FEWEST_ROWS: usize = 16;
/// Fewer weights than this stay in the cache as they are.
const FEWEST_WEIGHTS: usize = 1 << 16;

/// Writes the row of weights of an input.
pub trait Fetch: Fn(usize, &mut [f32]) + Sync {}

impl<F: Fn(usize, &mut [f32]) + Sync> Fetch for F {}

#[derive(Default)]
pub struct Bands {
    /// The inputs that are not zero in some row of the last batch.
    live: Vec<usize>,
    /// For each thread, a band of weights, its columns of the input, and its results.
    shards: Vec<[Floats; 3]>,
    transposed_upstream: Floats,
}

impl Bands {
    pub fn suit(layer: &Affine, input: &[f32]) -> bool {
        input.len() >= FEWEST_ROWS * layer.inputs && layer.weights.len() >= FEWEST_WEIGHTS
    }

    /// Returns the share of the inputs that are live.
    pub fn find_live(&mut self, layer: &Affine, input: &[f32]) -> f32 {
        let mut bits = vec![0; layer.inputs];
        for row in input.chunks_exact(layer.inputs) {
            bits.iter_mut().zip(row).for_each(|(bits, value)| *bits |= value.to_bits());
        }
        self.live.clear();
        self.live.extend((0..layer.inputs).filter(|&input| bits[input] != 0));
        self.live.len() as f32 / layer.inputs as f32
    }

    /// Takes every input for live, as is needed for a gradient that no ReLU will clear at the zeros.
    pub fn keep_all(&mut self, layer: &Affine) {
        self.live = (0..layer.inputs).collect();
    }

    /// The live inputs of each thread.
    fn shard_len(&mut self, context: Context) -> usize {
        let len = self.live.len().div_ceil(context.pool.threads).max(BAND);
        self.shards.resize_with(self.shards.len().max(self.live.len().div_ceil(len)), Default::default);
        len
    }

    /// Adds input · weights to `output`.
    pub fn add_product(
        &mut self,
        context: Context,
        layer: &Affine,
        input: &[f32],
        fetch: impl Fetch,
        output: &mut [f32],
    ) {
        let (len, width, count) = (self.shard_len(context), layer.outputs, input.len() / layer.inputs);
        context.pool.run(self.live.chunks(len).zip(&mut self.shards), |(live, [band, columns, sums])| {
            sums.zeroed(count * width);
            for live in live.chunks(BAND) {
                let pairs = columns
                    .sized(count * live.len())
                    .chunks_exact_mut(live.len())
                    .zip(input.chunks_exact(layer.inputs));
                pairs.for_each(|(copy, row)| copy.iter_mut().zip(live).for_each(|(copy, &input)| *copy = row[input]));
                fetch_band(live, width, &fetch, band);
                multiply(
                    context.alone().pool,
                    rows(columns, live.len()),
                    rows(band, width),
                    Write::Add,
                    rows_mut(sums, width),
                );
            }
        });
        self.live.chunks(len).zip(&self.shards).for_each(|(_, [.., sums])| add_rows(output, sums));
    }

    /// Writes upstream · weightsᵀ for the live inputs, and zero for the others.
    pub fn pass_back(
        &mut self,
        context: Context,
        layer: &Affine,
        upstream: &[f32],
        fetch: impl Fetch,
        downstream: &mut Floats,
    ) {
        let (len, width, count) = (self.shard_len(context), layer.outputs, upstream.len() / layer.outputs);
        // Finding the transpose of the result spares transposing the weights.
        let upstream = transpose(rows(upstream, width), &mut self.transposed_upstream);
        context.pool.run(self.live.chunks(len).zip(&mut self.shards), |(live, [band, _, results])| {
            let mut results = rows_mut(results.sized(live.len() * count), count);
            for (live, results) in live.chunks(BAND).zip(results.axis_chunks_iter_mut(Axis(0), BAND)) {
                fetch_band(live, width, &fetch, band);
                multiply(context.alone().pool, rows(band, width), upstream, Write::Replace, results);
            }
        });
        let downstream = downstream.zeroed(count * layer.inputs);
        for (live, [.., results]) in self.live.chunks(len).zip(&self.shards) {
            for (live, results) in live.chunks(BAND).zip(results.chunks(BAND * count)) {
                for (row, gradients) in downstream.chunks_exact_mut(layer.inputs).enumerate() {
                    live.iter()
                        .zip(results.chunks_exact(count))
                        .for_each(|(&input, results)| gradients[input] = results[row]);
                }
            }
        }
    }
}

fn fetch_band(live: &[usize], width: usize, fetch: &impl Fetch, band: &mut Floats) {
    band.sized(live.len() * width).chunks_exact_mut(width).zip(live).for_each(|(row, &input)| fetch(input, row));
}
