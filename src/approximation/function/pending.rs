//! Passes whose outputs are read later, so that an update waits for a GPU once and not once for each.

use ndarray::Array2;

use super::derivatives::LastForward;
use super::{Approximation, Inputs, Mode};
use crate::Result;
use crate::approximation::backend::{Pass, Started};
#[cfg(feature = "torch")]
use crate::approximation::device::Queued;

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
    /// The name and the updates of its network are kept for an error.
    #[cfg(feature = "torch")]
    Queued(Queued, String, u64),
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
        use super::{all_finite, not_finite};
        let queued = passes
            .iter()
            .filter_map(|pass| if let Progress::Queued(queued, ..) = &pass.0 { Some(queued) } else { None });
        let fetched = Queued::fetch(&Vec::from_iter(queued))?;
        let waiting = passes.iter_mut().filter(|pass| matches!(pass.0, Progress::Queued(..)));
        for (pass, (outputs, gradient_norm)) in waiting.zip(fetched) {
            if let (Progress::Queued(_, name, updates), false) =
                (&pass.0, all_finite(&crate::approximation::linalg::vector::row_major(&outputs)))
            {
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
        let previous = self.last_forward.take();
        let pending = self.start(Pass::Saved(0), Mode::Learning, inputs)?;
        self.last_forward = Some(LastForward::new(inputs.observations.len(), previous));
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
        let started = self.run(pass, mode, inputs, |backend, batch| backend.start(pass, batch))?;
        self.hidden_state = Array2::zeros((0, self.memory_size()));
        Ok(Pending(match started {
            Started::Done(outputs) => Progress::Done(self.checked(pass, outputs.values)?),
            #[cfg(feature = "torch")]
            Started::Queued(queued) => Progress::Queued(queued, self.name.clone(), self.updates),
        }))
    }
}
