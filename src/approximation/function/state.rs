//! A network's buffers and its random stream. The initial weights are made only when something reads them, since large
//! orthogonal ones take seconds, and a dry run or a network that is about to be loaded has no use for them.

use std::sync::Arc;

use super::builder::Training;
use crate::Result;
use crate::approximation::backend::{Backend, Buffer};
use crate::approximation::plan::Plan;
use crate::random::Random;

pub(super) struct LazyState {
    pub state: State,
    /// Until the buffers are filled: what their first values follow from, besides the random stream.
    pub pending: Option<(Arc<Plan>, Training)>,
}

pub(super) struct State {
    pub backend: Box<dyn Backend>,
    pub random: Random,
}

impl LazyState {
    #[inline]
    pub fn get(&mut self) -> Result<&mut State> {
        if let Some((plan, _)) = &self.pending {
            let mut random = self.state.random.clone();
            let parameters = plan.initial_parameters(&mut random)?;
            self.start(&parameters, random)?;
        }
        Ok(&mut self.state)
    }

    /// Replaces the parameters, and those of the target if there is one.
    pub fn replace_weights(&mut self, parameters: &[f32], has_target: bool) -> Result<()> {
        let Some((plan, _)) = &self.pending else {
            self.state.backend.write(Buffer::Parameters, parameters)?;
            return if has_target { self.state.backend.move_target(1.0) } else { Ok(()) };
        };
        // Later draws are the same whether or not the initial weights were made.
        let mut random = self.state.random.clone();
        plan.skip_initial_parameters(&mut random);
        self.start(parameters, random)
    }

    #[cold]
    fn start(&mut self, parameters: &[f32], random: Random) -> Result<()> {
        let (Some((_, training)), backend) = (&self.pending, &mut self.state.backend) else { return Ok(()) };
        backend.write(Buffer::Parameters, parameters)?;
        if training.target.is_some() {
            backend.move_target(1.0)?;
        }
        if training.optimizer.initial_square() != 0.0 {
            backend.write(Buffer::MeanSquares, &vec![training.optimizer.initial_square(); parameters.len()])?;
        }
        (self.state.random, self.pending) = (random, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::approximation::{Approximation, Init, Layer, Network, Optimizer, Target};
    use crate::checkpoint::{Footprint, Scope, Snapshot};
    use crate::environments::Space;

    fn untouched(seed: u64) -> Approximation {
        let layers = [Layer::dense(5).init(Init::Orthogonal(1.0)), Layer::norm(), Layer::noisy(2, 0.5)];
        let builder = Approximation::builder(Network::new(&Space::vector(3), layers)).seed(seed);
        builder.optimizer(Optimizer::RmsPropTf, 1e-5).target(Target::copy(1)).build().unwrap()
    }

    #[test]
    fn measuring_makes_no_weights_and_counts_all_that_a_checkpoint_holds() {
        let mut f = untouched(0);
        // 54 parameters, as weights, target and two moments; 7 values of noise, twice; and the gradient's norm.
        assert_eq!(Footprint::of(&mut f).unwrap().fixed, 4 * (4 * 54 + 2 * 7 + 1));
        assert!(f.state.get_mut().pending.is_some());
    }

    #[test]
    fn loading_over_weights_that_were_never_made_gives_the_same_bits() {
        let after_loading = |is_read_first: bool| {
            let mut f = untouched(0);
            if is_read_first {
                f.parameters().unwrap();
            }
            Snapshot::within(Scope::Model, &mut untouched(1)).unwrap().restore(&mut f).unwrap();
            f.draw_noise().unwrap();
            Snapshot::of(&mut f).unwrap().checksum()
        };
        assert_eq!(after_loading(false), after_loading(true));
    }
}
