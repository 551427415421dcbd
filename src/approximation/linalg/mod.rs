//! Vector loops and matrix products on flat buffers of floats. Nothing here knows of networks.

mod floats;
pub mod matrix;
mod pool;
mod precision;
pub mod vector;

pub use self::floats::Floats;
pub use self::pool::Pool;
pub use self::precision::Precision;
