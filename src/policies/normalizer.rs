use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::checkpoint::{Archive, Checkpoint};
use crate::error::ensure;
use crate::{Error, ErrorKind, Ranks, Result};

/// The bytes of a float. An observation packs its floats beside bytes, so they may not be aligned.
pub(super) type Float = [u8; 4];

/// The samples that come before the first is counted. With the next, they have a median.
const UNCOUNTED_SAMPLES: f64 = 2.0;

/// Standardises each value of a vector by its running mean and variance. Models keep its statistics too.
///
/// It has no constant with units, so a value that is given in units twice as large gives the same bits. Before its first sample
/// it only clips.
///
/// | A value that | Is |
/// |---|---|
/// | has only been 0 or of one size, as in a one-hot vector | divided by that size, and not centred |
/// | is the highest or the lowest so far | counted as the next highest or lowest, so that one outlier changes nothing |
/// | is far outside the range so far | counted as if it had doubled that range |
/// | is seldom far from its mean | scaled down until its whole range lies within ±10 |
///
/// ```
/// let mut normalizer = autodidact::policies::RunningNormalizer::new(2);
/// for (kelvin, is_open) in [(298.0, 0.0), (302.0, 1.0)].repeat(500) {
///     normalizer.update(&[kelvin, is_open])?;
/// }
/// normalizer.update(&[3e8, 0.0])?;
/// let mut reading = [304.0, 1.0];
/// normalizer.normalize(&mut reading)?;
/// assert!((reading[0] - 2.0).abs() < 0.01 && reading[1] == 1.0);
/// assert!(normalizer.update(&[1.0]).is_err() && normalizer.update(&[f32::NAN, 0.0]).is_err());
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias("RunningMeanStd"))]
pub struct RunningNormalizer {
    pub(super) count: f64,
    /// The values in a row that share one statistic, as the pixels of a channel do.
    pub(super) area: usize,
    statistics: Vec<Statistic>,
    /// A value becomes (value − centre) · factor. Both follow from the statistics.
    pub(super) centres: Vec<f32>,
    pub(super) factors: Vec<f32>,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Statistic {
    mean: f64,
    variance: f64,
    /// The range that samples are counted within.
    low: f64,
    high: f64,
    lowest: f64,
    highest: f64,
    /// The size that every sample but 0 has had. It is 0 before the first of those, and infinite once two differ.
    only_size: f64,
}

impl Statistic {
    const FIELDS: usize = size_of::<Self>() / size_of::<f64>();
    const EMPTY: Self = Self {
        mean: 0.0,
        variance: 0.0,
        low: f64::INFINITY,
        high: f64::NEG_INFINITY,
        lowest: f64::INFINITY,
        highest: f64::NEG_INFINITY,
        only_size: 0.0,
    };

    /// Adds one sample. Its `weight` is 1 for the first that is counted, and `None` before that.
    #[inline(always)]
    fn add(&mut self, values: &[Float], weight: Option<f64>) {
        let (share, values) =
            ((values.len() as f64).recip(), values.iter().map(|&own| f64::from(f32::from_ne_bytes(own))));
        let (mut least, mut most) = (f64::INFINITY, f64::NEG_INFINITY);
        for value in values.clone() {
            (least, most) = (lesser(least, value), greater(most, value));
            if (value != 0.0) & (value.abs() != self.only_size) {
                self.only_size = if self.only_size == 0.0 { value.abs() } else { f64::INFINITY };
            }
        }
        let width = self.high - self.low;
        let (floor, ceiling) = if width > 0.0 { (self.low - width, self.high + width) } else { (least, most) };
        self.low = lesser(self.low, greater(greater(least, floor), self.lowest));
        self.high = greater(self.high, lesser(lesser(most, ceiling), self.highest));
        (self.lowest, self.highest) = (lesser(self.lowest, least), greater(self.highest, most));

        let Some(weight) = weight else { return };
        if weight == 1.0 {
            self.mean = self.low;
        }
        let offsets = values.map(|value| lesser(greater(value, self.low), self.high) - self.mean);
        let (sum, squares) =
            offsets.fold((0.0, 0.0), |(sum, squares), offset| (sum + offset, squares + offset * offset));
        let step = weight * share * sum;
        self.mean += step;
        self.variance = greater(0.0, (1.0 - weight) * self.variance + weight * share * squares - step * step);
    }

    /// The centre and the factor. A value that has not varied has a factor of 0.
    #[inline(always)]
    fn scaling(&self) -> (f32, f32) {
        let (centre, deviation) = if self.only_size.is_finite() {
            (0.0, self.only_size)
        } else {
            let reach = greater(self.high - self.mean, self.mean - self.low);
            (self.mean, greater(self.variance.sqrt(), reach * f64::from(RunningNormalizer::CLIP).recip()))
        };
        (centre as f32, if deviation > 0.0 { lesser(deviation.recip(), f32::MAX.into()) as f32 } else { 0.0 })
    }
}

/// `f64::min` also looks for NaN, which no sample is, and that takes several instructions more.
#[inline(always)]
fn lesser(left: f64, right: f64) -> f64 {
    if left < right { left } else { right }
}

#[inline(always)]
fn greater(left: f64, right: f64) -> f64 {
    if left > right { left } else { right }
}

impl RunningNormalizer {
    pub(super) const CLIP: f32 = 10.0;

    /// A normaliser of vectors with `size` values.
    pub fn new(size: usize) -> Self {
        Self::of_channels(size, 1)
    }

    pub(super) fn of_channels(channels: usize, area: usize) -> Self {
        let statistics = vec![Statistic::EMPTY; channels];
        Self { count: 0.0, area, statistics, centres: vec![0.0; channels], factors: vec![1.0; channels] }
    }

    /// Adds a sample to the statistics. One of the wrong length, or with a value that is not finite, is refused.
    pub fn update(&mut self, sample: &[f32]) -> Result<()> {
        self.check(sample).map(|()| self.add(cast_slice(sample)))
    }

    /// Subtracts the means, divides by the standard deviations, and clips to ±10.
    pub fn normalize(&self, values: &mut [f32]) -> Result<()> {
        self.check(values).map(|()| self.apply(cast_slice_mut(values)))
    }

    fn check(&self, values: &[f32]) -> Result<()> {
        let (size, given) = (self.statistics.len() * self.area, values.len());
        ensure!(given == size, "a normaliser of {size} values was given {given}");
        let Some(value) = values.iter().find(|value| !value.is_finite()) else { return Ok(()) };
        Err(Error::new(ErrorKind::NonFinite, format!("a normaliser was given the value {value}")))
    }

    pub(super) fn add(&mut self, sample: &[Float]) {
        self.add_each([sample]);
    }

    pub(super) fn add_each<'a>(&mut self, samples: impl IntoIterator<Item = &'a [Float]>) {
        samples.into_iter().for_each(|sample| self.count_sample(sample));
        self.derive_scaling();
    }

    #[inline]
    fn count_sample(&mut self, sample: &[Float]) {
        self.count += 1.0;
        let weight = (self.count > UNCOUNTED_SAMPLES).then(|| (self.count - UNCOUNTED_SAMPLES).recip());
        let statistics = self.statistics.iter_mut();
        // With a length that the compiler knows, the loops over a channel disappear.
        if self.area == 1 {
            statistics.zip(sample).for_each(|(statistic, &value)| statistic.add(&[value], weight));
        } else {
            statistics
                .zip(sample.chunks_exact(self.area))
                .for_each(|(statistic, channel)| statistic.add(channel, weight));
        }
    }

    fn derive_scaling(&mut self) {
        for ((statistic, centre), factor) in self.statistics.iter().zip(&mut self.centres).zip(&mut self.factors) {
            (*centre, *factor) = if self.count > 0.0 { statistic.scaling() } else { (0.0, 1.0) };
        }
    }

    #[inline]
    pub(super) fn apply(&self, values: &mut [Float]) {
        self.map(values, |value, centre, factor| ((value - centre) * factor).clamp(-Self::CLIP, Self::CLIP));
    }

    /// Whether some value lies outside the range of the samples, by over a tenth of its width. A range of few samples says nothing.
    pub(super) fn is_out_of_range(&self, values: &[Float]) -> bool {
        let is_outside = |(own, channel): (&Statistic, &[Float])| {
            let margin = (own.highest - own.lowest) / 10.0;
            channel
                .iter()
                .any(|&value| !(own.lowest - margin..=own.highest + margin).contains(&f32::from_ne_bytes(value).into()))
        };
        self.count >= 1000.0 && self.statistics.iter().zip(values.chunks_exact(self.area)).any(is_outside)
    }

    /// The inverse of `apply`, but for what that has clipped.
    pub(super) fn undo(&self, values: &mut [Float]) {
        self.map(values, |value, centre, factor| if factor > 0.0 { centre + value / factor } else { centre });
    }

    #[inline]
    fn map(&self, values: &mut [Float], function: impl Fn(f32, f32, f32) -> f32) {
        let scalings = self.centres.iter().zip(&self.factors);
        let change = |value: &mut Float, (&centre, &factor): (&f32, &f32)| {
            *value = function(f32::from_ne_bytes(*value), centre, factor).to_ne_bytes();
        };
        if self.area == 1 {
            return values.iter_mut().zip(scalings).for_each(|(value, scaling)| change(value, scaling));
        }
        for (channel, scaling) in values.chunks_exact_mut(self.area).zip(scalings) {
            channel.iter_mut().for_each(|value| change(value, scaling));
        }
    }

    /// Pools the statistics of all ranks, each of which must have added as many samples.
    pub fn average(&mut self, ranks: Ranks) {
        let (mut means, mut variances) = (self.means(), self.variances());
        ranks.pool_each(&mut means, &mut variances);
        let extremes_of = |own: &Statistic| [-own.low, own.high, -own.lowest, own.highest, own.only_size];
        let mut extremes = Vec::from_iter(self.statistics.iter().map(extremes_of));
        ranks.maximum(extremes.as_flattened_mut());
        for (index, [low, high, lowest, highest, only_size]) in extremes.into_iter().enumerate() {
            let (mean, variance) = (means[index], variances[index]);
            self.statistics[index] = Statistic { mean, variance, low: -low, high, lowest: -lowest, highest, only_size };
        }
        self.derive_scaling();
    }

    /// The mean of each value.
    pub fn means(&self) -> Vec<f64> {
        self.statistics.iter().map(|statistic| statistic.mean).collect()
    }

    /// The population variance of each value.
    pub fn variances(&self) -> Vec<f64> {
        self.statistics.iter().map(|statistic| statistic.variance).collect()
    }
}

impl Checkpoint for RunningNormalizer {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.learned("count", &[1], std::slice::from_mut(&mut self.count))?;
        let shape = [self.statistics.len(), Statistic::FIELDS];
        archive.learned::<f64>("statistics", &shape, cast_slice_mut(&mut self.statistics))?;
        self.derive_scaling();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::random::Random;

    /// What each of `readings` becomes, after these samples.
    fn after<const N: usize>(samples: impl IntoIterator<Item = f32>, readings: [f32; N]) -> [f32; N] {
        let mut normalizer = RunningNormalizer::new(1);
        samples.into_iter().for_each(|sample| normalizer.update(&[sample]).unwrap());
        readings.map(|reading| {
            let mut values = [reading];
            normalizer.normalize(&mut values).map(|()| values[0]).unwrap()
        })
    }

    #[test]
    fn outliers_at_any_point_leave_the_mean_and_the_deviation() {
        for outliers in [&[][..], &[0], &[1], &[2], &[3], &[50], &[9999], &[0, 700, 5000]] {
            let mut random = Random::new(1);
            let sample = |at| if outliers.contains(&at) { 3e8 } else { 300.0 + 2.0 * random.normal() };
            let seen = after((0..10_000).map(sample), [300.0, 302.0, 3e8]);
            // Each outlier after the first doubles the range, and a tenth of that is the least deviation.
            let least = if outliers.len() > 1 { 0.4 } else { 0.95 };
            assert!(
                seen[0].abs() < 0.05 && (least..1.05).contains(&seen[1]) && seen[2] == 10.0,
                "{outliers:?}: {seen:?}"
            );
        }
    }

    #[test]
    fn a_value_in_other_units_is_out_of_range() {
        let mut normalizer = RunningNormalizer::new(1);
        (0..1000).for_each(|at| normalizer.update(&[20.0 + (at % 81) as f32]).unwrap());
        let outside = [0.02_f32, 15.0, 105.0, 293.0].map(|value| normalizer.is_out_of_range(&[value.to_ne_bytes()]));
        assert_eq!(outside, [true, false, false, true]);
    }

    #[test]
    fn flags_and_constants_are_only_divided_by_their_size() {
        assert_eq!(after([0.0; 999].into_iter().chain([1.0]), [0.0, 1.0]), [0.0, 1.0]);
        assert_eq!(after([0.0, -0.25, 0.25].repeat(9), [-0.25, 0.0, 0.25]), [-1.0, 0.0, 1.0]);
        assert_eq!(after([256.0; 99], [256.0, 320.0]), [1.0, 1.25]);
        assert_eq!(after([0.0; 99], [0.0, 5.0]), [0.0, 0.0]);
        assert_eq!(after([], [-3.0, 5.0]), [-3.0, 5.0]);
    }

    #[test]
    fn rare_values_are_not_clipped_to_the_same() {
        let seen = after((0..100_000).map(|at| [1.0, 2.0].get(at % 10_000).copied().unwrap_or(0.0)), [0.0, 1.0, 2.0]);
        assert_relative_eq!(&seen[..], &[0.0, 5.0, 10.0][..], epsilon = 0.01);
    }

    #[test]
    fn the_pixels_of_a_channel_share_its_statistics() {
        let mut normalizer = RunningNormalizer::of_channels(2, 2);
        (0..9).for_each(|_| normalizer.update(&[1.0, 5.0, 10.0, 30.0]).unwrap());
        let mut image = [5.0, 3.0, 0.0, 30.0];
        normalizer.normalize(&mut image).unwrap();
        assert_relative_eq!(&image[..], &[1.0, 0.0, -2.0, 1.0][..], epsilon = 1e-6);
    }
}
