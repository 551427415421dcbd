use std::ops::Range;

use ndarray::aview1;
use tinyvec::TinyVec;

use super::scorer::Scorer;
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

/// The log-softmax of the legal actions' logits, and −∞ for an illegal action.
pub(super) fn log_probabilities(logits: &[f32], legal: Option<&[bool]>) -> TinyVec<[f32; 18]> {
    let mut logits = TinyVec::from(logits);
    let illegal = logits.iter_mut().zip(legal.unwrap_or_default()).filter(|(_, legal)| !**legal);
    illegal.for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
    log_softmax(&mut logits);
    logits
}

/// Draws one option, given the log-probabilities of all.
#[inline]
pub(super) fn draw_option(logs: &[f32], random: &mut Random) -> usize {
    let mut rest = random.uniform(0.0, 1.0) as f32;
    let drawn = logs.iter().position(|log| {
        rest -= log.exp();
        rest < 0.0
    });
    // Rounding can leave the probabilities a little short of one.
    drawn.unwrap_or_else(|| best_action(aview1(logs), None))
}

/// The probability-weighted sum of `term`, over the actions that have any probability.
pub(super) fn expectation(logs: &[f32], term: impl Fn(usize) -> f32) -> f32 {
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

    /// The number of options in each choice, and the number of continuous axes. Every distribution is a product of these.
    #[inline]
    fn factors(&self) -> (&[usize], usize) {
        match self {
            Self::Categorical(options) => (std::slice::from_ref(options), 0),
            Self::Gaussian(axes) => (&[], *axes),
            Self::Product { choices, axes } => (choices, *axes),
        }
    }

    /// The columns of each choice's logits, and its part of the action mask.
    #[inline]
    fn choices<'a>(&self, legal: Option<&'a [bool]>) -> impl Iterator<Item = (Range<usize>, Option<&'a [bool]>)> {
        self.factors().0.iter().scan(0, move |end, options| {
            let start = std::mem::replace(end, *end + options);
            Some((start..*end, legal.map(|legal| &legal[start..])))
        })
    }

    /// The columns of each continuous axis's mean and log-deviation.
    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        let (choices, axes) = self.factors();
        let logits: usize = choices.iter().sum();
        (logits..logits + axes).map(move |mean| (mean, mean + axes))
    }

    fn action(&self, choices: &[usize], axes: impl Iterator<Item = f32>) -> Action {
        match self {
            Self::Categorical(_) => Action::Discrete(choices[0]),
            Self::Gaussian(_) => Action::Continuous(axes.collect()),
            Self::Product { .. } => Action::compound(choices.iter().copied(), axes),
        }
    }

    /// The number of outputs that describe it.
    pub fn parameters(&self) -> usize {
        let (choices, axes) = self.factors();
        choices.iter().sum::<usize>() + 2 * axes
    }

    /// Draws an action, taking the standard normal draw of each continuous axis from `normal`.
    pub(super) fn sample(
        &self,
        row: &[f32],
        legal: Option<&[bool]>,
        random: &mut Random,
        mut normal: impl FnMut(&mut Random) -> f32,
    ) -> Action {
        let choices = TinyVec::<[usize; 4]>::from_iter(
            self.choices(legal).map(|(columns, legal)| draw_option(&log_probabilities(&row[columns], legal), random)),
        );
        self.action(&choices, self.axes().map(|(mean, log)| row[mean] + row[log].exp() * normal(random)))
    }

    /// The likeliest action.
    pub fn mode(&self, row: &[f32], legal: Option<&[bool]>) -> Action {
        let choices = self.choices(legal).map(|(columns, legal)| best_action(aview1(&row[columns]), legal));
        self.action(&Vec::from_iter(choices), self.axes().map(|(mean, _)| row[mean]))
    }

    /// The log-probability of an action, and the entropy.
    pub fn score(&self, row: &[f32], legal: Option<&[bool]>, action: &Action) -> Score {
        self.scorer().score(row, legal, action)
    }

    /// Writes the gradient, with respect to the row, of a loss that has these derivatives with respect to the score.
    pub fn gradient(&self, row: &[f32], legal: Option<&[bool]>, action: &Action, slopes: Score, gradient: &mut [f32]) {
        let mut scorer = self.scorer();
        scorer.score(row, legal, action);
        scorer.gradient(action, slopes, gradient);
    }

    /// What scores many rows in less time than [`score`](Self::score) would.
    pub(crate) fn scorer(&self) -> Scorer<'_> {
        let (choices, axes) = self.factors();
        Scorer::new(choices, axes)
    }

    /// The KL divergence from the distribution of `old` to that of `new`.
    pub fn divergence(&self, old: &[f32], new: &[f32], legal: Option<&[bool]>) -> f32 {
        let of_choices = self.choices(legal).map(|(columns, legal)| {
            let [old, new] = [old, new].map(|row| log_probabilities(&row[columns.clone()], legal));
            expectation(&old, |option| old[option] - new[option])
        });
        let of_axes = self.axes().map(|(mean, log)| {
            let (shift, widening) = ((new[mean] - old[mean]) * (-new[log]).exp(), new[log] - old[log]);
            widening + ((-2.0 * widening).exp() + shift * shift - 1.0) / 2.0
        });
        of_choices.sum::<f32>() + of_axes.sum::<f32>()
    }

    /// Multiplies a change of the row by the Fisher information, which is the Hessian of that divergence at no change.
    pub(crate) fn times_fisher(&self, row: &[f32], legal: Option<&[bool]>, change: &mut [f32]) {
        for (columns, legal) in self.choices(legal) {
            let (logs, change) = (log_probabilities(&row[columns.clone()], legal), &mut change[columns]);
            let mean = expectation(&logs, |option| change[option]);
            change.iter_mut().zip(logs).for_each(|(change, log)| *change = log.exp() * (*change - mean));
        }
        for (mean, log) in self.axes() {
            change[mean] *= (-2.0 * row[log]).exp();
            change[log] *= 2.0;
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
        let draw = |_| Distribution::Categorical(3).sample(&logits, Some(&legal), &mut random, Random::normal);
        let draws = Vec::from_iter((0..4000).map(draw));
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
        let Score { log_probability, entropy } = score(&row);
        assert_relative_eq!(&[log_probability, entropy][..], &[-4.191_527, 3.367_568][..], epsilon = 1e-5);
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
            assert_relative_eq!(aview1(&change).dot(&aview1(&product)), curvature, max_relative = 0.01);
        }
    }
}
