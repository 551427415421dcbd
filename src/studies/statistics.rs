//! The summaries of few runs that Agarwal et al. 2021 recommend, which agree with their `rliable` package.
//!
//! Scores are given as a list for each environment, with a score for each run. Where there are none, the result is NaN.

use crate::random::Random;

const RESAMPLES: usize = 10_000;

/// The mean of the middle half of all the scores.
///
/// ```
/// use autodidact::studies::statistics::interquartile_mean;
///
/// assert_eq!(interquartile_mean(&[[1.0, 2.0], [4.0, 1000.0]]), 3.0);
/// ```
pub fn interquartile_mean(scores: &[impl AsRef<[f64]>]) -> f64 {
    middle_mean(&mut scores.iter().flat_map(AsRef::as_ref).copied().collect::<Vec<_>>())
}

fn middle_mean(scores: &mut [f64]) -> f64 {
    let quarter = scores.len() / 4;
    scores.sort_unstable_by(f64::total_cmp);
    mean(scores[quarter..scores.len() - quarter].iter().copied())
}

/// The 95% interval of [`interquartile_mean`], by a percentile bootstrap that draws each environment's runs again 10,000
/// times. The same scores always give the same interval.
pub fn interquartile_mean_interval(scores: &[impl AsRef<[f64]>]) -> (f64, f64) {
    let (mut random, mut drawn) = (Random::named(0, "bootstrap"), Vec::new());
    let resample = |_| {
        drawn.clear();
        for runs in scores.iter().map(AsRef::as_ref) {
            drawn.extend(runs.iter().map(|_| runs[random.below(runs.len())]));
        }
        middle_mean(&mut drawn)
    };
    central_interval((0..RESAMPLES).map(resample).collect())
}

/// The chance that a run of `first` beats a run of `second` on an environment taken at random. A tie counts as a half.
/// Both must list the same environments in the same order.
///
/// ```
/// use autodidact::studies::statistics::probability_of_improvement;
///
/// assert_eq!(probability_of_improvement(&[[2.0, 3.0]], &[[1.0, 3.0]]), 0.625);
/// ```
pub fn probability_of_improvement(first: &[impl AsRef<[f64]>], second: &[impl AsRef<[f64]>]) -> f64 {
    let points = |ours: f64, theirs: f64| if ours == theirs { 0.5 } else { f64::from(ours > theirs) };
    mean(first.iter().zip(second).map(|(ours, theirs)| {
        mean(ours.as_ref().iter().flat_map(|&ours| theirs.as_ref().iter().map(move |&theirs| points(ours, theirs))))
    }))
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The 2.5th and 97.5th percentiles, as NumPy takes them.
pub(super) fn central_interval(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_unstable_by(f64::total_cmp);
    let percentile = |share: f64| {
        let place = share * (values.len() - 1) as f64;
        let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
        below + place.fract() * (above - below)
    };
    (percentile(0.025), percentile(0.975))
}
