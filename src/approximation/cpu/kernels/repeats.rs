//! A dense layer on flattened images multiplies each distinct row of features once at each position. At most positions, most of
//! a large batch of game screens has the same.

use super::prelude::*;
use crate::approximation::cpu::gather::{gather, scatter};
use crate::approximation::linalg::matrix::{Write, multiply, rows, rows_mut};

/// With fewer images, the time goes to reading the weights, which skipping does not shorten.
const FEWEST_IMAGES: usize = 64;
/// With fewer channels, summing the positions costs as much as is saved.
const FEWEST_CHANNELS: usize = 32;
/// Skipping pays up to this share of distinct rows.
const MOST_DISTINCT: f64 = 0.6;

#[derive(Default)]
pub struct Repeats {
    positions: Vec<Position>,
    /// Each thread takes a run of positions.
    buffers: Vec<Buffers>,
}

#[derive(Default)]
struct Position {
    /// For each distinct row, where it first stands among all the (image, position) of the input.
    firsts: Vec<u32>,
    /// Each image's index among those.
    indices: Vec<u32>,
}

#[derive(Default)]
struct Buffers {
    distinct: Floats,
    products: Floats,
    /// In a forward pass, the sums of the positions. In a backward one, the gradients of their distinct rows.
    results: Floats,
}

impl Repeats {
    /// Leaves `None` unless the layer's input is a flattened image with enough repeats.
    #[inline]
    pub fn find(found: &mut Option<Self>, layer: &Affine, inputs: ForwardInputs) {
        let (map, images) = (inputs.own_map(0), inputs.batch.rows);
        let suits = images >= FEWEST_IMAGES
            && (map.distinct as f64) < MOST_DISTINCT * map.rows.len() as f64
            && images * layer.inputs >= FEWEST_CHANNELS * map.rows.len();
        if !suits || !found.get_or_insert_default().list(map, images) {
            *found = None;
        }
    }

    fn list(&mut self, map: &Map, images: usize) -> bool {
        let count = map.rows.len() / images;
        self.positions.resize_with(count, Position::default);
        // For each row, the last position where it was seen, and its index there.
        let mut seen = vec![(usize::MAX, 0); map.distinct];
        for (position, Position { firsts, indices }) in self.positions.iter_mut().enumerate() {
            firsts.clear();
            indices.clear();
            for place in (position..map.rows.len()).step_by(count) {
                let seen = &mut seen[map.rows[place] as usize];
                if seen.0 != position {
                    *seen = (position, firsts.len() as u32);
                    firsts.push(place as u32);
                }
                indices.push(seen.1);
            }
        }
        let distinct: usize = self.positions.iter().map(|position| position.firsts.len()).sum();
        (distinct as f64) < MOST_DISTINCT * map.rows.len() as f64
    }

    /// The channels at a position, and the positions of a thread.
    fn sizes(&mut self, context: Context, layer: &Affine) -> [usize; 2] {
        let (count, run) = (self.positions.len(), self.positions.len().div_ceil(context.pool.threads));
        self.buffers.resize_with(count.div_ceil(run), Buffers::default);
        [layer.inputs / count, run]
    }

    /// Adds input · weights to `output`.
    pub fn add_product(&mut self, context: Context, layer: &Affine, input: &[f32], output: &mut [f32]) {
        let ([channels, run], width) = (self.sizes(context, layer), layer.outputs);
        let (weights, images) = (&context.parameters[layer.weights.clone()], input.len() / layer.inputs);
        let shards = self.positions.chunks(run).zip(weights.chunks(run * channels * width)).zip(&mut self.buffers);
        context.pool.run(shards, |((positions, weights), Buffers { distinct, products, results })| {
            results.zeroed(images * width);
            for (Position { firsts, indices }, weights) in positions.iter().zip(weights.chunks(channels * width)) {
                gather(input, channels, firsts, distinct);
                let product = rows_mut(products.sized(firsts.len() * width), width);
                multiply(context.alone().pool, rows(distinct, channels), rows(weights, width), Write::Replace, product);
                for (sums, &index) in results.chunks_exact_mut(width).zip(indices) {
                    add_rows(sums, &products[index as usize * width..][..width]);
                }
            }
        });
        self.buffers.iter().for_each(|buffers| add_rows(output, &buffers.results));
    }

    /// A distinct row's whole gradient goes to the place where it first stands, since flattening sums those of its copies.
    pub fn backward(
        &mut self,
        context: Context,
        layer: &Affine,
        input: &[f32],
        upstream: &[f32],
        gradients: GradientOutputs,
    ) {
        let ([channels, run], width, pool) = (self.sizes(context, layer), layer.outputs, context.alone().pool);
        let (weights, wants_input) = (&context.parameters[layer.weights.clone()], gradients.input.is_some());
        let sums = gradients.parameters.map(|sums| &mut sums[layer.weights.clone()]).unwrap_or_default();
        let (mut sums, len) = (sums.chunks_mut(run * channels * width), channels * width);
        let shards = self.positions.chunks(run).zip(weights.chunks(run * len)).zip(&mut self.buffers);
        context.pool.run(shards.map(|shard| (shard, sums.next())), |(((positions, weights), buffers), sums)| {
            let (Buffers { distinct, products, results }, mut sums) =
                (buffers, sums.unwrap_or_default().chunks_mut(len));
            results.clear();
            for (Position { firsts, indices }, weights) in positions.iter().zip(weights.chunks(len)) {
                scatter(upstream, width, indices, products.zeroed(firsts.len() * width));
                if let Some(sums) = sums.next() {
                    gather(input, channels, firsts, distinct);
                    multiply(
                        pool,
                        rows(distinct, channels).t(),
                        rows(products, width),
                        Write::Add,
                        rows_mut(sums, width),
                    );
                }
                if wants_input {
                    let end = results.len();
                    let result = rows_mut(&mut results.sized(end + firsts.len() * channels)[end..], channels);
                    multiply(pool, rows(products, width), rows(weights, width).t(), Write::Replace, result);
                }
            }
        });
        let Some(downstream) = gradients.input.map(|downstream| downstream.zeroed(input.len())) else { return };
        for (positions, buffers) in self.positions.chunks(run).zip(&self.buffers) {
            let firsts = Vec::from_iter(positions.iter().flat_map(|position| &position.firsts).copied());
            scatter(&buffers.results, channels, &firsts, downstream);
        }
    }
}
