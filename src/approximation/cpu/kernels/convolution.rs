use super::affine::Linear;
use super::by_cell::{ByCell, LANES};
use super::prelude::*;
use super::winograd::Winograd;
use crate::approximation::cpu::fields::Fields;
use crate::approximation::cpu::gather::{gather, scatter};
use crate::approximation::linalg::matrix::rows;

/// The values that are gathered at a time, so that they are still in the second-level cache when they are multiplied.
const PIECE: usize = 1 << 16;

/// The pixels across a cell of an image. An observation that one convolution alone reads is cut into the largest cells that make up its
/// windows.
pub fn cell_side(plan: &Plan, image: usize) -> usize {
    let is_observation = matches!(plan.nodes[image].operation, Operation::Observation { .. });
    let mut readers = plan.nodes.iter().filter(|node| node.inputs.contains(&image)).map(|node| &node.operation);
    match (readers.next(), readers.next()) {
        (Some(&Operation::Convolution(Window { kernel, stride, padding: 0, .. }, _)), None) if is_observation => {
            (1..=kernel).rev().find(|&side| kernel.is_multiple_of(side) && stride.is_multiple_of(side)).unwrap_or(1)
        }
        _ => 1,
    }
}

/// A dense layer over each distinct field, whose values are gathered as (row, column, channel).
pub struct Convolution {
    window: Window,
    /// The pixels across a cell of the input.
    side: usize,
    affine: Linear,
    fields: Fields,
    /// A field is read row by row, so each of its cells is taken as `side` strips of one pixel's height.
    strips: Vec<u32>,
    /// The values of one piece of the fields.
    gathered: Floats,
    /// The gradient, or the rate of change, of `gathered`.
    by_field: Floats,
    /// It is `None` unless a field is several cells of an observation.
    by_cell: Option<ByCell>,
    /// It is `None` unless the window and the channels suit it.
    winograd: Option<Winograd>,
    /// Whether the last forward pass went by one of those two.
    took_shortcut: bool,
}

impl Convolution {
    pub fn new(window: Window, side: usize, affine: &Affine) -> Self {
        let (fields, strips, [gathered, by_field]) = Default::default();
        let has_cells = (2..window.kernel).contains(&side) && affine.outputs.is_multiple_of(LANES);
        let by_cell = has_cells.then(|| ByCell::new(window, side));
        Self {
            window,
            side,
            affine: Linear::new(affine),
            fields,
            strips,
            gathered,
            by_field,
            by_cell,
            winograd: Winograd::new(window, affine).filter(|_| side == 1),
            took_shortcut: false,
        }
    }

    fn strip_width(&self) -> usize {
        self.window.input.channels * self.side
    }

    fn list_strips(&mut self) {
        let (side, across) = (self.side, self.window.kernel / self.side);
        self.strips.resize(self.fields.sources.len() * side, 0);
        match [side, across] {
            [1, _] => self.strips.copy_from_slice(&self.fields.sources),
            [4, 2] => cut_cells(&self.fields.sources, [4, 2], &mut self.strips),
            sizes => cut_cells(&self.fields.sources, sizes, &mut self.strips),
        }
    }

    /// The strips of a piece, and the values of its output.
    fn piece_lengths(&self) -> [usize; 2] {
        let fields = (PIECE / self.affine.inputs / 6).max(1) * 6;
        [fields * self.affine.inputs / self.strip_width(), fields * self.affine.outputs]
    }
}

#[inline(always)]
fn cut_cells(cells: &[u32], [side, across]: [usize; 2], strips: &mut [u32]) {
    for (cells, strips) in cells.chunks_exact(across).zip(strips.chunks_exact_mut(side * across)) {
        for (place, strip) in strips.iter_mut().enumerate() {
            *strip = cells[place % across] * side as u32 + (place / across) as u32;
        }
    }
}

impl Kernel for Convolution {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        self.fields.find_windows(inputs, self.window.in_cells(self.side), &mut output.map);
        let by_cell = self.by_cell.as_mut().filter(|by_cell| by_cell.suits(inputs, output.map.distinct));
        let winograd = self.winograd.as_mut().filter(|winograd| winograd.suits(context, inputs, &output.map));
        self.took_shortcut = by_cell.is_some() || winograd.is_some();
        if let Some(winograd) = winograd {
            return winograd.forward(context, inputs, output);
        }
        if let Some(by_cell) = by_cell {
            let output = output.rows.sized(output.map.distinct * self.affine.outputs);
            return by_cell.forward(context, &self.affine, inputs.rows(0), &self.fields.sources, output);
        }
        self.list_strips();
        let ([strips, outputs], output) =
            (self.piece_lengths(), output.rows.sized(output.map.distinct * self.affine.outputs));
        for (strips, output) in self.strips.chunks(strips).zip(output.chunks_mut(outputs)) {
            gather(inputs.rows(0), self.strip_width(), strips, &mut self.gathered);
            self.affine.apply_to(context, rows(&self.gathered, self.affine.inputs), output);
        }
    }

    fn backward(&mut self, context: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        let ([strips, outputs], width) = (self.piece_lengths(), self.strip_width());
        if let Some(winograd) = self.winograd.as_ref().filter(|_| self.took_shortcut) {
            return winograd.backward(context, saved, upstream, gradients);
        }
        let GradientOutputs { mut parameters, input } = gradients;
        if let Some(by_cell) = self.by_cell.as_mut().filter(|_| self.took_shortcut) {
            let Some(sums) = parameters else { return };
            return by_cell.backward(context, &self.affine, saved, &self.fields.sources, upstream, sums);
        }
        let mut downstream = input.map(|input| input.zeroed(saved.input.len()));
        let pieces = saved.output.chunks(outputs).zip(upstream.chunks(outputs));
        for (strips, (output, upstream)) in self.strips.chunks(strips).zip(pieces) {
            gather(saved.input, width, strips, &mut self.gathered);
            let saved = SavedActivations { input: &self.gathered, output, ..saved };
            let input = downstream.is_some().then_some(&mut self.by_field);
            let gradients = GradientOutputs { parameters: parameters.as_deref_mut(), input };
            self.affine.backward(context, saved, upstream, gradients);
            if let Some(downstream) = &mut downstream {
                scatter(&self.by_field, width, strips, downstream);
            }
        }
    }

    fn tangent(&mut self, context: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        let ([strips, outputs], width, mut rate) = (self.piece_lengths(), self.strip_width(), Floats::new());
        self.list_strips();
        result.clear();
        for (strips, output) in self.strips.chunks(strips).zip(saved.output.chunks(outputs)) {
            gather(saved.input, width, strips, &mut self.gathered);
            gather(tangents.input, width, strips, &mut self.by_field);
            let saved = SavedActivations { input: &self.gathered, output, ..saved };
            self.affine.tangent(context, saved, Tangents { input: &self.by_field, ..tangents }, &mut rate);
            result.extend_from_slice(&rate);
        }
    }
}
