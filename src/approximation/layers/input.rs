//! The nodes that no layer names: those that read observations and actions, and the one that flattens an image.

use std::sync::Arc;

use super::prelude::*;
use crate::approximation::cpu::cells::Cells;
use crate::approximation::cpu::gather::{gather, scatter};
use crate::environments::{ElementType, Space};

/// What is made of bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bytes {
    /// Floats from 0 to 1.
    Scaled,
    Whole,
}

impl Bytes {
    fn divisor(self) -> f32 {
        if self == Self::Scaled { 255.0 } else { 1.0 }
    }
}

/// Reads the observation, or a part of it, in the order that it has.
pub fn vector(graph: &mut Graph, part: Option<usize>, bytes: Bytes) -> Result<usize> {
    let space = graph.space(part);
    if space.has_bytes_among_parts() {
        let example = Vec::from_iter(space.parts().iter().map(|part| format!("{}=[..]", part.name()))).join(", ");
        return Err(Error::invalid(format!(
            "an observation with bytes among its parts is not one vector; start the layers with `parts({example})`"
        )));
    }
    graph.add(Read::new(graph, part, bytes, None), &[], Shape::Vector(space.size()))
}

/// Reads it as an image. On the `cpu` back end a cell is `side` pixels across, which only a convolution can take.
pub fn image(graph: &mut Graph, part: Option<usize>, grid: Grid, side: usize, bytes: Bytes) -> Result<usize> {
    graph.add(Read::new(graph, part, bytes, Some(Cells::new(grid, side))), &[], Shape::Image(grid))
}

pub fn actions(graph: &mut Graph, size: usize) -> Result<usize> {
    graph.add(Actions, &[], Shape::Vector(size))
}

/// To (row, column, channel).
pub fn flatten(graph: &mut Graph, image: usize, shape: Shape) -> Result<usize> {
    graph.add(Flatten { channels: shape.width(), map: Vec::new() }, &[image], Shape::Vector(shape.size()))
}

#[derive(Clone)]
struct Read {
    /// The space of the whole observation, and the index of the part.
    part: Option<(Arc<Space>, usize)>,
    element: ElementType,
    size: usize,
    bytes: Bytes,
    /// For an image.
    cells: Option<Cells>,
    /// The part of each observation, in words so that floats are aligned.
    copies: Vec<u32>,
}

impl Read {
    fn new(graph: &Graph, part: Option<usize>, bytes: Bytes, cells: Option<Cells>) -> Self {
        let (element, size) = (graph.space(part).element(), graph.space(part).size());
        let part = part.map(|index| (Arc::clone(graph.input), index));
        Self { part, element, size, bytes, cells, copies: Vec::new() }
    }

    /// The bytes that it reads of so many observations.
    fn raw<'a>(&self, observations: &'a [u8], rows: usize, copies: &'a mut Vec<u32>) -> &'a [u8] {
        let Some((space, index)) = &self.part else { return observations };
        let row_bytes = self.size * self.element.bytes();
        copies.resize((rows * row_bytes).div_ceil(size_of::<u32>()), 0);
        let copies = &mut bytemuck::cast_slice_mut(copies)[..rows * row_bytes];
        for (copy, row) in copies.chunks_exact_mut(row_bytes).zip(observations.chunks_exact(observations.len() / rows))
        {
            space.read_part(*index, row, copy);
        }
        copies
    }
}

impl Operation for Read {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        let (mut copies, divisor) = (std::mem::take(&mut self.copies), self.bytes.divisor());
        let raw = self.raw(forward_inputs.batch.observations, forward_inputs.batch.rows, &mut copies);
        match (&mut self.cells, self.element) {
            (Some(cells), element) => cells.find(raw, element, divisor, forward_inputs.batch.shares_fields, output),
            (None, ElementType::F32) => _ = output.rows.copied(bytemuck::cast_slice(raw)),
            (None, ElementType::U8) => {
                let values = output.rows.sized(raw.len()).iter_mut();
                values.zip(raw).for_each(|(value, &byte)| *value = f32::from(byte) / divisor);
            }
        }
        self.copies = copies;
    }

    fn backward(&mut self, _: Context, _: SavedActivations, _: &[f32], _: GradientOutputs) {}

    fn tangent(&mut self, _: Context, saved: SavedActivations, _: Tangents, result: &mut Floats) {
        result.zeroed(saved.output.len());
    }

    /// Bytes cross to the device as bytes, a quarter of the size of floats, and are put in order before they grow.
    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, _: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let (rows, mut copies) = (pass.inputs.observations.len(), Vec::new());
        let raw = self.raw(pass.inputs.observations.raw(), rows, &mut copies);
        let shape = match self.cells.as_ref().map(|cells| cells.grid) {
            Some(Grid { channels, height, width }) => vec![rows, channels, height, width],
            None => vec![rows, self.size],
        };
        let values = match self.element {
            ElementType::F32 => pass.upload::<f32>(bytemuck::cast_slice(raw), &shape),
            ElementType::U8 => pass.upload(raw, &shape),
        }?;
        let values = if self.cells.is_some() { values.f_permute([0, 2, 3, 1])?.f_contiguous()? } else { values };
        Ok(match self.element {
            ElementType::F32 => values,
            ElementType::U8 => values.f_to_kind(tch::Kind::Float)?.f_div_scalar_(f64::from(self.bytes.divisor()))?,
        })
    }

    fn onnx<'a>(&self, export: &mut Export<'a, '_>, _: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        let values = export.observation(self.part.as_ref().map(|&(_, index)| index));
        let is_scaled = (self.element, self.bytes) == (ElementType::U8, Bytes::Scaled);
        let values = if is_scaled { values.with("Div", &[self.bytes.divisor()]) } else { values };
        // A convolution undoes this, and runtimes remove such pairs.
        Ok(if self.cells.is_some() { values.transpose(&[0, 2, 3, 1]) } else { values.map("Flatten") })
    }
}

#[derive(Clone)]
struct Actions;

impl Operation for Actions {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        output.rows.copied(forward_inputs.batch.actions);
    }

    fn backward(&mut self, _: Context, _: SavedActivations, _: &[f32], _: GradientOutputs) {}

    fn tangent(&mut self, _: Context, saved: SavedActivations, _: Tangents, result: &mut Floats) {
        result.zeroed(saved.output.len());
    }

    #[cfg(feature = "torch")]
    fn torch(&self, pass: &mut TorchPass, _: &[&tch::Tensor]) -> Result<tch::Tensor> {
        let actions = pass.inputs.actions.ok_or_else(|| Error::invalid("the network was given no actions"))?;
        pass.upload(&crate::approximation::row_major(actions), actions.shape())
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, _: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Err(Error::invalid("a network that takes actions cannot choose them"))
    }
}

#[derive(Clone)]
struct Flatten {
    channels: usize,
    map: Vec<u32>,
}

impl Operation for Flatten {
    fn forward(&mut self, _: Context, forward_inputs: ForwardInputs, output: &mut Value) {
        self.map.clone_from(&forward_inputs.map(0).rows);
        gather(forward_inputs.rows(0), self.channels, &self.map, &mut output.rows);
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradient_outputs: GradientOutputs) {
        if let Some(downstream) = gradient_outputs.input {
            scatter(upstream, self.channels, &self.map, downstream.zeroed(saved.input.len()));
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        gather(tangents.input, self.channels, &self.map, result);
    }

    #[cfg(feature = "torch")]
    fn torch(&self, _: &mut TorchPass, inputs: &[&tch::Tensor]) -> Result<tch::Tensor> {
        Ok(inputs[0].f_flatten(1, -1)?)
    }

    fn onnx<'a>(&self, _: &mut Export<'a, '_>, inputs: &[Tensor<'a>]) -> Result<Tensor<'a>> {
        Ok(inputs[0].map("Flatten"))
    }
}
