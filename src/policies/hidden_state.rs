use ndarray::Array2;

use super::Query;
use crate::approximation::{Approximation, Inputs, row_major};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Observations;
use crate::{Error, Result};

/// The hidden state of one recurrent network in each parallel environment. It is zeroed at an episode's first state.
///
/// ```
/// use autodidact::approximation::{Approximation, Layer, Network};
/// use autodidact::environments::{Observations, Space, State};
/// use autodidact::policies::{HiddenState, Query};
///
/// let mut network = Approximation::builder(Network::new(&Space::vector(1), [Layer::gru(8), Layer::dense(2)])).build()?;
/// let (mut hidden_state, first, later) = (HiddenState::default(), [State::first([1.0])], [State::running([1.0], 0.0)]);
/// let mut step = |query: Query| hidden_state.step(&mut network, query, &Observations::of(query.states())?);
///
/// let (start, peeked) = (step(Query::act(&first))?, step(Query::peek(&later))?);
/// assert_ne!(peeked, start);
/// assert_eq!(step(Query::act(&later))?, peeked);
/// assert_eq!(step(Query::act(&first))?, start);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct HiddenState(Vec<f32>);

impl HiddenState {
    /// A row for each of the first `environments`, for a rollout or a replay buffer to store. One that has not acted has zeros.
    pub fn rows(&mut self, network: &Approximation, environments: usize) -> Result<Array2<f32>> {
        self.gather(network.memory_size(), 0..environments)
    }

    /// The network's outputs for `inputs`, which has a row for each state of the query. The hidden state moves on unless the
    /// query is a peek. A network without recurrent layers just predicts.
    pub fn step(&mut self, network: &mut Approximation, query: Query, inputs: &Observations) -> Result<Array2<f32>> {
        let size = network.memory_size();
        if size == 0 {
            return network.predict(inputs);
        }
        let (environments, first): (Vec<_>, Vec<_>) = query.rows().map(|(index, state)| (index, state.first)).unzip();
        let start = self.gather(size, environments.iter().copied())?;
        let outputs = network.predict(Inputs::from(inputs).with_memory(&start, &first))?;
        if !query.is_peek() {
            for (environment, next) in environments.iter().zip(row_major(&network.memory()).chunks_exact(size)) {
                self.0[environment * size..][..size].copy_from_slice(next);
            }
        }
        Ok(outputs)
    }

    fn gather(&mut self, size: usize, environments: impl ExactSizeIterator<Item = usize>) -> Result<Array2<f32>> {
        let (shape, mut rows) = ((environments.len(), size), Vec::with_capacity(environments.len() * size));
        for environment in environments {
            self.0.resize(self.0.len().max((environment + 1) * size), 0.0);
            rows.extend_from_slice(&self.0[environment * size..][..size]);
        }
        Array2::from_shape_vec(shape, rows).map_err(Error::invalid)
    }
}

impl Checkpoint for HiddenState {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("values", &mut self.0)
    }
}
