//! libtorch itself: its devices, its threads and its errors, and moving values to and from it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use ndarray::Array2;
use tch::{Kind, Tensor};

use crate::approximation::Device;
use crate::error::panic_message;
use crate::{Error, ErrorKind, Result};

/// libtorch's CUDA half registers itself when it is loaded, but linkers drop it, since no symbol of it is used.
/// Link flags do not reach a dependent crate, so it is loaded here. It lies beside the CPU half, and the same search
/// finds it. libtorch looks for it only once, so this must come before any other call.
static CUDA_LIBRARY: LazyLock<Result<libloading::Library, String>> = LazyLock::new(|| {
    #[allow(unsafe_code)]
    // SAFETY: its initialisers only register kernels with the libtorch that is loaded, and it is never unloaded.
    let library = unsafe { libloading::Library::new(libloading::library_filename("torch_cuda")) };
    library.map_err(|cause| cause.to_string())
});

pub(crate) fn initialise() {
    LazyLock::force(&CUDA_LIBRARY);
}

/// libtorch's name for a device, once a tensor has been made on it.
pub(crate) fn open(device: Device) -> Result<tch::Device> {
    let unavailable = |cause: String| Error::new(ErrorKind::Unavailable, cause);
    let device = match (device, &*CUDA_LIBRARY) {
        (Device::Cuda(_), Err(cause)) => {
            return Err(unavailable(format!(
                "this libtorch has no CUDA ({cause}); point LIBTORCH at one that has, and rebuild"
            )));
        }
        // libtorch keeps the index in a signed byte, so a larger one would wrap round to another device.
        (Device::Cuda(128..), _) => return Err(unavailable("libtorch numbers at most 128 devices".to_owned())),
        (Device::Cuda(index), _) => tch::Device::Cuda(index),
        (Device::Mps, _) if !tch::utils::has_mps() => {
            return Err(unavailable("it needs macOS and an Apple GPU".to_owned()));
        }
        (Device::Mps, _) => tch::Device::Mps,
        _ => tch::Device::Cpu,
    };
    let _ = Tensor::f_zeros([1], (Kind::Float, device)).map_err(|cause| unavailable(Error::from(cause).to_string()))?;
    Ok(device)
}

/// The setting belongs to the calling thread. Changing it empties some of libtorch's caches.
pub(super) fn use_threads(threads: usize) {
    if tch::get_num_threads() != threads as i32 {
        tch::set_num_threads(threads as i32);
    }
}

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        let text = if let tch::TchError::Torch(text) = error { text } else { error.to_string() };
        Self::new(ErrorKind::Device, format!("libtorch: {}", first_line(&text)))
    }
}

/// A C++ stack trace follows libtorch's messages.
fn first_line(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or_default().split("\\n").next().unwrap_or_default()
}

/// Runs a user's `tch` code, whose plain calls panic on any error of libtorch's.
pub(crate) fn without_panic<T>(what: &str, call: impl FnOnce() -> T) -> Result<T> {
    let failed = |payload: Box<_>| {
        Error::new(ErrorKind::Device, format!("{what} failed: {}", first_line(panic_message(&*payload))))
    };
    catch_unwind(AssertUnwindSafe(call)).map_err(failed)
}

pub(super) fn dimensions(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

pub(super) fn upload<T: tch::kind::Element>(values: &[T], shape: &[usize], device: tch::Device) -> Result<Tensor> {
    let tensor = Tensor::f_from_slice(values)?.f_view(dimensions(shape).as_slice())?;
    // CUDA stages ordinary memory before it returns, so the copy need not wait for the kernels before it.
    Ok(tensor.f_to_device_(device, T::KIND, device.is_cuda(), false)?)
}

pub(crate) fn upload_array(array: &Array2<f32>, device: tch::Device) -> Result<Tensor> {
    upload(&array.iter().copied().collect::<Vec<_>>(), array.shape(), device)
}

pub(super) fn download(tensor: &Tensor) -> Result<Vec<f32>> {
    let mut values = vec![0.0; tensor.numel()];
    tensor.f_detach()?.f_to_kind(Kind::Float)?.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

pub(crate) fn to_array(tensor: &Tensor) -> Result<Array2<f32>> {
    let (rows, columns) = tensor.size2()?;
    Array2::from_shape_vec((rows as usize, columns as usize), download(tensor)?).map_err(Error::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_is_an_error_of_one_line() {
        let error =
            Error::from(Tensor::f_zeros([1 << 50], (Kind::Float, open(Device::TorchCpu).unwrap())).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Device);
        assert!(error.to_string().contains("allocate memory") && !error.to_string().contains('\n'), "{error}");
    }
}
