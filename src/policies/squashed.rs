use ndarray::Array2;

use super::distribution::HALF_LOG_TAU;
use crate::approximation::tanh;
use crate::random::Random;

const LOG_DEVIATION: std::ops::RangeInclusive<f32> = -20.0..=2.0;
/// So many axes share one logarithm. Their factors are at most 2, so the product cannot overflow.
const AXES_AT_ONCE: usize = 64;

/// Actions drawn as tanh(mean + deviation · noise), as SAC draws them. Each row of outputs holds the means, then the
/// logarithms of the deviations. Densities are of actions from −1 to 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SquashedSample {
    /// A row for each state.
    pub actions: Array2<f32>,
    /// The logarithm of each row's density.
    pub log_probabilities: Vec<f32>,
    /// The deviation times the noise. It is `None` where the deviation was clamped, and so has no gradient.
    offsets: Array2<Option<f32>>,
}

impl SquashedSample {
    /// Draws an action for each row.
    pub fn draw(outputs: &Array2<f32>, random: &mut Random) -> Self {
        let noise = Array2::from_shape_simple_fn((outputs.nrows(), outputs.ncols() / 2), || random.normal());
        Self::with_noise(outputs, &noise)
    }

    /// The actions that this standard normal noise gives. It panics unless the noise has a value for each mean.
    pub fn with_noise(outputs: &Array2<f32>, noise: &Array2<f32>) -> Self {
        let (mut actions, mut offsets) = (Array2::zeros(noise.dim()), Array2::default(noise.dim()));
        let mut log_probabilities = vec![0.0; noise.nrows()];
        for (row, log_probability) in log_probabilities.iter_mut().enumerate() {
            // 1 − tanh² u is (1 + |tanh u|)² · exp(−2|u|), whose logarithm stays finite where tanh rounds to 1.
            let mut factors = 1.0_f32;
            for axis in 0..noise.ncols() {
                let (draw, unclamped) = (noise[[row, axis]], outputs[[row, noise.ncols() + axis]]);
                let log_deviation = unclamped.clamp(*LOG_DEVIATION.start(), *LOG_DEVIATION.end());
                let offset = log_deviation.exp() * draw;
                let unsquashed = outputs[[row, axis]] + offset;
                let action = tanh(unsquashed);
                *log_probability -= draw * draw / 2.0 + log_deviation + HALF_LOG_TAU - 2.0 * unsquashed.abs();
                factors *= 1.0 + action.abs();
                if (axis + 1) % AXES_AT_ONCE == 0 || axis + 1 == noise.ncols() {
                    *log_probability -= 2.0 * std::mem::replace(&mut factors, 1.0).ln();
                }
                actions[[row, axis]] = action;
                offsets[[row, axis]] = LOG_DEVIATION.contains(&unclamped).then_some(offset);
            }
        }
        Self { actions, log_probabilities, offsets }
    }

    /// The gradient, with respect to the outputs, of a loss that has `action_gradient` with respect to the actions and
    /// `log_probability_slope` with respect to every row's log-probability.
    pub fn gradient(&self, action_gradient: &Array2<f32>, log_probability_slope: f32) -> Array2<f32> {
        let (rows, axes) = self.actions.dim();
        let mut gradient = Array2::zeros((rows, 2 * axes));
        for ((row, axis), &action) in self.actions.indexed_iter() {
            let of_mean = action_gradient[[row, axis]] * (1.0 - action * action) + log_probability_slope * 2.0 * action;
            gradient[[row, axis]] = of_mean;
            gradient[[row, axes + axis]] =
                self.offsets[[row, axis]].map_or(0.0, |offset| of_mean * offset - log_probability_slope);
        }
        gradient
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn the_density_is_right_at_the_centre_and_finite_far_out() {
        let sample = SquashedSample::with_noise(&array![[0.0, 0.0], [20.0, 0.0]], &array![[0.0], [0.0]]);
        approx::assert_relative_eq!(&sample.log_probabilities[..], &[-0.918_939, 37.694_77][..], max_relative = 1e-5);
        assert_eq!(sample.actions, array![[0.0], [1.0]]);
        // Each of 200 axes has ln N(0) − ln(1 − tanh² 3).
        let outputs = Array2::from_shape_fn((1, 400), |(_, column)| if column < 200 { 3.0 } else { 0.0 });
        let sample = SquashedSample::with_noise(&outputs, &Array2::zeros((1, 200)));
        approx::assert_relative_eq!(sample.log_probabilities[0], 200.0 * (4.618_657 - 0.918_939), max_relative = 1e-5);
    }
}
