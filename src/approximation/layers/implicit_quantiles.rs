use std::f32::consts::PI;

use super::affine::Affine;
use super::prelude::*;

/// The cosines that describe a fraction, as in the paper.
const COSINES: usize = 64;

impl Layer {
    /// The head of an implicit quantile network (IQN; Dabney et al. 2018). For each of `count` fractions it multiplies its input
    /// by a learned embedding of the fraction, and runs `layers` on that. Each of their outputs comes `count` times, side by side.
    ///
    /// The ith fraction is (i + ½) / `count`, unless a pass is [given others](crate::approximation::Inputs::with_fractions).
    pub fn implicit_quantiles(count: usize, layers: impl IntoIterator<Item = Layer>) -> Self {
        Self(Kind::ImplicitQuantiles(ImplicitQuantiles { count, layers: kinds(layers) }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImplicitQuantiles {
    count: usize,
    layers: Vec<Kind>,
}

impl Blueprint for ImplicitQuantiles {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let count = self.count;
        crate::ensure_within("the number of quantiles", count, 1..=1000)?;
        let (input, width) = graph.vector(input)?;
        let mut embedding = Affine::initialised(graph, &format!("{name}.embedding"), &[COSINES, width], None)?;
        embedding.absorb_relu();
        let [cosines, embedded, of_embedded] = Default::default();
        let spread = Spread { count, embedding, cosines, embedded, of_embedded };
        let spread = graph.add(spread, &[input], Shape::Vector(width))?;
        let rows = graph.for_each_fraction(count, |graph| graph.sequence(name, &self.layers, Flow::Node(spread)));
        let (rows, width) = graph.vector(rows.map_err(|error| error.context(format!("layer {name}")))?)?;
        graph.add(Collect { count, width }, &[rows], Shape::Vector(width * count)).map(Flow::Node)
    }

    fn read(call: &mut Call) -> Result<Self> {
        Ok(Self { count: call.required("count")?, layers: call.required("layers")? })
    }

    fn write(&self) -> Call {
        Call::new("implicit_quantiles").with(&self.count).with(&self.layers)
    }

    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        vec![&mut self.layers]
    }
}

/// Makes `count` rows of each.
#[derive(Clone)]
struct Spread {
    count: usize,
    embedding: Affine,
    /// These have a row for each fraction: of the whole batch, or of one observation if all have the same.
    cosines: Floats,
    embedded: Floats,
    of_embedded: Floats,
}

/// Without `fractions`, those of the `count` midpoints.
fn write_cosines(count: usize, fractions: &[f32], cosines: &mut Floats) {
    let rows = if fractions.is_empty() { count } else { fractions.len() };
    for (row, cosines) in cosines.sized(rows * COSINES).chunks_exact_mut(COSINES).enumerate() {
        let fraction = fractions.get(row).copied().unwrap_or((row as f32 + 0.5) / count as f32);
        // Chebyshev's recurrence, in double precision, is as exact as a call for each and far quicker.
        let first = f64::from(PI * fraction).cos();
        let (mut before, mut cosine) = (first, 1.0);
        for value in cosines {
            *value = cosine as f32;
            (before, cosine) = (cosine, 2.0 * first * cosine - before);
        }
    }
}

impl Spread {
    /// Adds each row of `features` times each of its rows of `embedded`.
    fn add_products(&self, features: &[f32], embedded: &[f32], sums: &mut [f32]) {
        let width = self.embedding.outputs;
        for ((row, sums), embedded) in
            sums.chunks_exact_mut(width).enumerate().zip(embedded.chunks_exact(width).cycle())
        {
            add_products(sums, &features[row / self.count * width..][..width], embedded);
        }
    }

    fn of_embedding(&self) -> SavedActivations<'_> {
        SavedActivations { which: 0, input: &self.cosines, output: &self.embedded }
    }
}

impl Operation for Spread {
    fn forward(&mut self, context: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        write_cosines(self.count, forward_inputs.batch.fractions, &mut self.cosines);
        self.embedding.apply(context, &self.cosines, &mut self.embedded);
        self.add_products(
            forward_inputs.rows(0),
            &self.embedded,
            output.rows.zeroed(forward_inputs.rows(0).len() * self.count),
        );
    }

    fn backward(
        &mut self,
        context: Context,
        saved: SavedActivations,
        upstream: &[f32],
        gradient_outputs: GradientOutputs,
    ) {
        let (width, len) = (self.embedding.outputs, self.embedded.len());
        let (mut downstream, of_embedded) = (
            gradient_outputs.input.map(|downstream| downstream.zeroed(saved.input.len())),
            self.of_embedded.zeroed(len),
        );
        for (row, upstream) in upstream.chunks_exact(width).enumerate() {
            let [of_features, of_fraction] = [row / self.count * width, row * width % len].map(|at| at..at + width);
            add_products(&mut of_embedded[of_fraction.clone()], upstream, &saved.input[of_features.clone()]);
            if let Some(downstream) = &mut downstream {
                add_products(&mut downstream[of_features], upstream, &self.embedded[of_fraction]);
            }
        }
        let saved = SavedActivations { which: 0, input: &self.cosines, output: &self.embedded };
        self.embedding.backward(
            context,
            saved,
            &self.of_embedded,
            GradientOutputs { parameters: gradient_outputs.parameters, input: None },
        );
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let (still, mut rates) = (vec![0.0; self.cosines.len()], Floats::new());
        self.embedding.clone().tangent(
            context,
            self.of_embedding(),
            Tangents { input: &still, ..tangents },
            &mut rates,
        );
        self.add_products(saved.input, &rates, result.zeroed(saved.output.len()));
        self.add_products(tangents.input, &self.embedded, result);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let mut cosines = Floats::new();
        write_cosines(self.count, &pass.inputs.fractions(), &mut cosines);
        let cosines = pass.upload(&cosines, &[cosines.len() / COSINES, COSINES])?;
        let embedded = self.embedding.torch(pass, &[&cosines])?;
        let embedded = embedded.f_view([-1, self.count as i64, self.embedding.outputs as i64])?;
        Ok(inputs[0].f_unsqueeze(1)?.f_mul(&embedded)?.f_flatten(0, 1)?)
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let (mut cosines, width) = (Floats::new(), self.embedding.outputs);
        write_cosines(self.count, &[], &mut cosines);
        let embedded = self.embedding.onnx(export, &[inputs[0].floats(&[self.count, COSINES], &cosines)])?;
        Ok(inputs[0].reshape(&[1, width]).times(&embedded).regroup(&[width]))
    }
}

/// Makes one row of every `count`, a column after another.
#[derive(Clone)]
struct Collect {
    count: usize,
    width: usize,
}

/// Of each matrix of so many rows and columns.
fn transpose(matrices: &[f32], [rows, columns]: [usize; 2], result: &mut Floats) {
    let results = result.sized(matrices.len()).chunks_exact_mut(rows * columns);
    for (matrix, result) in matrices.chunks_exact(rows * columns).zip(results) {
        for (row, values) in matrix.chunks_exact(columns).enumerate() {
            result[row..].iter_mut().step_by(rows).zip(values).for_each(|(place, value)| *place = *value);
        }
    }
}

impl Operation for Collect {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        transpose(forward_inputs.rows(0), [self.count, self.width], &mut output.rows);
    }

    fn backward(&mut self, _: Context, _: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(downstream) = gradient_outputs.input {
            transpose(upstream, [self.width, self.count], downstream);
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        transpose(tangents.input, [self.count, self.width], result);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(inputs[0].f_reshape([-1, self.count as i64, self.width as i64])?.f_transpose(1, 2)?.f_flatten(1, 2)?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Ok(inputs[0].regroup(&[self.count, self.width]).transpose(&[0, 2, 1]).map("Flatten"))
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn the_cosines_are_those_of_the_fractions_or_of_the_midpoints() {
        for (forward_inputs, fractions) in [(&[][..], [0.25, 0.75]), (&[0.001, 0.6], [0.001, 0.6])] {
            let mut cosines = Floats::new();
            write_cosines(2, forward_inputs, &mut cosines);
            let exact =
                fractions.map(|fraction| std::array::from_fn::<_, COSINES, _>(|i| (PI * fraction * i as f32).cos()));
            assert_abs_diff_eq!(&cosines[..], exact.as_flattened(), epsilon = 2e-5);
        }
    }
}
