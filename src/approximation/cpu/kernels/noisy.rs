use std::sync::Arc;

use multiversion::multiversion;

use super::bands::{Bands, Fetch};
use super::dense::Dense;
use super::prelude::*;
use crate::approximation::cpu::factors::Factors;

/// With factorised noise, the output is mean(x) + deviation(x · input noise) · output noise: two plain dense layers. A batch
/// through a large layer takes one product instead, with noisy weights that are never written out whole.
pub struct Noisy {
    mean: Dense,
    deviation: Dense,
    /// A value for each input, then one for each output.
    noise: Range<usize>,
    noisy_input: Floats,
    by_output: Floats,
    by_input: Floats,
    bands: Bands,
    follows_relu: bool,
}

impl Noisy {
    pub fn new(mean: &Affine, deviation: &Affine, noise: Range<usize>, follows_relu: bool) -> Self {
        let ([mean, deviation], bands) = ([mean, deviation].map(Dense::new), Bands::default());
        let [noisy_input, by_output, by_input] = Default::default();
        Self { mean, deviation, noise, noisy_input, by_output, by_input, bands, follows_relu }
    }

    /// The noise of the inputs and of the outputs, unless none has been drawn.
    fn noise<'a>(&self, context: Context<'a>) -> Option<(&'a [f32], &'a [f32])> {
        let noise = &context.noise[self.noise.clone()];
        noise.iter().any(|&value| value != 0.0).then(|| noise.split_at(self.mean.inputs))
    }
}

fn rows_of_weights(
    context: Context,
    layers: [&Affine; 2],
    (input_noise, output_noise): (&[f32], &[f32]),
) -> impl Fetch {
    let [means, deviations] = layers.map(|layer| &context.parameters[layer.weights.clone()]);
    move |input: usize, row: &mut [f32]| {
        let start = input * row.len();
        write_row(&means[start..], &deviations[start..], input_noise[input], output_noise, row);
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn write_row(means: &[f32], deviations: &[f32], input_noise: f32, output_noise: &[f32], row: &mut [f32]) {
    for ((weight, output_noise), (mean, deviation)) in
        row.iter_mut().zip(output_noise).zip(means.iter().zip(deviations))
    {
        *weight = mean + deviation * (input_noise * output_noise);
    }
}

impl Kernel for Noisy {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        let (input, noise, layers) =
            (inputs.rows(0), self.noise(context), [&self.mean, &self.deviation].map(|layer| &***layer));
        if let Some(noise) = noise.filter(|_| Bands::suit(&self.mean, input)) {
            let [means, deviations] = layers.map(|layer| &context.parameters[layer.biases.clone()]);
            add_products(self.by_output.copied(means), deviations, noise.1);
            repeat_row(&mut output.rows, &self.by_output, input.len() / self.mean.inputs);
            match self.follows_relu {
                true => _ = self.bands.find_live(&self.mean, input),
                false => self.bands.keep_all(&self.mean),
            }
            return self.bands.add_product(
                context,
                &self.mean,
                input,
                rows_of_weights(context, layers, noise),
                &mut output.rows,
            );
        }
        self.mean.apply(context, input, &mut output.rows);
        let Some((input_noise, output_noise)) = noise else { return };
        scale_rows(self.noisy_input.copied(input), input_noise);
        self.deviation.apply(context, &self.noisy_input, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(&mut output.rows, &self.by_output);
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let (GradientOutputs { mut parameters, mut input }, noise) = (gradients, self.noise(context));
        if let Some(noise) = noise.filter(|_| Bands::suit(&self.mean, saved.input))
            && let Some(downstream) = input.take()
        {
            let weights = rows_of_weights(context, [&self.mean, &self.deviation], noise);
            self.bands.pass_back(context, &self.mean, upstream, weights, downstream);
        }
        let of_mean = GradientOutputs { parameters: parameters.as_deref_mut(), input: input.as_deref_mut() };
        self.mean.backward(context, saved, upstream, of_mean);
        let Some((input_noise, output_noise)) = noise else { return };
        scale_rows(self.noisy_input.copied(saved.input), input_noise);
        scale_rows(self.by_output.copied(upstream), output_noise);
        let gradients = GradientOutputs { parameters, input: input.is_some().then_some(&mut self.by_input) };
        let saved = SavedActivations { input: &self.noisy_input, ..saved };
        self.deviation.backward(context, saved, &self.by_output, gradients);
        if let Some(downstream) = input {
            scale_rows(&mut self.by_input, input_noise);
            add_rows(downstream, &self.by_input);
        }
    }

    fn hand_over_factors(&mut self, factored: &mut Vec<Arc<Factors>>) {
        self.mean.hand_over_factors(factored);
        self.deviation.hand_over_factors(factored);
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.mean.tangent(context, saved, tangents, result);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.noisy_input.copied(saved.input), input_noise);
        scale_rows(self.by_input.copied(tangents.input), input_noise);
        let saved = SavedActivations { input: &self.noisy_input, ..saved };
        self.deviation.tangent(context, saved, Tangents { input: &self.by_input, ..tangents }, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(result, &self.by_output);
    }
}
