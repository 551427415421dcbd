use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tinyvec::{ArrayVec, TinyVec};

use crate::Result;
use crate::error::ensure;

pub(super) type Shape = TinyVec<[usize; 3]>;

#[inline]
pub(super) fn shape_of_vector(len: usize) -> Shape {
    Shape::from_array_len([len, 0, 0], 1)
}

/// What the numbers of an observation are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ElementType {
    F32,
    U8,
}

impl ElementType {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::U8 => 1,
        }
    }

    /// As in "f32 (3, 84, 84)".
    pub fn describe(self, shape: &[usize]) -> String {
        let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
        format!("{} ({})", format!("{self:?}").to_lowercase(), sizes.join(", "))
    }
}

/// Vectors of up to this many floats stay inline, so that a step of a small task allocates nothing.
const INLINE: usize = 8;

/// Larger observations are shared by their clones, and copied only when one of those is changed.
#[derive(Clone, Debug)]
enum Values {
    Inline(ArrayVec<[f32; INLINE]>),
    F32(Arc<Vec<f32>>),
    U8(Arc<Vec<u8>>),
}

/// What an agent sees: floats or bytes, with a shape. Images are (channels, height, width).
///
/// ```
/// use autodidact::environments::Observation;
///
/// assert_eq!(Observation::from([0.5, -0.5]).shape(), [2]);
/// assert_eq!(Observation::from_bytes(&[1, 2, 2], vec![0, 85, 170, 255])?.as_bytes().unwrap()[3], 255);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Observation {
    shape: Shape,
    values: Values,
}

impl Observation {
    /// Floats of any shape, in row-major order.
    pub fn from_floats(shape: &[usize], values: Vec<f32>) -> Result<Self> {
        Self::new(shape, values.len(), Values::F32(values.into()))
    }

    /// Bytes of any shape, in row-major order. Networks divide them by 255.
    pub fn from_bytes(shape: &[usize], values: Vec<u8>) -> Result<Self> {
        Self::new(shape, values.len(), Values::U8(values.into()))
    }

    /// A vector of `size` zeros with a one at `index`, which is how to show an agent one of several cases.
    pub fn one_hot(index: usize, size: usize) -> Self {
        (0..size).map(|position| f32::from(position == index)).collect::<Vec<_>>().into()
    }

    fn new(shape: &[usize], count: usize, values: Values) -> Result<Self> {
        let size = shape.iter().try_fold(1usize, |size, &axis| size.checked_mul(axis));
        ensure!(size == Some(count), "an observation of shape {shape:?} cannot be made of {count} values");
        Ok(Self { shape: shape.into(), values })
    }

    pub(crate) fn zeros(element: ElementType, shape: &[usize]) -> Self {
        let values = match (element, shape) {
            (ElementType::F32, &[len]) if len <= INLINE => return [0.0; INLINE][..len].into(),
            (ElementType::F32, _) => Values::F32(vec![0.0; shape.iter().product()].into()),
            (ElementType::U8, _) => Values::U8(vec![0; shape.iter().product()].into()),
        };
        Self { shape: shape.into(), values }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, if they are floats.
    #[inline]
    pub fn as_floats(&self) -> Option<&[f32]> {
        match &self.values {
            Values::Inline(values) => Some(values),
            Values::F32(values) => Some(values),
            Values::U8(_) => None,
        }
    }

    /// The values, to be changed, if they are floats.
    pub fn as_floats_mut(&mut self) -> Option<&mut [f32]> {
        match &mut self.values {
            Values::Inline(values) => Some(values),
            Values::F32(values) => Some(Arc::make_mut(values).as_mut_slice()),
            Values::U8(_) => None,
        }
    }

    /// The values, if they are bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Values::U8(values) = &self.values { Some(values) } else { None }
    }

    /// The values, to be changed, if they are bytes.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        if let Values::U8(values) = &mut self.values { Some(Arc::make_mut(values).as_mut_slice()) } else { None }
    }

    /// A copy of the values as floats. Bytes keep their range of 0 to 255.
    pub fn to_vec(&self) -> Vec<f32> {
        self.as_floats().map_or_else(|| self.raw().iter().map(|&byte| f32::from(byte)).collect(), Vec::from)
    }

    pub(crate) fn element(&self) -> ElementType {
        if matches!(self.values, Values::U8(_)) { ElementType::U8 } else { ElementType::F32 }
    }

    #[inline]
    pub(crate) fn raw(&self) -> &[u8] {
        self.as_bytes().unwrap_or_else(|| bytemuck::cast_slice(self.as_floats().unwrap_or_default()))
    }

    /// Shapes are so short that a loop compares them faster than the call that `==` makes.
    #[inline]
    pub(crate) fn is(&self, element: ElementType, shape: &[usize]) -> bool {
        self.element() == element && self.shape.iter().eq(shape)
    }

    pub(crate) fn raw_mut(&mut self) -> &mut [u8] {
        match &mut self.values {
            Values::Inline(values) => bytemuck::cast_slice_mut(values),
            Values::F32(values) => bytemuck::cast_slice_mut(Arc::make_mut(values).as_mut_slice()),
            Values::U8(values) => Arc::make_mut(values).as_mut_slice(),
        }
    }

    pub(crate) fn describe(&self) -> String {
        self.element().describe(&self.shape)
    }
}

impl PartialEq for Observation {
    fn eq(&self, other: &Self) -> bool {
        (&self.shape, self.as_floats(), self.as_bytes()) == (&other.shape, other.as_floats(), other.as_bytes())
    }
}

/// An observation that is written over again and again. A clone has a buffer of its own, so that writing never allocates.
#[derive(Debug, derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct ObservationBuffer(Observation);

impl ObservationBuffer {
    pub fn of(space: &super::Space) -> Self {
        Self(Observation::zeros(space.element(), space.shape()))
    }
}

impl Clone for ObservationBuffer {
    fn clone(&self) -> Self {
        let mut copy = self.0.clone();
        copy.raw_mut();
        Self(copy)
    }
}

impl From<&[f32]> for Observation {
    #[inline]
    fn from(values: &[f32]) -> Self {
        let shape = shape_of_vector(values.len());
        Self { shape, values: values.try_into().map_or_else(|_| Values::F32(values.to_vec().into()), Values::Inline) }
    }
}

impl<const N: usize> From<[f32; N]> for Observation {
    fn from(values: [f32; N]) -> Self {
        values.as_slice().into()
    }
}

impl From<Vec<f32>> for Observation {
    fn from(values: Vec<f32>) -> Self {
        match values.len() {
            ..=INLINE => values.as_slice().into(),
            len => Self { shape: shape_of_vector(len), values: Values::F32(values.into()) },
        }
    }
}
