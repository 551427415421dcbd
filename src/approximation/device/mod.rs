//! Where networks run, and what talks to libtorch apart from any network.

#[cfg(feature = "torch")]
pub mod runtime;
#[cfg(feature = "torch")]
pub mod stream;
#[cfg(feature = "torch")]
mod trunk;
#[cfg(not(feature = "torch"))]
#[path = "without_torch.rs"]
mod trunk;

use std::str::FromStr;
use std::sync::Once;

pub use self::trunk::CustomTrunk;
use super::linalg::{Precision, matrix::has_bfloat16};
use crate::error::say;
use crate::{Error, Result};

pub(crate) const MAX_THREADS: usize = 1024;

/// The threads to use unless told. A minibatch of 32 images gives each of eight threads the fewest that are worth sharing out.
pub(crate) fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

/// What a custom trunk gives, and the name and shape of each of its variables.
pub struct TrunkShape {
    pub features: usize,
    pub arrays: Vec<(String, Vec<usize>)>,
}

/// Where networks run. What is saved on one device loads on any other.
///
/// Losses are computed on the host, so each read of a network's outputs waits for a GPU. A step of acting waits once, or twice with a
/// recurrent critic of its own. A gradient step of a Q-learner, `ppo` or `a2c` waits once, and an update of `ddpg`, `td3` or `sac` up to
/// five times, since actions are drawn on the host. libtorch's errors, such as running out of memory, are errors of kind `Device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum Device {
    /// `cpu`: our own kernels, in pure Rust. For small networks this is the fastest choice.
    #[default]
    #[display("cpu")]
    Cpu,
    /// `torch-cpu`: libtorch, on the CPU.
    #[display("torch-cpu")]
    TorchCpu,
    /// `cuda` or `cuda:N`: libtorch, on an NVIDIA GPU.
    #[display("cuda:{_0}")]
    Cuda(usize),
    /// `mps`: libtorch, on an Apple GPU. MPS is not thread-safe, so networks on it take turns, and your own `tch` calls on it must not
    /// overlap with theirs.
    #[display("mps")]
    Mps,
    /// `auto`: a GPU if there is one, and otherwise `cpu`, with the reason on standard error.
    #[display("auto")]
    Auto,
}

impl Device {
    /// The device that [`Auto`](Self::Auto) stands for here. Any other device stands for itself, and if it cannot
    /// be used, the error says why: a named device never falls back to another.
    pub fn resolve(self) -> Result<Self> {
        let unusable = |error: Error| error.context(format!("the device `{self}` cannot be used"));
        match self {
            Self::Cpu => Ok(self),
            Self::Auto => Ok(Self::first_gpu().unwrap_or_else(|causes| {
                static ONCE: Once = Once::new();
                ONCE.call_once(|| say(format!("note: `auto` takes the CPU, since {causes}")));
                Self::Cpu
            })),
            _ => self.probe().map(|()| self).map_err(unusable),
        }
    }

    /// The precision that this device, which has been resolved, uses when it is asked for `wanted`.
    pub(crate) fn precision(self, wanted: Precision) -> Precision {
        let lack = match self {
            _ if wanted == Precision::F32 => return wanted,
            Self::Cuda(_) => return wanted,
            Self::Mps => "it is not supported on `mps`",
            _ if has_bfloat16() => return wanted,
            _ => "this CPU lacks AVX-512 BF16",
        };
        static ONCE: Once = Once::new();
        ONCE.call_once(|| say(format!("note: 32-bit floats are used in place of `bf16`, since {lack}")));
        Precision::F32
    }

    /// The GPU that `auto` takes, or why there is none. A system can have only one of the two kinds.
    pub(crate) fn first_gpu() -> Result<Self> {
        if cfg!(target_os = "macos") { Self::Mps } else { Self::Cuda(0) }.resolve()
    }

    /// How many CUDA devices there are to use. Asking claims no memory on any of them.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) fn gpu_count() -> usize {
        #[cfg(feature = "torch")]
        return runtime::gpu_count();
        #[cfg(not(feature = "torch"))]
        0
    }

    fn probe(self) -> Result<()> {
        #[cfg(feature = "torch")]
        return runtime::open(self).map(drop);
        #[cfg(not(feature = "torch"))]
        Err(crate::features::TORCH.missing("it"))
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase().replace('_', "-");
        let numbered = name.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda);
        let named =
            [Self::Cpu, Self::TorchCpu, Self::Mps, Self::Auto].into_iter().find(|device| device.to_string() == name);
        numbered.or(named).or((name == "cuda").then_some(Self::Cuda(0))).ok_or_else(|| {
            let likely = if name == "gpu" { "cuda" } else { &name };
            Error::unknown(format!("unknown device `{text}`"), likely, ["cpu", "torch-cpu", "cuda", "mps", "auto"])
        })
    }
}
