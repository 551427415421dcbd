//! The kinds of layer. Each has one file, with its constructor, its text, its stored form, its shapes and parameters,
//! and its [`Operation`]; and one line of the table below.

mod activation;
mod affine;
mod batch_norm;
pub mod concatenate;
mod constant;
mod convolution;
mod custom;
mod dense;
mod dueling;
mod embedding;
mod gru;
mod implicit_quantiles;
pub mod input;
mod lstm;
mod noisy;
mod norm;
mod parts;
mod pooling;
mod recurrent;
mod residual;
mod text;
mod window;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::activation::{Activation, tanh};
pub use self::custom::TrunkShape;
use self::prelude::*;
pub use self::window::Window;

/// What the file of every layer uses.
mod prelude {
    pub use std::ops::Range;

    pub use serde::{Deserialize, Serialize};

    pub(super) use super::text::Call;
    pub(super) use super::{Blueprint, Kind, Layer, ensure_width, kinds};
    pub(super) use crate::approximation::Init;
    pub(super) use crate::approximation::cpu::vector::*;
    pub(super) use crate::approximation::cpu::{
        Context, Floats, ForwardInputs, GradientOutputs, SavedActivations, Tangents, Value,
    };
    pub(super) use crate::approximation::initial::Fill;
    pub(super) use crate::approximation::plan::{Flow, Graph, Grid, Operation, Shape};
    pub(super) use crate::approximation::standalone::Export;
    #[cfg(feature = "torch")]
    pub(super) use crate::approximation::torch::TorchPass;
    pub(super) use crate::error::ensure;
    pub(super) use crate::onnx::{Attribute, Tensor};
    pub(super) use crate::{Error, Result};
}

/// How deep layers may lie within others.
pub const MAX_DEPTH: usize = 16;
const MAX_WIDTH: usize = 1 << 20;

macro_rules! table {
    ($($(#[$attribute:meta])* $variant:ident($blueprint:ty) = $($name:literal)|+,)*) => {
        /// Its serde form is the one in policy files, which leaves out what only training needs.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind", rename_all = "snake_case")]
        pub enum Kind {
            $($(#[$attribute])* $variant($blueprint),)*
        }

        impl Kind {
            pub fn blueprint(&self) -> &dyn Blueprint {
                match self { $(Self::$variant(blueprint) => blueprint,)* }
            }

            fn blueprint_mut(&mut self) -> &mut dyn Blueprint {
                match self { $(Self::$variant(blueprint) => blueprint,)* }
            }

            fn read(mut call: Call) -> Result<Self> {
                let kind = match call.name() {
                    $($($name)|+ => Self::$variant(Blueprint::read(&mut call)?),)*
                    other => return Err(Error::unknown(format!("unknown layer `{other}`"), other, [$($($name),+),*])),
                };
                call.finish().map(|()| kind)
            }
        }
    };
}

table! {
    Dense(dense::Dense) = "dense",
    #[serde(skip)] Noisy(noisy::Noisy) = "noisy",
    Convolution(convolution::Convolution) = "convolution",
    Pooling(pooling::Pooling) = "max_pool" | "average_pool",
    Embedding(embedding::Embedding) = "embedding",
    Lstm(recurrent::Recurrent<lstm::Lstm>) = "lstm",
    Gru(recurrent::Recurrent<gru::Gru>) = "gru",
    Norm(norm::Norm) = "norm",
    BatchNorm(batch_norm::BatchNorm) = "batch_norm",
    Activation(activation::Activate) = "relu" | "tanh" | "elu" | "gelu" | "silu" | "sigmoid",
    Residual(residual::Residual) = "residual",
    Concatenate(concatenate::Concatenate) = "concatenate",
    Parts(parts::Parts) = "parts",
    Dueling(dueling::Dueling) = "dueling",
    ImplicitQuantiles(implicit_quantiles::ImplicitQuantiles) = "implicit_quantiles",
    Constant(constant::Constant) = "constant",
    #[serde(skip)] Custom(custom::Custom) = "custom",
}

/// A layer as it is described, before its inputs are known.
pub trait Blueprint {
    /// Adds its parameters, whose names start with `name`, and its nodes.
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow>;

    fn read(call: &mut Call) -> Result<Self>
    where
        Self: Sized;

    fn write(&self) -> Call;

    /// The sequences of layers within it.
    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        Vec::new()
    }

    /// Its choice of initial weights, if it has one to make.
    fn init(&mut self) -> Option<&mut Option<Init>> {
        None
    }

    fn default_init(&mut self, default: Init) {
        self.init().map(|init| init.get_or_insert(default));
    }

    /// What a policy holds in its place, if not itself.
    fn for_export(&self) -> Result<Option<Kind>> {
        Ok(None)
    }
}

impl Kind {
    /// Visits it, and then every layer within it.
    pub fn visit(&mut self, visitor: &mut impl FnMut(&mut Self)) {
        visitor(self);
        self.blueprint_mut().children().into_iter().flatten().for_each(|child| child.visit(visitor));
    }
}

/// One step of a [`Network`](super::Network). Its number of inputs follows from the layers before it.
///
/// As text, which is also its serde form, a layer is written as its constructor is called.
///
/// ```
/// use autodidact::approximation::Layer;
///
/// let block = Layer::residual([Layer::relu(), Layer::convolution(16, 3, 1).padding(1)]);
/// assert_eq!("residual(relu, convolution(16, 3, 1, padding=1))".parse::<Layer>()?, block);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Layer(Kind);

impl Layer {
    /// The same dense, noisy, convolution or recurrent layer, with other initial weights. Others have none to choose.
    #[must_use]
    pub fn init(mut self, choice: Init) -> Self {
        self.0.blueprint_mut().init().map(|init| init.replace(choice));
        self
    }

    /// Gives these initial weights to this layer and to all within it, except those that have an [`init`](Self::init)
    /// of their own. A recurrent layer takes orthogonal weights at a gain of 1.
    #[must_use]
    pub fn default_init(mut self, choice: Init) -> Self {
        self.0.visit(&mut |kind| kind.blueprint_mut().default_init(choice));
        self
    }

    /// The same convolution or pooling, over an image with a border of so many cells. Other layers have no border.
    #[must_use]
    pub fn padding(mut self, cells: usize) -> Self {
        if let Kind::Convolution(convolution::Convolution { padding, .. })
        | Kind::Pooling(pooling::Pooling { padding, .. }) = &mut self.0
        {
            *padding = cells;
        }
        self
    }
}

pub fn kinds(layers: impl IntoIterator<Item = Layer>) -> Vec<Kind> {
    layers.into_iter().map(|layer| layer.0).collect()
}

/// The layers as text, without their initial weights.
pub fn summary(layers: &[Kind]) -> String {
    let text = |kind: &Kind| kind.blueprint().write().without(&["init", "biases"]).to_string();
    Vec::from_iter(layers.iter().map(text)).join(", ")
}

fn ensure_width(width: usize) -> Result<()> {
    crate::ensure_within("the size of a layer", width, 1..=MAX_WIDTH)
}

impl FromStr for Layer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let start: String = text.trim().chars().take(100).collect();
        let place = format!("the layer `{start}{}`", if start.len() < text.trim().len() { "…" } else { "" });
        text.parse().and_then(text::Argument::read).map(Self).map_err(|error| error.context(place))
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.blueprint().write().fmt(formatter)
    }
}

impl Serialize for Layer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Layer {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
