use super::affine::Linear;
use super::prelude::*;

pub struct QuantileEmbedding {
    count: usize,
    embedding: Linear,
    /// The index of the named input that has the fractions.
    fractions: usize,
    /// These have a row for each fraction: of the whole batch, or of one observation if all have the same.
    cosines: Floats,
    embedded: Floats,
    of_embedded: Floats,
}

impl QuantileEmbedding {
    pub fn new(count: usize, embedding: &Affine, fractions: usize) -> Self {
        let [cosines, embedded, of_embedded] = Default::default();
        Self { count, embedding: Linear::new(embedding), fractions, cosines, embedded, of_embedded }
    }

    /// Adds each row of `features` times each of its rows of `embedded`.
    fn add_products(&self, features: &[f32], embedded: &[f32], sums: &mut [f32]) {
        let width = self.embedding.outputs;
        let embedded = embedded.chunks_exact(width).cycle();
        for ((row, sums), embedded) in sums.chunks_exact_mut(width).enumerate().zip(embedded) {
            add_products(sums, &features[row / self.count * width..][..width], embedded);
        }
    }
}

impl Kernel for QuantileEmbedding {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        write_cosines(self.count, inputs.batch.inputs[self.fractions], &mut self.cosines);
        self.embedding.apply(context, &self.cosines, &mut self.embedded);
        self.add_products(inputs.rows(0), &self.embedded, output.rows.zeroed(inputs.rows(0).len() * self.count));
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let GradientOutputs { parameters, input } = gradients;
        let (width, len) = (self.embedding.outputs, self.embedded.len());
        let mut downstream = input.map(|downstream| downstream.zeroed(saved.input.len()));
        let of_embedded = self.of_embedded.zeroed(len);
        for (row, upstream) in upstream.chunks_exact(width).enumerate() {
            let [of_features, of_fraction] = [row / self.count * width, row * width % len].map(|at| at..at + width);
            add_products(&mut of_embedded[of_fraction.clone()], upstream, &saved.input[of_features.clone()]);
            if let Some(downstream) = &mut downstream {
                add_products(&mut downstream[of_features], upstream, &self.embedded[of_fraction]);
            }
        }
        let saved = SavedActivations { which: 0, input: &self.cosines, output: &self.embedded };
        self.embedding.backward(context, saved, &self.of_embedded, GradientOutputs { parameters, input: None });
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let (still, mut rates) = (vec![0.0; self.cosines.len()], Floats::new());
        let of_embedding = SavedActivations { which: 0, input: &self.cosines, output: &self.embedded };
        self.embedding.tangent(context, of_embedding, Tangents { input: &still, ..tangents }, &mut rates);
        self.add_products(saved.input, &rates, result.zeroed(saved.output.len()));
        self.add_products(tangents.input, &self.embedded, result);
    }
}

pub struct Transpose {
    pub count: usize,
    pub width: usize,
}

/// Transposes each of several matrices of so many rows and columns.
fn transpose(matrices: &[f32], [rows, columns]: [usize; 2], result: &mut Floats) {
    let results = result.sized(matrices.len()).chunks_exact_mut(rows * columns);
    for (matrix, result) in matrices.chunks_exact(rows * columns).zip(results) {
        for (row, values) in matrix.chunks_exact(columns).enumerate() {
            result[row..].iter_mut().step_by(rows).zip(values).for_each(|(place, value)| *place = *value);
        }
    }
}

impl Kernel for Transpose {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        transpose(inputs.rows(0), [self.count, self.width], &mut output.rows);
    }

    fn pass_back(&mut self, _: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        transpose(upstream, [self.width, self.count], downstream);
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        transpose(tangents.input, [self.count, self.width], result);
    }
}
