//! A network's layers as a policy file holds them: without what only training needs.

use serde::{Deserialize, Serialize};

use crate::approximation::network::Kind;
use crate::approximation::{Activation, Layer, Network};
use crate::environments::Space;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layers {
    trunk: Vec<Stored>,
    heads: Vec<Vec<Stored>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Stored {
    Dense { outputs: usize },
    Convolution { channels: usize, kernel: usize, stride: usize },
    Norm,
    Activation { function: Activation },
    Dueling { value: Vec<Stored>, advantage: Vec<Stored> },
    Constant { outputs: usize },
}

impl Layers {
    pub(super) fn of(trunk: &[Layer], heads: &[Vec<Layer>]) -> Result<Self> {
        Ok(Self { trunk: stored(trunk)?, heads: heads.iter().map(|head| stored(head)).collect::<Result<_>>()? })
    }

    pub(super) fn network(&self, input: &Space) -> Network {
        self.heads.iter().map(|head| restored(head)).fold(Network::new(input, restored(&self.trunk)), Network::head)
    }
}

fn stored(layers: &[Layer]) -> Result<Vec<Stored>> {
    let store = |Layer(kind): &Layer| match *kind {
        Kind::Dense { outputs, .. } | Kind::Noisy { outputs, .. } => Ok(Stored::Dense { outputs }),
        Kind::Convolution { channels, kernel, stride, .. } => Ok(Stored::Convolution { channels, kernel, stride }),
        Kind::Norm => Ok(Stored::Norm),
        Kind::Activation(function) => Ok(Stored::Activation { function }),
        Kind::Dueling { ref value, ref advantage } => {
            Ok(Stored::Dueling { value: stored(value)?, advantage: stored(advantage)? })
        }
        Kind::Constant { outputs, .. } => Ok(Stored::Constant { outputs }),
        Kind::Custom(ref trunk) => Err(not_exportable(trunk.name())),
    };
    layers.iter().map(store).collect()
}

pub(crate) fn not_exportable(trunk: &str) -> Error {
    Error::invalid(format!(
        "the custom trunk `{trunk}` is a `tch` module, which cannot be exported; act with `Preset::test_agent`, or \
         train with `convolutions` and `hidden_layers`"
    ))
}

fn restored(layers: &[Stored]) -> Vec<Layer> {
    let restore = |layer: &Stored| match *layer {
        Stored::Dense { outputs } => Layer::dense(outputs),
        Stored::Convolution { channels, kernel, stride } => Layer::convolution(channels, kernel, stride),
        Stored::Norm => Layer::norm(),
        Stored::Activation { function } => function.into(),
        Stored::Dueling { ref value, ref advantage } => Layer::dueling(restored(value), restored(advantage)),
        Stored::Constant { outputs } => Layer::constant(outputs, 0.0),
    };
    layers.iter().map(restore).collect()
}
