use super::affine::Affine;
use super::prelude::*;

impl Layer {
    /// A dense layer with factorised noise on its weights (Fortunato et al. 2018). Each weight's deviation is learned,
    /// from `sigma` / √inputs. There is no noise until [`draw_noise`](crate::approximation::Approximation::draw_noise).
    pub fn noisy(outputs: usize, sigma: f32) -> Self {
        Self(Kind::Noisy(Noisy { outputs, sigma, init: None }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Noisy {
    outputs: usize,
    sigma: f32,
    init: Option<Init>,
}

impl Blueprint for Noisy {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let (input, inputs) = graph.vector(input)?;
        let (shape, fill) = ([inputs, self.outputs], Fill::Constant(self.sigma / (inputs as f32).sqrt()));
        let mean = Affine::initialised(graph, name, &shape, self.init)?;
        let deviation = Affine::place(graph, &format!("{name}.sigma"), &shape, |_| [fill.clone(), fill])?;
        let (noise, [noisy_input, by_output, by_input]) =
            (graph.place_noise(inputs + self.outputs), Default::default());
        let node = NoisyNode { mean, deviation, noise, noisy_input, by_output, by_input };
        graph.add(node, &[input], Shape::Vector(self.outputs)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { outputs: call.required("outputs")?, sigma: call.required("sigma")?, init: call.optional("init")? })
    }

    fn write(&self) -> Call {
        Call::new("noisy").with(&self.outputs).with(&self.sigma).with_key("init", self.init.as_ref())
    }

    fn init(&mut self) -> Option<&mut Option<Init>> {
        Some(&mut self.init)
    }

    fn for_export(&self) -> Result<Option<Kind>> {
        Ok(Some(Layer::dense(self.outputs).0))
    }
}

/// With factorised noise, the output is mean(x) + deviation(x · input noise) · output noise: two plain dense
/// layers, and no noisy weight matrix to write out.
#[derive(Clone)]
struct NoisyNode {
    mean: Affine,
    deviation: Affine,
    /// A value for each input, then one for each output.
    noise: Range<usize>,
    noisy_input: Floats,
    by_output: Floats,
    by_input: Floats,
}

impl NoisyNode {
    /// The noise of the inputs and of the outputs, unless none has been drawn.
    fn noise<'a>(&self, context: Context<'a>) -> Option<(&'a [f32], &'a [f32])> {
        let noise = &context.noise[self.noise.clone()];
        noise.iter().any(|&value| value != 0.0).then(|| noise.split_at(self.mean.inputs))
    }
}

impl Operation for NoisyNode {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.mean.forward(context, forward_inputs, output);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.noisy_input.copied(forward_inputs.rows(0)), input_noise);
        self.deviation.apply(context, &self.noisy_input, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(&mut output.rows, &self.by_output);
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    ) {
        let GradientOutputs { mut parameters, mut input } = gradient_outputs;
        let of_mean = GradientOutputs { parameters: parameters.as_deref_mut(), input: input.as_deref_mut() };
        self.mean.backward(context, saved, upstream, of_mean);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.by_output.copied(upstream), output_noise);
        let gradient_outputs = GradientOutputs { parameters, input: input.is_some().then_some(&mut self.by_input) };
        self.deviation.backward(
            context,
            SavedActivations { input: &self.noisy_input, ..saved },
            &self.by_output,
            gradient_outputs,
        );
        if let Some(downstream) = input {
            scale_rows(&mut self.by_input, input_noise);
            add_rows(downstream, &self.by_input);
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.mean.tangent(context, saved, tangents, result);
        let Some((input_noise, output_noise)) = self.noise(context) else { return };
        scale_rows(self.by_input.copied(tangents.input), input_noise);
        let (saved, tangents) =
            (SavedActivations { input: &self.noisy_input, ..saved }, Tangents { input: &self.by_input, ..tangents });
        self.deviation.tangent(context, saved, tangents, &mut self.by_output);
        scale_rows(&mut self.by_output, output_noise);
        add_rows(result, &self.by_output);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let noise =
            pass.noise(&self.noise)?.f_split_with_sizes([self.mean.inputs as i64, self.mean.outputs as i64], 0)?;
        let mean = self.mean.torch(pass, inputs)?;
        Ok(mean.f_addcmul(&self.deviation.torch(pass, &[&inputs[0].f_mul(&noise[0])?])?, &noise[1])?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        self.mean.onnx(export, inputs)
    }
}
