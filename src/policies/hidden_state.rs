use ndarray::Array2;

use super::Visit;
use crate::approximation::{Approximation, Inputs, row_major};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observations, States};
use crate::{Error, Result};

/// The memory of a network's recurrent layers, for each copy of the environment by its place in the batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct HiddenState(Vec<f32>);

impl HiddenState {
    /// A row for each of the first `copies`. One that has not yet acted has zeros.
    pub fn rows(&mut self, network: &Approximation, copies: usize) -> Result<Array2<f32>> {
        let size = copies * network.memory_size();
        self.0.resize(self.0.len().max(size), 0.0);
        Array2::from_shape_vec((copies, network.memory_size()), self.0[..size].to_vec()).map_err(Error::invalid)
    }

    /// Swaps the memories at these places with those of `other`'s first rows.
    pub fn exchange(&mut self, other: &mut Self, places: &[usize], size: usize) {
        self.0.resize(self.0.len().max(places.iter().max().map_or(0, |last| (last + 1) * size)), 0.0);
        other.0.resize(places.len() * size, 0.0);
        for (row, place) in places.iter().enumerate() {
            self.0[place * size..][..size].swap_with_slice(&mut other.0[row * size..][..size]);
        }
    }

    /// The network's outputs for `inputs`, which it is given for these states.
    pub fn predict(
        &mut self,
        network: &mut Approximation,
        (states, inputs): (&States, &Observations),
        visit: Visit,
    ) -> Result<Array2<f32>> {
        if network.memory_size() == 0 {
            return network.predict(inputs);
        }
        let (start, first) =
            (self.rows(network, states.len())?, Vec::from_iter(states.iter().map(|state| state.first)));
        let outputs = network.predict(Inputs::from(inputs).with_memory(&start, &first))?;
        if visit != Visit::Peek {
            self.0[..start.len()].copy_from_slice(&row_major(&network.memory()));
        }
        Ok(outputs)
    }
}

impl Checkpoint for HiddenState {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("values", &mut self.0)
    }
}
