use ndarray::Array2;

use super::Query;
use crate::approximation::{Approximation, Inputs, row_major};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Observations;
use crate::error::ensure;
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
    pub fn step<'a>(
        &mut self,
        network: &mut Approximation,
        query: Query,
        inputs: impl Into<Inputs<'a>>,
    ) -> Result<Array2<f32>> {
        self.run(network, query, inputs.into(), |network, inputs| network.predict(inputs))
    }

    /// A [`step`](Self::step) of the trunk alone, which gives its [`features`](Approximation::features).
    pub fn features(
        &mut self,
        network: &mut Approximation,
        query: Query,
        inputs: &Observations,
    ) -> Result<Observations> {
        ensure!(
            network.memory_size() == 0 || network.has_recurrent_trunk(),
            "a network whose trunk is run alone can have no recurrent layer in its heads"
        );
        self.run(network, query, inputs.into(), |network, inputs| network.features(inputs))
    }

    /// Moves the hidden state on, for a network whose outputs are not needed now, such as a critic.
    pub fn follow(&mut self, network: &mut Approximation, query: Query) -> Result<()> {
        match (network.memory_size(), network.has_recurrent_trunk()) {
            (0, _) => Ok(()),
            (_, true) => self.features(network, query, &*query.observations()?).map(drop),
            (_, false) => self.step(network, query, &*query.observations()?).map(drop),
        }
    }

    fn run<T>(
        &mut self,
        network: &mut Approximation,
        query: Query,
        inputs: Inputs,
        pass: impl FnOnce(&mut Approximation, Inputs) -> Result<T>,
    ) -> Result<T> {
        let size = network.memory_size();
        if size == 0 {
            return pass(network, inputs);
        }
        let (environments, first): (Vec<_>, Vec<_>) = query.rows().map(|(index, state)| (index, state.first)).unzip();
        let start = self.gather(size, environments.iter().copied())?;
        let outputs = pass(network, inputs.with_memory(&start, &first))?;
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
        if archive.holds("values") { archive.vec("values", &mut self.0) } else { Ok(()) }
    }
}
