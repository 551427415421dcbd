use ndarray::Array2;

use super::{Function, Operator, Reduction, Rule, RuleStep};
use crate::approximation::row_major;
use crate::policies::softmax;
use crate::{Error, Result};

/// Room for a rule's numbers. It stops growing after its first use.
#[derive(Debug, Default)]
pub(crate) struct Stack {
    values: Vec<f32>,
    starts: Vec<usize>,
}

/// A clone has as much room, and nothing in it.
impl Clone for Stack {
    fn clone(&self) -> Self {
        Self { values: Vec::with_capacity(self.values.capacity()), starts: Vec::with_capacity(self.starts.capacity()) }
    }
}

impl Rule {
    /// What it makes of each row of a network's outputs.
    pub fn apply(&self, outputs: &Array2<f32>) -> Result<Array2<f32>> {
        let (width, mut stack, mut rows) = (self.width(outputs.ncols())?, Stack::default(), Vec::new());
        for row in row_major(outputs).chunks_exact(outputs.ncols().max(1)) {
            rows.extend_from_slice(self.run(row, &mut stack));
        }
        Array2::from_shape_vec((outputs.nrows(), width), rows).map_err(Error::invalid)
    }

    /// [`width`](Self::width) has accepted so many outputs.
    pub(crate) fn run<'a>(&self, outputs: &[f32], stack: &'a mut Stack) -> &'a mut [f32] {
        stack.values.clear();
        stack.starts.clear();
        self.0.iter().for_each(|step| stack.take(step, outputs));
        &mut stack.values
    }
}

impl Stack {
    fn push(&mut self, values: &[f32]) {
        self.starts.push(self.values.len());
        self.values.extend_from_slice(values);
    }

    fn take(&mut self, step: &RuleStep, outputs: &[f32]) {
        let (start, end) = (self.starts.last().copied().unwrap_or(0), self.values.len());
        match *step {
            RuleStep::Outputs => self.push(outputs),
            RuleStep::Constant(ref values) => self.push(values),
            RuleStep::Columns(ref places) => {
                places.iter().for_each(|place| self.values.push(self.values[start + place]));
                self.values.drain(start..end);
            }
            RuleStep::Reduce(reduction, group) => {
                for first in (start..end).step_by(group) {
                    self.values[start + (first - start) / group] = reduction.of(&self.values[first..][..group]);
                }
                self.values.truncate(start + (end - start) / group);
            }
            RuleStep::Softmax(group) => self.values[start..].chunks_exact_mut(group).for_each(softmax),
            RuleStep::Map(function) => self.values[start..].iter_mut().for_each(|value| *value = function.of(*value)),
            RuleStep::Join(operator) => {
                self.starts.pop();
                let (below, right) = self.values.split_at_mut(start);
                let left = &mut below[self.starts.last().copied().unwrap_or(0)..];
                left.iter_mut().zip(right.iter().cycle()).for_each(|(left, &right)| *left = operator.of(*left, right));
                self.values.truncate(start);
            }
        }
    }
}

impl Reduction {
    fn of(self, values: &[f32]) -> f32 {
        match self {
            Self::Sum => values.iter().sum(),
            Self::Mean => values.iter().sum::<f32>() / values.len() as f32,
            Self::Min => values.iter().copied().fold(f32::INFINITY, f32::min),
            Self::Max => values.iter().copied().fold(f32::NEG_INFINITY, f32::max),
        }
    }
}

impl Function {
    fn of(self, value: f32) -> f32 {
        match self {
            Self::Tanh => value.tanh(),
            Self::Exp => value.exp(),
            Self::Sqrt => value.sqrt(),
            Self::Relu => value.max(0.0),
        }
    }
}

impl Operator {
    fn of(self, left: f32, right: f32) -> f32 {
        match self {
            Self::Add => left + right,
            Self::Sub => left - right,
            Self::Mul => left * right,
            Self::Div => left / right,
        }
    }
}
