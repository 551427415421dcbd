use ndarray::Array2;

use super::{Loss, ensure_actions, ensure_rows};
use crate::Result;
use crate::error::ensure;

/// The targets reward + discount · next value (Sutton 1988).
pub fn bootstrap(rewards: &[f32], discounts: &[f32], next_values: &[f32]) -> Result<Vec<f32>> {
    ensure_rows(rewards.len(), [("discounts", discounts.len()), ("next values", next_values.len())])?;
    Ok((0..rewards.len()).map(|row| rewards[row] + discounts[row] * next_values[row]).collect())
}

/// The weighted Huber loss between the values of the actions taken and their targets (Mnih et al. 2015).
///
/// It is ½ error² up to `huber_threshold` and linear beyond. With an infinite threshold it is half the squared error.
pub fn q_learning(
    values: &Array2<f32>,
    actions: &[usize],
    targets: &[f32],
    weights: &[f32],
    huber_threshold: f64,
) -> Result<Loss> {
    ensure_rows(values.nrows(), [("actions", actions.len()), ("targets", targets.len()), ("weights", weights.len())])?;
    ensure_actions(actions, values.ncols())?;
    let (mut loss, threshold) = (Loss::zeros(values.dim()), huber_threshold as f32);
    for (row, &action) in actions.iter().enumerate() {
        let error = values[[row, action]] - targets[row];
        // An infinite error keeps its slope, so that it is caught and not clipped away.
        let slope = if error.abs() > threshold && error.is_finite() { threshold.copysign(error) } else { error };
        let weight = weights[row] / actions.len() as f32;
        loss.value += weight * slope * (error - slope / 2.0);
        loss.gradient[[row, action]] = weight * slope;
        loss.errors.push(error.abs());
    }
    Ok(loss)
}

/// The lowest value of each row, and its gradient: a one in that value's column (Fujimoto et al. 2018).
pub fn lowest(values: &Array2<f32>) -> (Vec<f32>, Array2<f32>) {
    let mut is_lowest = Array2::zeros(values.dim());
    let of_row = |(row, values): (usize, ndarray::ArrayView1<f32>)| {
        let (column, lowest) = values.iter().enumerate().min_by(|left, right| left.1.total_cmp(right.1))?;
        is_lowest[[row, column]] = 1.0;
        Some(*lowest)
    };
    (values.outer_iter().enumerate().filter_map(of_row).collect(), is_lowest)
}

/// The mean squared error between each column of `values` and the targets, summed over the columns, times `weight`.
pub fn regression(values: &Array2<f32>, targets: &[f32], weight: f64) -> Result<Loss> {
    ensure_rows(values.nrows(), [("targets", targets.len())])?;
    let (mut loss, weight) = (Loss::zeros(values.dim()), weight as f32 / targets.len() as f32);
    for ((row, column), value) in values.indexed_iter() {
        let error = value - targets[row];
        loss.value += weight * error * error;
        loss.gradient[[row, column]] = 2.0 * weight * error;
    }
    Ok(loss)
}

/// [`regression`] of one column, with PPO's value clipping: a row's error is the larger of its own and of what it would be had the value
/// moved no more than `clip_range` from the `old` one. So moving further gains nothing.
pub fn clipped_regression(
    values: &Array2<f32>,
    targets: &[f32],
    old: &[f32],
    clip_range: f64,
    weight: f64,
) -> Result<Loss> {
    ensure_rows(values.nrows(), [("old values", old.len())])?;
    ensure!(values.ncols() == 1, "values to clip must be one column, not {}", values.ncols());
    ensure!(clip_range >= 0.0, "the range that values are clipped to is {clip_range}; it must be 0 or more");
    let (mut loss, reach) = (regression(values, targets, weight)?, clip_range as f32);
    for (row, value) in values.iter().enumerate().filter(|&(row, value)| (value - old[row]).abs() > reach) {
        let clipped = old[row] + reach.copysign(value - old[row]);
        let excess = (clipped - targets[row]).powi(2) - (value - targets[row]).powi(2);
        if excess > 0.0 {
            loss.value += weight as f32 * excess / targets.len() as f32;
            loss.gradient[[row, 0]] = 0.0;
        }
    }
    Ok(loss)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn q_learning_has_its_worked_value() {
        let values = array![[1.0, 2.0, 0.0], [0.0, 5.0, -1.0]];
        let targets = bootstrap(&[1.0, 2.0], &[0.5, 0.0], &[1.0, 9.0]).unwrap();
        assert_eq!(targets, [1.5, 2.0]);
        // The errors are 0.5, within the threshold, and −3, beyond it: (0.125 + 0.5 · 2.5) / 2.
        let loss = q_learning(&values, &[1, 2], &targets, &[1.0, 0.5], 1.0).unwrap();
        assert_eq!((loss.value, loss.errors), (0.6875, vec![0.5, 3.0]));
        assert_eq!(loss.gradient, array![[0.0, 0.25, 0.0], [0.0, 0.0, -0.25]]);
        assert_eq!(q_learning(&values, &[1, 2], &targets, &[1.0, 1.0], f64::INFINITY).unwrap().value, 2.3125);
    }

    #[test]
    fn regression_has_its_worked_value() {
        let loss = regression(&array![[1.0, 2.0], [0.0, 4.0]], &[1.0, 2.0], 0.5).unwrap();
        assert_eq!((loss.value, loss.gradient), (2.25, array![[0.0, 0.5], [-1.0, 1.0]]));
    }

    #[test]
    fn clipped_regression_has_its_worked_value() {
        // From 0, the values have moved within the range, too far towards the target, and too far away from it.
        let loss = clipped_regression(&array![[0.5], [2.0], [-2.0]], &[3.0; 3], &[0.0; 3], 1.0, 3.0).unwrap();
        assert_eq!((loss.value, loss.gradient), (6.25 + 4.0 + 25.0, array![[-5.0], [0.0], [-10.0]]));
    }

    #[test]
    fn nothing_is_broadcast() {
        let column = array![[1.0], [2.0], [3.0]];
        assert_eq!(q_learning(&column, &[0; 3], &[1.0, 2.0, 3.0], &[1.0; 3], 1.0).unwrap().value, 0.0);
        let error = q_learning(&column, &[0; 3], &[1.0], &[1.0; 3], 1.0).unwrap_err();
        assert_eq!(error.to_string(), "a batch of 3 rows was given 1 targets");
    }
}
