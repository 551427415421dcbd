mod actions;
mod huge_bounds;
mod parts;
mod sets;

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub(crate) use self::huge_bounds::is_unbounded;
pub use self::parts::Part;
use self::parts::Parts;
use self::sets::Set;
pub(crate) use self::sets::{WHOLE_OBSERVATION, is_present, limit_hint};
use super::observation::{Shape, shape_of_vector};
use super::{ElementType, Observation};
use crate::Result;
use crate::error::ensure;

/// The most values in one observation or action, and the most choices of a discrete space.
const MAX_SIZE: usize = 1 << 26;
/// The part that preprocessing adds to a dictionary, to tell an agent which of a game's players it is.
pub(crate) const SEAT_PART: &str = "(seat)";

/// The observations that an environment gives, or the actions that it takes. Spaces nest, as a
/// [`dictionary`](Self::dictionary) or a [`tuple`](Self::tuple).
///
/// ```
/// use autodidact::environments::Space;
///
/// let torque = Space::bounded([-2.0], [2.0]);
/// assert_eq!((torque.size(), torque.high()), (1, vec![2.0]));
/// assert_eq!(Space::discrete(4).choices(), Some(4));
/// assert_eq!(Space::bytes(&[1, 84, 84]).to_string(), "u8 (1, 84, 84)");
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
pub struct Space(Kind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    #[display("discrete ({choices})")]
    Discrete { choices: usize },
    /// A bound that is the same for every value is kept once.
    #[display("{}", ElementType::F32.describe(shape))]
    Floats { shape: Shape, low: Vec<f32>, high: Vec<f32> },
    #[display("{}", ElementType::U8.describe(shape))]
    Bytes { shape: Shape },
    #[display("{_0}")]
    Parts(Parts),
    #[display("{_0}")]
    Set(Set),
}

impl Space {
    /// The actions 0, 1, … up to `choices` − 1.
    pub fn discrete(choices: usize) -> Self {
        Self(Kind::Discrete { choices })
    }

    /// Vectors of floats, each value with its own bounds, which may be infinite.
    pub fn bounded(low: impl Into<Vec<f32>>, high: impl Into<Vec<f32>>) -> Self {
        let (low, high) = (low.into(), high.into());
        Self(Kind::Floats { shape: shape_of_vector(low.len().max(high.len())), low, high })
    }

    /// Vectors of `size` floats, with no bounds.
    pub fn vector(size: usize) -> Self {
        Self::floats(&[size], f32::NEG_INFINITY, f32::INFINITY)
    }

    /// Floats of any shape, all within the same bounds.
    pub fn floats(shape: &[usize], low: f32, high: f32) -> Self {
        Self(Kind::Floats { shape: shape.into(), low: vec![low], high: vec![high] })
    }

    /// Bytes of any shape. An image is (channels, height, width).
    pub fn bytes(shape: &[usize]) -> Self {
        Self(Kind::Bytes { shape: shape.into() })
    }

    /// How many actions there are to choose from, if the space is discrete.
    pub fn choices(&self) -> Option<usize> {
        if let Kind::Discrete { choices } = self.0 { Some(choices) } else { None }
    }

    /// Whether its elements are floats, in every part. A space may be neither this nor discrete.
    pub fn is_continuous(&self) -> bool {
        self.leaves().all(|leaf| matches!(leaf.0, Kind::Floats { .. }))
    }

    /// The size of each axis. A discrete space has none, and one with parts has one axis, along which they lie.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Kind::Discrete { .. } => &[],
            Kind::Floats { shape, .. } | Kind::Bytes { shape } => shape,
            Kind::Parts(parts) => &parts.shape,
            Kind::Set(set) => &set.shape,
        }
    }

    /// The number of choices of a discrete space, and the number of values in an element of any other.
    #[inline]
    pub fn size(&self) -> usize {
        self.choices().unwrap_or_else(|| self.shape().iter().fold(1, |size, &axis| size.saturating_mul(axis)))
    }

    /// Whether the elements are images: (channels, height, width).
    pub fn is_image(&self) -> bool {
        self.shape().len() == 3
    }

    /// The lower bound of each value.
    pub fn low(&self) -> Vec<f32> {
        self.bounds().map(|(low, _)| low).collect()
    }

    /// The upper bound of each value.
    pub fn high(&self) -> Vec<f32> {
        self.bounds().map(|(_, high)| high).collect()
    }

    pub(crate) fn bounds(&self) -> impl Iterator<Item = (f32, f32)> {
        self.leaves().flat_map(move |leaf| {
            let count = if self.choices().is_some() { 1 } else { leaf.size() };
            (0..count).map(move |index| match &leaf.0 {
                Kind::Discrete { choices } if self.choices().is_some() => (0.0, *choices as f32 - 1.0),
                Kind::Discrete { .. } | Kind::Parts(_) => (0.0, 1.0),
                Kind::Bytes { .. } => (0.0, 255.0),
                Kind::Set(_) => (f32::NEG_INFINITY, f32::INFINITY),
                Kind::Floats { low, high, .. } => {
                    let pick = |bounds: &[f32]| bounds.get(index).or(bounds.first()).copied().unwrap_or(f32::NAN);
                    (pick(low), pick(high))
                }
            })
        })
    }

    /// The lowest and the highest of all its bounds.
    pub(crate) fn hull(&self) -> (f32, f32) {
        self.bounds().fold((f32::INFINITY, f32::NEG_INFINITY), |hull, (low, high)| (hull.0.min(low), hull.1.max(high)))
    }

    /// Names the first value of an observation that is outside its bounds. The observation has the right shape.
    pub(crate) fn find_excess(&self, observation: &Observation) -> Option<String> {
        let excess = |name: &dyn std::fmt::Display, space: &Self, values: &[f32]| {
            let mut bounded = values.iter().zip(space.bounds()).enumerate();
            let (index, (value, (low, high))) = bounded.find(|&(_, (&own, (low, high)))| own < low || own > high)?;
            Some(format!("value {index} of {name} is {value}, outside its bounds {low} to {high}"))
        };
        if self.parts().is_empty() {
            return excess(&"the observation", self, observation.as_floats()?);
        }
        let mut floats = self.parts().iter().enumerate().filter(|(_, part)| part.space().is_continuous());
        floats.find_map(|(index, part)| {
            let values = self.part_at(index, observation);
            excess(&format_args!("the observation's part `{}`", part.name()), part.space(), values.as_floats()?)
        })
    }

    /// Refuses an observation of the wrong type or shape.
    #[inline]
    pub fn check_observation(&self, observation: &Observation) -> Result<()> {
        let fits = observation.is(self.element(), self.shape());
        ensure!(fits, "the observation is {}, but the observation space is {self}", observation.describe());
        Ok(())
    }

    pub(crate) fn element(&self) -> ElementType {
        match &self.0 {
            Kind::Discrete { .. } | Kind::Floats { .. } | Kind::Set(_) => ElementType::F32,
            Kind::Bytes { .. } => ElementType::U8,
            Kind::Parts(parts) => parts.element,
        }
    }

    /// The bytes of one observation.
    pub(crate) fn bytes_each(&self) -> usize {
        self.size().saturating_mul(self.element().bytes())
    }

    /// Floats without bounds, or bytes.
    pub(crate) fn of(element: ElementType, shape: &[usize]) -> Self {
        match element {
            ElementType::F32 => Self::floats(shape, f32::NEG_INFINITY, f32::INFINITY),
            ElementType::U8 => Self::bytes(shape),
        }
    }

    /// Whether a network made for observations of one space fits the other.
    pub(crate) fn is_shaped_like(&self, other: &Self) -> bool {
        let outline = |space: &Self| (space.choices(), space.set_sizes(), space.element(), space.shape().to_vec());
        let of_part = |part: &Part| (part.name().to_owned(), outline(part.space()));
        match (self.parts().is_empty(), other.parts().is_empty()) {
            (false, false) => self.parts().iter().map(of_part).eq(other.parts().iter().map(of_part)),
            (true, true) => outline(self) == outline(other),
            _ => self.reads_flat() && other.reads_flat() && outline(self) == outline(other),
        }
    }

    /// How a run's identity names its observations. A dictionary of floats is the vector that it always was.
    pub(crate) fn outline(&self) -> String {
        if self.reads_flat() { self.element().describe(self.shape()) } else { self.to_string() }
    }

    pub(crate) fn validate_for_observations(&self) -> Result<()> {
        let advice = "use `Space::vector` and `Observation::one_hot` to show one of several cases";
        ensure!(!self.shape().is_empty(), "observations cannot be {self}; {advice}");
        self.validate().map_err(|error| error.context("the observation space"))
    }

    fn validate(&self) -> Result<()> {
        ensure!((1..=MAX_SIZE).contains(&self.size()), "{self} must have a size from 1 to {MAX_SIZE}");
        if let Kind::Parts(parts) = &self.0 {
            parts.validate()?;
        }
        if let Kind::Set(set) = &self.0 {
            set.validate()?;
        }
        if let Kind::Floats { low, high, .. } = &self.0 {
            let fits = low.len() == high.len() && [1, self.size()].contains(&low.len());
            ensure!(fits, "it has {} lower bounds and {} upper bounds", low.len(), high.len());
            for (low, high) in low.iter().zip(high) {
                ensure!(low <= high, "no value lies between its bounds {low} and {high}");
            }
        }
        Ok(())
    }
}
