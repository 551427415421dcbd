//! Arithmetic on a network's outputs, as data.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::approximation::{Expression, Operator, Primitive, Selection, Tape, Variable, row_major};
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

/// The stored form, in postfix order: each step takes its operands from the top of a stack, and puts its result there.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Function {
    Tanh,
    Exp,
    Sqrt,
    Relu,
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

    /// What the rule makes of each row of a network's outputs.
    pub fn apply(&self, outputs: &Array2<f32>) -> Result<Array2<f32>> {
        let mut expression = self.expression(outputs.ncols())?;
        let shape = (outputs.nrows(), expression.output().shape.1);
        Array2::from_shape_vec(shape, expression.run(&row_major(outputs)).to_vec()).map_err(Error::invalid)
    }

    /// The rule as arithmetic on rows of so many outputs, or why it does not fit them.
    pub(crate) fn expression(&self, outputs: usize) -> Result<Expression> {
        Tape::trace("a rule", outputs, |outputs| {
            let mut stack = Vec::new();
            for step in &self.0 {
                let result = step.apply(outputs, &mut stack)?;
                ensure!(result.shape().1 > 0, "a step of a rule gives no numbers");
                stack.push(result);
            }
            stack.pop().filter(|_| stack.is_empty()).ok_or_else(malformed)
        })
    }
}

fn malformed() -> Error {
    Error::format("the actor's rule is malformed")
}

impl RuleStep {
    fn apply<'t>(&self, outputs: Variable<'t>, stack: &mut Vec<Variable<'t>>) -> Result<Variable<'t>> {
        let mut operand = || stack.pop().ok_or_else(malformed);
        Ok(match *self {
            Self::Outputs => outputs,
            Self::Constant(ref values) => {
                ensure!(values.iter().all(|value| value.is_finite()), "a rule's constants must be finite");
                // Adding the constants to zeros gives them a row for each observation.
                outputs.columns(0..1).tile(values.len()) * 0.0
                    + &ndarray::aview1(values).insert_axis(ndarray::Axis(0)).to_owned()
            }
            Self::Columns(ref places) => operand()?.unary(Primitive::Select(Selection::Places(places.clone()))),
            Self::Reduce(Reduction::Sum, group) => operand()?.group_sums(group),
            Self::Reduce(Reduction::Mean, group) => operand()?.group_means(group),
            Self::Reduce(Reduction::Min, group) => -(-operand()?).group_maxima(group),
            Self::Reduce(Reduction::Max, group) => operand()?.group_maxima(group),
            Self::Softmax(group) => operand()?.group_softmax(group),
            Self::Map(Function::Tanh) => operand()?.tanh(),
            Self::Map(Function::Exp) => operand()?.exp(),
            Self::Map(Function::Sqrt) => operand()?.sqrt(),
            Self::Map(Function::Relu) => operand()?.relu(),
            Self::Join(operator) => {
                let (right, left) = (operand()?, operand()?);
                let (own, other) = (left.shape().1, right.shape().1);
                ensure!(own.is_multiple_of(other), "a rule cannot combine {own} numbers with {other}");
                left.binary(Primitive::Combine(operator), right.tile(own / other))
            }
        })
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
            let found = rule.apply(&outputs).unwrap();
            approx::assert_relative_eq!(found.as_slice().unwrap(), &expected[..], epsilon = 1e-6);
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
            let error = rule.expression(6).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
