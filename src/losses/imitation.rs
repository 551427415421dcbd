use ndarray::Array2;

use super::{Loss, differentiate, ensure_rows};
use crate::Result;
use crate::environments::{Action, Space, State};
use crate::error::ensure;
use crate::policies::{Decision, best_action};

/// The loss of behaviour cloning (Pomerleau 1988), between what a network decides and what was done in each example.
///
/// For discrete actions it is the cross-entropy over the legal ones, with action values taken as logits, and a row's
/// error is 1 if its best action is another. For continuous ones, both are the mean squared error of the best action.
/// A compound action has the sum of its parts' losses, and an error of 1 if any choice is missed.
pub fn imitation(
    decision: Decision,
    actions: &Space,
    outputs: &Array2<f32>,
    examples: &[&(State, Action)],
) -> Result<Loss> {
    ensure_rows(outputs.nrows(), [("examples", examples.len())])?;
    let needed = decision.width(actions, outputs.ncols())?;
    for (state, action) in examples {
        actions.check_action(action).and_then(|()| actions.check_legal_actions(state))?;
        ensure!(actions.allows(state, action), "the action {action} was taken where it is not legal");
    }
    let (rows, flags, axes, mut errors) = (examples.len(), actions.flags(), actions.axes(), vec![0.0; examples.len()]);
    let loss = differentiate(outputs, |outputs| {
        let values = match (decision, outputs.columns(0..needed)) {
            (Decision::Returns(support), logits) => {
                let returns = Array2::from_shape_fn((1, needed), |(_, column)| support.value(column % support.atoms()));
                (logits.group_softmax(support.atoms()) * &returns).group_sums(support.atoms())
            }
            (Decision::Quantiles { count }, quantiles) => quantiles.group_means(count),
            (_, values) => values,
        };
        let (mut total, mut start) = (values.lift(0.0), 0);
        for (choice, options) in actions.choice_sizes().enumerate() {
            let taken = Vec::from_iter(examples.iter().map(|(_, action)| action.choices()[choice]));
            let legal =
                |row: usize| examples[row].0.legal_actions.as_deref().map(|flags| &flags[start..start + options]);
            let logits = values.columns(start..start + options).masked(legal);
            for (row, logits) in logits.to_array().outer_iter().enumerate() {
                errors[row] = f32::max(errors[row], f32::from(best_action(logits, None) != taken[row]));
            }
            (total, start) = (total - logits.log_softmax().pick(&taken), start + options);
        }
        if axes > 0 {
            let taken = Array2::from_shape_fn((rows, axes), |(row, axis)| examples[row].1.axes()[axis]);
            let centres = values.columns(flags..flags + axes);
            let best = if decision == Decision::Squashed { centres.tanh() } else { centres };
            total = total + (best - &taken).square().row_means();
        }
        if flags == 0 {
            errors = total.to_array().into_iter().collect();
        }
        total
    })?;
    Ok(loss.with_errors(errors))
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    #[test]
    fn imitation_has_its_worked_values() {
        let masked = (State::first([0.0]).with_legal_actions([true, false, true]), Action::Discrete(0));
        // The legal actions have probabilities 1/4 and 3/4.
        let loss =
            imitation(Decision::Values, &Space::discrete(3), &array![[0.0, 9.0, 3.0_f32.ln()]], &[&masked]).unwrap();
        assert_relative_eq!(loss.value, 4.0_f32.ln());
        assert_relative_eq!(loss.gradient.as_slice().unwrap(), &[-0.75, 0.0, 0.75][..]);
        assert_eq!(loss.errors, [1.0]);

        let pushed = (State::first([0.0]), Action::from([1.0, 0.0]));
        let loss =
            imitation(Decision::Distribution, &Space::vector(2), &array![[0.0, 2.0, 5.0, 5.0]], &[&pushed]).unwrap();
        assert_eq!((loss.value, loss.gradient), (2.5, array![[-1.0, 2.0, 0.0, 0.0]]));
    }
}
