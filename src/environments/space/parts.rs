//! Spaces with named parts, and where each part lies in an observation.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Kind, Space};
use crate::environments::{ElementType, Observation};
use crate::error::ensure;
use crate::{Error, Result};

const MAX_PARTS: usize = 4096;
/// A Python task's part of this name also says which actions are legal.
const MASK: &str = "action_mask";

/// One part of a [`Space`], which has no parts of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    name: String,
    space: Space,
    /// Its bytes within one frame of an observation.
    #[serde(skip)]
    place: Range<usize>,
}

impl Part {
    /// Its name. One that was nested has its whole path, as in `arm.grip`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it holds.
    pub fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn place(&self) -> Range<usize> {
        self.place.clone()
    }
}

/// An observation is `frames` frames, one after another, and each holds every part in order. If any part is bytes, the
/// observation is bytes, and floats are packed in it as they lie in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Written")]
pub(super) struct Parts {
    parts: Vec<Part>,
    #[serde(skip)]
    frames: usize,
    #[serde(skip)]
    pub element: ElementType,
    #[serde(skip)]
    pub shape: [usize; 1],
}

#[derive(Deserialize)]
struct Written {
    parts: Vec<Part>,
}

impl From<Written> for Parts {
    fn from(written: Written) -> Self {
        Self::new(written.parts.into_iter().map(|part| (part.name, part.space)), 1)
    }
}

impl Parts {
    /// Each space is that of all its frames together.
    fn new(named: impl Iterator<Item = (String, Space)>, frames: usize) -> Self {
        let leaves = named.flat_map(|(name, space)| match space.0 {
            Kind::Parts(inner) => {
                inner.parts.into_iter().map(|part| (format!("{name}.{}", part.name), part.space)).collect()
            }
            _ => vec![(name, space)],
        });
        let mut end = 0_usize;
        let parts = Vec::from_iter(leaves.map(|(name, space)| {
            let start = end;
            end = end.saturating_add(space.bytes_each() / frames);
            Part { name, space, place: start..end }
        }));
        let has_bytes = parts.iter().any(|part| part.space.element() == ElementType::U8);
        let element = if has_bytes { ElementType::U8 } else { ElementType::F32 };
        Self { parts, frames, element, shape: [end.saturating_mul(frames) / element.bytes()] }
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(self.parts.len() <= MAX_PARTS, "it has {} parts, and the limit is {MAX_PARTS}", self.parts.len());
        let mut names = BTreeSet::new();
        for Part { name, space, .. } in &self.parts {
            ensure!(names.insert(name), "it has two parts called `{name}`");
            space.validate().map_err(|error| error.context(format!("its part `{name}`")))?;
        }
        Ok(())
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbered_choices =
            |(index, part): (usize, &Part)| part.space.choices().filter(|_| part.name == index.to_string());
        match self.parts.iter().enumerate().map(numbered_choices).collect::<Option<Vec<_>>>() {
            Some(sizes) => write!(formatter, "multi-discrete {sizes:?}"),
            None => {
                let parts = Vec::from_iter(self.parts.iter().map(|part| format!("{}: {}", part.name, part.space)));
                write!(formatter, "{{{}}}", parts.join(", "))
            }
        }
    }
}

impl Space {
    /// Named parts, in this order: images, vectors and choices, or further dictionaries and tuples.
    ///
    /// An observation of it is made by [`observation`](Self::observation), and shows a choice one-hot. If no part is
    /// bytes, [`Observation::as_floats`] gives all the parts, one after another.
    ///
    /// ```
    /// use autodidact::environments::{Observation, Space};
    ///
    /// let space = Space::dictionary([("position", Space::vector(2)), ("gear", Space::discrete(3))]);
    /// let seen = space.observation([("position", [0.5, -1.0].into()), ("gear", Observation::one_hot(2, 3))])?;
    /// assert_eq!(seen.as_floats(), Some(&[0.5, -1.0, 0.0, 0.0, 1.0][..]));
    /// assert_eq!(space.observation_part(&seen, "position")?, [0.5, -1.0].into());
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn dictionary<Name: Into<String>>(parts: impl IntoIterator<Item = (Name, Self)>) -> Self {
        Self::stacked(parts.into_iter().map(|(name, space)| (name.into(), space)), 1)
    }

    /// A dictionary whose parts are called `0`, `1` and so on.
    pub fn tuple(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::dictionary(parts.into_iter().enumerate().map(|(index, space)| (index.to_string(), space)))
    }

    /// Several choices at once, each among so many.
    pub fn multi_discrete(choices: &[usize]) -> Self {
        Self::tuple(choices.iter().copied().map(Self::discrete))
    }

    /// Several switches at once, each a choice between 0 and 1.
    pub fn multi_binary(switches: usize) -> Self {
        Self::multi_discrete(&vec![2; switches.min(MAX_PARTS + 1)])
    }

    /// Parts that each hold so many frames along their first axis.
    pub(crate) fn stacked(parts: impl Iterator<Item = (String, Self)>, frames: usize) -> Self {
        Self(Kind::Parts(Parts::new(parts, frames)))
    }

    /// Its parts, with nested ones in their places. A plain space has none.
    pub fn parts(&self) -> &[Part] {
        if let Kind::Parts(parts) = &self.0 { &parts.parts } else { &[] }
    }

    /// Itself if it has parts, and otherwise a dictionary whose one part it is. An observation has the same bytes in both.
    pub(crate) fn as_dictionary(&self) -> Self {
        if self.parts().is_empty() {
            Self::dictionary([(super::WHOLE_OBSERVATION, self.clone())])
        } else {
            self.clone()
        }
    }

    /// The spaces of its parts, or else itself.
    #[inline]
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &Self> + Clone {
        let whole = (!matches!(self.0, Kind::Parts(_))).then_some(self);
        whole.into_iter().chain(self.parts().iter().map(Part::space))
    }

    /// Whether it, or any part of it, is an image.
    pub fn has_images(&self) -> bool {
        self.leaves().any(Self::is_image)
    }

    pub(crate) fn has_bytes_among_parts(&self) -> bool {
        !self.parts().is_empty() && self.element() == ElementType::U8
    }

    /// Whether it is plain, or means nothing more than the vector that its parts make.
    pub(super) fn reads_flat(&self) -> bool {
        let is_vector = |part: &Part| !part.space.is_image() && part.name != MASK;
        !self.has_bytes_among_parts() && !self.has_sets() && self.parts().iter().all(is_vector)
    }

    pub(crate) fn part_named(&self, name: &str) -> Result<(usize, &Part)> {
        let unknown =
            || Error::unknown(format!("{self} has no part `{name}`"), name, self.parts().iter().map(Part::name));
        self.parts().iter().enumerate().find(|(_, part)| part.name == name).ok_or_else(unknown)
    }

    /// An observation from each of its parts, in any order.
    pub fn observation<'a>(&self, parts: impl IntoIterator<Item = (&'a str, Observation)>) -> Result<Observation> {
        let mut whole = Observation::zeros(self.element(), self.shape());
        let mut is_given = vec![false; self.parts().len()];
        for (name, mut values) in parts {
            let (index, Part { space, .. }) = self.part_named(name)?;
            if space.set_sizes().is_some() && !values.is(ElementType::F32, space.shape()) {
                values = space.padded(&values).map_err(|error| error.context(format!("the part `{name}`")))?;
            }
            let size = [space.size()];
            let fits = values.is(space.element(), if space.choices().is_some() { &size } else { space.shape() });
            ensure!(fits, "the part `{name}` is {}, but its space is {space}", values.describe());
            ensure!(!std::mem::replace(&mut is_given[index], true), "the part `{name}` is given twice");
            let (frames, mut given) = (whole.raw_mut(), values.raw());
            for place in self.places(index) {
                frames[place.clone()].copy_from_slice(given.split_off(..place.len()).unwrap_or_default());
            }
        }
        let missing = self.parts().iter().zip(is_given).find(|(_, is_given)| !is_given);
        missing.map_or(Ok(whole), |(part, _)| Err(Error::invalid(format!("the part `{}` is missing", part.name))))
    }

    /// A copy of one part of an observation.
    pub fn observation_part(&self, observation: &Observation, name: &str) -> Result<Observation> {
        self.check_observation(observation)?;
        Ok(self.part_at(self.part_named(name)?.0, observation))
    }

    /// The observation is of this space.
    pub(crate) fn part_at(&self, index: usize, observation: &Observation) -> Observation {
        let space = self.parts()[index].space.one_hot();
        let mut part = Observation::zeros(space.element(), space.shape());
        self.read_part(index, observation.raw(), part.raw_mut());
        part
    }

    /// The plain space in which an observation shows this one.
    pub(crate) fn one_hot(&self) -> Self {
        self.choices().map_or_else(|| self.clone(), |choices| Self::floats(&[choices], 0.0, 1.0))
    }

    /// Copies one part out of an observation's bytes.
    pub(crate) fn read_part(&self, index: usize, raw_row: &[u8], mut out: &mut [u8]) {
        for place in self.places(index) {
            out.split_off_mut(..place.len()).unwrap_or_default().copy_from_slice(&raw_row[place]);
        }
    }

    /// Where a part lies in each frame.
    fn places(&self, index: usize) -> impl Iterator<Item = Range<usize>> {
        let frames = if let Kind::Parts(parts) = &self.0 { parts.frames } else { 1 };
        let (Range { start, end }, stride) = (self.parts()[index].place(), self.bytes_each() / frames);
        (0..frames).map(move |frame| frame * stride + start..frame * stride + end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn camera() -> Space {
        let arm = Space::tuple([Space::vector(1), Space::discrete(2)]);
        Space::dictionary([("image", Space::bytes(&[1, 1, 3])), ("arm", arm)])
    }

    #[test]
    fn parts_of_any_type_come_back_out_of_an_observation_and_a_file() {
        let (space, image) = (camera(), Observation::from_bytes(&[1, 1, 3], vec![7, 8, 9]).unwrap());
        assert_eq!(space.to_string(), "{image: u8 (1, 1, 3), arm.0: f32 (1), arm.1: discrete (2)}");
        let parts = [("arm.1", Observation::one_hot(1, 2)), ("image", image), ("arm.0", [-2.5].into())];
        let whole = space.observation(parts.clone()).unwrap();
        assert_eq!(whole.shape(), [3 + 4 + 8]);
        assert!(parts.iter().all(|(name, part)| space.observation_part(&whole, name).unwrap() == *part));
        let stored = toml::Value::try_from(&space).unwrap();
        assert_eq!(stored.try_into::<Space>().unwrap(), space);
    }

    #[test]
    fn a_wrong_part_is_named() {
        let error = |parts: Vec<(&str, Observation)>| camera().observation(parts).unwrap_err().to_string();
        assert_eq!(error(vec![("arm.0", [1.0].into())]), "the part `image` is missing");
        assert_eq!(error(vec![("arm.1", [1.0].into())]), "the part `arm.1` is f32 (1), but its space is discrete (2)");
        assert!(error(vec![("imge", [1.0].into())]).ends_with("did you mean `image`?"));
        let twice = Space::dictionary([("a", Space::vector(1)), ("a", Space::vector(1))]);
        assert!(twice.validate_for_observations().unwrap_err().to_string().contains("two parts called `a`"));
    }
}
