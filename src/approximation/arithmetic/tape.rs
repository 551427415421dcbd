//! Records arithmetic on [`Variable`]s as it is done.

use std::cell::{OnceCell, RefCell};
use std::fmt;

use ndarray::Array2;

use super::primitive::{Matrix, Shape};
use super::{Expression, Operand, Origin, Primitive};
use crate::error::ensure;
use crate::{Error, Result};

pub struct Tape {
    /// What errors call the arithmetic, such as "a loss".
    subject: &'static str,
    expression: RefCell<Expression>,
    /// Steps are recorded, and no shape or value is known. Each variable stands as one zero, so that code which looks at it gets its error.
    is_symbolic: bool,
    /// Operators cannot return an error, so the first is kept for the end.
    fault: OnceCell<Error>,
}

/// A matrix in differentiable arithmetic: a network's outputs, a constant, or what has been made of them. It has a row for each
/// member of a batch.
///
/// It takes `+`, `-`, `*` and `/` with any [`Operand`]. One of the two must have the shape of the result; the other may be a number, a
/// column or a row, which is then repeated. A column and a row do not make a matrix, since that is seldom meant. Shapes that do not fit
/// are an error of the call that the arithmetic was given to.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Variable({:?})", tape.expression.borrow().nodes[*node].matrix)]
pub struct Variable<'t> {
    pub(crate) tape: &'t Tape,
    pub(crate) node: usize,
}

impl Tape {
    pub fn new(subject: &'static str) -> Self {
        Self { subject, expression: RefCell::default(), is_symbolic: false, fault: OnceCell::new() }
    }

    pub(super) fn symbolic(subject: &'static str) -> Self {
        Self { is_symbolic: true, ..Self::new(subject) }
    }

    pub fn push(&self, origin: Origin, shape: Shape, values: Vec<f32>) -> Variable<'_> {
        Variable { tape: self, node: self.expression.borrow_mut().push(origin, shape, values) }
    }

    pub fn fail(&self, error: Error) {
        self.fault.get_or_init(|| error);
    }

    /// Takes what has been recorded, or gives the first error in it.
    pub fn finish(&self) -> Result<Expression> {
        self.fault.get().cloned().map_or_else(|| Ok(self.expression.take()), Err)
    }

    /// Records what `arithmetic` does to rows of so many columns, so that it can be [run](Expression::run) on any batch.
    pub fn trace(
        subject: &'static str,
        columns: usize,
        arithmetic: impl for<'t> FnOnce(Variable<'t>) -> Result<Variable<'t>>,
    ) -> Result<Expression> {
        // With two rows, a constant row can be told from what depends on the input.
        let tape = Self::new(subject);
        ensure!(columns > 0, "{subject} is given no numbers");
        let last = arithmetic(tape.push(Origin::External, (2, columns), vec![0.0; 2 * columns]));
        let mut expression = tape.finish()?;
        expression.nodes.truncate(last?.node + 1);
        ensure!(expression.output().shape.0 == 2, "{subject} does not depend on its input");
        ensure!(expression.output().shape.1 > 0, "{subject} gives no numbers");
        Ok(expression)
    }
}

impl<'t> Variable<'t> {
    /// Its rows and its columns.
    pub fn shape(self) -> (usize, usize) {
        self.read(|matrix| matrix.shape)
    }

    /// Its values, to log or to look at.
    pub fn to_array(self) -> Array2<f32> {
        self.read(|matrix| Array2::from_shape_vec(matrix.shape, matrix.values.clone()).unwrap_or_default())
    }

    /// Applies a function of your own to each value. It gives its result and its slope there. This is for losses: a
    /// [layer](crate::approximation::Layer::arithmetic) is data, and cannot hold a closure.
    #[must_use]
    pub fn map(self, function: impl Fn(f32) -> (f32, f32)) -> Self {
        let (values, slopes) = self.read(|matrix| matrix.values.iter().map(|&value| function(value)).unzip());
        self.tape.push(Origin::Slopes(self.node, slopes), self.shape(), values)
    }

    pub(crate) fn has_gradient(self) -> bool {
        self.tape.expression.borrow().nodes[self.node].has_gradient
    }

    fn read<T>(self, read: impl FnOnce(&Matrix) -> T) -> T {
        if self.tape.is_symbolic {
            let _ = self.refuse(
                "treats each row alone, whatever its width, so it cannot use `shape`, `to_array`, `map`, `sum`, `mean`, `pick`, \
                 `rows`, `with_columns` or `masked`",
            );
        }
        read(&self.tape.expression.borrow().nodes[self.node].matrix)
    }

    pub(super) fn constant(self, shape: Shape, values: Vec<f32>) -> Self {
        self.tape.push(Origin::Constant, shape, values)
    }

    /// Notes what cannot be done, in words that follow the tape's subject, and goes on with this variable.
    pub(super) fn refuse(self, fault: impl fmt::Display) -> Self {
        self.tape.fail(Error::invalid(format!("{} {fault}", self.tape.subject)));
        self
    }

    pub(crate) fn unary(self, primitive: Primitive) -> Self {
        self.binary(primitive, self)
    }

    pub(crate) fn binary(self, primitive: Primitive, other: impl Operand<'t>) -> Self {
        let other = other.beside(self);
        if !std::ptr::eq(self.tape, other.tape) {
            return self.refuse("cannot use a variable of another");
        }
        let result = self.tape.push(Origin::Primitive(primitive, [self.node, other.node]), (1, 1), vec![0.0]);
        if self.tape.is_symbolic {
            return result;
        }
        let outcome = self.tape.expression.borrow_mut().evaluate(result.node);
        outcome.map_or_else(|fault| self.refuse(fault), |()| result)
    }

    /// `place` says where the value at each row and column of the result comes from.
    pub(super) fn gather(self, shape: Shape, place: impl Fn(usize, usize) -> usize) -> Self {
        let mut places = Vec::with_capacity(shape.0 * shape.1);
        (0..shape.0).for_each(|row| places.extend((0..shape.1).map(|column| place(row, column))));
        let values = self.read(|matrix| places.iter().map(|&place| matrix.values[place]).collect());
        self.tape.push(Origin::Gather(self.node, places), shape, values)
    }
}
