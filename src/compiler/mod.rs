//! Compiles an ONNX graph, for a batch of one, to loops over one buffer of floats. `autodidact-runtime` runs those, and `c` prints them.

mod array;
mod builder;
pub mod c;
mod layout;
pub mod operators;

pub use array::Array;
pub use builder::Builder;
