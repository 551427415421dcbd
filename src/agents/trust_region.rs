//! What agents that follow the natural gradient have in common.

use ndarray::{Array1, Array2};

use super::{ActorCritic, Estimates};
use crate::memory::{Minibatch, Rollout};
use crate::{Result, losses};

impl ActorCritic {
    /// The inverse of the policy's damped Fisher information times `gradient`, by so many `iterations` of conjugate gradients. The
    /// actor's last forward pass must have been on `batch`, and have given `policy`.
    pub fn natural_gradient(
        &mut self,
        batch: &Minibatch,
        policy: &Array2<f32>,
        gradient: &Array1<f32>,
        iterations: usize,
        damping: f64,
    ) -> Result<Array1<f32>> {
        let count = batch.steps.iter().map(|step| self.weight(step)).sum::<f32>().max(1.0);
        conjugate_gradients(gradient, iterations, |vector| {
            let mut changes = self.actor.jacobian_vector_product(&vector.to_vec())?;
            for ((mut change, row), step) in changes.outer_iter_mut().zip(policy.outer_iter()).zip(&batch.steps) {
                let mut product = change.to_vec();
                self.distribution.times_fisher(&row.to_vec(), step.state.legal_actions.as_deref(), &mut product);
                change.assign(&(Array1::from(product) * self.weight(step) / count));
            }
            self.actor.backward(&changes)?;
            Ok(Array1::from(self.actor.take_gradients()?) + damping as f32 * vector)
        })
    }

    /// Takes a step towards the returns for each of these [minibatches](Rollout::minibatches), if the critic has layers of its own.
    pub fn fit_critic(
        &mut self,
        rollout: &Rollout,
        estimates: &Estimates,
        minibatches: impl Iterator<Item = Vec<usize>>,
    ) -> Result<()> {
        let ([_, columns], weight) = (self.hidden_state_columns(), self.settings.value_coefficient);
        let Some(critic) = &mut self.critic else { return Ok(()) };
        for rows in minibatches {
            let batch = rollout.minibatch(rows)?;
            let values = batch.with_inputs(columns.clone(), |inputs| critic.forward(inputs))?;
            let loss = losses::regression(&values, &estimates.value_targets(&batch, &values), weight)?;
            self.averages.add("train/value_loss", f64::from(loss.value) / weight);
            critic.backward(&loss.gradient)?;
            critic.step()?;
        }
        Ok(())
    }
}

/// Solves Ax = b roughly, for a positive definite A that is known only by its products (Hestenes and Stiefel 1952).
fn conjugate_gradients(
    b: &Array1<f32>,
    iterations: usize,
    mut times: impl FnMut(&Array1<f32>) -> Result<Array1<f32>>,
) -> Result<Array1<f32>> {
    let (mut x, mut residual, mut search) = (Array1::zeros(b.len()), b.clone(), b.clone());
    for _ in 0..iterations {
        let square = residual.dot(&residual);
        if square <= 1e-10 * b.dot(b) || square < 1e-20 {
            break;
        }
        let product = times(&search)?;
        let length = square / search.dot(&product);
        x.scaled_add(length, &search);
        residual.scaled_add(-length, &product);
        search = &residual + residual.dot(&residual) / square * search;
    }
    Ok(x)
}
