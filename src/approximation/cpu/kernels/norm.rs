use multiversion::multiversion;

use super::prelude::*;

const BLOCK: usize = 8;

pub struct LayerNormKernel {
    layer: LayerNorm,
    /// Each row's mean, and the inverse of its deviation.
    moments: Floats,
    /// Room for one row.
    row: Floats,
}

impl LayerNormKernel {
    pub fn new(layer: &LayerNorm) -> Self {
        Self { layer: layer.clone(), moments: Floats::new(), row: Floats::new() }
    }

    fn gains_and_biases<'a>(&self, parameters: &'a [f32]) -> [&'a [f32]; 2] {
        [&self.layer.gains, &self.layer.biases].map(|range| &parameters[range.clone()])
    }
}

impl Kernel for LayerNormKernel {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        let (input, weights) = (inputs.rows(0), self.gains_and_biases(context.parameters));
        let floor = if self.layer.has_relu { 0.0 } else { f32::NEG_INFINITY };
        let moments = self.moments.sized(2 * input.len() / self.layer.gains.len()).as_chunks_mut().0;
        normalise(input, weights, floor, moments, output.rows.sized(input.len()));
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let sums = gradients.parameters.map(|gradients| &mut gradients[self.layer.gains.start..self.layer.biases.end]);
        let downstream = gradients.input.map(|downstream| downstream.sized(upstream.len()));
        let (gains, room) = (&context.parameters[self.layer.gains.clone()], self.row.sized(self.layer.gains.len()));
        let gates = self.layer.has_relu.then_some(saved.output);
        pass_back((saved.input, self.moments.as_chunks().0), gains, (upstream, gates), sums, downstream, room);
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let ([gain_rates, bias_rates], width) = (self.gains_and_biases(tangents.parameters), self.layer.gains.len());
        let rows = result.copied(tangents.input).chunks_exact_mut(width).zip(saved.input.chunks_exact(width));
        for ((rates, input), &[mean, inverse]) in rows.zip(self.moments.as_chunks().0) {
            times_jacobian(rates, input, [mean, inverse]);
            for (column, gain) in context.parameters[self.layer.gains.clone()].iter().enumerate() {
                rates[column] =
                    gain * rates[column] + gain_rates[column] * (input[column] - mean) * inverse + bias_rates[column];
            }
        }
        let gated = result.iter_mut().zip(saved.output).filter(|&(_, &output)| self.layer.has_relu && output <= 0.0);
        gated.for_each(|(rate, _)| *rate = 0.0);
    }
}

/// The mean of `term` over two rows, summed in lanes so that the compiler can use vector instructions.
#[inline(always)]
fn mean_of(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    const LANES: usize = 16;
    let ((left_chunks, left_rest), (right_chunks, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        (0..LANES).for_each(|lane| sums[lane] += term(left[lane], right[lane]));
    }
    let rest: f32 = left_rest.iter().zip(right_rest).map(|(&left, &right)| term(left, right)).sum();
    (total(sums) + rest) * (left.len() as f32).recip()
}

/// Inlined, this leads the compiler to keep the lanes in pairs.
#[inline(never)]
fn total(sums: [f32; 16]) -> f32 {
    let [a, b, c, d] = std::array::from_fn(|lane| (sums[lane] + sums[lane + 8]) + (sums[lane + 4] + sums[lane + 12]));
    (a + c) + (b + d)
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn normalise(rows: &[f32], weights: [&[f32]; 2], floor: f32, moments: &mut [[f32; 2]], output: &mut [f32]) {
    let width = weights[0].len();
    let (gains, biases) = (weights[0], &weights[1][..width]);
    // The steps of one row wait for each other, and those of several rows overlap.
    let blocks = rows.chunks(BLOCK * width).zip(output.chunks_mut(BLOCK * width)).zip(moments.chunks_mut(BLOCK));
    for ((rows, output), moments) in blocks {
        for (row, [mean, _]) in rows.chunks_exact(width).zip(&mut *moments) {
            *mean = mean_of(row, row, |x, _| x);
        }
        for (row, &mut [mean, ref mut inverse]) in rows.chunks_exact(width).zip(&mut *moments) {
            *inverse = (mean_of(row, row, |x, _| (x - mean) * (x - mean)) + LAYER_NORM_EPSILON).sqrt().recip();
        }
        let pairs = rows.chunks_exact(width).zip(output.chunks_exact_mut(width));
        for ((row, output), &[mean, inverse]) in pairs.zip(&*moments) {
            for column in 0..width {
                let value = gains[column] * ((row[column] - mean) * inverse) + biases[column];
                // Unlike `max`, this lets a NaN through to where it is caught.
                output[column] = if value < floor { floor } else { value };
            }
        }
    }
}

/// `gradients` are those of the gains and then of the biases. The gradient from above passes where `gates` are over zero.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn pass_back(
    saved: (&[f32], &[[f32; 2]]),
    gains: &[f32],
    above: (&[f32], Option<&[f32]>),
    mut gradients: Option<&mut [f32]>,
    mut downstream: Option<&mut [f32]>,
    room: &mut [f32],
) {
    let width = gains.len();
    for (index, &[mean, inverse]) in saved.1.iter().enumerate() {
        let (input, mut upstream) = (&saved.0[index * width..][..width], &above.0[index * width..][..width]);
        if let Some(gates) = above.1 {
            let gated = room.iter_mut().zip(upstream).zip(&gates[index * width..]);
            gated.for_each(|((passed, &value), &gate)| *passed = if gate > 0.0 { value } else { 0.0 });
            upstream = &room[..width];
        }
        if let Some(gradients) = &mut gradients {
            let (of_gains, of_biases) = gradients.split_at_mut(width);
            of_biases.iter_mut().zip(upstream).for_each(|(sum, value)| *sum += value);
            (0..width).for_each(|column| of_gains[column] += upstream[column] * ((input[column] - mean) * inverse));
        }
        if let Some(downstream) = &mut downstream {
            let row = &mut downstream[index * width..][..width];
            (0..width).for_each(|column| row[column] = upstream[column] * gains[column]);
            times_jacobian(row, input, [mean, inverse]);
        }
    }
}

/// The Jacobian of standardising is symmetric, so this serves both the backward pass and the forward derivative.
#[inline(always)]
fn times_jacobian(row: &mut [f32], input: &[f32], [mean, inverse]: [f32; 2]) {
    let (own_mean, along) = (mean_of(row, row, |x, _| x), mean_of(row, input, |x, input| x * (input - mean)));
    let slope = along * inverse * inverse;
    row.iter_mut().zip(input).for_each(|(x, input)| *x = inverse * (*x - own_mean - (input - mean) * slope));
}
