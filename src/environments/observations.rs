use super::observation::{Shape, shape_of_vector};
use super::{ElementType, Observation};
use crate::error::ensure;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
enum Values {
    F32(Vec<f32>),
    U8(Vec<u8>),
}

impl Values {
    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::F32(values) => bytemuck::cast_slice_mut(values),
            Self::U8(values) => values,
        }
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
        let first = observations.peek().ok_or_else(|| Error::invalid("a batch needs at least one observation"))?;
        let mut batch = Self::empty(first.element(), first.shape());
        let count = observations.size_hint().0 * batch.shape.iter().product::<usize>();
        match &mut batch.values {
            Values::F32(values) => values.reserve(count),
            Values::U8(values) => values.reserve(count),
        }
        observations.try_for_each(|observation| batch.push(observation))?;
        Ok(batch)
    }

    /// The observations of a batch of states.
    pub fn of(states: &super::States) -> Result<Self> {
        Self::stack(states.iter().map(|state| &state.observation))
    }

    pub(crate) fn empty(element: ElementType, shape: &[usize]) -> Self {
        let values = if element == ElementType::F32 { Values::F32(Vec::new()) } else { Values::U8(Vec::new()) };
        Self { shape: shape.into(), values, len: 0 }
    }

    /// Adds an observation like the others.
    #[inline]
    pub fn push(&mut self, observation: &Observation) -> Result<()> {
        let fits = observation.is(self.element(), &self.shape);
        ensure!(fits, "an observation of {} does not belong in a batch of {}", observation.describe(), self.describe());
        match &mut self.values {
            Values::F32(values) => values.extend_from_slice(observation.as_floats().unwrap_or_default()),
            Values::U8(values) => values.extend_from_slice(observation.raw()),
        }
        self.len += 1;
        Ok(())
    }

    /// These observations, and then those, which must be like them.
    pub fn followed_by(&self, others: &Self) -> Result<Self> {
        let (own, given) = (self.describe(), others.describe());
        ensure!(own == given, "observations of {given} do not belong in a batch of {own}");
        let mut all = self.clone();
        all.resize(self.len + others.len);
        all.values.bytes_mut()[self.raw().len()..].copy_from_slice(others.raw());
        Ok(all)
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
        if let Values::F32(values) = &self.values { Some(values) } else { None }
    }

    /// The values, one observation after another, if they are bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        (self.element() == ElementType::U8).then(|| self.raw())
    }

    pub(crate) fn element(&self) -> ElementType {
        if matches!(self.values, Values::U8(_)) { ElementType::U8 } else { ElementType::F32 }
    }

    pub(crate) fn raw(&self) -> &[u8] {
        match &self.values {
            Values::F32(values) => bytemuck::cast_slice(values),
            Values::U8(values) => values,
        }
    }

    pub(crate) fn raw_mut(&mut self) -> &mut [u8] {
        self.values.bytes_mut()
    }

    pub(crate) fn resize(&mut self, len: usize) {
        self.len = len;
        let count = len * self.shape.iter().product::<usize>();
        match &mut self.values {
            Values::F32(values) => values.resize(count, 0.0),
            Values::U8(values) => values.resize(count, 0),
        }
    }

    fn row_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element().bytes()
    }

    /// A copy of some of the observations, in this order.
    pub(crate) fn select(&self, indices: &[usize]) -> Self {
        #[inline(always)]
        fn copy(all: &[u8], indices: &[usize], width: usize, chosen: &mut [u8]) {
            for (row, index) in chosen.chunks_exact_mut(width).zip(indices) {
                row.copy_from_slice(&all[index * width..][..width]);
            }
        }
        let mut chosen = Self::empty(self.element(), &self.shape);
        chosen.resize(indices.len());
        // At a constant width, a copy is a move or two and not a call.
        match self.row_bytes() {
            8 => copy(self.raw(), indices, 8, chosen.raw_mut()),
            12 => copy(self.raw(), indices, 12, chosen.raw_mut()),
            16 => copy(self.raw(), indices, 16, chosen.raw_mut()),
            width => copy(self.raw(), indices, width, chosen.raw_mut()),
        }
        chosen
    }

    pub(crate) fn row(&self, index: usize) -> &[u8] {
        &self.raw()[index * self.row_bytes()..][..self.row_bytes()]
    }

    pub(crate) fn row_mut(&mut self, index: usize) -> &mut [u8] {
        let width = self.row_bytes();
        &mut self.values.bytes_mut()[index * width..][..width]
    }

    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let width = self.row_bytes();
        self.values.bytes_mut().chunks_exact_mut(width)
    }

    pub(crate) fn describe(&self) -> String {
        self.element().describe(&self.shape)
    }
}

/// Each row is a vector observation.
impl From<&ndarray::Array2<f32>> for Observations {
    fn from(rows: &ndarray::Array2<f32>) -> Self {
        let values = Values::F32(rows.iter().copied().collect());
        Self { shape: shape_of_vector(rows.ncols()), values, len: rows.nrows() }
    }
}
