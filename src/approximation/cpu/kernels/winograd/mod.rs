//! Winograd's convolution (Lavin and Gray 2016), for images whose fields seldom repeat. A tile of 4 × 4 inputs takes 16 products
//! for 4 outputs of a 3 × 3 window, or for 9 of a 2 × 2 one. A stride's positions count as channels, which makes the stride 1.

mod transforms;

use std::cell::RefCell;

use self::transforms::{LANES, PLANES, Planes, Square, TILE};
use super::prelude::*;
use crate::approximation::cpu::fields::BORDER;
use crate::approximation::linalg::Precision;
use crate::approximation::linalg::matrix::{Write, multiply};

/// Transforming a value takes about as long as this many multiplications in a product.
const TRANSFORM_COST: usize = 12;
/// An exported policy acts on one image, and then rounds as its agent does.
const FEWEST_IMAGES: usize = 4;
/// The values in the planes of the inputs that are transformed at a time, so that they are multiplied while they are in the cache.
const PIECE: usize = 1 << 17;

/// Nothing here outlasts a pass, so a thread's layers share it.
#[derive(Default)]
struct Scratch {
    weights: Planes,
    weight_gradients: Planes,
    inputs: Planes,
    outputs: Planes,
    gated: Floats,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

pub struct Winograd {
    window: Window,
    layer: Affine,
    /// The strides across the window.
    taps: usize,
    /// The outputs across a tile.
    span: usize,
    /// The channels of all of a stride's positions.
    depth: usize,
    /// For each of those, its square of rows of the weights.
    weight_rows: Vec<u32>,
    /// For each tile and each of a stride's positions, a square of rows of the input.
    sources: Vec<u32>,
    /// For each tile, a square of rows of the output. A row stands only once, and [`BORDER`] in its other places.
    targets: Vec<u32>,
}

fn square(side: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..side).flat_map(move |row| (0..side).map(move |column| (row, column)))
}

impl Winograd {
    pub fn new(window: Window, layer: &Affine) -> Option<Self> {
        let Window { kernel, stride, input: Grid { channels, .. }, .. } = window;
        let (taps, has_lanes) = (kernel / stride, [channels, layer.outputs].iter().all(|n| n.is_multiple_of(LANES)));
        if !has_lanes || !kernel.is_multiple_of(stride) || !(2..TILE).contains(&taps) {
            return None;
        }
        let mut weight_rows = Vec::new();
        for ((top, left), channel) in square(stride).flat_map(|place| (0..channels).map(move |index| (place, index))) {
            let pixels = square(taps).map(|(row, column)| (row * stride + top) * kernel + column * stride + left);
            weight_rows.extend(pixels.map(|pixel| (pixel * channels + channel) as u32));
        }
        let (span, depth, [sources, targets]) = (TILE + 1 - taps, stride * stride * channels, Default::default());
        Some(Self { window, layer: layer.clone(), taps, span, depth, weight_rows, sources, targets })
    }

    /// The tiles down and across an image.
    fn tiles(&self) -> [usize; 2] {
        let Grid { height, width, .. } = self.window.output();
        [height, width].map(|side| side.div_ceil(self.span))
    }

    /// Whether this is less work than multiplying each distinct field. In bfloat16 the transforms would magnify the rounding.
    pub fn suits(&self, context: Context, inputs: ForwardInputs, fields: &Map) -> bool {
        let (tiles, weights) =
            (inputs.batch.rows * self.tiles().iter().product::<usize>(), self.depth * self.layer.outputs);
        let transformed = weights + tiles * (self.depth + self.layer.outputs);
        inputs.batch.rows >= FEWEST_IMAGES
            && context.pool.precision == Precision::F32
            && PLANES * (tiles * weights + TRANSFORM_COST * transformed) < fields.distinct * self.layer.weights.len()
    }

    fn list_tiles(&mut self, input: &Map, output: &Map) {
        let (Window { stride, padding, input: from, .. }, to) = (self.window, self.window.output());
        let place = |grid: Grid, row: usize, column: usize| {
            if row < grid.height && column < grid.width { row * grid.width + column } else { usize::MAX }
        };
        let (mut sources, mut targets, [down, across]) = (Vec::new(), Vec::new(), self.tiles());
        for (top, left) in (0..down * across).map(|tile| (tile / across * self.span, tile % across * self.span)) {
            targets.extend(square(self.span).map(|(row, column)| place(to, top + row, left + column)));
            for offset in square(stride) {
                let along = |strides: usize, offset: usize| (strides * stride + offset).wrapping_sub(padding);
                let pixel = |(row, column)| place(from, along(top + row, offset.0), along(left + column, offset.1));
                sources.extend(square(TILE).map(pixel));
            }
        }
        for (list, places, map, grid) in
            [(&mut self.sources, sources, input, from), (&mut self.targets, targets, output, to)]
        {
            list.clear();
            for image in map.rows.chunks_exact(grid.height * grid.width) {
                list.extend(places.iter().map(|&place| *image.get(place).unwrap_or(&BORDER)));
            }
        }
        let mut is_listed = vec![false; output.distinct];
        for row in self.targets.iter_mut().filter(|row| **row != BORDER) {
            if std::mem::replace(&mut is_listed[*row as usize], true) {
                *row = BORDER;
            }
        }
    }

    /// The sources and the targets of each piece of the tiles, and their number.
    fn pieces(&self) -> impl Iterator<Item = (&[u32], &[u32], usize)> {
        let (sources, targets) = (PLANES * self.window.stride.pow(2), self.span.pow(2));
        let all = self.targets.len() / targets;
        let tiles = all.div_ceil((all * PLANES * self.depth).div_ceil(PIECE)).next_multiple_of(6);
        let pieces = self.sources.chunks(tiles * sources).zip(self.targets.chunks(tiles * targets));
        pieces.map(move |(sources, own)| (sources, own, own.len() / targets))
    }

    fn transform_weights(&self, context: Context, planes: &mut Planes) {
        let weights = &context.parameters[self.layer.weights.clone()];
        planes.transform(Square::Weights(self.taps), weights, self.layer.outputs, &self.weight_rows);
    }

    /// The output must have its map.
    pub fn forward(&mut self, context: Context, given: ForwardInputs, output: &mut Value) {
        self.list_tiles(given.map(0), &output.map);
        let (pool, depth, width) = (context.alone().pool, self.depth, self.layer.outputs);
        repeat_row(&mut output.rows, &context.parameters[self.layer.biases.clone()], output.map.distinct);
        SCRATCH.with_borrow_mut(|Scratch { weights, inputs, outputs, .. }| {
            self.transform_weights(context, weights);
            for (sources, targets, tiles) in self.pieces() {
                inputs.transform(Square::Input, given.rows(0), self.window.input.channels, sources);
                outputs.resize(tiles * width);
                for ((input, weights), output) in
                    inputs.iter(depth).zip(weights.iter(width)).zip(outputs.iter_mut(width))
                {
                    multiply(pool, input, weights, Write::Replace, output);
                }
                outputs.add_back(Square::Output(self.span), &mut output.rows, width, targets);
            }
        });
        if self.layer.has_relu {
            // Unlike `max`, this lets a NaN through to where it is caught.
            output.rows.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
        }
    }

    pub fn backward(&self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let (pool, depth, width, channels) =
            (context.alone().pool, self.depth, self.layer.outputs, self.window.input.channels);
        let mut downstream = gradients.input.map(|input| input.zeroed(saved.input.len()));
        SCRATCH.with_borrow_mut(|Scratch { weights, weight_gradients, inputs, outputs, gated }| {
            let upstream = self.layer.before_relu(saved, upstream, gated);
            self.transform_weights(context, weights);
            weight_gradients.resize(depth * width);
            for (index, (sources, targets, _)) in self.pieces().enumerate() {
                inputs.transform(Square::Input, saved.input, channels, sources);
                outputs.transform(Square::Output(self.span), upstream, width, targets);
                let of_weights = weights.iter(width).zip(weight_gradients.iter_mut(width));
                for ((input, upstream), (weights, sums)) in
                    inputs.iter_mut(depth).zip(outputs.iter(width)).zip(of_weights)
                {
                    multiply(pool, input.t(), upstream, if index == 0 { Write::Replace } else { Write::Add }, sums);
                    if downstream.is_some() {
                        multiply(pool, upstream, weights.t(), Write::Replace, input);
                    }
                }
                if let Some(downstream) = &mut downstream {
                    inputs.add_back(Square::Input, downstream, channels, sources);
                }
            }
            if let Some(sums) = gradients.parameters {
                add_rows(&mut sums[self.layer.biases.clone()], upstream);
                let sums = &mut sums[self.layer.weights.clone()];
                weight_gradients.add_back(Square::Weights(self.taps), sums, width, &self.weight_rows);
            }
        });
    }
}
