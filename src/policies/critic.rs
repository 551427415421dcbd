//! What a trained agent expects, in the units that it learned in.

use ndarray::{Array2, s};

use super::{HiddenState, Visit};
use crate::Result;
use crate::approximation::Approximation;
use crate::environments::{Observations, States};

/// Where an actor's values come from, if its own outputs are not values.
#[derive(Debug, Default)]
pub(super) enum Critic {
    #[default]
    None,
    /// The acting network's last output is the state's value.
    LastOutput,
    Network(Box<Approximation>, HiddenState),
}

impl Critic {
    pub fn of(network: &Approximation) -> Result<Self> {
        Ok(Self::Network(network.frozen()?.into(), HiddenState::default()))
    }

    pub fn try_clone(&self) -> Result<Self> {
        match self {
            Self::None => Ok(Self::None),
            Self::LastOutput => Ok(Self::LastOutput),
            Self::Network(network, _) => Self::of(network),
        }
    }

    #[cfg(all(feature = "cli", unix))]
    pub fn hidden_state(&mut self) -> Option<&mut HiddenState> {
        if let Self::Network(_, hidden) = self { Some(hidden) } else { None }
    }

    pub fn takes_actions(&self) -> bool {
        matches!(self, Self::Network(network, _) if network.takes_actions())
    }

    /// A recurrent critic must see every state that is acted on.
    pub fn follow(&mut self, states: &States) -> Result<()> {
        match self {
            Self::Network(network, hidden) if network.memory_size() > 0 => {
                hidden.predict(network, (states, &Observations::of(states)?), Visit::Testing).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The outputs of its network's first head, if it has a network.
    pub fn judge(&mut self, states: &States, actions: Option<&Array2<f32>>) -> Result<Option<Array2<f32>>> {
        let Self::Network(network, hidden) = self else { return Ok(None) };
        let observations = Observations::of(states)?;
        let outputs = match actions {
            Some(actions) => network.predict((&observations, actions)),
            None => hidden.predict(network, (states, &observations), Visit::Peek),
        }?;
        Ok(Some(outputs.slice_move(s![.., ..network.first_head_width()])))
    }
}
