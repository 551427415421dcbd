/// Turns logits into probabilities. A logit of −∞ gets 0.
pub fn softmax(logits: &mut [f32]) {
    let largest = largest(logits);
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
    let scale = logits.iter().sum::<f32>().recip();
    logits.iter_mut().for_each(|weight| *weight *= scale);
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
