use ndarray::Array2;

use super::{Loss, ensure_rows};
use crate::Result;
use crate::approximation::row_major;
use crate::environments::{Action, Space, State};
use crate::error::ensure;
use crate::policies::{Decision, Distribution, Score, best_action};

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
    decision.width(actions, outputs.ncols())?;
    let (mut loss, share, width) = (Loss::zeros(outputs.dim()), (examples.len() as f32).recip(), outputs.ncols());
    for (index, (row, (state, action))) in row_major(outputs).chunks_exact(width).zip(examples).enumerate() {
        actions.check_action(action).and_then(|()| actions.check_legal_actions(state))?;
        ensure!(actions.allows(state, action), "the action {action} was taken where it is not legal");
        let mut gradient = vec![0.0; width];
        let (value, error) = match action {
            Action::Discrete(_) => cross_entropy(decision, actions.size(), row, (state, action), &mut gradient),
            Action::Continuous(taken) => squared_error(decision, row, taken, &mut gradient),
            Action::Compound(_) | Action::Signed(_) => of_compound(actions, row, (state, action), &mut gradient),
        };
        loss.value += share * value;
        loss.errors.push(error);
        loss.gradient.row_mut(index).scaled_add(share, &ndarray::aview1(&gradient));
    }
    Ok(loss)
}

fn cross_entropy(
    decision: Decision,
    choices: usize,
    row: &[f32],
    (state, action): (&State, &Action),
    gradient: &mut [f32],
) -> (f32, f32) {
    let (distribution, legal, mut beliefs) =
        (Distribution::Categorical(choices), state.legal_actions.as_deref(), row.to_vec());
    let logits: Vec<f32> = match decision {
        Decision::Returns(support) => {
            beliefs.chunks_mut(support.atoms()).take(choices).map(|own| support.mean(own)).collect()
        }
        Decision::Quantiles { count } => {
            row.chunks(count).take(choices).map(|own| own.iter().sum::<f32>() / count as f32).collect()
        }
        _ => row[..choices].to_vec(),
    };
    let mut slopes = vec![0.0; choices];
    distribution.gradient(&logits, legal, action, Score { log_probability: -1.0, entropy: 0.0 }, &mut slopes);
    match decision {
        Decision::Returns(support) => {
            for output in 0..choices * support.atoms() {
                let (choice, atom) = (output / support.atoms(), output % support.atoms());
                gradient[output] = slopes[choice] * beliefs[output] * (support.value(atom) - logits[choice]);
            }
        }
        Decision::Quantiles { count } => {
            gradient.chunks_mut(count).zip(&slopes).for_each(|(own, slope)| own.fill(slope / count as f32));
        }
        _ => gradient[..choices].copy_from_slice(&slopes),
    }
    let is_missed = *action != best_action(ndarray::aview1(&logits), legal).into();
    (-distribution.score(&logits, legal, action).log_probability, f32::from(is_missed))
}

fn of_compound(actions: &Space, row: &[f32], (state, action): (&State, &Action), gradient: &mut [f32]) -> (f32, f32) {
    let (logits, legal) = (actions.flags(), state.legal_actions.as_deref());
    let choosing = Distribution::Product { choices: actions.choice_sizes().collect(), axes: 0 };
    choosing.gradient(row, legal, action, Score { log_probability: -1.0, entropy: 0.0 }, gradient);
    let (distance, _) = squared_error(Decision::Action, &row[logits..], action.axes(), &mut gradient[logits..]);
    let is_missed = choosing.mode(row, legal).choices() != action.choices();
    (distance - choosing.score(row, legal, action).log_probability, f32::from(is_missed))
}

fn squared_error(decision: Decision, row: &[f32], taken: &[f32], gradient: &mut [f32]) -> (f32, f32) {
    let (share, mut error) = ((taken.len() as f32).recip(), 0.0);
    for ((&output, taken), gradient) in row.iter().zip(taken).zip(gradient) {
        let (best, slope) =
            if decision == Decision::Squashed { (output.tanh(), 1.0 - output.tanh().powi(2)) } else { (output, 1.0) };
        error += share * (best - taken).powi(2);
        *gradient = 2.0 * share * (best - taken) * slope;
    }
    (error, error)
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
