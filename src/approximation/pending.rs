//! Passes whose outputs are read later, so that an update waits for a GPU once and not once for each.

use ndarray::Array2;

use super::backend::{Outputs, Pass};
use super::remembered::RememberedPass;
use super::{Approximation, Inputs, Mode};
use crate::Result;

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
pub struct Pending(Progress);

#[derive(Clone, Debug)]
enum Progress {
    Done(Array2<f32>),
    /// With the name and the updates of its network, for an error.
    #[cfg(feature = "torch")]
    Queued(super::torch::Queued, String, u64),
}

impl Pending {
    /// Waits for all of them.
    pub fn read<const N: usize>(passes: [Self; N]) -> Result<[Array2<f32>; N]> {
        #[cfg(feature = "torch")]
        let passes = Self::fetch(passes)?;
        Ok(passes.map(|pass| match pass.0 {
            Progress::Done(outputs) => outputs,
            #[cfg(feature = "torch")]
            Progress::Queued(..) => unreachable!("it has been fetched"),
        }))
    }

    #[cfg(feature = "torch")]
    fn fetch<const N: usize>(mut passes: [Self; N]) -> Result<[Self; N]> {
        use super::function::{all_finite, not_finite};
        let queued = passes
            .iter()
            .filter_map(|pass| if let Progress::Queued(queued, ..) = &pass.0 { Some(queued) } else { None });
        let fetched = super::torch::Queued::fetch(&Vec::from_iter(queued))?;
        let waiting = passes.iter_mut().filter(|pass| matches!(pass.0, Progress::Queued(..)));
        for (pass, (outputs, gradient_norm)) in waiting.zip(fetched) {
            if let (Progress::Queued(_, name, updates), false) = (&pass.0, all_finite(&outputs)) {
                return Err(not_finite(
                    if gradient_norm.is_finite() { "an output" } else { "the gradient" },
                    name,
                    *updates,
                ));
            }
            pass.0 = Progress::Done(outputs);
        }
        Ok(passes)
    }
}

/// None of these leaves a [`memory`](Self::memory) to read.
impl Approximation {
    /// Starts a [`forward`](Self::forward).
    pub fn start_forward<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        let inputs = inputs.into();
        let previous = self.remembered.take();
        let pending = self.start(Pass::Remembered, Mode::Learning, inputs)?;
        self.remembered = Some(RememberedPass::new(inputs.observations.len(), previous));
        Ok(pending)
    }

    /// Starts a [`predict`](Self::predict).
    pub fn start_predict<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.start(Pass::Prediction, Mode::Acting, inputs.into())
    }

    /// Starts a [`target`](Self::target).
    pub fn start_target<'a>(&mut self, inputs: impl Into<Inputs<'a>>) -> Result<Pending> {
        self.start(self.target_pass(), Mode::Acting, inputs.into())
    }

    fn start(&mut self, pass: Pass, mode: Mode, inputs: Inputs) -> Result<Pending> {
        let mode = self.prepare(pass, mode, inputs)?;
        let outputs = self.state.get_mut().get()?.backend.start(pass, mode, inputs, &mut self.memory)?;
        self.sequences = 0;
        self.memory.clear();
        Ok(Pending(match outputs {
            Outputs::Done(outputs) => Progress::Done(self.checked(outputs)?),
            #[cfg(feature = "torch")]
            Outputs::Queued(queued) => Progress::Queued(queued, self.name.clone(), self.updates),
        }))
    }
}
