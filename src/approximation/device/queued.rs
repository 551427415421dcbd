use ndarray::Array2;
use tch::Tensor;

use super::runtime::download_all;
use crate::{Error, Result};

/// A pass's outputs on the device, with the norm of the last gradients, which tells why they are not finite if they are not.
#[derive(Debug)]
pub struct Queued {
    pub outputs: Tensor,
    pub gradient_norm: Tensor,
}

impl Queued {
    /// The outputs and the norm of each, in one read.
    pub fn fetch(passes: &[&Self]) -> Result<Vec<(Array2<f32>, f32)>> {
        let tensors = Vec::from_iter(passes.iter().flat_map(|pass| [&pass.outputs, &pass.gradient_norm]));
        let mut values = download_all(&tensors)?.into_iter();
        let next = |pass: &&Self| {
            let [outputs, norm] = [(); 2].map(|()| values.next().unwrap_or_default());
            Ok((shaped_like(&pass.outputs, outputs)?, norm[0]))
        };
        passes.iter().map(next).collect()
    }
}

pub(super) fn shaped_like(matrix: &Tensor, values: Vec<f32>) -> Result<Array2<f32>> {
    let (rows, columns) = matrix.size2()?;
    Array2::from_shape_vec((rows as usize, columns as usize), values).map_err(Error::invalid)
}

impl Clone for Queued {
    fn clone(&self) -> Self {
        Self { outputs: self.outputs.shallow_clone(), gradient_norm: self.gradient_norm.shallow_clone() }
    }
}
