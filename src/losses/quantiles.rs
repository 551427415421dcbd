use multiversion::multiversion;
use ndarray::{Array2, aview1, s};

use super::{Loss, ensure_actions, ensure_rows};
use crate::Result;
use crate::approximation::row_major;
use crate::error::ensure;

/// Each row's values in rising order, less the `dropped` highest. Pooling several critics' quantiles and cutting off the top
/// controls overestimation more finely than taking the lowest critic does (Kuznetsov et al. 2020).
pub fn truncated_quantiles(quantiles: &Array2<f32>, dropped: usize) -> Result<Array2<f32>> {
    ensure!(dropped < quantiles.ncols(), "{dropped} of {} quantiles cannot be dropped", quantiles.ncols());
    let mut sorted = quantiles.as_standard_layout().into_owned();
    let rows = sorted.rows_mut().into_iter().filter_map(|row| row.into_slice());
    rows.for_each(|row| row.sort_unstable_by(f32::total_cmp));
    Ok(sorted.slice(s![.., ..quantiles.ncols() - dropped]).to_owned())
}

/// The quantile Huber loss with a threshold of 1 (Dabney et al. 2018), as a mean over every pair of an output and a target of its
/// row. A row holds one or more sets of so many `quantiles`, of which the ith is at the fraction (i + ½) / `quantiles`.
pub fn quantile_regression(outputs: &Array2<f32>, quantiles: usize, targets: &Array2<f32>) -> Result<Loss> {
    ensure_rows(outputs.nrows(), [("rows of targets", targets.nrows())])?;
    let width = outputs.ncols();
    ensure!(width > 0 && width.is_multiple_of(quantiles), "{width} outputs are not sets of {quantiles} quantiles");
    ensure!(targets.ncols() > 0, "quantiles need at least one target");
    let fractions = Vec::from_iter((0..width).map(|column| ((column % quantiles) as f32 + 0.5) / quantiles as f32));
    let (mut loss, mut costs, pairs) = (Loss::zeros(outputs.dim()), vec![0.0; width], (width * targets.ncols()) as f32);
    let slopes = loss.gradient.rows_mut().into_iter().filter_map(|row| row.into_slice());
    let (all_outputs, all_targets) = (row_major(outputs), row_major(targets));
    for ((outputs, targets), slopes) in all_outputs.chunks(width).zip(all_targets.chunks(targets.ncols())).zip(slopes) {
        sum_over_targets(outputs, &fractions, (targets, 1.0), slopes, &mut costs);
        loss.errors.push(costs.iter().sum::<f32>() / pairs);
    }
    loss.value = loss.errors.iter().sum::<f32>() / outputs.nrows() as f32;
    // Clipping would hide an infinite target.
    loss.gradient /= if loss.value.is_finite() { pairs * outputs.nrows() as f32 } else { f32::NAN };
    Ok(loss)
}

/// The weighted quantile Huber loss of the actions taken (QR-DQN and IQN; Dabney et al. 2018): a sum over an action's quantiles, and
/// a mean over the row's targets. A row of `outputs` holds each action's quantiles side by side, at that row's `fractions`.
///
/// Its minimum lies at the true quantiles as far as returns differ by more than `huber_threshold`.
pub fn quantile_q_learning(
    outputs: &Array2<f32>,
    fractions: &Array2<f32>,
    actions: &[usize],
    targets: &Array2<f32>,
    weights: &[f32],
    huber_threshold: f64,
) -> Result<Loss> {
    let (rows, count, samples) = (outputs.nrows(), fractions.ncols(), targets.ncols());
    ensure_rows(rows, [("rows of fractions", fractions.nrows()), ("rows of targets", targets.nrows())])?;
    ensure_rows(rows, [("actions", actions.len()), ("weights", weights.len())])?;
    let width = outputs.ncols();
    ensure!(count > 0 && width.is_multiple_of(count), "{width} outputs are not {count} quantiles for each action");
    ensure!(samples > 0, "quantiles need at least one target");
    ensure!(huber_threshold > 0.0, "`huber_threshold` is {huber_threshold}; it must be over 0");
    ensure_actions(actions, width / count)?;
    let (mut loss, mut slopes, mut costs) = (Loss::zeros(outputs.dim()), vec![0.0; count], vec![0.0; count]);
    let [outputs, fractions, targets] = [outputs, fractions, targets].map(row_major);
    for (row, &action) in actions.iter().enumerate() {
        let (own, targets) = (&outputs[row * width + action * count..][..count], &targets[row * samples..][..samples]);
        let fractions = &fractions[row * count..][..count];
        sum_over_targets(own, fractions, (targets, huber_threshold as f32), &mut slopes, &mut costs);
        let (cost, weight) = (costs.iter().sum::<f32>() / samples as f32, weights[row] / rows as f32);
        // Clipping would hide an infinite target.
        let scale = if cost.is_finite() { weight / samples as f32 } else { f32::NAN };
        loss.gradient.slice_mut(s![row, action * count..(action + 1) * count]).scaled_add(scale, &aview1(&slopes));
        loss.value += weight * cost;
        loss.errors.push(cost / count as f32);
    }
    Ok(loss)
}

/// Sums each output's slope and cost over a row's targets. `aims` are those targets and the Huber loss's threshold.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn sum_over_targets(outputs: &[f32], fractions: &[f32], aims: (&[f32], f32), slopes: &mut [f32], costs: &mut [f32]) {
    const LANES: usize = 16;
    let (targets, threshold) = aims;
    for first in (0..outputs.len()).step_by(LANES) {
        let count = LANES.min(outputs.len() - first);
        let [mut values, mut below, mut slope_sums, mut cost_sums] = [[0.0; LANES]; 4];
        values[..count].copy_from_slice(&outputs[first..][..count]);
        below[..count].copy_from_slice(&fractions[first..][..count]);
        for target in targets {
            for lane in 0..LANES {
                let error = values[lane] - target;
                let (slope, weight) =
                    (error.clamp(-threshold, threshold), if error > 0.0 { 1.0 - below[lane] } else { below[lane] });
                slope_sums[lane] += weight * slope;
                cost_sums[lane] += weight * slope * (error - slope / 2.0);
            }
        }
        slopes[first..][..count].copy_from_slice(&slope_sums[..count]);
        costs[first..][..count].copy_from_slice(&cost_sums[..count]);
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn quantile_regression_has_its_worked_value() {
        // At ¼ the errors are 0.5 and −3, which cost ¾ · 0.125 and ¼ · 2.5. At ¾ they are 2.5 and −1: ¼ · 2 and ¾ · 0.5.
        let loss = quantile_regression(&array![[1.0, 3.0]], 2, &array![[0.5, 4.0]]).unwrap();
        assert_eq!((loss.value, loss.gradient), (1.59375 / 4.0, array![[0.125, -0.5]] / 4.0));
    }

    #[test]
    fn the_loss_of_the_actions_taken_has_its_worked_value() {
        // Action 1 has 1 at the fraction 0.1 and 3 at 0.6, and the threshold is 2. The errors of the first are 0.5 and −3, which cost
        // 0.9 · 0.125 and 0.1 · 4. Those of the second are 2.5 and −1: 0.4 · 3 and 0.6 · 0.5. The weight is 3.
        let (outputs, fractions, targets) = (array![[9.0, 9.0, 1.0, 3.0]], array![[0.1, 0.6]], array![[0.5, 4.0]]);
        let loss = quantile_q_learning(&outputs, &fractions, &[1], &targets, &[3.0], 2.0).unwrap();
        approx::assert_relative_eq!(&[loss.value, loss.errors[0]][..], &[3.0 * 2.0125 / 2.0, 2.0125 / 4.0][..]);
        let slopes = [0.0, 0.0, 0.9 * 0.5 - 0.1 * 2.0, 0.4 * 2.0 - 0.6].map(|sum| 3.0 * sum / 2.0);
        approx::assert_relative_eq!(loss.gradient.as_slice().unwrap(), &slopes[..], epsilon = 1e-6);
        assert!(quantile_q_learning(&outputs, &fractions, &[2], &targets, &[3.0], 2.0).is_err());
    }

    #[test]
    fn the_highest_of_all_the_critics_are_dropped() {
        let pooled = array![[1.0, 9.0, 3.0, 2.0], [8.0, 7.0, 0.0, 5.0]];
        assert_eq!(truncated_quantiles(&pooled, 2).unwrap(), array![[1.0, 2.0], [0.0, 5.0]]);
        assert!(truncated_quantiles(&pooled, 4).is_err());
    }
}
