use std::ops::Range;

use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::{add_rows, copied, scale_rows};
use crate::approximation::plan::Affine;

/// With factorised noise, the output is mean(x) + deviation(x · input noise) · output noise: two plain dense
/// layers, and no noisy weight matrix to write out.
pub(super) struct Noisy {
    mean: Affine,
    deviation: Affine,
    noise: Range<usize>,
    noisy_input: Vec<f32>,
    by_output: Vec<f32>,
    by_input: Vec<f32>,
}

impl Noisy {
    pub fn new(mean: Affine, deviation: Affine, noise: Range<usize>) -> Self {
        Self { mean, deviation, noise, noisy_input: Vec::new(), by_output: Vec::new(), by_input: Vec::new() }
    }

    /// The noise of the inputs and of the outputs, unless none has been drawn.
    fn noise<'a>(&self, context: Context<'a>) -> Option<(&'a [f32], &'a [f32])> {
        let noise = &context.noise[self.noise.clone()];
        noise.iter().any(|&value| value != 0.0).then(|| noise.split_at(self.mean.inputs))
    }
}

impl Kernel for Noisy {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        self.mean.forward(context, input, output);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(copied(&mut self.noisy_input, input), input_noise);
        self.deviation.forward(context, &self.noisy_input, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(output, &self.by_output);
    }

    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        let Wanted { mut parameters, mut input } = wanted;
        self.mean.backward(
            context,
            seen,
            upstream,
            Wanted { parameters: parameters.as_deref_mut(), input: input.as_deref_mut() },
        );
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(copied(&mut self.by_output, upstream), output_noise);
        let wanted = Wanted { parameters, input: input.is_some().then_some(&mut self.by_input) };
        self.deviation.backward(context, Seen { input: &self.noisy_input, ..seen }, &self.by_output, wanted);
        if let Some(downstream) = input {
            scale_rows(&mut self.by_input, input_noise);
            add_rows(downstream, &self.by_input);
        }
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.mean.tangent(context, seen, motion, result);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(copied(&mut self.by_input, motion.input), input_noise);
        let (seen, motion) = (Seen { input: &self.noisy_input, ..seen }, Motion { input: &self.by_input, ..motion });
        self.deviation.tangent(context, seen, motion, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(result, &self.by_output);
    }

    fn has_parameters(&self) -> bool {
        true
    }
}
