use std::ops::Range;

use tinyvec::TinyVec;

use super::{best_action, log_softmax};
use crate::environments::{Action, Space};
use crate::random::Random;

pub(super) const HALF_LOG_TAU: f32 = 0.918_938_5;

/// A stochastic policy's distribution over actions, given a row of a network's outputs.
///
/// Its methods panic on a row that is shorter than [`parameters`](Self::parameters), or an action of another space.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// The row holds a logit for each of this many actions. Illegal actions have no probability.
    Categorical(usize),
    /// The row holds a mean for each of this many axes, then the logarithm of each axis's deviation.
    Gaussian(usize),
    /// Independent choices, and perhaps continuous axes, for a compound action. The row holds the logits of each choice,
    /// and then what a Gaussian's would. A mask has a flag for each logit.
    Product {
        /// How many options each choice has.
        choices: Vec<usize>,
        /// The number of continuous values.
        axes: usize,
    },
}

/// How likely an action was, and how spread out the distribution is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The logarithm of the action's probability, or of its density.
    pub log_probability: f32,
    /// The distribution's entropy.
    pub entropy: f32,
}

/// One of the independent distributions in a product.
struct Factor<'a> {
    distribution: Distribution,
    /// Its columns of a row of outputs.
    columns: Range<usize>,
    legal: Option<&'a [bool]>,
    /// The index of the choice that it makes. `None` is the Gaussian.
    choice: Option<usize>,
}

impl Factor<'_> {
    fn of<'a>(&self, row: &'a [f32]) -> &'a [f32] {
        &row[self.columns.clone()]
    }

    fn part_of(&self, action: &Action) -> Action {
        self.choice.map_or_else(|| action.axes().into(), |index| action.choices()[index].into())
    }
}

fn joined(parts: impl Iterator<Item = Action>) -> Action {
    let parts = Vec::from_iter(parts);
    Action::compound(parts.iter().flat_map(Action::choices).copied(), parts.iter().flat_map(Action::axes).copied())
}

/// The log-softmax of the legal actions' logits, and −∞ for an illegal action.
fn log_probabilities(logits: &[f32], legal: Option<&[bool]>) -> TinyVec<[f32; 18]> {
    let mut logits = TinyVec::from(logits);
    logits
        .iter_mut()
        .zip(legal.unwrap_or_default())
        .filter(|(_, legal)| !**legal)
        .for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
    log_softmax(&mut logits);
    logits
}

/// The probability-weighted sum of `term`, over the actions that have any probability.
fn expectation(logs: &[f32], term: impl Fn(usize) -> f32) -> f32 {
    logs.iter().enumerate().filter(|(_, log)| log.is_finite()).map(|(action, log)| log.exp() * term(action)).sum()
}

impl Distribution {
    /// The usual distribution for a space of actions.
    pub fn over(actions: &Space) -> Self {
        match actions.choices() {
            Some(choices) => Self::Categorical(choices),
            None if actions.is_continuous() => Self::Gaussian(actions.size()),
            None => Self::Product { choices: actions.choice_sizes().collect(), axes: actions.axes() },
        }
    }

    /// The number of outputs that describe it.
    pub fn parameters(&self) -> usize {
        match *self {
            Self::Categorical(choices) => choices,
            Self::Gaussian(axes) => 2 * axes,
            Self::Product { ref choices, axes } => choices.iter().sum::<usize>() + 2 * axes,
        }
    }

    /// Draws an action.
    pub fn sample(&self, row: &[f32], legal: Option<&[bool]>, random: &mut Random) -> Action {
        self.sample_with(row, legal, random, &mut Random::normal)
    }

    /// Draws an action, taking the standard normal draw of each continuous axis from `normal`.
    pub fn sample_with(
        &self,
        row: &[f32],
        legal: Option<&[bool]>,
        random: &mut Random,
        normal: &mut impl FnMut(&mut Random) -> f32,
    ) -> Action {
        match *self {
            Self::Categorical(choices) => {
                let mut rest = random.uniform(0.0, 1.0) as f32;
                let drawn = log_probabilities(&row[..choices], legal).iter().position(|log| {
                    rest -= log.exp();
                    rest < 0.0
                });
                // Rounding can leave the probabilities a little short of one.
                drawn.map_or_else(|| self.mode(row, legal), Action::Discrete)
            }
            Self::Gaussian(axes) => {
                Action::Continuous((0..axes).map(|axis| row[axis] + row[axes + axis].exp() * normal(random)).collect())
            }
            Self::Product { .. } => joined(
                self.factors(legal).map(|part| part.distribution.sample_with(part.of(row), part.legal, random, normal)),
            ),
        }
    }

    /// The likeliest action.
    pub fn mode(&self, row: &[f32], legal: Option<&[bool]>) -> Action {
        match *self {
            Self::Categorical(choices) => Action::Discrete(best_action(ndarray::aview1(&row[..choices]), legal)),
            Self::Gaussian(axes) => row[..axes].into(),
            Self::Product { .. } => {
                joined(self.factors(legal).map(|part| part.distribution.mode(part.of(row), part.legal)))
            }
        }
    }

    /// The factors of a product. Any other distribution panics.
    fn factors<'a>(&'a self, legal: Option<&'a [bool]>) -> impl Iterator<Item = Factor<'a>> {
        let Self::Product { choices, axes } = self else { panic!("{self:?} has no compound actions") };
        let categorical = choices.iter().enumerate().scan(0, move |end, (index, &size)| {
            let columns = std::mem::replace(end, *end + size)..*end;
            let legal = legal.map(|legal| &legal[columns.clone()]);
            Some(Factor { distribution: Self::Categorical(size), columns, legal, choice: Some(index) })
        });
        let columns = choices.iter().sum()..self.parameters();
        let gaussian = Factor { distribution: Self::Gaussian(*axes), columns, legal: None, choice: None };
        categorical.chain((*axes > 0).then_some(gaussian))
    }

    /// The log-probability of an action, and the entropy.
    #[inline]
    pub fn score(&self, row: &[f32], legal: Option<&[bool]>, action: &Action) -> Score {
        match action {
            Action::Discrete(choice) => {
                let logs = log_probabilities(&row[..self.parameters()], legal);
                Score { log_probability: logs[*choice], entropy: -expectation(&logs, |action| logs[action]) }
            }
            Action::Continuous(values) => {
                let log_deviations = &row[values.len()..self.parameters()];
                let squares = values
                    .iter()
                    .zip(row)
                    .zip(log_deviations)
                    .map(|((x, mean), log)| ((x - mean) * (-log).exp()).powi(2));
                let log_volume: f32 = log_deviations.iter().map(|log| log + HALF_LOG_TAU).sum();
                Score {
                    log_probability: -squares.sum::<f32>() / 2.0 - log_volume,
                    entropy: log_volume + values.len() as f32 / 2.0,
                }
            }
            Action::Compound(_) | Action::Signed(_) => {
                self.factors(legal).fold(Score { log_probability: 0.0, entropy: 0.0 }, |sum, part| {
                    let own = part.distribution.score(part.of(row), part.legal, &part.part_of(action));
                    Score {
                        log_probability: sum.log_probability + own.log_probability,
                        entropy: sum.entropy + own.entropy,
                    }
                })
            }
        }
    }

    /// Writes the gradient, with respect to the row, of a loss that has these derivatives with respect to the score.
    #[inline]
    pub fn gradient(&self, row: &[f32], legal: Option<&[bool]>, action: &Action, slopes: Score, gradient: &mut [f32]) {
        match action {
            Action::Discrete(choice) => {
                let logs = log_probabilities(&row[..self.parameters()], legal);
                let entropy = -expectation(&logs, |action| logs[action]);
                for (action, &log) in logs.iter().enumerate().filter(|(_, log)| log.is_finite()) {
                    let of_log_probability = f32::from(action == *choice) - log.exp();
                    gradient[action] =
                        slopes.log_probability * of_log_probability - slopes.entropy * log.exp() * (log + entropy);
                }
            }
            Action::Continuous(values) => {
                for (axis, value) in values.iter().enumerate() {
                    let precision = (-row[values.len() + axis]).exp();
                    let standard = (value - row[axis]) * precision;
                    gradient[axis] = slopes.log_probability * standard * precision;
                    gradient[values.len() + axis] =
                        slopes.log_probability * (standard * standard - 1.0) + slopes.entropy;
                }
            }
            Action::Compound(_) | Action::Signed(_) => self.factors(legal).for_each(|part| {
                let own = &mut gradient[part.columns.clone()];
                part.distribution.gradient(part.of(row), part.legal, &part.part_of(action), slopes, own);
            }),
        }
    }

    /// The KL divergence from the distribution of `old` to that of `new`.
    pub fn divergence(&self, old: &[f32], new: &[f32], legal: Option<&[bool]>) -> f32 {
        match *self {
            Self::Categorical(choices) => {
                let (old, new) = (log_probabilities(&old[..choices], legal), log_probabilities(&new[..choices], legal));
                expectation(&old, |action| old[action] - new[action])
            }
            Self::Gaussian(axes) => {
                let of_axis = |axis: usize| {
                    let (shift, widening) =
                        ((new[axis] - old[axis]) * (-new[axes + axis]).exp(), new[axes + axis] - old[axes + axis]);
                    widening + ((-2.0 * widening).exp() + shift * shift - 1.0) / 2.0
                };
                (0..axes).map(of_axis).sum()
            }
            Self::Product { .. } => self
                .factors(legal)
                .map(|part| part.distribution.divergence(part.of(old), part.of(new), part.legal))
                .sum(),
        }
    }

    /// Multiplies a change of the row by the Fisher information, which is the Hessian of that divergence at no change.
    pub fn times_fisher(&self, row: &[f32], legal: Option<&[bool]>, change: &mut [f32]) {
        match *self {
            Self::Categorical(choices) => {
                let logs = log_probabilities(&row[..choices], legal);
                let mean = expectation(&logs, |action| change[action]);
                change.iter_mut().zip(logs).for_each(|(change, log)| *change = log.exp() * (*change - mean));
            }
            Self::Gaussian(axes) => {
                for axis in 0..axes {
                    change[axis] *= (-2.0 * row[axes + axis]).exp();
                    change[axes + axis] *= 2.0;
                }
            }
            Self::Product { .. } => self.factors(legal).for_each(|part| {
                part.distribution.times_fisher(part.of(row), part.legal, &mut change[part.columns.clone()]);
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn scores_have_their_worked_values() {
        let (logits, legal) = ([0.0, 9.0, 3.0_f32.ln()], [true, false, true]);
        let score = Distribution::Categorical(3).score(&logits, Some(&legal), &0.into());
        assert_relative_eq!(&[score.log_probability, score.entropy][..], &[-1.386_294, 0.562_335][..], epsilon = 1e-5);
        let score = Distribution::Gaussian(1).score(&[1.0, 2.0_f32.ln()], None, &vec![3.0].into());
        assert_relative_eq!(&[score.log_probability, score.entropy][..], &[-2.112_086, 2.112_086][..], epsilon = 1e-5);

        let mut random = Random::new(0);
        let draws: Vec<Action> =
            (0..4000).map(|_| Distribution::Categorical(3).sample(&logits, Some(&legal), &mut random)).collect();
        let count = |choice: usize| draws.iter().filter(|&draw| *draw == choice.into()).count();
        assert!(count(1) == 0 && (900..1100).contains(&count(0)));
    }

    #[test]
    fn a_product_sums_its_parts_and_its_gradient_is_its_slope() {
        let (product, legal) =
            (Distribution::Product { choices: vec![3, 2], axes: 1 }, [true, false, true, true, true]);
        let (row, action) = ([0.0, 9.0, 3.0_f32.ln(), 0.0, 0.0, 1.0, 2.0_f32.ln()], Action::compound([0, 1], [3.0]));
        let score = |row: &[f32]| product.score(row, Some(&legal), &action);
        // The two of the test above, and a fair coin.
        assert_relative_eq!(
            &[score(&row).log_probability, score(&row).entropy][..],
            &[-4.191_527, 3.367_568][..],
            epsilon = 1e-5
        );
        assert_eq!(product.mode(&row, Some(&legal)), Action::compound([2, 0], [1.0]));
        let mut gradient = [0.0; 7];
        product.gradient(&row, Some(&legal), &action, Score { log_probability: 1.0, entropy: 2.0 }, &mut gradient);
        for (index, slope) in gradient.into_iter().enumerate() {
            let loss = |step: f32| {
                let moved = score(&std::array::from_fn::<_, 7, _>(|at| row[at] + step * f32::from(at == index)));
                moved.log_probability + 2.0 * moved.entropy
            };
            assert_relative_eq!(slope, (loss(0.01) - loss(-0.01)) / 0.02, epsilon = 1e-3);
        }
    }

    #[test]
    fn the_fisher_information_is_the_curvature_of_the_divergence() {
        let (row, change) = ([0.3, -0.5, 0.1, -0.8], [0.02, -0.01, 0.015, 0.01]);
        let product = Distribution::Product { choices: vec![2], axes: 1 };
        for distribution in [Distribution::Categorical(4), Distribution::Gaussian(2), product] {
            let moved = |sign: f32| std::array::from_fn::<_, 4, _>(|index| row[index] + sign * change[index]);
            let mut product = change;
            distribution.times_fisher(&row, None, &mut product);
            let curvature =
                distribution.divergence(&row, &moved(1.0), None) + distribution.divergence(&row, &moved(-1.0), None);
            assert_relative_eq!(
                change.iter().zip(product).map(|(a, b)| a * b).sum::<f32>(),
                curvature,
                max_relative = 0.01
            );
        }
    }
}
