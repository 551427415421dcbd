use crate::checkpoint::{Archive, Checkpoint};
use crate::{Ranks, Result};

/// The running mean and variance of each value of a vector (Welford 1962).
#[derive(Clone, Debug)]
pub(crate) struct Moments {
    count: f64,
    means: Vec<f64>,
    variances: Vec<f64>,
}

impl Moments {
    /// The weight of the mean 0 and variance 1 that stand in until there are samples.
    pub const PRIOR_COUNT: f64 = 1e-4;
    const EPSILON: f64 = 1e-8;

    pub fn new(size: usize) -> Self {
        Self { count: Self::PRIOR_COUNT, means: vec![0.0; size], variances: vec![1.0; size] }
    }

    /// Takes on another library's statistics.
    #[cfg(all(feature = "cli", unix))]
    pub fn set(&mut self, means_and_deviations: &mut impl Iterator<Item = (f64, f64)>) {
        for ((mean, variance), (to, deviation)) in
            self.means.iter_mut().zip(&mut self.variances).zip(means_and_deviations)
        {
            (*mean, *variance) = (to, deviation.powi(2) - Self::EPSILON);
        }
    }

    /// Before the first sample, moves the prior's mean to it. Values far from 0 would otherwise seem widely spread.
    pub fn centre_on(&mut self, sample: impl IntoIterator<Item = f64>) {
        if self.count < 1.0 {
            self.means.iter_mut().zip(sample).for_each(|(mean, value)| *mean = value);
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

    /// Every rank has added as many samples, so these become the moments of them all.
    pub fn average(&mut self, ranks: Ranks) {
        let (share, own_means) = ((ranks.count() as f64).recip(), self.means.clone());
        self.means.iter_mut().for_each(|mean| *mean *= share);
        ranks.sum(&mut self.means);
        for ((variance, own_mean), mean) in self.variances.iter_mut().zip(own_means).zip(&self.means) {
            *variance = share * (*variance + (own_mean - mean).powi(2));
        }
        ranks.sum(&mut self.variances);
    }

    pub fn mean(&self, index: usize) -> f64 {
        self.means[index]
    }

    /// Never zero.
    pub fn deviation(&self, index: usize) -> f64 {
        (self.variances[index] + Self::EPSILON).sqrt()
    }

    #[cfg(test)]
    pub fn count(&self) -> f64 {
        self.count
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
        assert_relative_eq!(moments.mean(0), 5.0, epsilon = 1e-3);
        assert_relative_eq!(moments.deviation(0), 2.0, epsilon = 1e-3);
    }
}
