use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::States;
use crate::random::Random;
use crate::{Result, ensure_within};

/// The time constant of each summed process, in steps.
const TIME_CONSTANTS: [f32; 6] = [0.35, 1.4, 5.6, 22.4, 89.6, 358.4];

/// Standard normal noise whose power falls with frequency as 1 / f^β, for [`Exploration::Colored`](super::Exploration::Colored). It is
/// white at β = 0, pink at 1 and red at 2 (Eberhard et al. 2023). Each step's draw keeps the policy's distribution, while steps that
/// follow each other are alike, which explores further and is gentler on motors.
///
/// It is a sum of Ornstein-Uhlenbeck processes, so unlike a filtered sequence it need not know an episode's length.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[doc(alias("gSDE", "pink noise"))]
pub struct ColoredNoise {
    /// The standard deviation of each process. White noise has no processes.
    deviations: Vec<f32>,
    /// The value of each process, for each axis of each environment.
    levels: Vec<f32>,
}

impl ColoredNoise {
    /// Noise with this β, from 0 to 2.
    pub fn new(beta: f64) -> Result<Self> {
        ensure_within("noise_color", beta, 0.0..=2.0)?;
        let variances = TIME_CONSTANTS.map(|steps| steps.powf(beta as f32 - 1.0));
        let deviations = variances.iter().map(|variance| (variance / variances.iter().sum::<f32>()).sqrt());
        Ok(Self { deviations: deviations.filter(|_| beta > 0.0).collect(), levels: Vec::new() })
    }

    pub(super) fn white() -> Self {
        Self { deviations: Vec::new(), levels: Vec::new() }
    }

    /// Whether each draw is independent of the last.
    pub(super) fn is_white(&self) -> bool {
        self.deviations.is_empty()
    }

    /// The next draw, with a row for each state. Each episode's is independent of the last episode's.
    pub(super) fn draw(&mut self, states: &States, axes: usize, random: &mut Random) -> Array2<f32> {
        if self.is_white() {
            return Array2::from_shape_simple_fn((states.len(), axes), || random.normal());
        }
        let (count, is_new) = (self.deviations.len(), self.levels.is_empty());
        let shares = TIME_CONSTANTS.map(|steps| (-steps.recip()).exp());
        self.levels.resize(states.len() * axes * count, 0.0);
        Array2::from_shape_fn((states.len(), axes), |(environment, axis)| {
            let levels = &mut self.levels[(environment * axes + axis) * count..][..count];
            for ((level, deviation), share) in levels.iter_mut().zip(&self.deviations).zip(shares) {
                let kept = if is_new || states[environment].first { 0.0 } else { share };
                *level = kept * *level + deviation * (1.0 - kept * kept).sqrt() * random.normal();
            }
            levels.iter().sum()
        })
    }
}

impl Checkpoint for ColoredNoise {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if self.is_white() { Ok(()) } else { archive.vec("levels", &mut self.levels) }
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use ndarray::{Array1, Axis};

    use super::*;
    use crate::environments::State;

    #[test]
    fn each_draw_is_standard_and_the_power_falls_as_asked() {
        const STEPS: usize = 256;
        for beta in [0.0, 0.5, 1.0, 2.0] {
            let (mut noise, mut random) = (ColoredNoise::new(beta).unwrap(), Random::new(0));
            let mut series = Array2::zeros((STEPS, 600));
            for (step, mut row) in series.outer_iter_mut().enumerate() {
                row.assign(&noise.draw(&[State { first: step == 0, ..State::first([0.0]) }], 600, &mut random).row(0));
            }
            let variances = series.var_axis(Axis(1), 0.0);
            let is_standard = |step: usize| (variances[step] - 1.0).abs() < 0.2;
            assert!(is_standard(0) && is_standard(STEPS - 1), "{variances}");
            let power = |cycles: f32| {
                let wave = |phase: f32| {
                    Array1::from_shape_fn(STEPS, |step| (TAU * (cycles * step as f32 / STEPS as f32 + phase)).cos())
                };
                [0.0, 0.25].map(|phase| wave(phase).dot(&series).pow2().sum()).iter().sum::<f32>()
            };
            let slope = (power(4.0) / power(32.0)).ln() / 8_f32.ln();
            assert!((slope - beta as f32).abs() < 0.1 + 0.1 * beta as f32, "{slope} for {beta}");
        }
    }
}
