//! Layers as text: `name(argument, key=argument)`, where an argument is a number, a layer or a `[list]`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::Layer;
use super::kind::{Encoder, Kind};
use crate::approximation::arithmetic::{Activation, formula};
use crate::approximation::plan::{Init, Statistic};
use crate::error::ensure;
use crate::settings::call::{Argument, Call};
use crate::{Error, Result};

const NAMES: &str = "dense noisy convolution max_pool average_pool embedding lstm gru norm batch_norm arithmetic residual concatenate \
                     parts pool pick picked dueling implicit_quantiles constant";

impl Kind {
    /// Checks a formula, and keeps it in the one form in which it is written.
    pub fn arithmetic(given: &Call, branches: Vec<Vec<Self>>) -> Result<Self> {
        let formula = formula::record(1 + branches.len(), |inputs| formula::evaluate(given, inputs))?.to_string();
        Ok(Self::Arithmetic { formula, branches })
    }
}

impl Argument for Kind {
    fn read(mut call: Call) -> Result<Self> {
        ensure!(!call.is_list(), "`{call}` is a list, where one layer is needed");
        let name = call.name().to_owned();
        let kind = match name.as_str() {
            "dense" => Self::Dense {
                outputs: call.required("outputs")?,
                init: call.optional("init")?,
                biases: call.optional("biases")?,
            },
            "noisy" => Self::Noisy {
                outputs: call.required("outputs")?,
                sigma: call.required("sigma")?,
                init: call.optional("init")?,
            },
            "convolution" => Self::Convolution {
                channels: call.required("channels")?,
                kernel: call.required("kernel")?,
                stride: call.required("stride")?,
                padding: call.optional("padding")?.unwrap_or(0),
                init: call.optional("init")?,
            },
            "max_pool" | "average_pool" => Self::Pooling {
                takes: if name == "max_pool" { Statistic::Max } else { Statistic::Average },
                kernel: call.required("kernel")?,
                stride: call.required("stride")?,
                padding: call.optional("padding")?.unwrap_or(0),
            },
            "embedding" => Self::Embedding { count: call.required("count")?, width: call.required("width")? },
            "lstm" => Self::Lstm { width: call.required("width")?, init: call.optional("init")? },
            "gru" => Self::Gru { width: call.required("width")?, init: call.optional("init")? },
            "norm" => Self::Norm {},
            "batch_norm" => Self::BatchNorm { renormalize_after: call.optional("renormalize_after")? },
            "arithmetic" => Self::arithmetic(&call.required("formula")?, call.unnamed()?)?,
            "residual" => Self::Residual { layers: call.unnamed::<Vec<Self>>()?.concat() },
            "concatenate" => Self::Concatenate { branches: call.unnamed()? },
            "parts" => {
                let encoders = Vec::from_iter(call.named()?.into_iter().map(|(part, layers)| Encoder { part, layers }));
                let example = "parts(goal=[dense(64), relu])";
                ensure!(!encoders.is_empty(), "`parts` takes a name for each list of layers, as in `{example}`");
                Self::Parts { encoders }
            }
            "pool" => Self::Pool {},
            "pick" => {
                let (set, members) = read_members(call.required("members")?)?;
                let (width, layers) = (call.required("width")?, call.required("layers")?);
                Self::Pick { set, members, width, layers, init: call.optional("init")? }
            }
            "picked" => {
                let (set, members) = read_members(call.required("members")?)?;
                Self::Picked { set, members, start: call.required("start")? }
            }
            "dueling" => Self::Dueling { value: call.required("value")?, advantage: call.required("advantage")? },
            "implicit_quantiles" => {
                Self::ImplicitQuantiles { count: call.required("count")?, layers: call.required("layers")? }
            }
            "constant" => Self::Constant { outputs: call.required("outputs")?, initial: call.required("initial")? },
            "custom" => {
                return Err(Error::invalid(
                    "a custom trunk is code, and has no text; give it to the preset with `.trunk(role, trunk)`",
                ));
            }
            other => {
                let known = NAMES.split(' ').chain(Activation::VARIANTS.iter().copied());
                let function =
                    other.parse().map_err(|_| Error::unknown(format!("unknown layer `{other}`"), other, known))?;
                Self::Activation { function }
            }
        };
        call.finish().map(|()| kind)
    }

    fn write(&self) -> Call {
        let of_set = |set: &str, members: &usize| Call::new("").with_key(set, Some(members));
        let padded = |call: Call, padding: &usize| call.with_key("padding", (*padding > 0).then_some(padding));
        match self {
            Self::Dense { outputs, init, biases } => {
                Call::new("dense").with(outputs).with_key("init", init.as_ref()).with_key("biases", biases.as_ref())
            }
            Self::Noisy { outputs, sigma, init } => {
                Call::new("noisy").with(outputs).with(sigma).with_key("init", init.as_ref())
            }
            Self::Convolution { channels, kernel, stride, padding, init } => {
                padded(Call::new("convolution").with(channels).with(kernel).with(stride), padding)
                    .with_key("init", init.as_ref())
            }
            Self::Pooling { takes, kernel, stride, padding } => {
                let name = if *takes == Statistic::Max { "max_pool" } else { "average_pool" };
                padded(Call::new(name).with(kernel).with(stride), padding)
            }
            Self::Embedding { count, width } => Call::new("embedding").with(count).with(width),
            Self::Lstm { width, init } => Call::new("lstm").with(width).with_key("init", init.as_ref()),
            Self::Gru { width, init } => Call::new("gru").with(width).with_key("init", init.as_ref()),
            Self::Norm {} => Call::new("norm"),
            Self::BatchNorm { renormalize_after } => {
                Call::new("batch_norm").with_key("renormalize_after", renormalize_after.as_ref())
            }
            Self::Activation { function } => Call::new(function),
            Self::Arithmetic { formula, branches } => {
                Call::new("arithmetic").with(&Call::new(formula)).with_all(branches)
            }
            Self::Residual { layers } => Call::new("residual").with_all(layers),
            Self::Concatenate { branches } => Call::new("concatenate").with_all(branches),
            Self::Parts { encoders } => encoders
                .iter()
                .fold(Call::new("parts"), |call, encoder| call.with_key(&encoder.part, Some(&encoder.layers))),
            Self::Pool {} => Call::new("pool"),
            Self::Pick { set, members, width, layers, init } => {
                Call::new("pick").with(&of_set(set, members)).with(width).with(layers).with_key("init", init.as_ref())
            }
            Self::Picked { set, members, start } => Call::new("picked").with(&of_set(set, members)).with(start),
            Self::Dueling { value, advantage } => Call::new("dueling").with(value).with(advantage),
            Self::ImplicitQuantiles { count, layers } => Call::new("implicit_quantiles").with(count).with(layers),
            Self::Constant { outputs, initial } => Call::new("constant").with(outputs).with(initial),
            Self::Custom(trunk) => Call::new("custom").with(&Call::new(trunk.name())),
        }
    }
}

/// A set's name is a key, as in `[jobs=30]`, since only a key keeps its letter case and may be any text.
fn read_members(mut call: Call) -> Result<(String, usize)> {
    let mut named = call.named()?;
    ensure!(named.len() == 1, "a pick names one set with its number of members, as in `[jobs=30]`");
    call.finish().map(|()| named.remove(0))
}

impl Argument for Init {
    fn read(mut call: Call) -> Result<Self> {
        let init = match call.name() {
            "uniform" => Self::Uniform,
            "zero" => Self::Zero,
            "orthogonal" => Self::Orthogonal(call.optional("gain")?.unwrap_or(1.0)),
            _ => return Err(Error::invalid(format!("`{call}` is not `uniform`, `zero` or `orthogonal(gain)`"))),
        };
        call.finish().map(|()| init)
    }

    fn write(&self) -> Call {
        match self {
            Self::Uniform => Call::new("uniform"),
            Self::Zero => Call::new("zero"),
            Self::Orthogonal(gain) => Call::new("orthogonal").with(gain),
        }
    }
}

/// The layers as text, without their initial weights.
pub fn summary(layers: &[Kind]) -> String {
    Vec::from_iter(layers.iter().map(|kind| kind.write().without(&["init", "biases"], "parts").to_string())).join(", ")
}

impl FromStr for Layer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let start: String = text.trim().chars().take(100).collect();
        let place = format!("the layer `{start}{}`", if start.len() < text.trim().len() { "…" } else { "" });
        Call::parse(text, "layer").and_then(Kind::read).map(Self).map_err(|error| error.context(place))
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
