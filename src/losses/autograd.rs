use ndarray::Array2;
use tch::Tensor;

use super::Loss;
use crate::Result;
use crate::approximation::device::runtime::{initialise, to_array, upload_array, without_panic};
use crate::error::ensure;

/// A loss of your own, written in `tch` over a network's outputs, with its gradient found by autograd.
///
/// The outputs are small, so they are given on the CPU, and the network may be on any device, `cpu` included.
///
/// ```
/// use autodidact::ndarray::array;
/// use autodidact::tch::Kind;
///
/// let loss = autodidact::losses::autograd(&array![[1.0, -2.0]], |outputs| outputs.square().sum(Kind::Float))?;
/// assert_eq!((loss.value, loss.gradient), (5.0, array![[2.0, -4.0]]));
/// # Ok::<(), autodidact::Error>(())
/// ```
pub fn autograd(outputs: &Array2<f32>, loss: impl FnOnce(&Tensor) -> Tensor) -> Result<Loss> {
    initialise();
    let outputs = upload_array(outputs, tch::Device::Cpu)?.f_set_requires_grad(true)?;
    let value = without_panic("the loss", || loss(&outputs))?;
    ensure!(value.numel() == 1, "a loss must be one number, not {:?}; take its mean", value.size());
    let gradient =
        value.requires_grad().then(|| Tensor::f_run_backward(&[&value], &[&outputs], false, false)).transpose()?;
    let gradient = gradient.into_iter().flatten().find(Tensor::defined);
    let gradient = gradient.ok_or_else(|| crate::Error::invalid("the loss does not depend on the outputs"))?;
    Ok(Loss {
        value: value.f_view([])?.f_double_value(&[])? as f32,
        gradient: to_array(&gradient)?,
        errors: Vec::new(),
    })
}
