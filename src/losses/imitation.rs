use ndarray::{Array2, ArrayView1, aview1, s};

use super::{Loss, ensure_rows};
use crate::Result;
use crate::approximation::row_major;
use crate::environments::{Action, Space, State};
use crate::error::ensure;
use crate::policies::{Decision, Distribution, Score, softmax};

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
    let (mut loss, share) = (Loss::zeros(outputs.dim()), (examples.len() as f32).recip());
    let values = decision.action_values(outputs.slice(s![.., ..needed]).to_owned());
    let (flags, choosing) =
        (actions.flags(), Distribution::Product { choices: actions.choice_sizes().collect(), axes: 0 });
    for (index, (row, (state, action))) in row_major(&values).chunks_exact(values.ncols()).zip(examples).enumerate() {
        actions.check_action(action).and_then(|()| actions.check_legal_actions(state))?;
        ensure!(actions.allows(state, action), "the action {action} was taken where it is not legal");
        let (legal, mut slopes) = (state.legal_actions.as_deref(), vec![0.0; row.len()]);
        let mut value = squared_error(decision, &row[flags..], action.axes(), &mut slopes[flags..]);
        let mut error = value;
        if flags > 0 {
            choosing.gradient(row, legal, action, Score { log_probability: -1.0, entropy: 0.0 }, &mut slopes);
            value -= choosing.score(row, legal, action).log_probability;
            error = f32::from(choosing.mode(row, legal).choices() != action.choices());
        }
        loss.value += share * value;
        loss.errors.push(error);
        let slopes = through_action_values(decision, outputs.row(index), row, slopes);
        loss.gradient.slice_mut(s![index, ..needed]).scaled_add(share, &aview1(&slopes));
    }
    Ok(loss)
}

/// The slopes of a row's outputs, given those of the `values` that [`Decision::action_values`] made of them.
fn through_action_values(decision: Decision, outputs: ArrayView1<f32>, values: &[f32], slopes: Vec<f32>) -> Vec<f32> {
    match decision {
        Decision::Returns(support) => {
            let mut beliefs = outputs.slice(s![..values.len() * support.atoms()]).to_vec();
            for ((beliefs, value), slope) in beliefs.chunks_mut(support.atoms()).zip(values).zip(slopes) {
                softmax(beliefs);
                (0..beliefs.len())
                    .for_each(|atom| beliefs[atom] = slope * beliefs[atom] * (support.value(atom) - value));
            }
            beliefs
        }
        Decision::Quantiles { count } => slopes.iter().flat_map(|slope| vec![slope / count as f32; count]).collect(),
        _ => slopes,
    }
}

fn squared_error(decision: Decision, row: &[f32], taken: &[f32], gradient: &mut [f32]) -> f32 {
    let (share, mut error) = ((taken.len() as f32).recip(), 0.0);
    for ((&output, taken), gradient) in row.iter().zip(taken).zip(gradient) {
        let (best, slope) =
            if decision == Decision::Squashed { (output.tanh(), 1.0 - output.tanh().powi(2)) } else { (output, 1.0) };
        error += share * (best - taken).powi(2);
        *gradient = 2.0 * share * (best - taken) * slope;
    }
    error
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
