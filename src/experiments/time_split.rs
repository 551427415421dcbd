use std::fmt;
use std::time::Instant;

/// Reading the clock takes a tenth of a small task's step, so only one step in this many is timed. It is prime so
/// that it keeps in time with no rollout and no episode.
pub(super) const SAMPLING_PERIOD: u64 = 31;

/// Where the seconds of a training loop went. Learning, and the little else, is what remains.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TimeSplit {
    pub acting: f64,
    pub environments: f64,
    /// Logs, models, checkpoints and evaluations.
    pub files: f64,
    pub total: f64,
}

/// Adds the time that `work` takes, times `weight`, to `sum`. With a weight of 0 it does not read the clock.
#[inline]
pub(super) fn timed<T>(sum: &mut f64, weight: u64, work: impl FnOnce() -> T) -> T {
    let start = (weight > 0).then(Instant::now);
    let result = work();
    *sum += start.map_or(0.0, |start| weight as f64 * start.elapsed().as_secs_f64());
    result
}

impl fmt::Display for TimeSplit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let measured = self.acting + self.environments + self.files;
        let whole = self.total.max(measured).max(f64::MIN_POSITIVE);
        let [environments, acting, learning, files] =
            [self.environments, self.acting, whole - measured, self.files].map(|seconds| 100.0 * seconds / whole);
        write!(formatter, "about {environments:.0}% in environments, {acting:.0}% acting, {learning:.0}% learning")?;
        write!(formatter, " and {files:.0}% saving or evaluating")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learning_is_what_remains() {
        let split = TimeSplit { acting: 1.0, environments: 2.0, files: 0.5, total: 10.0 };
        let line = "about 20% in environments, 10% acting, 65% learning and 5% saving or evaluating";
        assert_eq!(split.to_string(), line);
    }
}
