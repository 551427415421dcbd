use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::States;
use crate::random::Random;

/// Temporally correlated noise for [`Exploration::Perturbed`](super::Exploration::Perturbed): an Ornstein-Uhlenbeck process for each axis of each
/// environment, which starts from zero with every episode. If all of it decays at each step, it is plain Gaussian noise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionNoise {
    decay: f32,
    levels: Vec<f32>,
}

impl ActionNoise {
    /// Noise that loses this share of itself at each step.
    pub fn new(decay: f64) -> Self {
        Self { decay: decay as f32, levels: Vec::new() }
    }

    /// Moves the noise on by a normal step of this deviation, and adds it to the actions, which stay within ±1.
    pub(super) fn perturb(&mut self, actions: &mut Array2<f32>, states: &States, deviation: f64, random: &mut Random) {
        self.levels.resize(actions.len(), 0.0);
        for (((environment, _), action), level) in actions.indexed_iter_mut().zip(&mut self.levels) {
            let kept = if states[environment].first { 0.0 } else { (1.0 - self.decay) * *level };
            *level = kept + deviation as f32 * random.normal();
            *action = (*action + *level).clamp(-1.0, 1.0);
        }
    }
}

impl Checkpoint for ActionNoise {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.vec("levels", &mut self.levels)
    }
}

/// Adds normal noise, clipped to ±`limit` and drawn anew for every row and axis, to actions that stay within ±1
/// (Fujimoto et al. 2018).
pub fn smoothed(actions: Array2<f32>, deviation: f64, limit: f64, random: &mut Random) -> Array2<f32> {
    let (deviation, limit) = (deviation as f32, limit as f32);
    actions.mapv_into(|action| (action + (deviation * random.normal()).clamp(-limit, limit)).clamp(-1.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environments::Space;
    use crate::policies::ActionScale;

    #[test]
    fn smoothing_is_independent_for_each_row_and_as_wide_as_each_axis() {
        let scale = ActionScale::new(&Space::bounded([-1.0, -100.0], [1.0, 100.0]));
        let noisy = smoothed(Array2::zeros((4000, 2)), 0.1, 0.5, &mut Random::new(0));
        let scaled = noisy.outer_iter().flat_map(|row| scale.to_environment(&row.to_vec().into()).axes().to_vec());
        let deviations = Array2::from_shape_vec((4000, 2), scaled.collect()).unwrap().std_axis(ndarray::Axis(0), 0.0);
        approx::assert_relative_eq!(&deviations.to_vec()[..], &[0.1, 10.0][..], max_relative = 0.05);
        assert!((&noisy.column(0) * &noisy.column(1)).mean().unwrap().abs() < 1e-3);
    }
}
