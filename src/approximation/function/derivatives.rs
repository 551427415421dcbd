//! The derivatives of a forward pass whose activations have been saved.

use ndarray::{Array2, ArrayView2, s};

use super::{Approximation, Inputs, all_finite, to_array};
use crate::approximation::backend::Backward;
use crate::approximation::linalg::vector::row_major;
use crate::approximation::plan::ACTIONS;
use crate::error::ensure;
use crate::{Error, Result};

/// No update adds up so many backward passes.
const MOST_UNUSED_GRADIENTS: u64 = 1000;

/// The last [`Approximation::forward`], whose activations are in slot 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastForward {
    rows: usize,
    has_had_gradient: bool,
    /// Whether it took the place of a pass that had been given no gradient.
    replaced_another: bool,
}

/// An input whose gradient is wanted.
pub(super) struct WantedGradient {
    shape: (usize, usize),
    readers: Vec<(usize, std::ops::Range<usize>)>,
}

impl Approximation {
    /// Adds to the parameters' gradients, given a loss's gradient with respect to the last `forward`'s outputs.
    pub fn backward(&mut self, output_gradient: &Array2<f32>) -> Result<()> {
        self.note_gradient(output_gradient)?;
        self.backward_from(0, [&row_major(output_gradient), &[]], true, &[]).map(drop)
    }

    /// The gradient with respect to the last `forward`'s actions, or to its observations if the network takes no
    /// actions. The parameters' gradients are left as they are.
    pub fn input_gradient(&mut self, output_gradient: &Array2<f32>) -> Result<Array2<f32>> {
        self.note_gradient(output_gradient)?;
        let wanted = self.wanted_gradient(self.plan.input(ACTIONS), output_gradient.nrows())?;
        Ok(self.backward_from(0, [&row_major(output_gradient), &[]], false, &[wanted])?.remove(0))
    }

    /// The rate at which the last `forward`'s outputs change as the parameters move in `direction`.
    pub fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Array2<f32>> {
        self.last_forward()?;
        self.check_flat(direction)?;
        to_array(self.backend()?.jacobian_vector_product(direction)?, self.outputs())
    }

    /// Makes a pass that saves its activations in slot 0, and notes it as the last `forward`.
    pub(super) fn saving<T>(&mut self, inputs: Inputs, pass: impl FnOnce(&mut Self, Inputs) -> Result<T>) -> Result<T> {
        let replaced_another = self.last_forward.take().is_some_and(|previous| !previous.has_had_gradient);
        let outputs = pass(self, inputs)?;
        self.last_forward = Some(LastForward { rows: inputs.output_rows(), has_had_gradient: false, replaced_another });
        Ok(outputs)
    }

    /// Asks for the gradient of so many rows of a named input, or of the observations.
    pub(super) fn wanted_gradient(&self, input: Option<usize>, rows: usize) -> Result<WantedGradient> {
        let (space, named) = (&self.plan.observation_space, input.map(|index| &self.plan.inputs[index]));
        let readers = self.plan.readers(input).ok_or_else(|| {
            let what = named.map_or_else(|| space.to_string(), |input| format!("its {}", input.name));
            Error::invalid(format!("`{}` gives gradients for actions and for vectors, not for {what}", self.name))
        })?;
        Ok(WantedGradient { shape: (rows, named.map_or(space.size(), |input| input.width)), readers })
    }

    /// Takes the gradients of a saved pass's outputs and of its hidden states back through it, and returns those that are wanted.
    pub(super) fn backward_from(
        &mut self,
        slot: usize,
        [outputs, hidden_state]: [&[f32]; 2],
        parameters: bool,
        wanted: &[WantedGradient],
    ) -> Result<Vec<Array2<f32>>> {
        self.check_has_gradients()?;
        if !all_finite(outputs) || !all_finite(hidden_state) {
            return Err(self.not_finite("the loss"));
        }
        self.unused_gradients += u64::from(parameters);
        if parameters && self.unused_gradients == MOST_UNUSED_GRADIENTS {
            self.warn_once(&format!("has had {MOST_UNUSED_GRADIENTS} gradients and no `step`, so it learns nothing; if it should not, apply it `frozen`"));
        }
        let readers = Vec::from_iter(wanted.iter().flat_map(|input| &input.readers).map(|&(node, _)| node));
        let request = Backward { slot, outputs, hidden_state, parameters, readers: &readers };
        let mut found = self.backend()?.backward(request)?.into_iter();
        let sum = |WantedGradient { shape, readers }: &WantedGradient| {
            let mut sum = Array2::zeros(*shape);
            for ((_, columns), part) in readers.iter().zip(&mut found).filter(|(_, part)| !part.is_empty()) {
                let part = ArrayView2::from_shape((shape.0, columns.len()), &part).map_err(Error::invalid)?;
                sum.slice_mut(s![.., columns.clone()]).scaled_add(1.0, &part);
            }
            Ok(sum)
        };
        wanted.iter().map(sum).collect()
    }

    fn last_forward(&self) -> Result<LastForward> {
        let cause =
            "needs a `forward` with its present weights first; a `step` or a `backpropagate` forgets the last one";
        self.last_forward.ok_or_else(|| Error::invalid(format!("`{}` {cause}", self.name)))
    }

    /// Checks a gradient of the outputs. Two gradients after two passes are one for each, which one set of activations cannot serve.
    fn note_gradient(&mut self, gradient: &Array2<f32>) -> Result<()> {
        let (pass, name) = (self.last_forward()?, &self.name);
        let (needed, given) = ((pass.rows, self.outputs()), gradient.dim());
        ensure!(given == needed, "the outputs of `{name}` are {needed:?}, but their gradient is {given:?}");
        ensure!(
            !(pass.replaced_another && pass.has_had_gradient),
            "`{name}` has had two `forward` passes and then two gradients, but keeps the activations of the last pass alone; \
             follow each `forward` with its own `backward`, and use `predict` for outputs that need no gradient, or write the \
             loss with `losses::backpropagate`"
        );
        self.last_forward = Some(LastForward { has_had_gradient: true, ..pass });
        Ok(())
    }
}
