use std::collections::BTreeMap;

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::archive::Mode;
use super::{Archive, Checkpoint};
use crate::error::ensure;
use crate::host::by_interface;
use crate::settings::{restore_infinities, to_json, to_table};
use crate::{Error, Result};

const DESCRIPTION: &str = "description";

/// What a snapshot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Scope {
    /// Only what was learned: enough to act.
    Model,
    /// Everything: enough to go on training.
    Checkpoint,
    /// The actor alone.
    Policy,
    /// Recorded episodes.
    Dataset,
}

/// The state of a [`Checkpoint`] at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) scope: Scope,
    /// Values are kept as text, since `serde_json::Value` cannot hold a generator's 128-bit state.
    pub(super) values: BTreeMap<String, Box<RawValue>>,
    pub(super) arrays: BTreeMap<String, Array>,
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Snapshot {
    /// Takes all the state of `source`.
    pub fn of(source: &mut (impl Checkpoint + ?Sized)) -> Result<Self> {
        Self::within(Scope::Checkpoint, source)
    }

    pub(crate) fn empty(scope: Scope) -> Self {
        Self { scope, values: BTreeMap::new(), arrays: BTreeMap::new() }
    }

    pub(crate) fn within(scope: Scope, source: &mut (impl Checkpoint + ?Sized)) -> Result<Self> {
        Ok(Archive::walk(Self::empty(scope), Mode::Saving(None), source)?.snapshot)
    }

    /// Puts the state into `target`, which must have been built with the same settings as the source.
    pub fn restore(self, target: &mut (impl Checkpoint + ?Sized)) -> Result<()> {
        Archive::walk(self, Mode::Loading(Default::default(), Default::default()), target)?.ensure_all_loaded()
    }

    /// Refuses a file of another kind.
    pub(crate) fn ensure_scope(&self, needed: Scope) -> Result<()> {
        let advice = match (self.scope, needed) {
            (found, _) if found == needed => return Ok(()),
            (Scope::Model, Scope::Policy) => by_interface(
                "; `autodidact export` makes one from it",
                "; `Preset::policy` makes one from it",
                "; `Policy.export` makes one from it",
            ),
            _ => "",
        };
        Err(Error::format(format!("it is a {}, not a {needed}{advice}", self.scope)))
    }

    /// Adds what a reader needs in order to make the thing that the arrays go into. The description may hold infinities.
    pub(crate) fn described(mut self, description: &impl Serialize) -> Result<Self> {
        self.insert(DESCRIPTION.to_owned(), &to_json(&to_table(description)?.into())).map(|()| self)
    }

    pub(crate) fn take_description<T: serde::de::DeserializeOwned>(&mut self, scope: Scope) -> Result<T> {
        self.ensure_scope(scope)?;
        let mut value: toml::Value = self.take(DESCRIPTION)?;
        restore_infinities(&mut value);
        value.try_into().map_err(|cause| Error::format(format!("its description is damaged: {}", cause.message())))
    }

    pub(crate) fn insert(&mut self, name: String, value: &impl Serialize) -> Result<()> {
        let text = serde_json::value::to_raw_value(value)
            .map_err(|cause| Error::invalid(format!("cannot save `{name}`: {cause}")))?;
        insert_once(&mut self.values, name, text)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub(crate) fn take<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let text = take_entry(&mut self.values, name)?;
        serde_json::from_str(text.get()).map_err(|cause| Error::format(format!("`{name}` cannot be read: {cause}")))
    }

    pub(crate) fn insert_array(
        &mut self,
        name: String,
        dtype: Dtype,
        shape: &[usize],
        bytes: impl Into<Vec<u8>>,
    ) -> Result<()> {
        insert_once(&mut self.arrays, name, Array { dtype, shape: shape.to_vec(), bytes: bytes.into() })
    }
}

pub(super) fn insert_once<T>(entries: &mut BTreeMap<String, T>, name: String, entry: T) -> Result<()> {
    ensure!(!entries.contains_key(&name), "`{name}` is saved twice; give each piece of state its own name");
    entries.insert(name, entry);
    Ok(())
}

pub(super) fn take_entry<T>(entries: &mut BTreeMap<String, T>, name: &str) -> Result<T> {
    entries.remove(name).ok_or_else(|| Error::format(format!("it lacks `{name}`")))
}

/// A number that an [`Archive`] stores in arrays: `u8`, `u32`, `u64`, `f32` or `f64`.
pub trait Element: sealed::Element {}

mod sealed {
    pub trait Element: bytemuck::Pod {
        const DTYPE: safetensors::Dtype;
    }
}

macro_rules! elements {
    ($($number:ty => $dtype:ident),*) => {$(
        impl sealed::Element for $number {
            const DTYPE: Dtype = Dtype::$dtype;
        }
        impl Element for $number {}
    )*};
}
elements!(u8 => U8, u32 => U32, u64 => U64, f32 => F32, f64 => F64);
