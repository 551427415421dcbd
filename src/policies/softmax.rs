use multiversion::multiversion;

use crate::approximation::exp_of_negative;

/// Turns logits into probabilities. A logit of −∞ gets 0.
pub fn softmax(logits: &mut [f32]) {
    softmax_with_log_sum(logits);
}

/// A [`softmax`] that returns what a logit must be lowered by to become a log-probability.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub(crate) fn softmax_with_log_sum(logits: &mut [f32]) -> f32 {
    let largest = fold_in_lanes(logits, f32::NEG_INFINITY, |left, right| if right > left { right } else { left });
    logits.iter_mut().for_each(|logit| *logit = exp_of_negative(*logit - largest));
    let sum = fold_in_lanes(logits, 0.0, |left, right| left + right);
    let scale = sum.recip();
    logits.iter_mut().for_each(|weight| *weight *= scale);
    largest + sum.ln()
}

/// The compiler will not reorder a fold of floats by itself, and in order it cannot use vector instructions.
#[inline(always)]
fn fold_in_lanes(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<8>();
    let lanes =
        chunks.iter().fold([start; 8], |lanes, chunk| std::array::from_fn(|lane| join(lanes[lane], chunk[lane])));
    lanes.iter().chain(rest).fold(start, |all, &value| join(all, value))
}

/// Turns logits into the logarithms of probabilities.
#[inline]
pub fn log_softmax(logits: &mut [f32]) {
    let largest = largest(logits);
    let log_sum = logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln();
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest) - log_sum);
}

/// A [`log_softmax`] that also writes the probabilities, from the same exponentials.
#[inline]
pub(super) fn log_softmax_with(logits: &mut [f32], probabilities: &mut [f32]) {
    let largest = largest(logits);
    probabilities.iter_mut().zip(&*logits).for_each(|(weight, logit)| *weight = (logit - largest).exp());
    let sum = probabilities.iter().sum::<f32>();
    let (log_sum, scale) = (sum.ln(), sum.recip());
    for (logit, weight) in logits.iter_mut().zip(probabilities) {
        (*logit, *weight) = ((*logit - largest) - log_sum, *weight * scale);
    }
}

/// Subtracting the largest logit from each keeps `exp` from overflowing.
fn largest(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}
