use serde::{Deserialize, Serialize};
use tinyvec::TinyVec;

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

#[derive(Clone, Debug, PartialEq)]
enum Values {
    F32(TinyVec<[f32; INLINE]>),
    U8(Vec<u8>),
}

impl Values {
    fn zeros(element: ElementType, count: usize) -> Self {
        match element {
            ElementType::F32 => Self::F32(TinyVec::Heap(vec![0.0; count])),
            ElementType::U8 => Self::U8(vec![0; count]),
        }
    }

    fn element(&self) -> ElementType {
        match self {
            Self::F32(_) => ElementType::F32,
            Self::U8(_) => ElementType::U8,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::F32(values) => bytemuck::cast_slice(values),
            Self::U8(values) => values,
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::F32(values) => bytemuck::cast_slice_mut(values),
            Self::U8(values) => values,
        }
    }

    fn floats(&self) -> Option<&[f32]> {
        if let Self::F32(values) = self { Some(values) } else { None }
    }

    fn reserve(&mut self, count: usize) {
        match self {
            Self::F32(values) => values.reserve(count),
            Self::U8(values) => values.reserve(count),
        }
    }

    fn resize(&mut self, count: usize) {
        match self {
            Self::F32(values) => values.resize(count, 0.0),
            Self::U8(values) => values.resize(count, 0),
        }
    }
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
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    shape: Shape,
    values: Values,
}

impl Observation {
    /// Floats of any shape, in row-major order.
    pub fn from_floats(shape: &[usize], values: Vec<f32>) -> Result<Self> {
        Self::new(shape, values.len(), Values::F32(TinyVec::Heap(values)))
    }

    /// Bytes of any shape, in row-major order. Networks divide them by 255.
    pub fn from_bytes(shape: &[usize], values: Vec<u8>) -> Result<Self> {
        Self::new(shape, values.len(), Values::U8(values))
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
        match (element, shape) {
            (ElementType::F32, &[len]) if len <= INLINE => [0.0; INLINE][..len].into(),
            _ => Self { shape: shape.into(), values: Values::zeros(element, shape.iter().product()) },
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, if they are floats.
    pub fn as_floats(&self) -> Option<&[f32]> {
        self.values.floats()
    }

    /// The values, to be changed, if they are floats.
    pub fn as_floats_mut(&mut self) -> Option<&mut [f32]> {
        if let Values::F32(values) = &mut self.values { Some(values) } else { None }
    }

    /// The values, if they are bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Values::U8(values) = &self.values { Some(values) } else { None }
    }

    /// The values, to be changed, if they are bytes.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        if let Values::U8(values) = &mut self.values { Some(values) } else { None }
    }

    /// A copy of the values as floats. Bytes keep their range of 0 to 255.
    pub fn to_vec(&self) -> Vec<f32> {
        match &self.values {
            Values::F32(values) => values.to_vec(),
            Values::U8(values) => values.iter().map(|&byte| f32::from(byte)).collect(),
        }
    }

    pub(crate) fn element(&self) -> ElementType {
        self.values.element()
    }

    pub(crate) fn raw(&self) -> &[u8] {
        self.values.bytes()
    }

    /// Shapes are so short that a loop compares them faster than the call that `==` makes.
    #[inline]
    pub(crate) fn is(&self, element: ElementType, shape: &[usize]) -> bool {
        self.element() == element && self.shape.iter().eq(shape)
    }

    pub(crate) fn raw_mut(&mut self) -> &mut [u8] {
        self.values.bytes_mut()
    }

    pub(crate) fn describe(&self) -> String {
        self.element().describe(&self.shape)
    }
}

impl From<&[f32]> for Observation {
    #[inline]
    fn from(values: &[f32]) -> Self {
        Self { shape: shape_of_vector(values.len()), values: Values::F32(values.into()) }
    }
}

impl<const N: usize> From<[f32; N]> for Observation {
    fn from(values: [f32; N]) -> Self {
        values.as_slice().into()
    }
}

impl From<Vec<f32>> for Observation {
    fn from(values: Vec<f32>) -> Self {
        values.as_slice().into()
    }
}

/// A batch of observations of one shape, side by side in memory, as a network takes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Observations {
    shape: Shape,
    values: Values,
    len: usize,
}

impl Observations {
    /// Copies observations, which must all be alike, into a batch.
    pub fn stack<'a>(observations: impl IntoIterator<Item = &'a Observation>) -> Result<Self> {
        let mut observations = observations.into_iter().peekable();
        let mut batch = match observations.peek() {
            Some(first) => Self::empty(first.element(), first.shape()),
            None => return Err(crate::Error::invalid("a batch needs at least one observation")),
        };
        batch.values.reserve(observations.size_hint().0 * batch.shape.iter().product::<usize>());
        observations.try_for_each(|observation| batch.push(observation))?;
        Ok(batch)
    }

    /// The observations of a batch of states.
    pub fn of(states: &super::States) -> Result<Self> {
        Self::stack(states.iter().map(|state| &state.observation))
    }

    pub(crate) fn empty(element: ElementType, shape: &[usize]) -> Self {
        Self { shape: shape.into(), values: Values::zeros(element, 0), len: 0 }
    }

    /// Adds an observation like the others.
    #[inline]
    pub fn push(&mut self, observation: &Observation) -> Result<()> {
        ensure!(
            observation.is(self.element(), &self.shape),
            "an observation of {} does not belong in a batch of {}",
            observation.describe(),
            self.describe()
        );
        match &mut self.values {
            Values::F32(values) => values.extend_from_slice(observation.as_floats().unwrap_or_default()),
            Values::U8(values) => values.extend_from_slice(observation.raw()),
        }
        self.len += 1;
        Ok(())
    }

    /// How many observations there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The shape of each observation.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A copy of one observation.
    pub fn get(&self, index: usize) -> Option<Observation> {
        (index < self.len).then(|| {
            let mut observation = Observation::zeros(self.element(), &self.shape);
            observation.raw_mut().copy_from_slice(self.row(index));
            observation
        })
    }

    /// The values, one observation after another, if they are floats.
    pub fn as_floats(&self) -> Option<&[f32]> {
        self.values.floats()
    }

    /// The values, one observation after another, if they are bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        (self.element() == ElementType::U8).then(|| self.raw())
    }

    pub(crate) fn element(&self) -> ElementType {
        self.values.element()
    }

    pub(crate) fn raw(&self) -> &[u8] {
        self.values.bytes()
    }

    pub(crate) fn resize(&mut self, len: usize) {
        self.len = len;
        self.values.resize(len * self.shape.iter().product::<usize>());
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element().bytes()
    }

    pub(crate) fn row(&self, index: usize) -> &[u8] {
        &self.raw()[index * self.row_bytes()..][..self.row_bytes()]
    }

    pub(crate) fn row_mut(&mut self, index: usize) -> &mut [u8] {
        let width = self.row_bytes();
        &mut self.values.bytes_mut()[index * width..][..width]
    }

    pub(crate) fn describe(&self) -> String {
        self.element().describe(&self.shape)
    }
}

/// Each row is a vector observation.
impl From<&ndarray::Array2<f32>> for Observations {
    fn from(rows: &ndarray::Array2<f32>) -> Self {
        let values = Values::F32(TinyVec::Heap(rows.iter().copied().collect()));
        Self { shape: shape_of_vector(rows.ncols()), values, len: rows.nrows() }
    }
}
