use derive_more::{Deref, DerefMut, From};
use serde::{Deserialize, Serialize};
use tinyvec::TinyVec;

use crate::{Error, Result};

/// What an agent does in one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, From)]
#[serde(untagged, expecting = "expected a whole number, a list of numbers, or `choices` and `axes`")]
#[non_exhaustive]
pub enum Action {
    /// One of a number of choices, counted from 0.
    #[from]
    Discrete(usize),
    /// A number for each axis of a continuous space.
    Continuous(Axes),
    /// Several choices at once, or choices beside continuous values, for a space [with parts](super::Space::dictionary).
    Compound(Box<Compound>),
    /// What a [`Policy`](crate::Policy) gives a Python task that has a choice which can be negative, as in `Discrete(3, start=-1)`.
    /// [`integers`](Self::integers) reads its choices. No [`Environment`](super::Environment) takes one.
    #[serde(skip_deserializing)]
    Signed(Box<Signed>),
}

/// The numbers of an action whose choices can be negative, in the order of its space's parts.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Signed {
    /// The value that was chosen in each discrete part.
    pub integers: Vec<i64>,
    /// The values of all the continuous parts.
    pub axes: Axes,
}

/// The numbers of a compound action, in the order of its space's parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compound {
    /// What was chosen in each discrete part, counted from 0. A switch is 0 or 1.
    pub choices: Vec<usize>,
    /// The values of all the continuous parts.
    pub axes: Axes,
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

/// An action for each parallel environment.
pub type Actions = Vec<Action>;

impl Action {
    /// A compound action.
    pub fn compound(choices: impl IntoIterator<Item = usize>, axes: impl IntoIterator<Item = f32>) -> Self {
        Self::Compound(Box::new(Compound { choices: choices.into_iter().collect(), axes: axes.into_iter().collect() }))
    }

    /// Every choice in it as a signed number, of whatever kind it is.
    pub fn integers(&self) -> impl Iterator<Item = i64> {
        let signed = if let Self::Signed(signed) = self { &signed.integers[..] } else { &[] };
        self.choices().iter().map(|&choice| choice as i64).chain(signed.iter().copied())
    }

    /// Every choice in it. Those of a [signed](Self::Signed) action are in [`integers`](Self::integers) alone.
    #[inline]
    pub fn choices(&self) -> &[usize] {
        match self {
            Self::Discrete(choice) => std::slice::from_ref(choice),
            Self::Continuous(_) | Self::Signed(_) => &[],
            Self::Compound(compound) => &compound.choices,
        }
    }

    /// Every continuous value in it, of whatever kind it is.
    #[inline]
    pub fn axes(&self) -> &[f32] {
        match self {
            Self::Discrete(_) => &[],
            Self::Continuous(axes) => axes,
            Self::Compound(compound) => &compound.axes,
            Self::Signed(signed) => &signed.axes,
        }
    }

    /// Its choices and its continuous values, to be changed.
    #[inline]
    pub(crate) fn numbers_mut(&mut self) -> (&mut [usize], &mut [f32]) {
        match self {
            Self::Discrete(choice) => (std::slice::from_mut(choice), &mut []),
            Self::Continuous(axes) => (&mut [], axes),
            Self::Compound(compound) => (&mut compound.choices, &mut compound.axes),
            Self::Signed(signed) => (&mut [], &mut signed.axes),
        }
    }

    /// The choice, or an error if the action is of another kind.
    pub fn discrete(&self) -> Result<usize> {
        match self {
            Self::Discrete(choice) => Ok(*choice),
            Self::Signed(_) => {
                Err(Error::invalid(format!("this task's choices can be negative; read {self} with `Action::integers`")))
            }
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
            _ if self.axes().is_empty() => write!(formatter, "{:?}", Vec::from_iter(self.integers())),
            _ => write!(formatter, "{:?} with {:?}", Vec::from_iter(self.integers()), self.axes()),
        }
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
