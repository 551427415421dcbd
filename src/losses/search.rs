use ndarray::Array2;

use super::Loss;
use crate::approximation::row_major;
use crate::policies::{ILLEGAL, softmax_with_log_sum};

/// AlphaZero's loss (Silver et al. 2018): the cross-entropy from a search's policy, over the legal actions, plus `value_coefficient` times the
/// squared error of the value. A row of either array has a number for each action and then the value. The loss's errors are the value's.
pub(crate) fn policy_and_value(outputs: &Array2<f32>, targets: &Array2<f32>, value_coefficient: f32) -> Loss {
    let ((rows, width), mut loss) = (outputs.dim(), Loss::zeros(outputs.dim()));
    let (outputs, targets, actions, share) = (row_major(outputs), row_major(targets), width - 1, 1.0 / rows as f32);
    let gradients = loss.gradient.outer_iter_mut().filter_map(|row| row.into_slice());
    for ((output, target), gradient) in outputs.chunks_exact(width).zip(targets.chunks_exact(width)).zip(gradients) {
        for action in 0..actions {
            gradient[action] = if target[action] == ILLEGAL { f32::MIN } else { output[action] };
        }
        let log_sum = softmax_with_log_sum(&mut gradient[..actions]);
        for action in 0..actions {
            let wanted = target[action].max(0.0);
            loss.value -= share * wanted * (output[action] - log_sum);
            gradient[action] = if target[action] == ILLEGAL { 0.0 } else { share * (gradient[action] - wanted) };
        }
        let error = output[actions] - target[actions];
        loss.value += share * value_coefficient * error * error;
        gradient[actions] = share * value_coefficient * 2.0 * error;
        loss.errors.push(error);
    }
    loss
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn an_illegal_action_takes_no_part() {
        let loss = policy_and_value(&array![[0.0, 9.0, 3_f32.ln(), 0.5]], &array![[0.5, ILLEGAL, 0.5, -1.0]], 2.0);
        assert!((loss.value - (-0.5 * (0.25_f32 * 0.75).ln() + 2.0 * 1.5 * 1.5)).abs() < 1e-5);
        assert!((loss.gradient - array![[-0.25, 0.0, 0.25, 6.0]]).iter().all(|difference| difference.abs() < 1e-5));
    }
}
