use multiversion::multiversion;

use super::prelude::*;

const EPSILON: f32 = 1e-3;
/// The share of the way that the running statistics move to those of a batch.
const MOMENTUM: f32 = 0.01;
/// How far renormalisation may correct a batch's deviation, as a factor, and its mean, in deviations.
const LIMITS: [f32; 2] = [3.0, 5.0];

impl Layer {
    /// Batch normalisation (Ioffe and Szegedy 2015) of each value, with a learned gain and bias. It flattens an image.
    ///
    /// In [`Mode::Learning`](crate::approximation::Mode::Learning) it uses the batch's mean and variance, and moves its running
    /// ones a hundredth of the way there. Otherwise it uses those.
    pub fn batch_norm() -> Self {
        Self(Kind::BatchNorm(BatchNorm { renormalize_after: None }))
    }

    /// Batch renormalisation (Ioffe 2017): the same, but after so many batches, up to 2²⁴, its outputs are corrected to those
    /// that the running statistics would give, while its gradients stay those of the batch's.
    pub fn batch_renorm(after_batches: usize) -> Self {
        Self(Kind::BatchNorm(BatchNorm { renormalize_after: Some(after_batches) }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchNorm {
    #[serde(skip)]
    renormalize_after: Option<usize>,
}

impl Blueprint for BatchNorm {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        // The count is a float, like all else in the buffer.
        crate::ensure_within(
            "`renormalize_after`",
            self.renormalize_after.unwrap_or(0),
            0..=1 << f32::MANTISSA_DIGITS,
        )?;
        let (input, width) = graph.vector(input)?;
        let node = BatchNormNode {
            gains: graph.place(format!("{name}.weight"), &[width], Fill::Constant(1.0))?,
            biases: graph.place(format!("{name}.bias"), &[width], Fill::Constant(0.0))?,
            means: graph.place_statistic(format!("{name}.running_mean"), width, 0.0)?,
            variances: graph.place_statistic(format!("{name}.running_var"), width, 1.0)?,
            count: graph.place_statistic(format!("{name}.batches"), 1, 0.0)?,
            renormalize_after: self.renormalize_after.map_or(f32::INFINITY, |batches| batches as f32),
            pass: Pass::default(),
        };
        graph.add(node, &[input], Shape::Vector(width)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { renormalize_after: call.optional("renormalize_after")? })
    }

    fn write(&self) -> Call {
        Call::new("batch_norm").with_key("renormalize_after", self.renormalize_after.as_ref())
    }
}

#[derive(Clone)]
struct BatchNormNode {
    gains: Range<usize>,
    biases: Range<usize>,
    means: Range<usize>,
    variances: Range<usize>,
    count: Range<usize>,
    renormalize_after: f32,
    pass: Pass,
}

/// The output is gain · (stretch · (input − centre) + shift) + bias. Each list has a value for each column.
#[derive(Clone, Default)]
struct Pass {
    is_learning: bool,
    centres: Vec<f32>,
    stretches: Vec<f32>,
    shifts: Vec<f32>,
    /// Of the batch, with epsilon.
    variances: Vec<f32>,
    /// What the running means, the running variances and the count become.
    statistics: Vec<f32>,
    /// Room for a scale and an offset.
    factors: Vec<f32>,
}

impl BatchNormNode {
    fn use_running_statistics(&mut self, parameters: &[f32]) {
        let Pass { centres, stretches, shifts, .. } = &mut self.pass;
        parameters[self.means.clone()].clone_into(centres);
        stretches.clear();
        stretches.extend(parameters[self.variances.clone()].iter().map(|variance| (variance + EPSILON).sqrt().recip()));
        shifts.clear();
        shifts.resize(centres.len(), 0.0);
    }

    fn use_statistics_of(&mut self, input: &[f32], parameters: &[f32]) {
        let (width, Pass { centres, stretches, shifts, variances, statistics, .. }) =
            (self.gains.len(), &mut self.pass);
        let (share, count) = (width as f32 / input.len() as f32, parameters[self.count.start]);
        let mut means = vec![0.0; width];
        add_rows(&mut means, input);
        means.iter_mut().for_each(|mean| *mean *= share);
        [_, *variances] = column_sums(input, &means, input, &means);
        parameters[self.means.start..self.count.end].clone_into(statistics);
        statistics[2 * width] = count + 1.0;
        for column in 0..width {
            let (mean, variance) = (means[column], share * variances[column]);
            statistics[column] += MOMENTUM * (mean - statistics[column]);
            statistics[width + column] += MOMENTUM * (variance - statistics[width + column]);
            let (deviation, running_inverse) = ((variance + EPSILON).sqrt(), stretches[column]);
            let [factor, reach] = if count >= self.renormalize_after { LIMITS } else { [1.0, 0.0] };
            shifts[column] = ((mean - centres[column]) * running_inverse).clamp(-reach, reach);
            stretches[column] = (deviation * running_inverse).clamp(factor.recip(), factor) / deviation;
            (centres[column], variances[column]) = (mean, variance + EPSILON);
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
        stretch(input, [centres, &of_input, &constants], result);
        add_scaled_rows(result, rows, &of_rows);
    }

    /// Applies these gains and biases to the standardised input.
    fn apply(&mut self, parameters: &[f32], input: &[f32], output: &mut [f32]) {
        let Pass { centres, stretches, shifts, factors, .. } = &mut self.pass;
        let (gains, biases) = (&parameters[self.gains.clone()], &parameters[self.biases.clone()]);
        factors.resize(2 * gains.len(), 0.0);
        let (scales, offsets) = factors.split_at_mut(gains.len());
        for column in 0..gains.len() {
            (scales[column], offsets[column]) =
                (gains[column] * stretches[column], gains[column] * shifts[column] + biases[column]);
        }
        stretch(input, [centres, scales, offsets], output);
    }
}

impl Operation for BatchNormNode {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.use_running_statistics(context.parameters);
        self.pass.is_learning = forward_inputs.batch.is_learning;
        if self.pass.is_learning {
            self.use_statistics_of(forward_inputs.rows(0), context.parameters);
        }
        self.apply(context.parameters, forward_inputs.rows(0), output.rows.sized(forward_inputs.rows(0).len()));
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    ) {
        let Pass { centres, stretches, shifts, .. } = &self.pass;
        let sums = column_sums(upstream, &vec![0.0; centres.len()], saved.input, centres);
        if let Some(gradients) = gradient_outputs.parameters {
            add_rows(&mut gradients[self.biases.clone()], &sums[0]);
            for (column, gradient) in gradients[self.gains.clone()].iter_mut().enumerate() {
                *gradient += stretches[column] * sums[1][column] + shifts[column] * sums[0][column];
            }
        }
        if let Some(downstream) = gradient_outputs.input {
            let gains = &context.parameters[self.gains.clone()];
            self.times_jacobian(gains, upstream, &sums, saved.input, downstream.sized(upstream.len()));
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let sums = column_sums(tangents.input, &vec![0.0; self.gains.len()], saved.input, &self.pass.centres);
        let mut from_input = vec![0.0; saved.input.len()];
        self.times_jacobian(
            &context.parameters[self.gains.clone()],
            tangents.input,
            &sums,
            saved.input,
            &mut from_input,
        );
        self.apply(tangents.parameters, saved.input, result.sized(from_input.len()));
        add_rows(result, &from_input);
    }

    fn statistics(&self) -> Option<(Range<usize>, &[f32])> {
        self.pass.is_learning.then_some((self.means.start..self.count.end, &self.pass.statistics))
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let deviation_of = |variances: &tch::Tensor| variances.f_add_scalar(f64::from(EPSILON))?.f_sqrt();
        // Changing these does not count as a change to the weights, with which they share a buffer.
        let [means, variances, count] =
            [&self.means, &self.variances, &self.count].map(|range| pass.array(range).f_data());
        let (mut means, mut variances, mut count) = (means?, variances?, count?);
        let (input, running_deviations) = (inputs[0], deviation_of(&variances)?);
        let standardised = if pass.is_learning() {
            let own_means = input.f_mean_dim(0, false, tch::Kind::Float)?;
            let centred = input.f_sub(&own_means)?;
            let own_variances = centred.f_square()?.f_mean_dim(0, false, tch::Kind::Float)?;
            let (deviations, [factor, reach]) = (deviation_of(&own_variances)?, LIMITS.map(f64::from));
            let corrects = count.f_ge(f64::from(self.renormalize_after))?;
            let stretches = deviations.f_detach()?.f_div(&running_deviations)?.f_clamp(factor.recip(), factor)?;
            let shifts = own_means.f_detach()?.f_sub(&means)?.f_div(&running_deviations)?.f_clamp(-reach, reach)?;
            let _ = means.f_lerp_(&own_means.f_detach()?, f64::from(MOMENTUM))?;
            let _ = variances.f_lerp_(&own_variances.f_detach()?, f64::from(MOMENTUM))?;
            let _ = count.f_add_scalar_(1.0)?;
            centred
                .f_div(&deviations)?
                .f_mul(&stretches.f_where_scalarother(&corrects, 1.0)?)?
                .f_add(&shifts.f_mul(&corrects)?)?
        } else {
            input.f_sub(&means)?.f_div(&running_deviations)?
        };
        Ok(pass.array(&self.biases).f_addcmul(&standardised, pass.array(&self.gains))?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let others = [&self.gains, &self.biases, &self.means, &self.variances].map(|range| export.vector(range));
        Ok(inputs[0].apply("BatchNormalization", &others, [Attribute::of_float("epsilon", EPSILON)]))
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
fn stretch(rows: &[f32], columns: [&[f32]; 3], output: &mut [f32]) {
    let width = columns[0].len();
    let [centres, scales, offsets] = columns.map(|values| &values[..width]);
    for (row, output) in rows.chunks_exact(width).zip(output.chunks_exact_mut(width)) {
        (0..width)
            .for_each(|column| output[column] = scales[column] * (row[column] - centres[column]) + offsets[column]);
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn add_scaled_rows(sums: &mut [f32], rows: &[f32], scales: &[f32]) {
    for (sums, row) in sums.chunks_exact_mut(scales.len()).zip(rows.chunks_exact(scales.len())) {
        sums.iter_mut().zip(row.iter().zip(scales)).for_each(|(sum, (value, scale))| *sum += scale * value);
    }
}
