//! A first convolution whose images have far fewer distinct cells than distinct fields. Each cell is multiplied once for each
//! place that it can have in a field, and a field's output is the sum of its cells' products.

use multiversion::multiversion;

use super::prelude::*;
use crate::approximation::linalg::matrix::{Write, multiply, rows, rows_mut};

/// One image takes no less time this way, and an exported policy then rounds as its agent does.
const FEWEST_IMAGES: usize = 4;

pub struct ByCell {
    /// For each value of a cell and each place in a field, its row of the layer's weights.
    weight_rows: Vec<usize>,
    places: usize,
    /// The weights in that order, or their gradients.
    weights: Floats,
    /// For each cell and each place, its product, or the gradient of that.
    products: Floats,
}

impl ByCell {
    pub fn new(Window { kernel, input, .. }: Window, side: usize) -> Self {
        let (across, strip) = (kernel / side, side * input.channels);
        let row = |value: usize, place: usize| {
            (place / across * side + value / strip) * across * strip + place % across * strip + value % strip
        };
        let weight_rows = (0..side * strip).flat_map(|value| (0..across * across).map(move |place| row(value, place)));
        Self {
            weight_rows: weight_rows.collect(),
            places: across * across,
            weights: Floats::new(),
            products: Floats::new(),
        }
    }

    fn cell_width(&self) -> usize {
        self.weight_rows.len() / self.places
    }

    /// A cell costs as many multiplications as a field does, and its products take memory.
    pub fn suits(&self, inputs: ForwardInputs, fields: usize) -> bool {
        inputs.batch.rows >= FEWEST_IMAGES && 4 * inputs.rows(0).len() <= 3 * fields * self.cell_width()
    }

    /// `sources` has the cells of each field.
    pub fn forward(&mut self, context: Context, layer: &Affine, cells: &[f32], sources: &[u32], output: &mut [f32]) {
        let (weights, width) = (&context.parameters[layer.weights.clone()], layer.outputs);
        for (copy, row) in self.weights.sized(weights.len()).chunks_exact_mut(width).zip(&self.weight_rows) {
            copy.copy_from_slice(&weights[row * width..][..width]);
        }
        let (cells, wide) = (rows(cells, self.cell_width()), self.places * width);
        let products = rows_mut(self.products.sized(cells.nrows() * wide), wide);
        multiply(context.pool, cells, rows(&self.weights, wide), Write::Replace, products);
        let floor = if layer.has_relu { 0.0 } else { f32::NEG_INFINITY };
        sum_places(&self.products, sources, self.places, &context.parameters[layer.biases.clone()], floor, output);
    }

    /// The cells are those of an observation, so they have no gradient.
    pub fn backward(
        &mut self,
        context: Context,
        layer: &Affine,
        saved: SavedActivations,
        sources: &[u32],
        upstream: &[f32],
        sums: &mut [f32],
    ) {
        let (cells, width) = (rows(saved.input, self.cell_width()), layer.outputs);
        let (wide, gates) = (self.places * width, layer.has_relu.then_some(saved.output));
        spread(
            upstream,
            gates,
            sources,
            self.places,
            &mut sums[layer.biases.clone()],
            self.products.zeroed(cells.nrows() * wide),
        );
        let of_weights = rows_mut(self.weights.sized(layer.weights.len()), wide);
        multiply(context.pool, cells.t(), rows(&self.products, wide), Write::Replace, of_weights);
        for (gradient, row) in self.weights.chunks_exact(width).zip(&self.weight_rows) {
            add_rows(&mut sums[layer.weights.start + row * width..][..width], gradient);
        }
    }
}

/// The outputs that are summed in registers at a time. A layer's must be a multiple of this.
pub const LANES: usize = 16;

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn sum_places(products: &[f32], sources: &[u32], places: usize, biases: &[f32], floor: f32, output: &mut [f32]) {
    let (products, biases) = (products.as_chunks::<LANES>().0, biases.as_chunks::<LANES>().0);
    for (output, cells) in output.as_chunks_mut().0.chunks_exact_mut(biases.len()).zip(sources.chunks_exact(places)) {
        for (strip, output) in output.iter_mut().enumerate() {
            let mut sums = biases[strip];
            for (place, &cell) in cells.iter().enumerate() {
                let terms = &products[(cell as usize * places + place) * biases.len() + strip];
                (0..LANES).for_each(|lane| sums[lane] += terms[lane]);
            }
            // Unlike `max`, this lets a NaN through to where it is caught.
            (0..LANES).for_each(|lane| sums[lane] = if sums[lane] < floor { floor } else { sums[lane] });
            *output = sums;
        }
    }
}

/// Adds each field's gradient, where its `gates` are over zero, to those of the biases and of its cells' products.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn spread(
    upstream: &[f32],
    gates: Option<&[f32]>,
    sources: &[u32],
    places: usize,
    biases: &mut [f32],
    products: &mut [f32],
) {
    let (products, biases) = (products.as_chunks_mut::<LANES>().0, biases.as_chunks_mut::<LANES>().0);
    let (upstream, gates, strips) =
        (upstream.as_chunks::<LANES>().0, gates.map(|gates| gates.as_chunks::<LANES>().0), biases.len());
    for (field, cells) in sources.chunks_exact(places).enumerate() {
        for (strip, of_biases) in biases.iter_mut().enumerate() {
            let mut terms = upstream[field * strips + strip];
            if let Some(gates) = gates {
                let gates = gates[field * strips + strip];
                (0..LANES).for_each(|lane| terms[lane] = if gates[lane] > 0.0 { terms[lane] } else { 0.0 });
            }
            (0..LANES).for_each(|lane| of_biases[lane] += terms[lane]);
            for (place, &cell) in cells.iter().enumerate() {
                let sums = &mut products[(cell as usize * places + place) * strips + strip];
                (0..LANES).for_each(|lane| sums[lane] += terms[lane]);
            }
        }
    }
}
