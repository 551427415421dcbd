use super::prelude::*;

/// Each input row is `atoms` values, then `atoms` advantages for each action.
pub struct Dueling {
    pub actions: usize,
    pub atoms: usize,
}

impl Dueling {
    fn widths(&self) -> (usize, usize) {
        ((self.actions + 1) * self.atoms, self.actions * self.atoms)
    }

    fn combine(&self, input: &[f32], output: &mut Floats) {
        let (&Self { actions, atoms }, (inputs, outputs)) = (self, self.widths());
        take_columns(output, input, inputs, atoms..inputs);
        for (row, advantages) in input.chunks_exact(inputs).zip(output.chunks_exact_mut(outputs)) {
            for (atom, value) in row[..atoms].iter().enumerate() {
                let mean = advantages[atom..].iter().step_by(atoms).sum::<f32>() / actions as f32;
                advantages[atom..].iter_mut().step_by(atoms).for_each(|advantage| *advantage += value - mean);
            }
        }
    }
}

impl Kernel for Dueling {
    fn forward(&mut self, _: Context, inputs: ForwardInputs, output: &mut Value) {
        self.combine(inputs.rows(0), &mut output.rows);
    }

    fn pass_back(&mut self, saved: SavedActivations, upstream: &[f32], downstream: &mut Floats) {
        let ((inputs, outputs), share) = (self.widths(), -1.0 / self.actions as f32);
        let rows = downstream.zeroed(saved.input.len()).chunks_exact_mut(inputs);
        for (row, upstream) in rows.zip(upstream.chunks_exact(outputs)) {
            let (values, advantages) = row.split_at_mut(self.atoms);
            add_rows(values, upstream);
            advantages.copy_from_slice(upstream);
            advantages.chunks_exact_mut(self.atoms).for_each(|action| add_scaled(action, share, values));
        }
    }

    fn tangent(&mut self, _: Context, _: SavedActivations, tangents: Tangents, result: &mut Floats) {
        self.combine(tangents.input, result);
    }
}
