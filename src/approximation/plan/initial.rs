use crate::approximation::linalg::vector::{add_scaled, dot};
use crate::random::Random;

/// How a layer's weights start.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// Weights and biases uniform within ±1 / √inputs, as in PyTorch.
    Uniform,
    /// An orthogonal matrix times this gain (Saxe et al. 2014), and biases of zero.
    Orthogonal(f32),
    /// Weights and biases of zero.
    Zero,
}

/// How one array of parameters starts.
#[derive(Clone, Debug)]
pub enum Fill {
    /// One value throughout, with no draw.
    Constant(f32),
    /// Uniform within ± this bound.
    Uniform(f32),
    /// An orthogonal matrix, stored row after row.
    Orthogonal { gain: f32, columns: usize },
    /// Normal about zero, with this deviation.
    Normal(f32),
    /// These values, after the draws that the other fill would have made.
    Given { values: Vec<f32>, in_place_of: Box<Fill> },
}

impl Init {
    /// The fills of a layer's weights and of its biases.
    pub(crate) fn fills(self, inputs: usize, outputs: usize) -> [Fill; 2] {
        let bound = (inputs as f32).sqrt().recip();
        match self {
            Self::Uniform => [Fill::Uniform(bound), Fill::Uniform(bound)],
            Self::Orthogonal(gain) => [Fill::Orthogonal { gain, columns: outputs }, Fill::Constant(0.0)],
            Self::Zero => [Fill::Constant(0.0), Fill::Constant(0.0)],
        }
    }
}

impl Fill {
    pub fn apply(&self, values: &mut [f32], random: &mut Random) {
        match *self {
            Self::Constant(value) => values.fill(value),
            Self::Uniform(bound) => values.fill_with(|| bound * random.uniform(-1.0, 1.0) as f32),
            Self::Normal(deviation) => values.fill_with(|| deviation * random.normal()),
            Self::Orthogonal { gain, columns } => {
                let rows = values.len() / columns;
                let vectors = orthonormal(rows.min(columns), rows.max(columns), random);
                for (index, value) in values.iter_mut().enumerate() {
                    let transposed = index % columns * rows + index / columns;
                    *value = gain * vectors[if rows < columns { index } else { transposed }];
                }
            }
            Self::Given { values: ref given, ref in_place_of } => {
                in_place_of.skip(values.len(), random);
                values.copy_from_slice(given);
            }
        }
    }

    /// Makes the draws of an array of `len` values, and nothing of them.
    pub fn skip(&self, len: usize, random: &mut Random) {
        match self {
            Self::Constant(_) => {}
            Self::Uniform(_) => (0..len).for_each(|_| _ = random.uniform(-1.0, 1.0)),
            Self::Normal(_) | Self::Orthogonal { .. } => (0..len).for_each(|_| _ = random.normal()),
            Self::Given { in_place_of, .. } => in_place_of.skip(len, random),
        }
    }
}

/// `count` random orthonormal vectors of `length`, by Gram-Schmidt.
fn orthonormal(count: usize, length: usize, random: &mut Random) -> Vec<f32> {
    let mut vectors: Vec<f32> = (0..count * length).map(|_| random.normal()).collect();
    for index in 0..count {
        let (done, rest) = vectors.split_at_mut(index * length);
        let vector = &mut rest[..length];
        for earlier in done.chunks_exact(length) {
            add_scaled(vector, -dot(vector, earlier), earlier);
        }
        let norm = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
        vector.iter_mut().for_each(|value| *value /= norm);
    }
    vectors
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;

    #[test]
    fn orthogonal_weights_are_orthogonal_whether_tall_or_wide() {
        for (rows, columns) in [(7, 3), (3, 7), (64, 64)] {
            let mut weights = Array2::zeros((rows, columns));
            Fill::Orthogonal { gain: 2.0, columns }.apply(weights.as_slice_mut().unwrap(), &mut Random::new(0));
            let products = if rows < columns { weights.dot(&weights.t()) } else { weights.t().dot(&weights) };
            let errors = products - Array2::<f32>::eye(rows.min(columns)) * 4.0;
            assert!(errors.iter().all(|error| error.abs() < 1e-3), "{errors}");
        }
    }
}
