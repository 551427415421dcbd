use super::affine::Linear;
use super::prelude::*;

/// With factorised noise, the output is mean(x) + deviation(x · input noise) · output noise: two plain dense
/// layers, and no noisy weight matrix to write out.
pub struct Noisy {
    mean: Linear,
    deviation: Linear,
    /// A value for each input, then one for each output.
    noise: Range<usize>,
    noisy_input: Floats,
    by_output: Floats,
    by_input: Floats,
}

impl Noisy {
    pub fn new(mean: &Affine, deviation: &Affine, noise: Range<usize>) -> Self {
        let [noisy_input, by_output, by_input] = Default::default();
        Self { mean: Linear::new(mean), deviation: Linear::new(deviation), noise, noisy_input, by_output, by_input }
    }

    /// The noise of the inputs and of the outputs, unless none has been drawn.
    fn noise<'a>(&self, context: Context<'a>) -> Option<(&'a [f32], &'a [f32])> {
        let noise = &context.noise[self.noise.clone()];
        noise.iter().any(|&value| value != 0.0).then(|| noise.split_at(self.mean.inputs))
    }
}

impl Kernel for Noisy {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        self.mean.forward(context, inputs, output);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.noisy_input.copied(inputs.rows(0)), input_noise);
        self.deviation.apply(context, &self.noisy_input, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(&mut output.rows, &self.by_output);
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let GradientOutputs { mut parameters, mut input } = gradients;
        let of_mean = GradientOutputs { parameters: parameters.as_deref_mut(), input: input.as_deref_mut() };
        self.mean.backward(context, saved, upstream, of_mean);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.by_output.copied(upstream), output_noise);
        let gradients = GradientOutputs { parameters, input: input.is_some().then_some(&mut self.by_input) };
        let saved = SavedActivations { input: &self.noisy_input, ..saved };
        self.deviation.backward(context, saved, &self.by_output, gradients);
        if let Some(downstream) = input {
            scale_rows(&mut self.by_input, input_noise);
            add_rows(downstream, &self.by_input);
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.mean.tangent(context, saved, tangents, result);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.by_input.copied(tangents.input), input_noise);
        let saved = SavedActivations { input: &self.noisy_input, ..saved };
        self.deviation.tangent(context, saved, Tangents { input: &self.by_input, ..tangents }, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(result, &self.by_output);
    }
}
