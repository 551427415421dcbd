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
mod cpu;
mod device;
mod function;
mod initial;
mod network;
mod optimizer;
mod plan;

pub use backend::Inputs;
pub use builder::{ApproximationBuilder, Target};
pub use device::Device;
pub(crate) use device::{MAX_THREADS, available_threads};
pub use function::Approximation;
pub use initial::Init;
pub use network::{Activation, Layer, Network};
pub use optimizer::Optimizer;
