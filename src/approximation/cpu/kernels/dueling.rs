use crate::approximation::cpu::chain::{Context, Kernel, Motion, Seen, Wanted};
use crate::approximation::cpu::vector::{add_rows, add_scaled, take_columns, zeroed};

/// Each input row is `atoms` values, then `atoms` advantages for each action.
pub(super) struct Dueling {
    pub actions: usize,
    pub atoms: usize,
}

impl Dueling {
    fn widths(&self) -> (usize, usize) {
        ((self.actions + 1) * self.atoms, self.actions * self.atoms)
    }
}

/// Makes each advantage into value + advantage − mean advantage.
#[inline]
pub fn combine_streams(values: &[f32], advantages: &mut [f32]) {
    let (atoms, actions) = (values.len(), advantages.len() / values.len());
    for (atom, value) in values.iter().enumerate() {
        let mean = advantages[atom..].iter().step_by(atoms).sum::<f32>() / actions as f32;
        advantages[atom..].iter_mut().step_by(atoms).for_each(|advantage| *advantage += value - mean);
    }
}

impl Kernel for Dueling {
    fn forward(&mut self, _: Context, input: &[f32], output: &mut Vec<f32>) {
        let (inputs, outputs) = self.widths();
        take_columns(output, input, inputs, self.atoms..inputs);
        for (row, advantages) in input.chunks_exact(inputs).zip(output.chunks_exact_mut(outputs)) {
            combine_streams(&row[..self.atoms], advantages);
        }
    }

    fn backward(&mut self, _: Context, seen: Seen, upstream: &[f32], wanted: Wanted) {
        let Some(downstream) = wanted.input else { return };
        let (inputs, outputs) = self.widths();
        for (row, upstream) in
            zeroed(downstream, seen.input.len()).chunks_exact_mut(inputs).zip(upstream.chunks_exact(outputs))
        {
            let (values, advantages) = row.split_at_mut(self.atoms);
            add_rows(values, upstream);
            advantages.copy_from_slice(upstream);
            advantages
                .chunks_exact_mut(self.atoms)
                .for_each(|action| add_scaled(action, -1.0 / self.actions as f32, values));
        }
    }

    fn tangent(&mut self, context: Context, _: Seen, motion: Motion, result: &mut Vec<f32>) {
        self.forward(context, motion.input, result);
    }

    fn has_parameters(&self) -> bool {
        false
    }
}
