//! libtorch itself: its devices, its threads and its errors, and moving values to and from it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};

use tch::{Kind, Tensor};

use super::Device;
use crate::error::panic_message;
use crate::{Error, ErrorKind, Result};

/// libtorch's CUDA half registers itself when it is loaded, but linkers drop it, since no symbol of it is used.
/// Link flags do not reach a dependent crate, so it is loaded here. It lies beside the CPU half, and the same search
/// finds it. libtorch looks for it only once, so this must come before any other call.
static CUDA_LIBRARY: LazyLock<Result<libloading::Library, String>> =
    LazyLock::new(|| load(libloading::library_filename("torch_cuda").as_ref()));

/// Some kernels are compiled as they are needed, by NVRTC. cuDNN opens that, and that its built-ins, by name alone, and
/// neither knows the wheel's folders. So they are loaded first, as `import torch` does.
static RUNTIME_COMPILER: LazyLock<Vec<libloading::Library>> = LazyLock::new(|| {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let runtime = maps.lines().filter(|line| line.contains("/libcudart")).find_map(|line| line.get(line.find('/')?..));
    // They lie beside CUDA's runtime, except in the wheels for CUDA 12.
    let beside = runtime.and_then(|path| Path::new(path).parent()).into_iter();
    let folders = beside.flat_map(|folder| [folder.to_owned(), folder.join("../../cuda_nvrtc/lib")]);
    let files = folders.flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let is_wanted = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libnvrtc.so.") || name.starts_with("libnvrtc-builtins.so.")
    };
    files.filter(is_wanted).flat_map(|path| load(&path)).collect()
});

/// By default cuDNN rounds the factors of a convolution to TF32's ten bits, and may sum them in an order that varies from run
/// to run. That is turned off once, so a program that wants it can turn it on again.
static HAS_EXACT_KERNELS: LazyLock<bool> = LazyLock::new(|| autodidact_choose_exact_kernels());

#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn autodidact_choose_exact_kernels() -> bool;
}

#[allow(unsafe_code)]
fn load(library: &Path) -> Result<libloading::Library, String> {
    // SAFETY: these libraries come with the libtorch that is loaded, and their initialisers only register kernels with
    // it. They are kept in statics, so they are never unloaded.
    unsafe { libloading::Library::new(library) }.map_err(|cause| cause.to_string())
}

pub fn initialise() {
    LazyLock::force(&CUDA_LIBRARY);
}

/// The CUDA devices that the driver offers. Counting them claims no memory on any.
pub fn gpu_count() -> usize {
    if CUDA_LIBRARY.is_ok() { without_panic("CUDA", tch::Cuda::device_count).unwrap_or(0) as usize } else { 0 }
}

/// libtorch's name for a device, once a kernel has run on it.
pub fn open(device: Device) -> Result<tch::Device> {
    let unavailable = |cause: &str| Err(Error::new(ErrorKind::Unavailable, cause));
    let device = match (device, &*CUDA_LIBRARY) {
        (Device::Cuda(_), Err(cause)) => {
            return unavailable(&format!(
                "this libtorch has no CUDA ({cause}); point LIBTORCH at one that has, and rebuild"
            ));
        }
        // libtorch keeps the index in a signed byte, so a larger one would wrap round to another device.
        (Device::Cuda(128..), _) => return unavailable("libtorch numbers at most 128 devices"),
        (Device::Cuda(index), _) => tch::Device::Cuda(index),
        (Device::Mps, _) if !tch::utils::has_mps() => return unavailable("it needs macOS and an Apple GPU"),
        (Device::Mps, _) => tch::Device::Mps,
        _ => tch::Device::Cpu,
    };
    if device.is_cuda() {
        LazyLock::force(&RUNTIME_COMPILER);
        if !*HAS_EXACT_KERNELS {
            return unavailable("libtorch has refused to use deterministic kernels");
        }
    }
    let _turn = (device == tch::Device::Mps).then(lock_mps);
    // Zeros alone are made without a kernel, and so even on a GPU that this libtorch has none for.
    let sum = Tensor::f_zeros([1], (Kind::Float, device)).and_then(|zero| zero.f_add_scalar(1.0)?.f_double_value(&[0]));
    sum.map(|_| device).or_else(|cause| unavailable(&with_requirements(Error::from(cause).to_string())))
}

fn with_requirements(cause: String) -> String {
    let needs =
        "PyPI's PyTorch 2.11 needs NVIDIA's driver 580 or later, and compute capability 7.5 or more (not a V100)";
    if cause.contains("driver") || cause.contains("no kernel image") { format!("{cause} ({needs})") } else { cause }
}

/// The setting belongs to the calling thread. Changing it empties some of libtorch's caches.
pub fn use_threads(threads: usize) {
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
pub fn without_panic<T>(what: &str, call: impl FnOnce() -> T) -> Result<T> {
    let failed = |payload: Box<_>| {
        Error::new(ErrorKind::Device, format!("{what} failed: {}", first_line(panic_message(&*payload))))
    };
    catch_unwind(AssertUnwindSafe(call)).map_err(failed)
}

/// MPS has one command stream for the whole process, and two threads that use it at once crash it.
pub fn lock_mps() -> MutexGuard<'static, ()> {
    static MPS: Mutex<()> = Mutex::new(());
    crate::threads::lock(&MPS)
}

pub fn dimensions(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

pub fn upload<T: tch::kind::Element>(values: &[T], shape: &[usize], device: tch::Device) -> Result<Tensor> {
    let tensor = Tensor::f_from_slice(values)?.f_view(dimensions(shape).as_slice())?;
    // CUDA stages ordinary memory before it returns, so the copy need not wait for the kernels before it.
    Ok(tensor.f_to_device_(device, T::KIND, device.is_cuda(), false)?)
}

#[cfg(test)]
thread_local! {
    /// The times that this thread has waited for a device.
    pub(crate) static READS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub fn download(tensor: &Tensor) -> Result<Vec<f32>> {
    #[cfg(test)]
    READS.set(READS.get() + 1);
    let mut values = vec![0.0; tensor.numel()];
    tensor.f_detach()?.f_to_kind(Kind::Float)?.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

/// The values of each, with one wait.
pub fn download_all(tensors: &[&Tensor]) -> Result<Vec<Vec<f32>>> {
    let [first, _, ..] = tensors else { return tensors.iter().copied().map(download).collect() };
    let flat = |tensor: &&Tensor| tensor.f_detach()?.f_to_device(first.device())?.f_reshape([-1]);
    let mut values =
        download(&Tensor::f_cat(&tensors.iter().map(flat).collect::<Result<Vec<_>, _>>()?, 0)?)?.into_iter();
    Ok(tensors.iter().map(|tensor| values.by_ref().take(tensor.numel()).collect()).collect())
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
