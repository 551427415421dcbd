//! Passes whose outputs are read later, so that an update waits for a GPU once and not once for each.

use ndarray::Array2;

use super::{Approximation, Inputs, Mode};
use crate::Result;
use crate::approximation::backend::Pass;

/// The outputs of a pass that a GPU may still be working on. Several are [read](Self::read) with one wait.
///
/// ```
/// use autodidact::approximation::{Approximation, Layer, Network, Pending};
/// use autodidact::environments::{Observations, Space};
/// use autodidact::ndarray::array;
///
/// let mut q = Approximation::builder(Network::new(&Space::vector(1), [Layer::dense(2)])).build()?;
/// let [states, next_states] = [array![[0.0]], array![[1.0]]].map(|rows| Observations::from(&rows));
/// let [values, next_values] = Pending::read([q.start_forward(&states)?, q.start_target(&next_states)?])?;
/// assert_eq!([values, next_values], [q.predict(&states)?, q.predict(&next_states)?]);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pending {
    outputs: Array2<f32>,
    #[cfg(feature = "torch")]
    queued: Option<Queued>,
}

/// The queued tensors of a pass, and the name and the updates of its network, for an error.
#[cfg(feature = "torch")]
#[derive(Debug)]
struct Queued([tch::Tensor; 2], String, u64);

#[cfg(feature = "torch")]
impl Clone for Queued {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(tch::Tensor::shallow_clone), self.1.clone(), self.2)
    }
}

impl Pending {
    /// Waits for all of them.
    pub fn read<const N: usize>(passes: [Self; N]) -> Result<[Array2<f32>; N]> {
        #[cfg(feature = "torch")]
        let passes = Self::fetch(passes)?;
        Ok(passes.map(|pass| pass.outputs))
    }

    #[cfg(feature = "torch")]
    fn fetch<const N: usize>(mut passes: [Self; N]) -> Result<[Self; N]> {
        let tensors = Vec::from_iter(passes.iter().flat_map(|pass| &pass.queued).flat_map(|queued| &queued.0));
        let mut found = crate::approximation::device::runtime::download_all(&tensors)?.into_iter();
        for pass in &mut passes {
            let Some(Queued(_, name, updates)) = pass.queued.take() else { continue };
            let [values, norm] = [(); 2].map(|()| found.next().unwrap_or_default());
            if !super::all_finite(&values) {
                let what = if norm[0].is_finite() { "an output" } else { "the gradient" };
                return Err(super::not_finite(what, &name, updates));
            }
            pass.outputs = super::to_array(values, pass.outputs.ncols())?;
        }
        Ok(passes)
    }
}

/// None of these leaves a [`memory`](Self::memory) to read.
impl Approximation {
    /// Starts a [`forward`](Self::forward).
    pub fn start_forward<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.saving(inputs.into(), |network, inputs| network.start(Pass::Saved(0), Mode::Learning, inputs))
    }

    /// Starts a [`predict`](Self::predict).
    pub fn start_predict<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.start(Pass::Prediction, Mode::Acting, inputs.into())
    }

    /// Starts a [`target`](Self::target).
    pub fn start_target<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.start_target_as(Mode::Acting, inputs)
    }

    /// Starts a [`target`](Self::target) in either mode. In [`Mode::Learning`] the target's batch norm uses the batch's statistics.
    pub fn start_target_as<'a>(&mut self, mode: Mode, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.start(self.target_pass(), mode, inputs.into())
    }

    fn start(&mut self, pass: Pass, mode: Mode, inputs: Inputs) -> Result<Pending> {
        let outputs = self.run(pass, mode, inputs, false)?;
        self.hidden_state = Array2::zeros((0, self.memory_size()));
        Ok(Pending {
            outputs: self.checked(pass, outputs.values)?,
            #[cfg(feature = "torch")]
            queued: outputs.queued.map(|tensors| Queued(tensors, self.name.clone(), self.updates)),
        })
    }
}
