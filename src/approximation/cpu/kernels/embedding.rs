use super::prelude::*;

impl Embedding {
    fn outputs(&self) -> usize {
        if self.is_summed { self.width } else { self.tables * self.width }
    }

    /// Visits each number, with where its vector lies among the parameters and where it goes in the output.
    #[inline]
    fn for_each(&self, numbers: &[f32], mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        for (row, numbers) in numbers.chunks_exact(self.tables).enumerate() {
            for (table, number) in numbers.iter().enumerate() {
                let index = table * self.count + (number.round_ties_even() as usize).min(self.count - 1);
                let vector = self.vectors.start + index * self.width;
                let place = row * self.outputs() + if self.is_summed { 0 } else { table * self.width };
                visit(vector..vector + self.width, place..place + self.width);
            }
        }
    }

    fn look_up(&self, parameters: &[f32], numbers: &[f32], output: &mut Floats) {
        let output = output.zeroed(numbers.len() / self.tables * self.outputs());
        self.for_each(numbers, |vector, place| add_scaled(&mut output[place], 1.0, &parameters[vector]));
    }
}

impl Kernel for Embedding {
    fn forward(&mut self, context: Context, inputs: ForwardInputs, output: &mut Value) {
        self.look_up(context.parameters, inputs.rows(0), &mut output.rows);
    }

    fn backward(&mut self, _: Context, saved: SavedActivations, upstream: &[f32], gradients: GradientOutputs) {
        // Whole numbers have no slope, and the buffer may hold another node's gradient.
        if let Some(downstream) = gradients.input {
            downstream.zeroed(saved.input.len());
        }
        if let Some(gradients) = gradients.parameters {
            self.for_each(saved.input, |vector, place| add_scaled(&mut gradients[vector], 1.0, &upstream[place]));
        }
    }

    fn tangent(&mut self, _: Context, saved: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.look_up(tangents.parameters, saved.input, result);
    }
}
