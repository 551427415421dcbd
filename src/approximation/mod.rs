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

mod arithmetic;
mod backend;
mod checks;
mod cpu;
pub(crate) mod device;
mod function;
mod layers;
mod linalg;
mod optimizer;
mod plan;
mod standalone;
#[cfg(feature = "torch")]
mod torch;

pub use arithmetic::{Activation, MeanLoss, Operand, Variable};
pub(crate) use arithmetic::{Expression, Operator, Origin, Primitive, Selection, Tape, exp_of_negative, tanh};
pub use checks::{DeviceComparison, compare_with_cpu};
pub use device::{CustomTrunk, Device};
pub(crate) use device::{MAX_THREADS, available_threads};
pub use function::{
    Approximation, ApproximationBuilder, Differentiable, DifferentiableInputs, Inputs, Mode, Pending, PendingGradients,
    Target, backpropagate,
};
pub use layers::{Layer, Network, Role};
pub use linalg::Precision;
pub(crate) use linalg::vector::{all_finite, dot, row_major};
pub use optimizer::Optimizer;
pub use plan::Init;
#[cfg(feature = "cli")]
pub(crate) use standalone::not_exportable;
pub(crate) use standalone::{Buffers, Layers, Standalone};
