use std::ops::Range;

use ndarray::{Array2, s};

use super::CriticActions;
use super::distribution::{draw_option, expectation, log_probabilities};
use crate::approximation::row_major;
use crate::environments::Space;
use crate::random::Random;

const LEAST_TEMPERATURE: f32 = 1e-20;

/// The discrete choices of a batch of actions, each drawn from the softmax of its legal options' logits. It is to SAC's choices what
/// a [`SquashedSample`](super::SquashedSample) is to its continuous axes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChoiceSample {
    /// Each row's choices in turn.
    pub choices: Vec<usize>,
    /// The entropy of each row, summed over its choices.
    pub entropies: Vec<f32>,
    /// The mean entropy of a row if all its legal options were equally likely.
    pub largest_entropy: f32,
    /// Where each choice's options lie in a row.
    ranges: Vec<Range<usize>>,
    log_probabilities: Vec<f32>,
}

impl ChoiceSample {
    /// Draws from the logits with which each row of `outputs` begins. `legal` gives a row's action mask. It panics if there are
    /// fewer outputs than options.
    pub fn draw<'a>(
        space: &Space,
        outputs: &Array2<f32>,
        legal: impl Fn(usize) -> Option<&'a [bool]>,
        random: &mut Random,
    ) -> Self {
        let ((rows, width), outputs, ranges) = (outputs.dim(), row_major(outputs), Vec::from_iter(space.flag_ranges()));
        let (mut choices, mut entropies, mut all_logs, mut largest) = (Vec::new(), vec![0.0; rows], Vec::new(), 0.0);
        for (row, entropy) in entropies.iter_mut().enumerate() {
            for options in &ranges {
                let logits = &outputs[row * width..][options.clone()];
                // A final state may have no legal option, and its value is then never used.
                let mask = legal(row).map(|legal| &legal[options.clone()]).filter(|legal| legal.contains(&true));
                let logs = log_probabilities(logits, mask);
                choices.push(draw_option(&logs, random));
                *entropy -= expectation(&logs, |option| logs[option]);
                largest += (logs.iter().filter(|log| log.is_finite()).count() as f32).ln();
                all_logs.extend(logs);
            }
        }
        Self { choices, entropies, largest_entropy: largest / rows as f32, ranges, log_probabilities: all_logs }
    }

    /// The choices of one row.
    pub fn of_row(&self, row: usize) -> &[usize] {
        &self.choices[row * self.ranges.len()..][..self.ranges.len()]
    }

    /// The gradient, with respect to the logits, of the mean over the rows of −(expected value + `temperature` · entropy), plus
    /// `temperature` times the cross-entropy from the softmax of value / `temperature`. Both terms are least at that softmax. The first
    /// alone has no slope where the best option has become unlikely, so a policy that is sure and wrong would stay so.
    ///
    /// `values` has a column for each option, as a critic of [`CriticActions`] gives them. A row therefore tells only of the
    /// choice that is open in it, and counts for as many rows as there are choices.
    pub fn gradient(&self, values: &Array2<f32>, temperature: f32) -> Array2<f32> {
        let (rows, flags) = (self.entropies.len(), self.ranges.last().map_or(0, |last| last.end));
        let (mut gradient, weight) = (Array2::zeros((rows, flags)), self.ranges.len() as f32 / rows as f32);
        for row in (0..rows).filter(|_| flags > 0) {
            let options = self.ranges[CriticActions::open_choice(row, self.ranges.len())].clone();
            let logs = &self.log_probabilities[row * flags..][options.clone()];
            let start = options.start;
            let cost = |option: usize| temperature * logs[option] - values[[row, start + option]];
            let mean = expectation(logs, cost);
            let legal = Vec::from_iter(logs.iter().map(|log| log.is_finite()));
            let scaled =
                values.slice(s![row, options.clone()]).mapv(|value| value / temperature.max(LEAST_TEMPERATURE));
            let wanted = log_probabilities(&scaled.to_vec(), Some(&legal));
            let mut slopes = gradient.slice_mut(s![row, options]);
            for (option, log) in logs.iter().enumerate().filter(|&(option, _)| legal[option]) {
                let chance = log.exp();
                slopes[option] =
                    weight * (chance * (cost(option) - mean) + temperature * (chance - wanted[option].exp()));
            }
            // The slopes sum to 0. Adam would magnify a steady rounding error in that sum, and all the logits would drift together.
            let likeliest = (0..logs.len()).max_by(|&a, &b| logs[a].total_cmp(&logs[b])).unwrap_or(0);
            slopes[likeliest] = 0.0;
            slopes[likeliest] = -slopes.sum();
        }
        gradient
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    #[test]
    fn the_entropy_and_the_gradient_have_their_worked_values_under_a_mask() {
        let space = Space::dictionary([("lane", Space::discrete(3)), ("load", Space::discrete(2))]);
        let (logits, legal) = ([0.0, 9.0, 3.0_f32.ln(), 0.0, 0.0], [true, false, true, true, true]);
        let sample = ChoiceSample::draw(&space, &array![logits, logits], |_| Some(&legal), &mut Random::new(0));
        assert!(sample.of_row(0)[0] != 1 && sample.of_row(1)[0] != 1);
        // The first choice has the probabilities ¼ and ¾, and the second is a fair coin.
        assert_relative_eq!(sample.entropies[1], 0.562_335 + 2.0_f32.ln(), epsilon = 1e-5);
        assert_relative_eq!(sample.largest_entropy, 4.0_f32.ln(), epsilon = 1e-5);
        let values = array![[4.0, 99.0, 0.0, 7.0, 7.0], [7.0, 7.0, 7.0, 0.0, 2.0]];
        // With two options the slope of the first is p₀ · p₁ · (temperature · ln(p₀ / p₁) − v₀ + v₁).
        // The cross-entropy adds temperature · (p₀ − σ((v₀ − v₁) / temperature)).
        let sigmoid = |number: f32| (1.0 + (-number).exp()).recip();
        let slope = 3.0 / 16.0 * (-0.5 * 3.0_f32.ln() - 4.0) + 0.5 * (0.25 - sigmoid(8.0));
        let second = 0.5 + 0.5 * (0.5 - sigmoid(-4.0));
        let expected = [slope, 0.0, -slope, 0.0, 0.0, 0.0, 0.0, 0.0, second, -second];
        assert_relative_eq!(sample.gradient(&values, 0.5).as_slice().unwrap(), &expected[..], epsilon = 1e-5);
    }

    #[test]
    fn a_policy_that_is_sure_and_wrong_has_a_slope_and_the_slopes_sum_to_zero() {
        let sample = ChoiceSample::draw(&Space::discrete(2), &array![[0.0, -60.0]], |_| None, &mut Random::new(0));
        assert_eq!(sample.gradient(&array![[0.0, 10.0]], 0.125), array![[0.125, -0.125]]);
    }
}
