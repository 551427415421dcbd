use serde::{Deserialize, Serialize};

use crate::approximation::Layer;

/// The kind of an agent's recurrent layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Recurrent {
    /// None: the agent acts on each observation alone.
    #[default]
    None,
    /// Long short-term memory (Hochreiter and Schmidhuber 1997).
    Lstm,
    /// A gated recurrent unit (Cho et al. 2014).
    Gru,
}

impl Recurrent {
    /// A layer of this kind, unless that is none.
    pub fn layer(self, width: usize) -> Option<Layer> {
        match self {
            Self::None => None,
            Self::Lstm => Some(Layer::lstm(width)),
            Self::Gru => Some(Layer::gru(width)),
        }
    }

    /// The default of the setting `recurrent_width`.
    pub fn default_width() -> usize {
        64
    }
}
