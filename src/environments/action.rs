use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Serialize};
use tinyvec::TinyVec;

use crate::{Error, Result};

/// What an agent does in one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a list of numbers")]
#[non_exhaustive]
pub enum Action {
    /// One of a number of choices, counted from 0.
    Discrete(usize),
    /// A number for each axis of a continuous space.
    Continuous(Axes),
}

/// The numbers of a continuous action, which act as a slice. A few of them take no allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[deref(forward)]
#[deref_mut(forward)]
pub struct Axes(TinyVec<[f32; 6]>);

impl FromIterator<f32> for Axes {
    #[inline]
    fn from_iter<I: IntoIterator<Item = f32>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

/// An action for each copy of an environment.
pub type Actions = Vec<Action>;

impl Action {
    /// The choice, or an error if the action is of another kind.
    pub fn discrete(&self) -> Result<usize> {
        match self {
            Self::Discrete(choice) => Ok(*choice),
            _ => Err(Error::invalid(format!("a discrete action is needed, not {self}"))),
        }
    }

    /// The numbers, or an error if the action is of another kind.
    pub fn continuous(&self) -> Result<&[f32]> {
        match self {
            Self::Continuous(values) => Ok(values),
            _ => Err(Error::invalid(format!("a continuous action is needed, not {self}"))),
        }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Discrete(choice) => write!(formatter, "{choice}"),
            Self::Continuous(values) => write!(formatter, "{:?}", &values[..]),
        }
    }
}

impl From<usize> for Action {
    fn from(choice: usize) -> Self {
        Self::Discrete(choice)
    }
}

macro_rules! from_numbers {
    ($($numbers:ty $(, const $n:ident)?;)*) => {$(
        impl$(<const $n: usize>)? From<$numbers> for Axes {
            fn from(values: $numbers) -> Self {
                Self(values[..].into())
            }
        }

        impl$(<const $n: usize>)? From<$numbers> for Action {
            fn from(values: $numbers) -> Self {
                Self::Continuous(values.into())
            }
        }
    )*};
}
from_numbers!(&[f32]; Vec<f32>; [f32; N], const N;);
