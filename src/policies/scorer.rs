//! The score of an action under a row of outputs, and its gradient, which share their exponentials.

use super::distribution::{HALF_LOG_TAU, Score};
use super::softmax::log_softmax_with;
use crate::environments::Action;

/// Scores one row after another, and keeps what the gradient of the last one needs.
pub(crate) struct Scorer<'a> {
    /// The number of options in each choice.
    choices: &'a [usize],
    /// Each option's log-probability, which is −∞ if it is illegal.
    logs: Vec<f32>,
    probabilities: Vec<f32>,
    /// The entropy of each choice.
    entropies: Vec<f32>,
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    log_deviation: f32,
    /// The inverse of the deviation. Most policies have the same in every row, so it is seldom worked out again.
    precision: f32,
    /// How many deviations the action is from the mean.
    standard: f32,
}

impl<'a> Scorer<'a> {
    pub fn new(choices: &'a [usize], axes: usize) -> Self {
        let (options, unit) = (choices.iter().sum(), Axis { log_deviation: 0.0, precision: 1.0, standard: 0.0 });
        let [logs, probabilities, entropies] = [options, options, choices.len()].map(|len| vec![0.0; len]);
        Self { choices, logs, probabilities, entropies, axes: vec![unit; axes] }
    }

    #[inline(always)]
    pub fn score(&mut self, row: &[f32], legal: Option<&[bool]>, action: &Action) -> Score {
        let (mut log_probability, mut entropy, mut start) = (0.0, 0.0, 0);
        for (choice, &options) in self.choices.iter().enumerate() {
            let logs = &mut self.logs[start..][..options];
            for (option, log) in (start..).zip(logs.iter_mut()) {
                let is_illegal = legal.is_some_and(|legal| legal.get(option) == Some(&false));
                *log = if is_illegal { f32::NEG_INFINITY } else { row[option] };
            }
            let probabilities = &mut self.probabilities[start..][..options];
            log_softmax_with(logs, probabilities);
            let terms = logs.iter().zip(probabilities).filter(|(log, _)| log.is_finite());
            let sum: f32 = terms.map(|(log, probability)| *probability * log).sum();
            log_probability += logs[action.choices()[choice]];
            (self.entropies[choice], entropy, start) = (-sum, entropy - sum, start + options);
        }
        let (values, count, mut squares, mut log_volume) = (action.axes(), self.axes.len(), 0.0, 0.0);
        for (index, axis) in self.axes.iter_mut().enumerate() {
            let (mean, log_deviation) = (row[start + index], row[start + count + index]);
            if log_deviation != axis.log_deviation {
                (axis.log_deviation, axis.precision) = (log_deviation, (-log_deviation).exp());
            }
            axis.standard = (values[index] - mean) * axis.precision;
            squares += axis.standard * axis.standard;
            log_volume += log_deviation + HALF_LOG_TAU;
        }
        log_probability += -squares / 2.0 - log_volume;
        entropy += log_volume + count as f32 / 2.0;
        Score { log_probability, entropy }
    }

    /// Writes the gradient of the last row that was scored, given a loss's derivatives with respect to that score.
    #[inline(always)]
    pub fn gradient(&self, action: &Action, slopes: Score, gradient: &mut [f32]) {
        let mut start = 0;
        for (choice, (&options, entropy)) in self.choices.iter().zip(&self.entropies).enumerate() {
            let taken = start + action.choices()[choice];
            for option in (start..start + options).filter(|&option| self.logs[option].is_finite()) {
                let (log, probability) = (self.logs[option], self.probabilities[option]);
                let of_log_probability = f32::from(option == taken) - probability;
                gradient[option] =
                    slopes.log_probability * of_log_probability - slopes.entropy * probability * (log + entropy);
            }
            start += options;
        }
        for (mean, &Axis { precision, standard, .. }) in (start..).zip(&self.axes) {
            gradient[mean] = slopes.log_probability * standard * precision;
            gradient[mean + self.axes.len()] = slopes.log_probability * (standard * standard - 1.0) + slopes.entropy;
        }
    }
}
