use super::ensure_rows;
use crate::Result;
use crate::memory::Rollout;

/// The λ-return of each transition (Sutton 1988). Less the value of its state, that is its generalised advantage estimate
/// (GAE; Schulman et al. 2016). With λ = 0 it is a one-step target, and with λ = 1 it sums every reward that is at hand.
///
/// The mask decides whether to bootstrap, and the episode's end cuts the trace, so a truncation does the one
/// without the other.
#[doc(alias("GAE", "generalized advantage estimation"))]
pub fn lambda_returns(rollout: &Rollout, next_values: &[f32], discount_factor: f64, lambda: f64) -> Result<Vec<f32>> {
    ensure_rows(rollout.len(), [("next values", next_values.len())])?;
    let (discount, lambda) = (discount_factor as f32, lambda as f32);
    let mut returns = vec![0.0; rollout.len()];
    for (index, (step, successor)) in rollout.transitions().iter().zip(rollout.successors()).enumerate().rev() {
        let estimate = next_values[index];
        let future = successor.map_or(estimate, |successor| estimate + lambda * (returns[successor] - estimate));
        returns[index] = step.next.reward + discount * step.next.mask * future;
    }
    Ok(returns)
}

/// The mean of some values, and their variance about it.
pub fn mean_and_variance(values: &[f32]) -> [f32; 2] {
    let count = values.len() as f32;
    let mean = values.iter().sum::<f32>() / count;
    [mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / count]
}

/// Takes a mean from each value, and divides by the deviation.
pub fn standardize_by(values: &mut [f32], [mean, variance]: [f32; 2]) {
    values.iter_mut().for_each(|value| *value = (*value - mean) / (variance.sqrt() + 1e-8));
}

/// The share of the returns' variance that the values account for: 1 at best. It is not finite if they do not vary.
pub fn explained_variance(values: &[f32], returns: &[f32]) -> f32 {
    let errors = Vec::from_iter(returns.iter().zip(values).map(|(target, value)| target - value));
    1.0 - mean_and_variance(&errors)[1] / mean_and_variance(returns)[1]
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::Array2;

    use super::*;
    use crate::environments::{Space, State, Transition};

    type Arrival = fn([f32; 1], f32) -> State;

    /// Steps of reward 1, with a discount of 0.9. Each observation is the value of its state.
    fn returns(arrivals: [Arrival; 3], lambda: f64) -> Vec<f32> {
        let (mut rollout, mut state) = (Rollout::new(&Space::vector(1), 3), State::first([100.0]));
        for (arrive, value) in arrivals.into_iter().zip([3.0, 5.0, 20.0]) {
            let next = arrive([value], 1.0);
            let upcoming = if next.done { State::first([-7.0]) } else { next.clone() };
            // A second copy, whose steps must not leak into the first's.
            let other = Transition::new(State::running([50.0], 0.0), 0.into(), State::running([50.0], 9.0));
            rollout.store(&[Transition::new(std::mem::replace(&mut state, upcoming), 0.into(), next), other]);
        }
        let [_, next] = rollout
            .evaluate(|batch| Ok(Array2::from_shape_fn((batch.len(), 1), |(row, _)| batch.as_floats().unwrap()[row])))
            .unwrap();
        lambda_returns(&rollout, next.as_slice().unwrap(), 0.9, lambda).unwrap().into_iter().step_by(2).collect()
    }

    #[test]
    fn a_truncation_bootstraps_and_cuts_while_a_termination_only_cuts() {
        let (running, truncated, terminal): (Arrival, Arrival, Arrival) =
            (State::running, State::truncated, State::terminal);
        for (arrivals, lambda, expected) in [
            ([running, truncated, running], 1.0, [5.95, 5.5, 19.0]),
            ([running, terminal, running], 1.0, [1.9, 1.0, 19.0]),
            ([terminal, running, running], 1.0, [1.0, 18.1, 19.0]),
            ([running, running, terminal], 1.0, [2.71, 1.9, 1.0]),
            ([running, running, running], 0.0, [3.7, 5.5, 19.0]),
            ([running, running, running], 0.5, [7.66, 11.8, 19.0]),
        ] {
            assert_relative_eq!(&returns(arrivals, lambda)[..], &expected[..], epsilon = 1e-5);
        }
    }
}
