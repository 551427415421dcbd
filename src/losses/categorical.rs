//! Learning the distribution of returns (Bellemare, Dabney and Munos 2017). A row of logits holds each action's
//! atoms side by side.

use ndarray::{Array2, s};

use super::{Loss, ensure_actions, ensure_rows};
use crate::Result;
use crate::error::ensure;
use crate::policies::{Support, log_softmax};

/// Moves each atom to reward + discount · atom, and shares its probability between the two atoms around it.
pub fn project(support: Support, probabilities: &[f32], reward: f32, discount: f32) -> Vec<f32> {
    let mut projected = vec![0.0; support.atoms()];
    for (atom, probability) in probabilities.iter().enumerate() {
        let position = support.position(reward + discount * support.value(atom));
        // Weights of 1 − share and share always sum to one, even for a return that lands right on an atom.
        let below = (position as usize).min(support.atoms() - 2);
        let share = position - below as f32;
        projected[below] += probability * (1.0 - share);
        projected[below + 1] += probability * share;
    }
    projected
}

/// The weighted KL divergence from the target distributions to those of the actions taken.
pub fn categorical_q_learning(
    logits: &Array2<f32>,
    actions: &[usize],
    targets: &Array2<f32>,
    weights: &[f32],
) -> Result<Loss> {
    let ((rows, width), atoms) = (logits.dim(), targets.ncols());
    ensure_rows(rows, [("actions", actions.len()), ("targets", targets.nrows()), ("weights", weights.len())])?;
    ensure!(atoms > 0 && width.is_multiple_of(atoms), "{width} logits are not {atoms} atoms for each action");
    ensure_actions(actions, width / atoms)?;
    let mut loss = Loss::zeros(logits.dim());
    for (row, &action) in actions.iter().enumerate() {
        let mut log_probabilities = logits.slice(s![row, action * atoms..(action + 1) * atoms]).to_vec();
        log_softmax(&mut log_probabilities);
        let weight = weights[row] / actions.len() as f32;
        let mut divergence = 0.0;
        for (atom, (&target, log_probability)) in targets.row(row).iter().zip(log_probabilities).enumerate() {
            divergence += if target > 0.0 { target * (target.ln() - log_probability) } else { 0.0 };
            loss.gradient[[row, action * atoms + atom]] = weight * (log_probability.exp() - target);
        }
        loss.value += weight * divergence;
        loss.errors.push(divergence.max(0.0));
    }
    Ok(loss)
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    #[test]
    fn projection_loses_no_probability_on_an_atom_or_past_the_ends() {
        let support = Support::new(-1.0, 1.0, 3).unwrap();
        let belief = [0.25, 0.25, 0.5];
        assert_eq!(project(support, &belief, 0.0, 0.0), [0.0, 1.0, 0.0]);
        assert_eq!(project(support, &belief, 5.0, 0.0), [0.0, 0.0, 1.0]);
        assert_eq!(project(support, &belief, 0.25, 0.0), [0.0, 0.75, 0.25]);
        assert_eq!(project(support, &belief, -0.5, 1.0), [0.375, 0.375, 0.25]);
    }

    #[test]
    fn the_divergence_has_its_worked_value() {
        let logits = array![[9.0, 9.0, 0.0, 3.0_f32.ln()]];
        let loss = categorical_q_learning(&logits, &[1], &array![[0.5, 0.5]], &[2.0]).unwrap();
        // From (½, ½) to (¼, ¾).
        assert_relative_eq!(loss.errors[0], 0.143_841, epsilon = 1e-6);
        assert_relative_eq!(loss.value, 0.287_682, epsilon = 1e-6);
        assert_relative_eq!(loss.gradient.as_slice().unwrap(), &[0.0, 0.0, -0.5, 0.5][..], epsilon = 1e-6);
    }
}
