//! What stands in for the `torch` back end in a build without it.

use super::TrunkShape;
use crate::Result;
use crate::environments::Space;

/// A trunk written as a `tch` module. None can be made without the `torch` feature.
#[derive(Clone, Debug, PartialEq)]
pub struct CustomTrunk(std::convert::Infallible);

impl CustomTrunk {
    pub(crate) fn name(&self) -> &str {
        match self.0 {}
    }

    pub(crate) fn shape(&self, _: &Space) -> Result<TrunkShape> {
        match self.0 {}
    }

    pub(crate) fn initial_values(&self, _: &Space, _: u64) -> Result<Vec<f32>> {
        match self.0 {}
    }
}
