//! What can be done to a [`Variable`].

use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use ndarray::Array2;

use super::{Activation, Function, Operator, Primitive, Reduction, Selection, Variable};
use crate::approximation::linalg::vector::row_major;

/// The logit of an illegal action. Unlike −∞, it can be multiplied by its probability of 0.
const ILLEGAL: f32 = -1e9;

/// What a [`Variable`] can be combined with: another, a number, an array, or a list, which counts as a column.
pub trait Operand<'t> {
    /// This operand as a variable of the same arithmetic as `other`.
    fn beside(self, other: Variable<'t>) -> Variable<'t>;
}

macro_rules! operands {
    ($($operand:ty, |$own:ident, $other:pat_param| $body:expr;)*) => {$(
        impl<'t> Operand<'t> for $operand {
            fn beside(self, $other: Variable<'t>) -> Variable<'t> {
                let $own = self;
                $body
            }
        }
    )*};
}

operands! {
    Variable<'t>, |own, _| own;
    f32, |number, other| other.constant((1, 1), vec![number]);
    f64, |number, other| (number as f32).beside(other);
    &[f32], |column, other| other.constant((column.len(), 1), column.to_vec());
    &Vec<f32>, |column, other| column[..].beside(other);
    &Array2<f32>, |array, other| other.constant(array.dim(), row_major(array).into_owned());
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<'t, T: Operand<'t>> $operator<T> for Variable<'t> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Primitive::Combine(Operator::$operator), other)
            }
        }

        impl<'t> $operator<Variable<'t>> for f32 {
            type Output = Variable<'t>;

            fn $method(self, other: Variable<'t>) -> Variable<'t> {
                self.beside(other).$method(other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Variable<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Primitive::Map(Function::Neg))
    }
}

/// Methods that are one primitive each.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) => $primitive:expr;)*) => {
        impl Variable<'_> {$(
            $(#[$doc])*
            #[must_use]
            pub fn $name(self, $($argument: $type),*) -> Self {
                use Primitive::*;
                self.unary($primitive)
            }
        )*}
    };
}

methods! {
    /// eˣ.
    exp() => Map(Function::Exp);
    /// The natural logarithm.
    ln() => Map(Function::Ln);
    /// √x.
    sqrt() => Map(Function::Sqrt);
    /// x².
    square() => Map(Function::Square);
    /// x to a power.
    powf(power: f32) => Map(Function::Powf(power));
    /// |x|.
    abs() => Map(Function::Abs);
    /// The sine.
    sin() => Map(Function::Sin);
    /// The cosine.
    cos() => Map(Function::Cos);
    /// max(x, 0).
    relu() => Map(Function::RELU);
    /// The hyperbolic tangent.
    tanh() => Map(Function::Activation(Activation::Tanh));
    /// 1 / (1 + exp −x).
    sigmoid() => Map(Function::Activation(Activation::Sigmoid));
    /// Any built-in activation.
    activate(activation: Activation) => Map(Function::Activation(activation));
    /// ln(1 + eˣ).
    softplus() => Map(Function::Softplus);
    /// x, held from `low` to `high`.
    clamp(low: f32, high: f32) => Map(Function::Clamp(low, high));
    /// The Huber loss: ½ x² up to `threshold`, and linear beyond.
    huber(threshold: f32) => Map(Function::Huber(threshold));
    /// 1 where x is under 0, and otherwise 0.
    is_negative() => Map(Function::IsNegative);
    /// These values as a constant, through which no gradient goes back.
    detach() => Detach;
    /// A column with each row's sum.
    row_sums() => Reduce(Reduction::Sums, None);
    /// A column with each row's mean.
    row_means() => Reduce(Reduction::Means, None);
    /// A column with each row's lowest value.
    row_minima() => Reduce(Reduction::Minima, None);
    /// A column with each row's highest value.
    row_maxima() => Reduce(Reduction::Maxima, None);
    /// The sum of each group of `size` neighbouring columns.
    group_sums(size: usize) => Reduce(Reduction::Sums, Some(size));
    /// The mean of each group of `size` neighbouring columns.
    group_means(size: usize) => Reduce(Reduction::Means, Some(size));
    /// The highest value of each group of `size` neighbouring columns.
    group_maxima(size: usize) => Reduce(Reduction::Maxima, Some(size));
    /// Some of its columns.
    columns(range: Range<usize>) => Select(Selection::Columns(range));
    /// Each row as a whole, so many times: `a b` becomes `a b a b`.
    tile(times: usize) => Select(Selection::Tile(times));
    /// Each column so many times: `a b` becomes `a a b b`. With [`tile`](Self::tile), this pairs every value of a row with every other.
    repeat(times: usize) => Select(Selection::Repeat(times));
}

impl<'t> Variable<'t> {
    /// A constant of the same arithmetic, for a term that starts from one.
    #[must_use]
    pub fn lift(self, constant: impl Operand<'t>) -> Self {
        constant.beside(self)
    }

    /// The lower of each two values.
    #[must_use]
    pub fn min(self, other: impl Operand<'t>) -> Self {
        self.binary(Primitive::Combine(Operator::Min), other)
    }

    /// The higher of each two values.
    #[must_use]
    pub fn max(self, other: impl Operand<'t>) -> Self {
        self.binary(Primitive::Combine(Operator::Max), other)
    }

    /// Its columns, and then those of another with as many rows.
    #[must_use]
    pub fn concatenate(self, other: impl Operand<'t>) -> Self {
        self.binary(Primitive::Concatenate, other)
    }

    /// Each row's logits as the logarithms of probabilities.
    #[must_use]
    pub fn log_softmax(self) -> Self {
        let shifted = self - self.row_maxima().detach();
        shifted - shifted.exp().row_sums().ln()
    }

    /// Each group of `size` neighbouring logits as probabilities.
    #[must_use]
    pub fn group_softmax(self, size: usize) -> Self {
        let weights = (self - self.group_maxima(size).detach().repeat(size)).exp();
        weights / weights.group_sums(size).repeat(size)
    }

    /// The sum of all its values.
    #[must_use]
    pub fn sum(self) -> Self {
        self.with_columns(self.shape().0 * self.shape().1).row_sums()
    }

    /// The mean of all its values.
    #[must_use]
    pub fn mean(self) -> Self {
        self.with_columns(self.shape().0 * self.shape().1).row_means()
    }

    /// Some of its rows.
    #[must_use]
    pub fn rows(self, range: Range<usize>) -> Self {
        let (rows, width) = self.shape();
        if range.end > rows {
            return self.refuse(format!("cannot take the rows {range:?} of {rows}"));
        }
        self.gather((range.len(), width), |row, column| (range.start + row) * width + column)
    }

    /// A column with one value of each row, such as that of the action taken.
    #[must_use]
    pub fn pick(self, columns: &[usize]) -> Self {
        self.pick_groups(columns, 1)
    }

    /// One group of `size` columns from each row, such as the quantiles of the action taken.
    #[must_use]
    pub fn pick_groups(self, groups: &[usize], size: usize) -> Self {
        let ((rows, width), last) = (self.shape(), groups.iter().max().copied().unwrap_or(0));
        if groups.len() != rows {
            return self.refuse(format!("on a batch of {rows} rows was given {} places to pick", groups.len()));
        }
        if width.checked_div(size).is_none_or(|count| last >= count) {
            return self.refuse(format!("cannot pick group {last} of {size} from {width} columns"));
        }
        self.gather((rows, size), |row, column| row * width + groups[row] * size + column)
    }

    /// Its values, row after row, laid out in so many columns.
    #[must_use]
    pub fn with_columns(self, columns: usize) -> Self {
        let len = self.shape().0 * self.shape().1;
        if columns == 0 || !len.is_multiple_of(columns) {
            return self.refuse(format!("cannot lay out {len} values in {columns} columns"));
        }
        self.gather((len / columns, columns), |row, column| row * columns + column)
    }

    /// Logits or values with those of illegal actions far below any other. `legal` gives a row's mask, as a batch's
    /// [`legal_actions`](crate::memory::Batch::legal_actions) does.
    #[must_use]
    pub fn masked<'a>(self, legal: impl Fn(usize) -> Option<&'a [bool]>) -> Self {
        let (rows, width) = self.shape();
        if let Some(flags) = (0..rows).filter_map(&legal).find(|flags| flags.len() != width) {
            return self.refuse(format!("cannot mask the shape {:?} with {} flags a row", (rows, width), flags.len()));
        }
        let is_illegal = |row, action: usize| legal(row).is_some_and(|flags| !flags[action]);
        let offset = |(row, action)| if is_illegal(row, action) { ILLEGAL } else { 0.0 };
        self + &Array2::from_shape_fn((rows, width), offset)
    }
}
