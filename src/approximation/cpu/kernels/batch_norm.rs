use multiversion::multiversion;

use super::prelude::*;

pub struct BatchNormKernel {
    layer: BatchNorm,
    pass: Pass,
    gated: Floats,
}

/// The output is gain · (stretch · (input − centre) + shift) + bias. Each list has a value for each column.
#[derive(Default)]
struct Pass {
    is_learning: bool,
    centres: Vec<f32>,
    stretches: Vec<f32>,
    shifts: Vec<f32>,
    /// The batch's variances, with epsilon.
    variances: Vec<f32>,
    /// What the running means, the running variances and the count become.
    statistics: Vec<f32>,
    /// Room for a scale and an offset.
    factors: Vec<f32>,
}

impl BatchNormKernel {
    pub fn new(layer: &BatchNorm) -> Self {
        Self { layer: layer.clone(), pass: Pass::default(), gated: Floats::new() }
    }

    fn use_running_statistics(&mut self, parameters: &[f32]) {
        let Pass { centres, stretches, shifts, .. } = &mut self.pass;
        parameters[self.layer.means.clone()].clone_into(centres);
        stretches.clear();
        let variances = parameters[self.layer.variances.clone()].iter();
        stretches.extend(variances.map(|variance| (variance + BatchNorm::EPSILON).sqrt().recip()));
        shifts.clear();
        shifts.resize(centres.len(), 0.0);
    }

    fn use_statistics_of(&mut self, input: &[f32], parameters: &[f32], damping: f32) {
        let (width, Pass { centres, stretches, shifts, variances, statistics, .. }) =
            (self.layer.gains.len(), &mut self.pass);
        let (share, count) = (width as f32 / input.len() as f32, parameters[self.layer.count.start]);
        let mut means = vec![0.0; width];
        add_rows(&mut means, input);
        means.iter_mut().for_each(|mean| *mean *= share);
        [_, *variances] = column_sums(input, &means, input, &means);
        parameters[self.layer.means.start..self.layer.count.end].clone_into(statistics);
        statistics[2 * width] = count + 1.0;
        let (momentum, corrects) = (BatchNorm::momentum(damping), count >= self.layer.renormalizes_after(damping));
        for column in 0..width {
            let (mean, variance) = (means[column], share * variances[column]);
            statistics[column] += momentum * (mean - statistics[column]);
            statistics[width + column] += momentum * (variance - statistics[width + column]);
            let (deviation, running_inverse) = ((variance + BatchNorm::EPSILON).sqrt(), stretches[column]);
            let [factor, reach] = if corrects { BatchNorm::LIMITS } else { [1.0, 0.0] };
            shifts[column] = ((mean - centres[column]) * running_inverse).clamp(-reach, reach);
            stretches[column] = (deviation * running_inverse).clamp(factor.recip(), factor) / deviation;
            (centres[column], variances[column]) = (mean, variance + BatchNorm::EPSILON);
        }
    }

    /// The Jacobian is symmetric, so this serves both the backward pass and the forward derivative. `sums` are those of `rows`.
    fn times_jacobian(&self, gains: &[f32], rows: &[f32], sums: &[Vec<f32>; 2], input: &[f32], result: &mut [f32]) {
        let Pass { is_learning, centres, stretches, variances, .. } = &self.pass;
        let share = gains.len() as f32 / rows.len() as f32;
        let [mut of_rows, mut of_input, mut constants] = [(); 3].map(|()| vec![0.0; gains.len()]);
        for column in 0..gains.len() {
            of_rows[column] = gains[column] * stretches[column];
            if *is_learning {
                of_input[column] = -of_rows[column] * share * sums[1][column] / variances[column];
                constants[column] = -of_rows[column] * share * sums[0][column];
            }
        }
        stretch_and_add(input, [centres, &of_input, &constants, &of_rows], rows, result);
    }

    /// Applies these gains and biases to the standardised input, and raises the results to `floor`.
    fn apply(&mut self, parameters: &[f32], input: &[f32], floor: f32, output: &mut [f32]) {
        let Pass { centres, stretches, shifts, factors, .. } = &mut self.pass;
        let (gains, biases) = (&parameters[self.layer.gains.clone()], &parameters[self.layer.biases.clone()]);
        factors.resize(2 * gains.len(), 0.0);
        let (scales, offsets) = factors.split_at_mut(gains.len());
        for column in 0..gains.len() {
            (scales[column], offsets[column]) =
                (gains[column] * stretches[column], gains[column] * shifts[column] + biases[column]);
        }
        stretch(input, [centres, scales, offsets], floor, output);
    }
}

impl Kernel for BatchNormKernel {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        self.use_running_statistics(context.parameters);
        self.pass.is_learning = inputs.batch.is_learning;
        if self.pass.is_learning {
            self.use_statistics_of(inputs.rows(0), context.parameters, inputs.batch.statistics_damping);
        }
        let floor = if self.layer.has_relu { 0.0 } else { f32::NEG_INFINITY };
        self.apply(context.parameters, inputs.rows(0), floor, output.rows.sized(inputs.rows(0).len()));
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        if self.layer.has_relu {
            Function::RELU.times_slope(saved.output, saved.output, upstream, self.gated.sized(upstream.len()));
        }
        let upstream = if self.layer.has_relu { &self.gated } else { upstream };
        let Pass { centres, stretches, shifts, .. } = &self.pass;
        let sums = column_sums(upstream, &vec![0.0; centres.len()], saved.input, centres);
        if let Some(gradients) = gradients.parameters {
            add_rows(&mut gradients[self.layer.biases.clone()], &sums[0]);
            for (column, gradient) in gradients[self.layer.gains.clone()].iter_mut().enumerate() {
                *gradient += stretches[column] * sums[1][column] + shifts[column] * sums[0][column];
            }
        }
        if let Some(downstream) = gradients.input {
            let gains = &context.parameters[self.layer.gains.clone()];
            self.times_jacobian(gains, upstream, &sums, saved.input, downstream.sized(upstream.len()));
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let gains = &context.parameters[self.layer.gains.clone()];
        let sums = column_sums(tangents.input, &vec![0.0; gains.len()], saved.input, &self.pass.centres);
        let mut from_input = vec![0.0; saved.input.len()];
        self.times_jacobian(gains, tangents.input, &sums, saved.input, &mut from_input);
        self.apply(tangents.parameters, saved.input, f32::NEG_INFINITY, result.sized(from_input.len()));
        add_rows(result, &from_input);
        if self.layer.has_relu {
            gate(result, saved.output);
        }
    }

    fn statistics(&self) -> Option<(Range<usize>, &[f32])> {
        self.pass.is_learning.then_some((self.layer.means.start..self.layer.count.end, &self.pass.statistics))
    }
}

/// Down each column, the sum of `left` less its centre, and that of its product with `right` less its centre.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn column_sums(left: &[f32], left_centres: &[f32], right: &[f32], right_centres: &[f32]) -> [Vec<f32>; 2] {
    let width = left_centres.len();
    let (mut sums, mut products, right_centres) = (vec![0.0; width], vec![0.0; width], &right_centres[..width]);
    for (left, right) in left.chunks_exact(width).zip(right.chunks_exact(width)) {
        for column in 0..width {
            let value = left[column] - left_centres[column];
            sums[column] += value;
            products[column] += value * (right[column] - right_centres[column]);
        }
    }
    [sums, products]
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn stretch(rows: &[f32], columns: [&[f32]; 3], floor: f32, output: &mut [f32]) {
    let width = columns[0].len();
    let [centres, scales, offsets] = columns.map(|values| &values[..width]);
    for (row, output) in rows.chunks_exact(width).zip(output.chunks_exact_mut(width)) {
        for column in 0..width {
            let value = scales[column] * (row[column] - centres[column]) + offsets[column];
            // Unlike `max`, this keeps a NaN.
            output[column] = if value < floor { floor } else { value };
        }
    }
}

/// A [`stretch`] of `rows`, plus `terms` times the fourth list.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn stretch_and_add(rows: &[f32], columns: [&[f32]; 4], terms: &[f32], output: &mut [f32]) {
    let width = columns[0].len();
    let [centres, scales, offsets, weights] = columns.map(|values| &values[..width]);
    for ((row, terms), output) in
        rows.chunks_exact(width).zip(terms.chunks_exact(width)).zip(output.chunks_exact_mut(width))
    {
        for column in 0..width {
            let stretched = scales[column] * (row[column] - centres[column]) + offsets[column];
            output[column] = stretched + weights[column] * terms[column];
        }
    }
}
