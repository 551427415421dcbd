//! A strided view of a buffer. Taking a slice, transposing and broadcasting need no instruction.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Array {
    pub(super) buffer: usize,
    pub(super) offset: usize,
    pub shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

impl Array {
    /// Values that lie in order from `offset` on.
    pub(super) fn dense(buffer: usize, offset: usize, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        Self { buffer, offset, shape: shape.to_vec(), strides }
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn last_axis(&self) -> usize {
        self.shape.len() - 1
    }

    pub(super) fn is_dense(&self) -> bool {
        let dense = Self::dense(self.buffer, self.offset, &self.shape);
        (0..self.shape.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense.strides[axis])
    }

    /// The place in its buffer of each value, in order.
    pub(super) fn places(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![self.offset], |places, (&size, &stride)| {
            places.into_iter().flat_map(|place| (0..size).map(move |index| place + index * stride)).collect()
        })
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        self.every(axis, range.start, 1, range.len())
    }

    /// So many indices of an axis, which are `step` apart.
    pub(super) fn every(&self, axis: usize, first: usize, step: usize, count: usize) -> Self {
        let mut view = Self { offset: self.offset + first * self.strides[axis], ..self.clone() };
        (view.shape[axis], view.strides[axis]) = (count, step * self.strides[axis]);
        view
    }

    pub(super) fn transpose(&self, axes: &[usize]) -> Self {
        let permuted = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect();
        Self { shape: permuted(&self.shape), strides: permuted(&self.strides), ..*self }
    }

    /// Repeats it as NumPy does, with the last axes matched.
    pub(super) fn broadcast(&self, shape: &[usize]) -> Self {
        let own = self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own).collect();
        Self { shape: shape.to_vec(), strides, ..*self }
    }

    /// Puts axes of these sizes and strides in the place of some of its own.
    pub(super) fn replace_axes(&self, axes: Range<usize>, new: &[(usize, usize)]) -> Self {
        let mut view = self.clone();
        view.shape.splice(axes.clone(), new.iter().map(|&(size, _)| size));
        view.strides.splice(axes, new.iter().map(|&(_, stride)| stride));
        view
    }
}
