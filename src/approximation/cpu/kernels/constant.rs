use std::ops::Range;

use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::{add_rows, repeat_row, zeroed};

/// The same learned row for every row of the input.
pub(super) struct Constant {
    pub inputs: usize,
    pub values: Range<usize>,
}

impl Kernel for Constant {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>) {
        repeat_row(output, &context.parameters[self.values.clone()], input.len() / self.inputs);
    }

    fn backward(&mut self, _: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        if let Some(gradients) = wanted.parameters {
            add_rows(&mut gradients[self.values.clone()], upstream);
        }
        if let Some(downstream) = wanted.input {
            zeroed(downstream, seen.input.len());
        }
    }

    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.forward(Context { parameters: motion.parameters, ..context }, seen.input, result);
    }

    fn has_parameters(&self) -> bool {
        true
    }

    fn reads_input(&self) -> bool {
        false
    }
}
