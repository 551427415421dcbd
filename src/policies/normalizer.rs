use crate::checkpoint::{Archive, Checkpoint};
use crate::error::ensure;
use crate::{Error, ErrorKind, Ranks, Result};

/// Standardises each value of a vector by its running mean and variance (Welford 1962). Models keep its statistics too.
///
/// ```
/// let mut normalizer = autodidact::policies::RunningNormalizer::new(1);
/// for kelvin in [298.0, 302.0].repeat(50) {
///     normalizer.update(&[kelvin])?;
/// }
/// let mut reading = [304.0];
/// normalizer.normalize(&mut reading)?;
/// assert!((normalizer.variances()[0] - 4.0).abs() < 1e-3 && (reading[0] - 2.0).abs() < 1e-3);
/// assert!(normalizer.update(&[1.0, 2.0]).is_err() && normalizer.update(&[f32::NAN]).is_err());
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias("RunningMeanStd"))]
pub struct RunningNormalizer {
    pub(super) count: f64,
    means: Vec<f64>,
    variances: Vec<f64>,
}

impl RunningNormalizer {
    /// The weight of the mean 0 and variance 1 that stand in until there are samples.
    pub(super) const PRIOR_COUNT: f64 = 1e-4;
    pub(super) const CLIP: f64 = 10.0;
    const EPSILON: f64 = 1e-8;

    /// A normaliser of vectors with `size` values.
    pub fn new(size: usize) -> Self {
        Self { count: Self::PRIOR_COUNT, means: vec![0.0; size], variances: vec![1.0; size] }
    }

    /// Adds a sample to the statistics. One of the wrong length, or with a value that is not finite, is refused.
    pub fn update(&mut self, sample: &[f32]) -> Result<()> {
        self.check(sample).map(|()| self.update_unchecked(sample))
    }

    /// Subtracts the means, divides by the standard deviations, and clips to ±10.
    pub fn normalize(&self, values: &mut [f32]) -> Result<()> {
        self.check(values).map(|()| self.normalize_unchecked(values))
    }

    fn check(&self, values: &[f32]) -> Result<()> {
        let (size, given) = (self.means.len(), values.len());
        ensure!(given == size, "a normaliser of {size} values was given {given}");
        let Some(value) = values.iter().find(|value| !value.is_finite()) else { return Ok(()) };
        Err(Error::new(ErrorKind::NonFinite, format!("a normaliser was given the value {value}")))
    }

    pub(super) fn update_unchecked(&mut self, sample: &[f32]) {
        let sample = sample.iter().map(|&value| f64::from(value));
        // With the prior's mean left at 0, values far from 0 would seem widely spread.
        if self.count < 1.0 {
            self.means.iter_mut().zip(sample.clone()).for_each(|(mean, value)| *mean = value);
        }
        self.add(sample);
    }

    pub(super) fn normalize_unchecked(&self, values: &mut [f32]) {
        for ((value, mean), deviation) in values.iter_mut().zip(&self.means).zip(self.deviations()) {
            *value = ((f64::from(*value) - mean) / deviation).clamp(-Self::CLIP, Self::CLIP) as f32;
        }
    }

    /// Takes the means and the standard deviations of another library's normaliser.
    #[cfg(all(feature = "cli", unix))]
    pub(super) fn set(&mut self, statistics: &mut impl Iterator<Item = (f64, f64)>) {
        for ((mean, variance), (to, deviation)) in self.means.iter_mut().zip(&mut self.variances).zip(statistics) {
            (*mean, *variance) = (to, deviation.powi(2) - Self::EPSILON);
        }
    }

    pub(super) fn add(&mut self, sample: impl IntoIterator<Item = f64>) {
        self.count += 1.0;
        let weight = self.count.recip();
        for ((mean, variance), value) in self.means.iter_mut().zip(&mut self.variances).zip(sample) {
            let offset = value - *mean;
            *mean += weight * offset;
            *variance += weight * (offset * (value - *mean) - *variance);
        }
    }

    /// Pools the statistics of all ranks, each of which must have added as many samples.
    pub fn average(&mut self, ranks: Ranks) {
        let (share, own_means) = ((ranks.count() as f64).recip(), self.means.clone());
        self.means.iter_mut().for_each(|mean| *mean *= share);
        ranks.sum(&mut self.means);
        for ((variance, own_mean), mean) in self.variances.iter_mut().zip(own_means).zip(&self.means) {
            *variance = share * (*variance + (own_mean - mean).powi(2));
        }
        ranks.sum(&mut self.variances);
    }

    /// The mean of each value.
    pub fn means(&self) -> &[f64] {
        &self.means
    }

    /// The population variance of each value.
    pub fn variances(&self) -> &[f64] {
        &self.variances
    }

    /// What each value is divided by, which is never zero.
    pub(super) fn deviations(&self) -> impl Iterator<Item = f64> {
        self.variances.iter().map(|variance| (variance + Self::EPSILON).sqrt())
    }
}

impl Checkpoint for RunningNormalizer {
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
        let mut normalizer = RunningNormalizer::new(1);
        [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0].into_iter().for_each(|value| normalizer.add([value]));
        assert_relative_eq!(normalizer.means[0], 5.0, epsilon = 1e-3);
        assert_relative_eq!(normalizer.deviations().next().unwrap(), 2.0, epsilon = 1e-3);
    }
}
