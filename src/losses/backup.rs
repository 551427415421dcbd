//! What a Q-learner's targets are made from, whether it learns means or distributions.

use ndarray::{Array2, ArrayView1, aview1};

use super::{ensure_actions, ensure_rows, project};
use crate::Result;
use crate::approximation::row_major;
use crate::error::ensure;
use crate::memory::Batch;
use crate::policies::{Support, best_action, log_softmax, softmax};

/// The settings of Munchausen targets (Vieillard et al. 2020).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Munchausen {
    share: f32,
    temperature: f32,
}

impl Munchausen {
    /// The paper's α and τ, which are 0.9 and 0.03 on Atari.
    pub fn new(share: f64, temperature: f64) -> Self {
        Self { share: share as f32, temperature: temperature as f32 }
    }

    /// The log-probabilities of the softmax policy over the legal actions.
    fn log_probabilities(self, values: ArrayView1<f32>, legal: Option<&[bool]>) -> Vec<f32> {
        // A final state may have no legal action.
        let is_illegal = |action: usize| legal.is_some_and(|legal| !legal[action] && legal.contains(&true));
        let logit = |(action, value): (usize, &f32)| {
            if is_illegal(action) { f32::NEG_INFINITY } else { value / self.temperature }
        };
        let mut logits = Vec::from_iter(values.iter().enumerate().map(logit));
        log_softmax(&mut logits);
        logits
    }
}

/// For each transition of a batch: its reward, its discount, and the chance of each next action.
#[derive(Clone, Debug)]
pub struct Backup<'a> {
    rewards: Vec<f32>,
    discounts: &'a [f32],
    policy: Array2<f32>,
}

impl<'a> Backup<'a> {
    /// Q-learning's: the best legal action by `next_values`, which has a column for each.
    pub fn greedy(batch: &'a Batch, next_values: &Array2<f32>) -> Result<Self> {
        let mut backup = Self::blank(batch, next_values)?;
        for (row, values) in next_values.outer_iter().enumerate() {
            backup.policy[[row, best_action(values, batch.next_legal_actions(row))]] = 1.0;
        }
        Ok(backup)
    }

    /// The next action follows a softmax of `next_values`, whose entropy is added to the reward. So is a share of the taken action's
    /// log-probability under `values`, times the temperature and no lower than −1, which widens the gaps between actions.
    pub fn munchausen(
        batch: &'a Batch,
        values: &Array2<f32>,
        next_values: &Array2<f32>,
        settings: Munchausen,
    ) -> Result<Self> {
        let mut backup = Self::blank(batch, next_values)?;
        let (shape, next_shape) = (values.dim(), next_values.dim());
        ensure!(shape == next_shape, "the values are {shape:?}, and those of the next states {next_shape:?}");
        ensure_rows(shape.0, [("actions", batch.actions.len())])?;
        ensure_actions(&batch.actions, shape.1)?;
        for (row, &action) in batch.actions.iter().enumerate() {
            let taken = settings.log_probabilities(values.row(row), batch.legal_actions(row))[action];
            let next = settings.log_probabilities(next_values.row(row), batch.next_legal_actions(row));
            let entropy: f32 = next.iter().filter(|log| log.is_finite()).map(|log| -log * log.exp()).sum();
            backup.policy.row_mut(row).assign(&aview1(&next).exp());
            backup.rewards[row] += settings.share * (settings.temperature * taken).max(-1.0)
                + batch.discounts[row] * settings.temperature * entropy;
        }
        Ok(backup)
    }

    fn blank(batch: &'a Batch, next_values: &Array2<f32>) -> Result<Self> {
        let (rows, actions) = next_values.dim();
        ensure_rows(rows, [("rewards", batch.rewards.len()), ("discounts", batch.discounts.len())])?;
        let flags = batch.legal_actions(0).map_or(actions.max(1), <[bool]>::len);
        ensure!(actions == flags, "there are values for {actions} actions, where {flags} are needed");
        Ok(Self { rewards: batch.rewards.clone(), discounts: &batch.discounts, policy: Array2::zeros((rows, actions)) })
    }

    /// Reward + discount · the next action's outputs, of which there is one for each action, or quantiles side by side.
    pub fn targets(&self, next_outputs: &Array2<f32>) -> Result<Array2<f32>> {
        let bootstrap = |row: usize, next: &mut [f32]| {
            next.iter_mut().for_each(|value| *value = self.rewards[row] + self.discounts[row] * *value);
        };
        self.of_each_row(next_outputs, |_| {}, bootstrap)
    }

    /// The targets of a categorical distribution: the next action's, from its logits over a support, shifted and [projected](project).
    pub fn distributions(&self, support: Support, next_logits: &Array2<f32>) -> Result<Array2<f32>> {
        let (width, atoms) = (next_logits.ncols(), support.atoms());
        ensure!(width == atoms * self.policy.ncols(), "{width} logits are not {atoms} atoms for each action");
        self.of_each_row(next_logits, softmax, |row, next| {
            next.copy_from_slice(&project(support, next, self.rewards[row], self.discounts[row]));
        })
    }

    /// `read`s each action's outputs, takes their mean under the policy, and lets `finish` make a row's target of that.
    fn of_each_row(
        &self,
        outputs: &Array2<f32>,
        read: impl Fn(&mut [f32]),
        finish: impl Fn(usize, &mut [f32]),
    ) -> Result<Array2<f32>> {
        let ((rows, actions), width) = (self.policy.dim(), outputs.ncols());
        ensure_rows(rows, [("rows of outputs", outputs.nrows())])?;
        let divides = width > 0 && width.is_multiple_of(actions);
        ensure!(divides, "{width} outputs are not as many for each of {actions} actions");
        let (count, outputs, policy) = (width / actions, row_major(outputs), row_major(&self.policy));
        let (mut targets, mut own) = (vec![0.0; rows * count], vec![0.0; count]);
        for (row, target) in targets.chunks_exact_mut(count).enumerate() {
            for place in (row * actions..(row + 1) * actions).filter(|&place| policy[place] > 0.0) {
                own.copy_from_slice(&outputs[place * count..][..count]);
                read(&mut own);
                target.iter_mut().zip(&own).for_each(|(sum, value)| *sum += policy[place] * value);
            }
            finish(row, target);
        }
        Array2::from_shape_vec((rows, count), targets).map_err(crate::Error::invalid)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;
    use crate::environments::{State, Transition};

    /// Action 0 pays 1, the discount is ½, and of three next actions the last is illegal.
    fn batch() -> Batch {
        let next = State::running([0.0], 1.0).with_legal_actions([true, true, false]);
        Batch::of([&Transition::new(State::first([0.0]), 0.into(), next)], 0.5).unwrap()
    }

    #[test]
    fn greedy_targets_are_those_of_the_best_legal_action() {
        let batch = batch();
        let backup = Backup::greedy(&batch, &array![[1.0, 2.0, 9.0]]).unwrap();
        assert_eq!(backup.targets(&array![[0.0, 0.0, 4.0, 6.0, 9.0, 9.0]]).unwrap(), array![[3.0, 4.0]]);
        let (support, logits) = (Support::new(0.0, 2.0, 2).unwrap(), array![[9.0, 0.0, 0.0, 0.0, 9.0, 0.0]]);
        assert_eq!(backup.distributions(support, &logits).unwrap(), array![[0.25, 0.75]]);
        assert!(backup.targets(&array![[1.0, 2.0]]).is_err());
    }

    #[test]
    fn munchausen_targets_have_their_worked_value() {
        let (batch, third, settings) = (batch(), 3_f32.ln(), Munchausen::new(0.9, 0.5));
        // The action taken has a chance of ⅓, and the next ones ¼ and ¾. Their soft value is ½ ln 4.
        let next_values = array![[0.0, 0.5 * third, 9.0]];
        let target = |values| Backup::munchausen(&batch, &values, &next_values, settings)?.targets(&next_values);
        let soft = 1.0 + 0.5 * 0.5 * 4_f32.ln();
        assert_relative_eq!(target(array![[2.0, 2.0, 2.0]]).unwrap()[[0, 0]], soft - 0.9 * 0.5 * third, epsilon = 1e-6);
        assert_relative_eq!(target(array![[0.0, 50.0, 0.0]]).unwrap()[[0, 0]], soft - 0.9, epsilon = 1e-6);
    }
}
