use ndarray::Array2;
use tch::Tensor;

use super::Loss;
use crate::approximation::device::runtime::{download, initialise, upload, without_panic};
use crate::approximation::row_major;
use crate::error::ensure;
use crate::{Error, Result};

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
    let shape = outputs.dim();
    let outputs = upload(&row_major(outputs), outputs.shape(), tch::Device::Cpu)?.f_set_requires_grad(true)?;
    let value = without_panic("the loss", || loss(&outputs))?;
    ensure!(value.numel() == 1, "a loss must be one number, not {:?}; take its mean", value.size());
    let gradient =
        value.requires_grad().then(|| Tensor::f_run_backward(&[&value], &[&outputs], false, false)).transpose()?;
    let gradient = gradient.into_iter().flatten().find(Tensor::defined);
    let gradient = gradient.ok_or_else(|| Error::invalid("the loss does not depend on the outputs"))?;
    let value = value.f_view([])?.f_double_value(&[])? as f32;
    Ok(Loss::new(value, Array2::from_shape_vec(shape, download(&gradient)?).map_err(Error::invalid)?))
}
