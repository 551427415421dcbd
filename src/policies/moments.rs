//! The normaliser of a run without `unit_free`, which is also that of Stable-Baselines3's `VecNormalize`.

use super::RunningNormalizer;
use crate::checkpoint::{Archive, Checkpoint};
use crate::{Ranks, Result};

/// The running mean and variance of each value of a vector (Welford 1962).
#[derive(Clone, Debug)]
pub(crate) struct Moments {
    pub count: f64,
    pub means: Vec<f64>,
    variances: Vec<f64>,
}

impl Moments {
    /// The weight of the mean 0 and variance 1 that stand in until there are samples.
    pub const PRIOR_COUNT: f64 = 1e-4;
    const EPSILON: f64 = 1e-8;

    pub fn new(size: usize) -> Self {
        Self { count: Self::PRIOR_COUNT, means: vec![0.0; size], variances: vec![1.0; size] }
    }

    pub fn update(&mut self, sample: &[f32]) {
        let sample = sample.iter().map(|&value| f64::from(value));
        // With the prior's mean left at 0, values far from 0 would seem widely spread.
        if self.count < 1.0 {
            self.means.iter_mut().zip(sample.clone()).for_each(|(mean, value)| *mean = value);
        }
        self.add(sample);
    }

    pub fn normalize(&self, values: &mut [f32]) {
        let clip = f64::from(RunningNormalizer::CLIP);
        for ((value, mean), deviation) in values.iter_mut().zip(&self.means).zip(self.deviations()) {
            *value = ((f64::from(*value) - mean) / deviation).clamp(-clip, clip) as f32;
        }
    }

    /// Takes the means and the standard deviations of another library's normaliser.
    #[cfg(feature = "cli")]
    pub fn set(&mut self, statistics: &mut impl Iterator<Item = (f64, f64)>) {
        for ((mean, variance), (to, deviation)) in self.means.iter_mut().zip(&mut self.variances).zip(statistics) {
            (*mean, *variance) = (to, deviation.powi(2) - Self::EPSILON);
        }
    }

    pub fn add(&mut self, sample: impl IntoIterator<Item = f64>) {
        self.count += 1.0;
        let weight = self.count.recip();
        for ((mean, variance), value) in self.means.iter_mut().zip(&mut self.variances).zip(sample) {
            let offset = value - *mean;
            *mean += weight * offset;
            *variance += weight * (offset * (value - *mean) - *variance);
        }
    }

    pub fn average(&mut self, ranks: Ranks) {
        ranks.pool_each(&mut self.means, &mut self.variances);
    }

    /// What each value is divided by, which is never zero.
    pub fn deviations(&self) -> impl Iterator<Item = f64> {
        self.variances.iter().map(|variance| (variance + Self::EPSILON).sqrt())
    }
}

impl Checkpoint for Moments {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.learned("count", &[1], std::slice::from_mut(&mut self.count))?;
        archive.learned("means", &[self.means.len()], &mut self.means)?;
        archive.learned("variances", &[self.variances.len()], &mut self.variances)
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn it_finds_the_mean_and_the_population_deviation() {
        let mut moments = Moments::new(1);
        [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0].into_iter().for_each(|value| moments.add([value]));
        assert_relative_eq!(moments.means[0], 5.0, epsilon = 1e-3);
        assert_relative_eq!(moments.deviations().next().unwrap(), 2.0, epsilon = 1e-3);
    }
}
