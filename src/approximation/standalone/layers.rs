//! A network's layers as a policy file holds them: without what only training needs.

use serde::{Deserialize, Serialize};

use crate::approximation::layers::{Kind, Network};
use crate::environments::Space;
use crate::host::by_interface;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layers {
    trunk: Vec<Kind>,
    heads: Vec<Vec<Kind>>,
}

impl Layers {
    pub(super) fn of(mut trunk: Vec<Kind>, mut heads: Vec<Vec<Kind>>) -> Result<Self> {
        let mut outcome = Ok(());
        let mut replace = |kind: &mut Kind| match *kind {
            Kind::Noisy { outputs, .. } => *kind = Kind::Dense { outputs, init: None, biases: None },
            Kind::Custom(ref trunk) => outcome = Err(not_exportable(trunk.name())),
            _ => {}
        };
        trunk.iter_mut().chain(heads.iter_mut().flatten()).for_each(|kind| kind.visit(&mut replace));
        outcome.map(|()| Self { trunk, heads })
    }

    pub(super) fn network(&self, input: &Space) -> Network {
        Network { trunk: self.trunk.clone(), heads: self.heads.clone(), ..Network::new(input, []) }
    }
}

pub(crate) fn not_exportable(trunk: &str) -> Error {
    let player = by_interface("`eval` or `watch`", "`Preset::test_agent`", "the Rust program that trained it");
    Error::invalid(format!(
        "the custom trunk `{trunk}` is a `tch` module, which cannot be exported; act with {player}, or \
         train with `convolutions` and `hidden_layers`"
    ))
}
