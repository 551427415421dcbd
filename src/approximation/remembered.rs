//! The one forward pass whose activations a network keeps for its derivatives.

use super::Approximation;
use crate::error::ensure;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct RememberedPass {
    rows: usize,
    has_had_gradient: bool,
    /// Whether it took the place of a pass that had been given no gradient.
    replaced_another: bool,
}

impl RememberedPass {
    /// A pass on so many rows, in place of the `previous` one.
    pub fn new(rows: usize, previous: Option<Self>) -> Self {
        Self { rows, has_had_gradient: false, replaced_another: previous.is_some_and(|pass| !pass.has_had_gradient) }
    }
}

impl Approximation {
    pub(super) fn remembered_rows(&self) -> Result<usize> {
        let missing = || Error::invalid(format!("`{}` needs a `forward` with its present weights first", self.name));
        self.remembered.map(|pass| pass.rows).ok_or_else(missing)
    }

    /// Notes a gradient of the outputs. Two gradients after two passes are one for each, which one set of activations cannot serve.
    pub(super) fn note_gradient(&mut self) -> Result<()> {
        let Some(pass) = &mut self.remembered else { return Ok(()) };
        ensure!(
            !(pass.replaced_another && pass.has_had_gradient),
            "`{}` has had two `forward` passes and then two gradients, but keeps the activations of the last pass alone; \
             follow each `forward` with its own `backward`, and use `predict` for outputs that need no gradient",
            self.name
        );
        pass.has_had_gradient = true;
        Ok(())
    }
}
