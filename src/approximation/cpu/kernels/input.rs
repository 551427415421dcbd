//! The nodes that read no other node: observations, named inputs and learned constants.

use std::sync::Arc;

use super::convolution::cell_side;
use super::prelude::*;
use crate::approximation::backend::observation_bytes;
use crate::approximation::cpu::cells::Cells;
use crate::environments::ElementType;

pub struct Reader {
    plan: Arc<Plan>,
    part: Option<usize>,
    element: ElementType,
    divisor: f32,
    /// An image is read as a table of its distinct cells.
    cells: Option<Cells>,
    buffer: Vec<u32>,
}

impl Reader {
    pub fn new(plan: &Arc<Plan>, node: usize, part: Option<usize>, divisor: f32) -> Self {
        let cells = match plan.nodes[node].shape {
            Shape::Image(grid) => Some(Cells::new(grid, cell_side(plan, node), divisor)),
            _ => None,
        };
        let element = plan.space_of(part).element();
        Self { plan: Arc::clone(plan), part, element, divisor, cells, buffer: Vec::new() }
    }
}

impl Kernel for Reader {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        let raw = observation_bytes(&self.plan, self.part, inputs.batch, &mut self.buffer);
        match (&mut self.cells, self.element) {
            (Some(cells), element) => cells.find(raw, element, inputs.shares_fields, output),
            (None, ElementType::F32) => _ = output.rows.copied(bytemuck::cast_slice(raw)),
            (None, ElementType::U8) => {
                let values = output.rows.sized(raw.len()).iter_mut();
                values.zip(raw).for_each(|(value, &byte)| *value = f32::from(byte) / self.divisor);
            }
        }
    }
}

pub struct NamedInput {
    pub index: usize,
    pub width: usize,
    pub columns: Range<usize>,
}

impl Kernel for NamedInput {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        match inputs.batch.inputs[self.index] {
            [] => _ = output.rows.zeroed(inputs.batch.sequences * self.columns.len()),
            whole if self.columns.len() == self.width => _ = output.rows.copied(whole),
            whole => take_columns(&mut output.rows, whole, self.width, self.columns.clone()),
        }
    }
}

pub struct Constant(pub Range<usize>);

impl Kernel for Constant {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        repeat_row(&mut output.rows, &context.parameters[self.0.clone()], inputs.batch.rows);
    }

    fn backward(&mut self, _: Context, _: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        if let Some(sums) = gradients.parameters {
            add_rows(&mut sums[self.0.clone()], upstream);
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        repeat_row(result, &tangents.parameters[self.0.clone()], saved.output.len() / self.0.len());
    }
}
