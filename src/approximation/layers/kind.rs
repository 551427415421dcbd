//! The kinds of layer, as data. Their serde form is the one in policy files, which leaves out what only training needs.

use serde::{Deserialize, Serialize};

use crate::approximation::arithmetic::Activation;
use crate::approximation::device::CustomTrunk;
use crate::approximation::plan::{Init, Statistic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    Dense {
        outputs: usize,
        #[serde(skip)]
        init: Option<Init>,
        #[serde(skip)]
        biases: Option<Vec<f32>>,
    },
    Convolution {
        channels: usize,
        kernel: usize,
        stride: usize,
        #[serde(default, skip_serializing_if = "is_zero")]
        padding: usize,
        #[serde(skip)]
        init: Option<Init>,
    },
    Pooling {
        takes: Statistic,
        kernel: usize,
        stride: usize,
        padding: usize,
    },
    Embedding {
        count: usize,
        width: usize,
    },
    Lstm {
        width: usize,
        #[serde(skip)]
        init: Option<Init>,
    },
    Gru {
        width: usize,
        #[serde(skip)]
        init: Option<Init>,
    },
    Norm {},
    BatchNorm {
        #[serde(skip)]
        renormalize_after: Option<usize>,
    },
    Activation {
        function: Activation,
    },
    Arithmetic {
        formula: String,
        branches: Vec<Vec<Kind>>,
    },
    Residual {
        layers: Vec<Kind>,
    },
    Concatenate {
        branches: Vec<Vec<Kind>>,
    },
    Parts {
        encoders: Vec<Encoder>,
    },
    Pool {},
    Pick {
        set: String,
        members: usize,
        width: usize,
        layers: Vec<Kind>,
        #[serde(skip)]
        init: Option<Init>,
    },
    Picked {
        set: String,
        members: usize,
        start: usize,
    },
    Dueling {
        value: Vec<Kind>,
        advantage: Vec<Kind>,
    },
    ImplicitQuantiles {
        count: usize,
        layers: Vec<Kind>,
    },
    Constant {
        outputs: usize,
        #[serde(skip)]
        initial: f32,
    },
    #[serde(skip)]
    Noisy {
        outputs: usize,
        sigma: f32,
        init: Option<Init>,
    },
    #[serde(skip)]
    Custom(CustomTrunk),
}

/// The layers of one part of a dictionary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoder {
    pub part: String,
    pub layers: Vec<Kind>,
}

fn is_zero(padding: &usize) -> bool {
    *padding == 0
}

impl Kind {
    /// Visits this layer, and then every layer within it.
    pub fn visit(&mut self, visitor: &mut impl FnMut(&mut Self)) {
        visitor(self);
        let sequences = match self {
            Self::Residual { layers } | Self::ImplicitQuantiles { layers, .. } | Self::Pick { layers, .. } => {
                vec![layers]
            }
            Self::Concatenate { branches } | Self::Arithmetic { branches, .. } => branches.iter_mut().collect(),
            Self::Parts { encoders } => encoders.iter_mut().map(|encoder| &mut encoder.layers).collect(),
            Self::Dueling { value, advantage } => vec![value, advantage],
            _ => Vec::new(),
        };
        sequences.into_iter().flatten().for_each(|child| child.visit(visitor));
    }

    /// Its choice of initial weights, if it has one to make.
    pub fn init(&mut self) -> Option<&mut Option<Init>> {
        match self {
            Self::Dense { init, .. }
            | Self::Noisy { init, .. }
            | Self::Pick { init, .. }
            | Self::Convolution { init, .. }
            | Self::Lstm { init, .. }
            | Self::Gru { init, .. } => Some(init),
            _ => None,
        }
    }
}
