//! Sets: a varying number of members, whose order means nothing.

use serde::{Deserialize, Serialize};

use super::{Kind, Space};
use crate::Result;
use crate::environments::{ElementType, Observation};
use crate::error::ensure;

/// The name by which settings and layers know an observation that is one set, and has no parts.
pub(crate) const WHOLE_OBSERVATION: &str = "observation";

/// An observation has a row for each possible member: its values, and then 1 if it is present. A row that is absent is zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display("set of up to {most} of f32 ({})", shape[1].saturating_sub(1))]
pub(super) struct Set {
    /// Stacked frames each have `most` of the rows.
    pub shape: [usize; 2],
    pub most: usize,
}

/// What to add to the error of two spaces that differ, since a limit that was not stated is easy to overlook.
pub(crate) fn limit_hint(left: &Space, right: &Space) -> &'static str {
    let has_sets = left.has_sets() && right.has_sets();
    if has_sets { "; the limit of a Python task's `Sequence` is its option `max_members`" } else { "" }
}

impl Set {
    pub fn validate(&self) -> Result<()> {
        let [rows, width] = self.shape;
        ensure!(self.most > 0 && rows.is_multiple_of(self.most), "a set needs room for at least one member");
        ensure!(width > 1, "the members of a set need at least one value");
        Ok(())
    }
}

impl Space {
    /// Up to `most` members, each a vector of `size` floats, in no order that matters. Agents give every member the same layers.
    ///
    /// An observation of it has a row for each possible member: its values, and then 1 if it is present.
    ///
    /// ```
    /// use autodidact::environments::{Observation, Space};
    ///
    /// let space = Space::dictionary([("coins", Space::set(3, 2)), ("fuel", Space::vector(1))]);
    /// let seen = space.observation([("coins", Observation::set([[4.0, 5.0]])?), ("fuel", [0.5].into())])?;
    /// assert_eq!(seen.to_vec(), [4.0, 5.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5]);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    #[doc(alias("Sequence", "entities"))]
    pub fn set(most: usize, size: usize) -> Self {
        Self(Kind::Set(Set { shape: [most, size.saturating_add(1)], most }))
    }

    /// The most members and the values of each, if it is a [set](Self::set).
    pub(crate) fn set_sizes(&self) -> Option<[usize; 2]> {
        if let Kind::Set(Set { shape, most }) = self.0 { Some([most, shape[1].saturating_sub(1)]) } else { None }
    }

    /// Whether it, or any part of it, is a set.
    pub fn has_sets(&self) -> bool {
        self.leaves().any(|leaf| leaf.set_sizes().is_some())
    }

    /// The observation of a space that is one set, from its [members](Observation::set).
    pub fn set_observation(&self, members: &Observation) -> Result<Observation> {
        self.padded(members).map_err(|error| error.context("the observation"))
    }

    pub(super) fn padded(&self, members: &Observation) -> Result<Observation> {
        let size = self.set_sizes().map(|[_, size]| size);
        let fits = matches!(*members.shape(), [count, given] if size == Some(given) || size.is_some() && count == 0);
        ensure!(fits && members.element() == ElementType::F32, "it is {}, but its space is {self}", members.describe());
        let mut padded = Observation::zeros(self.element(), self.shape());
        self.write_members(members.raw(), padded.raw_mut()).map(|()| padded)
    }

    /// Fills the bytes of a set's observation from those of its members' floats, one member after another.
    pub(crate) fn write_members(&self, members: &[u8], rows: &mut [u8]) -> Result<()> {
        let [most, size] = self.set_sizes().unwrap_or([0, 1]);
        let (values, bytes) = (members.len() / size_of::<f32>(), size * size_of::<f32>());
        ensure!(values.is_multiple_of(size), "its {values} values are not members of {size} each");
        ensure!(values / size <= most, "it has {} members, and its limit is {most}", values / size);
        rows.fill(0);
        for (row, member) in rows.chunks_exact_mut(bytes + size_of::<f32>()).zip(members.chunks_exact(bytes)) {
            row[..bytes].copy_from_slice(member);
            row[bytes..].copy_from_slice(&1_f32.to_ne_bytes());
        }
        Ok(())
    }

    /// The space of so many frames of this one, joined along the first axis. It has no bounds.
    pub(crate) fn of_frames(&self, frames: usize) -> Self {
        match self.0 {
            Kind::Set(Set { shape: [rows, width], most }) => {
                Self(Kind::Set(Set { shape: [rows * frames, width], most }))
            }
            _ => Self::of(self.element(), &[&[self.shape()[0] * frames], &self.shape()[1..]].concat()),
        }
    }
}

/// Whether the bytes of a set's row say that its member is present.
#[inline]
pub(crate) fn is_present(row: &[u8]) -> bool {
    row.last_chunk().is_some_and(|&flag| f32::from_ne_bytes(flag) > 0.0)
}

impl Observation {
    /// The members of a [set](Space::set), for [`Space::observation`] or [`Space::set_observation`]. There may be none.
    pub fn set(members: impl IntoIterator<Item = impl AsRef<[f32]>>) -> Result<Self> {
        let (mut values, mut count, mut first_size) = (Vec::new(), 0, None);
        for member in members {
            let (size, first) = (member.as_ref().len(), *first_size.get_or_insert(member.as_ref().len()));
            ensure!(size == first, "member {count} of a set has {size} values, and the first has {first}");
            values.extend_from_slice(member.as_ref());
            count += 1;
        }
        Self::from_floats(&[count, first_size.unwrap_or(0)], values)
    }
}
