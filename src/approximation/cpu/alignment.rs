//! Brings the rows of several inputs into step. Those of vectors already are; each image has a table of its own.

use std::ops::Range;

use super::fields::Fields;
use super::gather::{gather, scatter};
use super::kernel::{ForwardInputs, Map, SavedActivations};
use crate::approximation::linalg::Floats;
use crate::approximation::linalg::vector::take_columns;
use crate::approximation::plan::Shape;

pub struct Alignment {
    /// For each input, its row under each row of the output. Vectors have no lists.
    sources: Vec<Vec<u32>>,
    fields: Fields,
    buffer: Floats,
}

impl Alignment {
    pub fn new(output: Shape, inputs: usize) -> Self {
        let lists = if matches!(output, Shape::Image(_)) { inputs } else { 0 };
        Self { sources: vec![Vec::new(); lists], fields: Fields::default(), buffer: Floats::new() }
    }

    /// Returns the number of the output's rows. `width` is that of the first input.
    #[inline]
    pub fn find(&mut self, given: ForwardInputs, width: usize, map: &mut Map) -> usize {
        let inputs = self.sources.len();
        if inputs == 0 {
            return given.rows(0).len() / width;
        }
        self.fields.find_stacks(given, inputs, map);
        for (which, sources) in self.sources.iter_mut().enumerate() {
            sources.clear();
            sources.extend(self.fields.sources.chunks_exact(inputs).map(|stack| stack[which]));
        }
        map.distinct
    }

    /// An input's rows, or their rates of change, in the order of the output's.
    #[inline]
    pub fn aligned<'a>(&'a mut self, which: usize, rows: &'a [f32], width: usize) -> &'a [f32] {
        let Some(sources) = self.sources.get(which) else { return rows };
        gather(rows, width, sources, &mut self.buffer);
        &self.buffer
    }

    /// An input's gradient, which is some columns of the output's.
    #[inline]
    pub fn pass_back(
        &mut self,
        saved: SavedActivations,
        upstream: &[f32],
        width: usize,
        columns: Range<usize>,
        downstream: &mut Floats,
    ) {
        let Some(sources) = self.sources.get(saved.which) else {
            return take_columns(downstream, upstream, width, columns);
        };
        if columns.len() < width {
            take_columns(&mut self.buffer, upstream, width, columns.clone());
        }
        let own = if columns.len() < width { &self.buffer } else { upstream };
        scatter(own, columns.len(), sources, downstream.zeroed(saved.input.len()));
    }
}
