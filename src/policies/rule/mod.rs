//! Arithmetic on a network's outputs, as data.

mod onnx;
mod run;

pub(super) use run::Stack;
use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Error, Result};

/// A rule of your own from a network's outputs to the numbers that a [`Decision`](super::Decision) reads.
///
/// It is data and not a closure, so an exported [`Policy`](super::Policy) and an ONNX file hold it and act by it. Give it
/// to [`Actor::with_rule`](super::Actor::with_rule). A group is so many numbers side by side. Rules combine with `+`,
/// `-`, `*` and `/`, with each other and with constants; the right side is repeated until it is as long as the left.
///
/// ```
/// use autodidact::ndarray::array;
/// use autodidact::policies::Rule;
///
/// // Two actions, with three quantiles each.
/// let outputs = array![[0.0, 3.0, 9.0, 2.0, 3.0, 4.0]];
/// assert_eq!(Rule::outputs().mean(3).apply(&outputs)?, array![[4.0, 3.0]]);
/// let cautious = Rule::outputs().mean(3) + Rule::outputs().min(3) * 2.0;
/// assert_eq!(cautious.apply(&outputs)?, array![[4.0, 7.0]]);
/// # Ok::<(), autodidact::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Rule(Vec<RuleStep>);

/// In postfix order: each takes its operands from the top of a stack, and puts its result there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RuleStep {
    Outputs,
    Constant(Vec<f32>),
    Columns(Vec<usize>),
    Reduce(Reduction, usize),
    Softmax(usize),
    Map(Function),
    Join(Operator),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
}

/// These and the operators have the names of ONNX's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Function {
    Tanh,
    Exp,
    Sqrt,
    Relu,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

impl Rule {
    /// All of the network's outputs, as they are.
    pub fn outputs() -> Self {
        Self(vec![RuleStep::Outputs])
    }

    fn then(mut self, step: RuleStep) -> Self {
        self.0.push(step);
        self
    }

    /// The numbers at these places, in this order. A place may come more than once.
    pub fn columns(self, places: impl IntoIterator<Item = usize>) -> Self {
        self.then(RuleStep::Columns(places.into_iter().collect()))
    }

    /// The sum of each group.
    pub fn sum(self, group: usize) -> Self {
        self.then(RuleStep::Reduce(Reduction::Sum, group))
    }

    /// The mean of each group.
    pub fn mean(self, group: usize) -> Self {
        self.then(RuleStep::Reduce(Reduction::Mean, group))
    }

    /// The lowest of each group.
    pub fn min(self, group: usize) -> Self {
        self.then(RuleStep::Reduce(Reduction::Min, group))
    }

    /// The highest of each group.
    pub fn max(self, group: usize) -> Self {
        self.then(RuleStep::Reduce(Reduction::Max, group))
    }

    /// Each group of logits as probabilities.
    pub fn softmax(self, group: usize) -> Self {
        self.then(RuleStep::Softmax(group))
    }

    /// The hyperbolic tangent of each number.
    pub fn tanh(self) -> Self {
        self.then(RuleStep::Map(Function::Tanh))
    }

    /// e to the power of each number.
    pub fn exp(self) -> Self {
        self.then(RuleStep::Map(Function::Exp))
    }

    /// The square root of each number.
    pub fn sqrt(self) -> Self {
        self.then(RuleStep::Map(Function::Sqrt))
    }

    /// Each number, or 0 if it is negative.
    pub fn relu(self) -> Self {
        self.then(RuleStep::Map(Function::Relu))
    }

    /// How many numbers it makes of so many outputs, or why it cannot.
    pub(crate) fn width(&self, outputs: usize) -> Result<usize> {
        let mut widths = Vec::new();
        self.0.iter().try_for_each(|step| step.resize(&mut widths, outputs))?;
        widths.pop().filter(|_| widths.is_empty()).ok_or_else(malformed)
    }
}

fn malformed() -> Error {
    Error::format("the actor's rule is malformed")
}

impl RuleStep {
    /// Does to a stack of widths what it does to a stack of numbers.
    fn resize(&self, widths: &mut Vec<usize>, outputs: usize) -> Result<()> {
        let mut operand = || widths.pop().ok_or_else(malformed);
        let width = match self {
            Self::Outputs => outputs,
            Self::Constant(values) => {
                ensure!(values.iter().all(|value| value.is_finite()), "a rule's constants must be finite");
                values.len()
            }
            Self::Columns(places) => {
                let (width, last) = (operand()?, places.iter().copied().max().unwrap_or(0));
                ensure!(last < width, "a rule takes column {last} of {width} numbers");
                places.len()
            }
            &(Self::Reduce(_, group) | Self::Softmax(group)) => {
                let width = operand()?;
                ensure!(width.is_multiple_of(group), "a rule cannot split {width} numbers into groups of {group}");
                if matches!(self, Self::Softmax(_)) { width } else { width / group }
            }
            Self::Map(_) => operand()?,
            Self::Join(_) => {
                let (right, left) = (operand()?, operand()?);
                ensure!(left.is_multiple_of(right), "a rule cannot combine {left} numbers with {right}");
                left
            }
        };
        ensure!(width > 0, "a step of a rule gives no numbers");
        widths.push(width);
        Ok(())
    }
}

impl From<f32> for Rule {
    fn from(value: f32) -> Self {
        vec![value].into()
    }
}

impl From<Vec<f32>> for Rule {
    fn from(values: Vec<f32>) -> Self {
        Self(vec![RuleStep::Constant(values)])
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<Right: Into<Rule>> std::ops::$operator<Right> for Rule {
            type Output = Self;

            fn $method(mut self, right: Right) -> Self {
                self.0.extend(right.into().0);
                self.then(RuleStep::Join(Operator::$operator))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn each_step_has_its_worked_value() {
        let (outputs, all) = (array![[0.0, 3.0_f32.ln(), 4.0, -4.0]], Rule::outputs);
        for (rule, expected) in [
            ((all().columns(0..2).softmax(2) * vec![8.0, 4.0]).sum(2), vec![5.0]),
            (all().columns([3, 2, 2, 0]).max(2) - 1.0, vec![3.0, 3.0]),
            (all().relu().columns(2..4).sqrt() / all().columns([1]).exp(), vec![2.0 / 3.0, 0.0]),
            (all().columns([1]).tanh(), vec![0.8]),
            (all().min(2) + all().columns(2..4).mean(2), vec![0.0, -4.0]),
        ] {
            approx::assert_relative_eq!(
                rule.apply(&outputs).unwrap().as_slice().unwrap(),
                &expected[..],
                epsilon = 1e-6
            );
        }
    }

    #[test]
    fn a_rule_that_does_not_fit_says_why() {
        for (rule, cause) in [
            (Rule::outputs().mean(4), "cannot split 6 numbers into groups of 4"),
            (Rule::outputs().softmax(0), "groups of 0"),
            (Rule::outputs().columns([6]), "column 6 of 6"),
            (Rule::outputs().columns([]), "no numbers"),
            (Rule::outputs() * vec![1.0; 4], "6 numbers with 4"),
            (Rule::outputs() + f32::NAN, "finite"),
            (Rule(vec![RuleStep::Join(Operator::Add)]), "malformed"),
        ] {
            let error = rule.width(6).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
