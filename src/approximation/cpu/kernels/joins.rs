//! The kernels that only rearrange or add their inputs.

use super::prelude::*;
use crate::approximation::cpu::alignment::Alignment;
use crate::approximation::cpu::gather::{gather, scatter};

pub struct Concatenate {
    /// The columns of each input.
    columns: Vec<Range<usize>>,
    width: usize,
    alignment: Alignment,
}

impl Concatenate {
    pub fn new(plan: &Plan, node: &Node) -> Self {
        let mut width = 0;
        let columns = node.inputs.iter().map(|&input| {
            width += plan.width(input);
            width - plan.width(input)..width
        });
        Self { columns: columns.collect(), width, alignment: Alignment::new(node.shape, node.inputs.len()) }
    }
}

impl Kernel for Concatenate {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let rows = self.alignment.find(inputs, self.columns[0].len(), &mut output.map);
        let joined = output.rows.sized(rows * self.width);
        for (which, columns) in self.columns.iter().enumerate() {
            let part = self.alignment.aligned(which, inputs.rows(which), columns.len());
            put_columns(joined, self.width, columns.clone(), part);
        }
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        self.alignment.pass_back(saved, upstream, self.width, self.columns[saved.which].clone(), downstream);
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let columns = self.columns[saved.which].clone();
        let rates = self.alignment.aligned(saved.which, tangents.input, columns.len());
        put_columns(result.zeroed(saved.output.len()), self.width, columns, rates);
    }
}

pub struct Sum {
    width: usize,
    alignment: Alignment,
}

impl Sum {
    pub fn new(shape: Shape) -> Self {
        Self { width: shape.width(), alignment: Alignment::new(shape, 2) }
    }
}

impl Kernel for Sum {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.alignment.find(inputs, self.width, &mut output.map);
        let sums = output.rows.copied(self.alignment.aligned(0, inputs.rows(0), self.width));
        add_rows(sums, self.alignment.aligned(1, inputs.rows(1), self.width));
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        self.alignment.pass_back(saved, upstream, self.width, 0..self.width, downstream);
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        result.copied(self.alignment.aligned(saved.which, tangents.input, self.width));
    }
}

/// Some columns of vectors of this `width`.
pub struct Columns {
    pub width: usize,
    pub columns: Range<usize>,
}

impl Kernel for Columns {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        take_columns(&mut output.rows, inputs.rows(0), self.width, self.columns.clone());
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        put_columns(downstream.zeroed(saved.input.len()), self.width, self.columns.clone(), upstream);
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        take_columns(result, tangents.input, self.width, self.columns.clone());
    }
}

pub struct SelectRows {
    pub width: usize,
    pub selected: Vec<u32>,
}

impl SelectRows {
    fn select(&self, rows: &[f32], result: &mut Floats) {
        if self.selected.is_empty() {
            _ = result.copied(rows)
        } else {
            gather(rows, self.width, &self.selected, result)
        }
    }
}

impl Kernel for SelectRows {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.selected.clear();
        self.selected.extend(inputs.batch.selected.iter().map(|&row| row as u32));
        self.select(inputs.rows(0), &mut output.rows);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        match self.selected.is_empty() {
            true => _ = downstream.copied(upstream),
            false => scatter(upstream, self.width, &self.selected, downstream.zeroed(saved.input.len())),
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.select(tangents.input, result);
    }
}

/// Lays an image's table out as (row, column, channel).
pub struct Flatten {
    pub channels: usize,
    pub map: Vec<u32>,
}

impl Kernel for Flatten {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.map.clone_from(&inputs.map(0).rows);
        output.map.rows.clone_from(&self.map);
        output.map.distinct = inputs.rows(0).len() / self.channels;
        gather(inputs.rows(0), self.channels, &self.map, &mut output.rows);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        scatter(upstream, self.channels, &self.map, downstream.zeroed(saved.input.len()));
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        gather(tangents.input, self.channels, &self.map, result);
    }
}
