//! Extra columns: named rows of floats that an agent stores with each transition.

use std::sync::Arc;

use ndarray::Array2;

use super::{ReplayBuffer, put};
use crate::checkpoint::Archive;
use crate::error::{ensure, ensure_within};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Column {
    pub name: Arc<str>,
    pub width: usize,
    /// Whether a batch has its discounted sum over a row's steps, as it has that of the rewards.
    pub is_summed: bool,
    /// A row for each slot.
    pub values: Vec<f32>,
    /// A row for each parallel environment, for the next `store`.
    pub pending: Option<Array2<f32>>,
}

impl ReplayBuffer {
    /// Keeps `width` more floats with each transition, such as a log-probability, a hidden state or a search policy.
    /// Checkpoints hold them. A transition that was given none, as one from a dataset, has zeros.
    ///
    /// ```
    /// # use autodidact::environments::{Space, State, Transition};
    /// # use autodidact::{memory::ReplayBuffer, ndarray::array, random::Random};
    /// let mut replay = ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 100, 1, 0.99)?;
    /// replay.add_column("log_probability", 1)?;
    /// replay.set_column("log_probability", array![[-0.7]])?; // in `act`
    /// replay.store(&[Transition::new(State::first([0.0]), 1.into(), State::running([1.0], 0.0))])?; // in `observe`
    /// assert_eq!(replay.sample(2, &mut Random::new(0))?.column("log_probability")?, array![[-0.7], [-0.7]]);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn add_column(&mut self, name: &str, width: usize) -> Result<()> {
        ensure_within(&format!("the width of the column `{name}`"), width, 1..=1 << 20)?;
        ensure!(self.columns.iter().all(|column| *column.name != *name), "there is already a column `{name}`");
        self.columns.push(Column::zeros(name, width, self.len()));
        Ok(())
    }

    /// Adds a [column](Self::add_column) of further rewards or costs. A batch has their discounted sum over `return_steps`.
    pub fn add_summed_column(&mut self, name: &str, width: usize) -> Result<()> {
        self.add_column(name, width)?;
        self.columns.last_mut().into_iter().for_each(|column| column.is_summed = true);
        Ok(())
    }

    /// A column's values for rows that each take so many steps from a slot.
    pub(super) fn gather_column(
        &self,
        column: &Column,
        slots: &[usize],
        steps: impl Iterator<Item = usize>,
    ) -> (Arc<str>, Array2<f32>) {
        let (name, mut values) = column.gather(slots);
        for ((mut sums, &first), steps) in values.outer_iter_mut().zip(slots).zip(steps).filter(|_| column.is_summed) {
            let mut discount = 1.0;
            for step in 1..steps {
                discount *= self.discount_factor * self.entries[self.slot_after(first, step - 1)].mask;
                let later = &column.values[self.slot_after(first, step) * column.width..][..column.width];
                sums.scaled_add(discount, &ndarray::aview1(later));
            }
        }
        (name, values)
    }

    /// Gives a [column](Self::add_column) its values for the next [`store`](Self::store), with a row for each parallel environment.
    pub fn set_column(&mut self, name: &str, rows: Array2<f32>) -> Result<()> {
        let Some(column) = self.columns.iter_mut().find(|column| *column.name == *name) else {
            let names = self.columns.iter().map(|column| &column.name);
            return Err(Error::unknown(format!("`add_column` has added no column `{name}`"), name, names));
        };
        let (width, shape) = (column.width, rows.dim());
        ensure!(shape.1 == width, "the column `{name}` is {width} wide, and was given the shape {shape:?}");
        column.pending = Some(rows);
        Ok(())
    }
}

impl Column {
    pub fn zeros(name: &str, width: usize, transitions: usize) -> Self {
        Self { name: name.into(), width, is_summed: false, values: vec![0.0; transitions * width], pending: None }
    }

    /// Moves the pending rows, or zeros, into these slots.
    pub fn store(&mut self, slots: impl ExactSizeIterator<Item = usize>) {
        let rows = self.pending.take().unwrap_or_else(|| Array2::zeros((slots.len(), self.width)));
        slots.zip(rows.outer_iter()).for_each(|(slot, row)| put(&mut self.values, slot, &row.to_vec()));
    }

    pub fn gather(&self, slots: &[usize]) -> (Arc<str>, Array2<f32>) {
        let value = |(row, index): (usize, usize)| self.values[slots[row] * self.width + index];
        (Arc::clone(&self.name), Array2::from_shape_fn((slots.len(), self.width), value))
    }

    /// A checkpoint from before the agent had this column gives it zeros.
    pub fn checkpoint(&mut self, archive: &mut Archive, transitions: usize) -> Result<()> {
        if archive.is_loading() {
            (self.values, self.pending) = (vec![0.0; transitions * self.width], None);
        }
        let (name, mut pending) =
            (format!("pending.{}", self.name), Vec::from_iter(self.pending.iter().flatten().copied()));
        if !pending.is_empty() || archive.is_loading() && archive.holds(&name) {
            archive.vec(&name, &mut pending)?;
            self.pending = Array2::from_shape_vec((pending.len() / self.width.max(1), self.width), pending).ok();
        }
        let name = format!("columns.{}", self.name);
        if archive.holds(&name) { archive.array(&name, &mut self.values) } else { Ok(()) }
    }
}
