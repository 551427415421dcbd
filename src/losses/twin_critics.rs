use ndarray::{Array2, Axis, s};

use super::{Loss, ensure_rows, lowest, project, quantile_regression, regression, truncated_quantiles};
use crate::Result;
use crate::approximation::{dot, row_major};
use crate::error::ensure;
use crate::policies::{Decision, Support, softmax_with_log_sum};

/// What each of two critics learns of an action's return, and how the pair guards against overestimating it. A row of outputs holds
/// the first critic's and then the second's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TwinCritics {
    /// The mean, by its squared error. The lower critic counts (Fujimoto et al. 2018).
    Mean,
    /// Quantiles, as in TQC (Kuznetsov et al. 2020). An action's value is the mean of all of them.
    Quantiles {
        /// How many each critic has.
        count: usize,
        /// For each critic, how many of the highest of their pooled quantiles are left out of the targets.
        dropped: usize,
    },
    /// Logits over a support, by their cross-entropy, as in XQC (Palenicek et al. 2025). The critic with the lower mean counts.
    Categorical(Support),
}

impl TwinCritics {
    /// One critic's outputs for one action.
    pub fn outputs(self) -> usize {
        match self {
            Self::Mean => 1,
            Self::Quantiles { count, .. } => count,
            Self::Categorical(support) => support.atoms(),
        }
    }

    /// The decision whose [`action_values`](Decision::action_values) are the means of such outputs.
    pub fn decision(self) -> Decision {
        match self {
            Self::Mean => Decision::Values,
            Self::Quantiles { count, .. } => Decision::Quantiles { count },
            Self::Categorical(support) => Decision::Returns(support),
        }
    }

    /// The pair's value of each action, where each critic has outputs for several.
    pub fn action_values(self, outputs: Array2<f32>) -> Array2<f32> {
        let means = self.decision().action_values(outputs);
        let (first, second) = means.view().split_at(Axis(1), means.ncols() / 2);
        match self {
            Self::Quantiles { .. } => (&first + &second) / 2.0,
            _ => Array2::from_shape_fn(first.dim(), |place| first[place].min(second[place])),
        }
    }

    /// The pair's value of each row's one action, and its gradient with respect to the outputs.
    pub fn value(self, outputs: &Array2<f32>) -> Result<(Vec<f32>, Array2<f32>)> {
        self.check(outputs)?;
        Ok(match self {
            Self::Mean => lowest(outputs),
            Self::Quantiles { count, .. } => {
                let share = (2.0 * count as f32).recip();
                ((outputs.sum_axis(Axis(1)) * share).to_vec(), Array2::from_elem(outputs.dim(), share))
            }
            Self::Categorical(support) => {
                let (mut values, mut gradient, atoms) = (Vec::new(), Array2::zeros(outputs.dim()), atoms_of(support));
                for (logits, mut slopes) in row_major(outputs).chunks(outputs.ncols()).zip(gradient.rows_mut()) {
                    let (start, mean, probabilities) = lower_critic(&atoms, logits);
                    let own = slopes.slice_mut(s![start..]).into_slice().unwrap_or_default();
                    for ((slope, probability), atom) in own.iter_mut().zip(probabilities).zip(&atoms) {
                        *slope = probability * (atom - mean);
                    }
                    values.push(mean);
                }
                (values, gradient)
            }
        })
    }

    /// The loss of `outputs`, whose target is reward + discount · (bonus + the return that `next_outputs` give). A row's error is the
    /// critics' mean absolute error, or with quantiles its loss.
    pub fn loss(
        self,
        outputs: &Array2<f32>,
        next_outputs: &Array2<f32>,
        [rewards, discounts, bonuses]: [&[f32]; 3],
    ) -> Result<Loss> {
        self.check(outputs).and(self.check(next_outputs))?;
        let lengths = [("rewards", rewards.len()), ("discounts", discounts.len()), ("bonuses", bonuses.len())];
        ensure_rows(outputs.nrows(), lengths)
            .and(ensure_rows(outputs.nrows(), [("next rows", next_outputs.nrows())]))?;
        let target = |row: usize, value: f32| rewards[row] + discounts[row] * (value + bonuses[row]);
        match self {
            Self::Mean => {
                let values = lowest(next_outputs).0.into_iter().enumerate();
                let targets = Vec::from_iter(values.map(|(row, value)| target(row, value)));
                let error = |row: usize, critic: usize| (outputs[[row, critic]] - targets[row]).abs();
                let errors = (0..targets.len()).map(|row| (error(row, 0) + error(row, 1)) / 2.0).collect();
                Ok(regression(outputs, &targets, 0.5)?.with_errors(errors))
            }
            Self::Quantiles { count, dropped } => {
                let mut targets = truncated_quantiles(next_outputs, 2 * dropped)?;
                for (row, mut quantiles) in targets.outer_iter_mut().enumerate() {
                    quantiles.mapv_inplace(|value| target(row, value));
                }
                quantile_regression(outputs, count, &targets)
            }
            Self::Categorical(support) => {
                let (atoms, next_outputs) = (atoms_of(support), row_major(next_outputs));
                let targets = next_outputs.chunks(outputs.ncols()).enumerate().map(|(row, logits)| {
                    project(support, &lower_critic(&atoms, logits).2, target(row, 0.0), discounts[row])
                });
                Ok(cross_entropy(&atoms, outputs, targets))
            }
        }
    }

    fn check(self, outputs: &Array2<f32>) -> Result<()> {
        let (needed, given) = (2 * self.outputs(), outputs.ncols());
        ensure!(given == needed && given > 0, "two such critics have {needed} outputs for an action, not {given}");
        Ok(())
    }
}

fn atoms_of(support: Support) -> Vec<f32> {
    (0..support.atoms()).map(|atom| support.value(atom)).collect()
}

/// Of the critic with the lower mean: where its logits start in the row, that mean, and its probabilities.
fn lower_critic(atoms: &[f32], logits: &[f32]) -> (usize, f32, Vec<f32>) {
    let [first, second] = [0, atoms.len()].map(|start| {
        let mut probabilities = logits[start..][..atoms.len()].to_vec();
        softmax_with_log_sum(&mut probabilities);
        (start, dot(&probabilities, atoms), probabilities)
    });
    if second.1 < first.1 { second } else { first }
}

/// The mean cross-entropy of both critics' logits, given each row's target distribution.
fn cross_entropy(atoms: &[f32], logits: &Array2<f32>, targets: impl Iterator<Item = Vec<f32>>) -> Loss {
    let (mut loss, weight) = (Loss::new(0.0, logits.as_standard_layout().into_owned()), 0.5 / logits.nrows() as f32);
    for (row, target) in loss.gradient.rows_mut().into_iter().zip(targets) {
        let (mean, mut error) = (dot(&target, atoms), 0.0);
        // Each critic's logits become its probabilities, and then its gradient.
        for own in row.into_slice().unwrap_or_default().chunks_mut(atoms.len()) {
            let expected_logit = dot(own, &target);
            loss.value += weight * (softmax_with_log_sum(own) - expected_logit);
            error += (dot(own, atoms) - mean).abs() / 2.0;
            own.iter_mut()
                .zip(&target)
                .for_each(|(probability, target)| *probability = weight * (*probability - target));
        }
        loss.errors.push(error);
    }
    loss
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    #[test]
    fn categorical_critics_learn_from_the_lower_one() {
        let (critics, three) = (TwinCritics::Categorical(Support::new(0.0, 2.0, 2).unwrap()), 3.0_f32.ln());
        // The first critic has the probabilities (¼, ¾) and the mean 1.5, and the second has (¾, ¼) and 0.5.
        let outputs = array![[0.0, three, three, 0.0]];
        let (values, gradient) = critics.value(&outputs).unwrap();
        assert_relative_eq!(values[0], 0.5, epsilon = 1e-6);
        assert_relative_eq!(gradient.as_slice().unwrap(), &[0.0, 0.0, -0.375, 0.375][..], epsilon = 1e-6);
        assert_relative_eq!(critics.action_values(outputs.clone())[[0, 0]], 0.5, epsilon = 1e-6);
        // The target's mean is 0.25 + 0.5 · (0.5 + 1), so its probabilities are (½, ½).
        let loss = critics.loss(&outputs, &outputs, [&[0.25], &[0.5], &[1.0]]).unwrap();
        assert_relative_eq!(loss.value, -0.5 * (3.0_f32 / 16.0).ln(), epsilon = 1e-6);
        assert_relative_eq!(loss.gradient.as_slice().unwrap(), &[-0.125, 0.125, 0.125, -0.125][..], epsilon = 1e-6);
        assert_relative_eq!(loss.errors[0], 0.5, epsilon = 1e-6);
        assert!(critics.value(&array![[0.0, 0.0]]).is_err());
    }
}
