use ndarray::Array2;

use super::Loss;
use crate::Result;
use crate::error::ensure;

/// The step of a finite difference, as a share of the output's size or of 1, whichever is more.
const STEP: f32 = 1e-2;
/// The error that is allowed, as a share of the steepest slope.
const TOLERANCE: f32 = 2e-3;

/// Holds any loss's gradient against finite differences, and names the first output at which it is wrong.
///
/// A slope passes if it lies between those just below and just above the output, so a kink is no fault. What a loss treats as a
/// constant, such as a target, must not be made from the outputs that it is given. Each output takes two calls, so keep the batch small.
///
/// ```
/// use autodidact::losses::{self, Loss};
/// use autodidact::ndarray::array;
///
/// let halved = |x: &autodidact::ndarray::Array2<f32>| Ok(Loss::new((x * x).sum(), x.clone()));
/// let error = losses::check_gradient(&array![[0.0, 1.0]], halved).unwrap_err();
/// assert_eq!(error.to_string(), "the gradient at row 0, column 1 is 1.000e0, and finite differences give 2.000e0");
/// ```
pub fn check_gradient(outputs: &Array2<f32>, mut loss: impl FnMut(&Array2<f32>) -> Result<Loss>) -> Result<()> {
    let (Loss { value, gradient, .. }, mut moved) = (loss(outputs)?, outputs.clone());
    let (needed, given) = (outputs.dim(), gradient.dim());
    ensure!(given == needed, "the outputs are {needed:?}, but their gradient is {given:?}");
    ensure!(value.is_finite(), "the loss is {value}");
    let steepest = gradient.fold(0.0, |most: f32, slope| most.max(slope.abs()));
    for ((row, column), &output) in outputs.indexed_iter() {
        let step = STEP * output.abs().max(1.0);
        let mut slope_towards = |step: f32| {
            moved[[row, column]] = output + step;
            loss(&moved).map(|there| (there.value - value) / step)
        };
        let (below, above) = (slope_towards(-step)?, slope_towards(step)?);
        moved[[row, column]] = output;
        let (slack, given) = (TOLERANCE * steepest + 8.0 * f32::EPSILON * value.abs() / step, gradient[[row, column]]);
        ensure!(
            (below.min(above) - slack..=below.max(above) + slack).contains(&given),
            "the gradient at row {row}, column {column} is {given:.3e}, and finite differences give {:.3e}",
            (below + above) / 2.0
        );
    }
    Ok(())
}
