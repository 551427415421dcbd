//! Neural networks: described as data, and run and trained by an [`Approximation`] on any [`Device`].
//!
//! ```
//! use autodidact::approximation::{Approximation, Layer, Network};
//! use autodidact::environments::{Observations, Space};
//! use autodidact::ndarray::array;
//!
//! let network = Network::new(&Space::vector(1), [Layer::dense(16), Layer::tanh(), Layer::dense(1)]);
//! let mut f = Approximation::builder(network).learning_rate(0.01).build()?;
//! let (inputs, targets) = (Observations::from(&array![[-1.0], [1.0]]), array![[3.0], [-2.0]]);
//! for _ in 0..500 {
//!     let errors = f.forward(&inputs)? - &targets;
//!     f.backward(&errors)?;
//!     f.step()?;
//! }
//! assert!((f.predict(&inputs)? - &targets).iter().all(|error| error.abs() < 0.01));
//! # Ok::<(), autodidact::Error>(())
//! ```

mod backend;
mod builder;
mod comparison;
mod cpu;
#[cfg(test)]
mod derivative_tests;
mod device;
mod function;
mod initial;
mod layers;
mod memory;
mod network;
mod optimizer;
mod pending;
mod plan;
mod precision;
mod remembered;
mod samples;
mod saving;
mod standalone;
mod state;
#[cfg(feature = "torch")]
pub(crate) mod torch;
#[cfg(not(feature = "torch"))]
mod without_torch;

pub(crate) use backend::row_major;
pub use backend::{Inputs, Mode};
pub use builder::{ApproximationBuilder, Target};
pub use comparison::{DeviceComparison, compare_with_cpu};
pub use device::Device;
pub(crate) use device::{MAX_THREADS, available_threads};
pub use function::Approximation;
pub use initial::Init;
pub(crate) use layers::tanh;
pub use layers::{Activation, Layer};
pub use network::{Network, Role};
pub use optimizer::Optimizer;
pub use pending::Pending;
pub use precision::Precision;
#[cfg(feature = "cli")]
pub(crate) use standalone::not_exportable;
pub(crate) use standalone::{Layers, Standalone, Tape};
#[cfg(feature = "torch")]
pub use torch::CustomTrunk;
#[cfg(not(feature = "torch"))]
pub use without_torch::CustomTrunk;
