use ndarray::Array2;

use super::ensure_rows;
use crate::Result;
use crate::approximation::row_major;
use crate::environments::Transition;
use crate::error::ensure;
use crate::logging::Averages;
use crate::policies::{Distribution, Score};

/// What a policy is judged on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Experience<'a> {
    /// What was done, and which actions were legal.
    pub steps: &'a [&'a Transition],
    /// How much better than expected each step turned out.
    pub advantages: &'a [f32],
    weights: Option<&'a [f32]>,
}

impl<'a> Experience<'a> {
    /// Some steps, and an advantage for each. A step from an [`idle`](crate::environments::State::idle) state does not count.
    pub fn new(steps: &'a [&'a Transition], advantages: &'a [f32]) -> Self {
        Self { steps, advantages, weights: None }
    }

    /// Makes each step count as much as its weight says.
    #[must_use]
    pub fn with_weights(self, weights: &'a [f32]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    fn weight(&self, row: usize) -> f32 {
        self.weights.map_or_else(|| f32::from(!self.steps[row].state.idle), |weights| weights[row])
    }

    /// What a weighted sum over the steps is divided by to make a mean. It is never 0.
    fn total_weight(&self) -> f32 {
        let total: f32 = (0..self.steps.len()).map(|row| self.weight(row)).sum();
        if total > 0.0 { total } else { 1.0 }
    }
}

/// A policy's loss over a batch. Every number is a mean over the rows that count.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PolicyLoss {
    /// The loss, with the entropy bonus.
    pub value: f32,
    /// The gradient of `value` with respect to each output.
    pub gradient: Array2<f32>,
    /// The policy's entropy.
    pub entropy: f32,
    /// An estimate of the KL divergence from the policy that acted.
    pub divergence: f32,
    /// The share of rows whose probability ratio is outside the clip range.
    pub clip_fraction: f32,
    /// What the entropy bonus takes off `value`.
    pub entropy_bonus: f32,
}

impl PolicyLoss {
    /// A policy's loss of your own: its value, its gradient with respect to the outputs, and the policy's entropy. Its
    /// other numbers start at 0.
    pub fn new(value: f32, gradient: Array2<f32>, entropy: f32) -> Self {
        Self { value, gradient, entropy, divergence: 0.0, clip_fraction: 0.0, entropy_bonus: 0.0 }
    }

    /// Adds the loss without its entropy bonus, as Stable-Baselines3 logs it, and the entropy to an agent's diagnostics.
    pub fn record(&self, averages: &mut Averages) {
        averages.add("train/policy_loss", self.value + self.entropy_bonus);
        averages.add("train/entropy", self.entropy);
    }
}

/// −advantage · log-probability, less the entropy bonus (Williams 1992).
pub fn policy_gradient(
    distribution: &Distribution,
    outputs: &Array2<f32>,
    experience: Experience,
    entropy_coefficient: f64,
) -> Result<PolicyLoss> {
    with_objective(distribution, outputs, experience, entropy_coefficient, |_, log_probability, advantage| {
        (advantage * log_probability, advantage)
    })
}

/// PPO's objective (Schulman et al. 2017): −min(ratio · advantage, clipped ratio · advantage), less the entropy bonus.
/// With an infinite clip range it is TRPO's surrogate.
pub fn clipped_surrogate(
    distribution: &Distribution,
    outputs: &Array2<f32>,
    experience: Experience,
    old_log_probabilities: &[f32],
    clip_range: f64,
    entropy_coefficient: f64,
) -> Result<PolicyLoss> {
    ensure_rows(outputs.nrows(), [("old log-probabilities", old_log_probabilities.len())])?;
    ensure!(clip_range >= 0.0, "a clip range cannot be {clip_range}");
    let (range, mut divergence, mut clipped_rows) = (clip_range as f32, 0.0, 0.0);
    let loss =
        with_objective(distribution, outputs, experience, entropy_coefficient, |row, log_probability, advantage| {
            let log_ratio = log_probability - old_log_probabilities[row];
            let ratio = log_ratio.exp();
            divergence += experience.weight(row) * (ratio - 1.0 - log_ratio);
            clipped_rows += experience.weight(row) * f32::from((ratio - 1.0).abs() > range);
            let (plain, clipped) = (ratio * advantage, ratio.clamp(1.0 - range, 1.0 + range) * advantage);
            if clipped < plain { (clipped, 0.0) } else { (plain, plain) }
        })?;
    let rows = experience.total_weight();
    Ok(PolicyLoss { divergence: divergence / rows, clip_fraction: clipped_rows / rows, ..loss })
}

/// From a row's index, log-probability and advantage, `objective` gives what is maximised and its slope in the
/// log-probability.
fn with_objective(
    distribution: &Distribution,
    outputs: &Array2<f32>,
    experience: Experience,
    entropy_coefficient: f64,
    mut objective: impl FnMut(usize, f32, f32) -> (f32, f32),
) -> Result<PolicyLoss> {
    let Experience { steps, advantages, weights } = experience;
    let weights = weights.map_or(steps.len(), <[f32]>::len);
    ensure_rows(outputs.nrows(), [("steps", steps.len()), ("advantages", advantages.len()), ("weights", weights)])?;
    let width = distribution.parameters();
    ensure!(outputs.ncols() == width, "{distribution:?} has {width} parameters, not {}", outputs.ncols());
    let (unit_share, bonus) = (experience.total_weight().recip(), entropy_coefficient as f32);
    let (flat, mut gradient) = (row_major(outputs), vec![0.0; outputs.len()]);
    let (mut value, mut entropy, mut scorer) = (0.0, 0.0, distribution.scorer());
    for (index, (row, gradient)) in flat.chunks_exact(width).zip(gradient.chunks_exact_mut(width)).enumerate() {
        let share = unit_share * experience.weight(index);
        if share == 0.0 {
            continue;
        }
        let (legal, action) = (steps[index].state.legal_actions.as_deref(), &steps[index].action);
        let score = scorer.score(row, legal, action);
        let (gain, slope) = objective(index, score.log_probability, advantages[index]);
        value -= share * (gain + bonus * score.entropy);
        entropy += share * score.entropy;
        let slopes = Score { log_probability: -share * slope, entropy: -share * bonus };
        scorer.gradient(action, slopes, gradient);
    }
    let gradient = Array2::from_shape_vec(outputs.dim(), gradient).map_err(crate::Error::invalid)?;
    Ok(PolicyLoss { entropy_bonus: bonus * entropy, ..PolicyLoss::new(value, gradient, entropy) })
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::environments::State;

    #[test]
    fn both_objectives_have_their_worked_values() {
        let step = Transition::new(State::first([0.0]), 0.into(), State::terminal([0.0], 0.0));
        let (even, coin) = (Array2::zeros((2, 2)), Distribution::Categorical(2));
        let steps = [&step, &step];
        let experience = Experience::new(&steps, &[3.0, -1.0]);
        let loss = policy_gradient(&coin, &even, experience, 0.5).unwrap();
        assert_relative_eq!(loss.value, 0.5 * std::f32::consts::LN_2, epsilon = 1e-6);
        let (mut averages, mut logged) = (Averages::default(), crate::logging::Scalars::default());
        loss.record(&mut averages);
        averages.report(&mut logged);
        assert_relative_eq!(logged.get("train/policy_loss").unwrap(), std::f64::consts::LN_2, epsilon = 1e-6);
        assert_relative_eq!(loss.gradient.as_slice().unwrap(), &[-0.75, 0.75, 0.25, -0.25][..], epsilon = 1e-6);

        // Both ratios are 2. The gain is clipped to 1.2 · 3, and the loss of 2 · 1 is not.
        let loss = clipped_surrogate(&coin, &even, experience, &[0.25_f32.ln(); 2], 0.2, 0.0).unwrap();
        let found = [loss.value, loss.clip_fraction, loss.divergence];
        assert_relative_eq!(&found[..], &[-0.8, 1.0, 0.306_853][..], epsilon = 1e-5);
        assert_relative_eq!(loss.gradient.as_slice().unwrap(), &[0.0, 0.0, 0.5, -0.5][..], epsilon = 1e-6);
    }
}
