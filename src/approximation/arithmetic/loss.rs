use super::Variable;
use super::expression::Derivatives;
use crate::Result;
use crate::error::ensure;

/// The value of a loss whose gradients have been found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeanLoss {
    /// The mean over the batch.
    pub value: f32,
    /// The size of each row's loss, which is what priorities are made from. It is empty for a loss that was one number.
    pub errors: Vec<f32>,
}

impl MeanLoss {
    /// Ends the tape of a loss, and gives `external` the gradient of each external node, which errors call `sources`.
    pub(crate) fn backward(
        loss: Variable,
        sources: &str,
        external: impl FnMut(usize, Vec<f32>, &mut Derivatives) -> Result<()>,
    ) -> Result<Self> {
        let expression = loss.tape.finish()?;
        let (node, matrix) = (&expression.nodes[loss.node], &expression.nodes[loss.node].matrix);
        let shape @ (rows, columns) = matrix.shape;
        ensure!(rows > 0 && columns == 1, "a loss must be one number or a column, not {shape:?}; take its mean");
        ensure!(node.has_gradient, "the loss does not depend on {sources}");
        let value = matrix.values.iter().sum::<f32>() / rows as f32;
        // A clipped slope would hide an infinite target.
        let slope = if value.is_finite() { (rows as f32).recip() } else { f32::NAN };
        expression.backward(loss.node, &vec![slope; rows], external)?;
        Ok(Self { value, errors: matrix.values.iter().filter(|_| rows > 1).map(|loss| loss.abs()).collect() })
    }
}
