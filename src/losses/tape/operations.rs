//! What can be done to a [`Variable`].

use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use ndarray::Array2;

use super::Variable;
use crate::approximation::row_major;

/// The logit of an illegal action. Unlike −∞, it can be multiplied by its probability of 0.
const ILLEGAL: f32 = -1e9;

/// What a [`Variable`] can be combined with: another, a number, an array, or a list, which counts as a column.
pub trait Operand<'t> {
    /// Itself as part of the same loss as `other`.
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
    ($($operator:ident $method:ident $function:expr;)*) => {$(
        impl<'t, T: Operand<'t>> $operator<T> for Variable<'t> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(other, $function)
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

operators! {
    Add add |x, y| (x + y, (1.0, 1.0));
    Sub sub |x, y| (x - y, (1.0, -1.0));
    Mul mul |x, y| (x * y, (y, x));
    Div div |x, y| (x / y, (y.recip(), -x / (y * y)));
}

impl Neg for Variable<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|x| (-x, -1.0))
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*) $function:expr;)*) => {
        impl Variable<'_> {$(
            $(#[$doc])*
            #[must_use]
            pub fn $name(self, $($argument: f32),*) -> Self {
                self.map($function)
            }
        )*}
    };
}

functions! {
    /// eˣ.
    exp() |x| (x.exp(), x.exp());
    /// The natural logarithm.
    ln() |x| (x.ln(), x.recip());
    /// x².
    square() |x| (x * x, 2.0 * x);
    /// x to a power.
    powf(power) |x| (x.powf(power), power * x.powf(power - 1.0));
    /// |x|.
    abs() |x| (x.abs(), f32::from(x > 0.0) - f32::from(x < 0.0));
    /// The hyperbolic tangent.
    tanh() |x| (x.tanh(), 1.0 - x.tanh().powi(2));
    /// ln(1 + eˣ).
    softplus() |x| (x.max(0.0) + (-x.abs()).exp().ln_1p(), (1.0 + (-x).exp()).recip());
    /// x, held from `low` to `high`.
    clamp(low, high) |x| if x < low { (low, 0.0) } else if x > high { (high, 0.0) } else { (x, 1.0) };
    /// The Huber loss: ½ x² up to `threshold`, and linear beyond.
    huber(threshold) |x| {
        let slope = x.min(threshold).max(-threshold);
        (slope * (x - slope / 2.0), slope)
    };
    /// 1 where x is under 0, and otherwise 0.
    is_negative() |x| (f32::from(x < 0.0), 0.0);
}

impl<'t> Variable<'t> {
    /// A constant of the same loss, for arithmetic that starts from one.
    #[must_use]
    pub fn lift(self, constant: impl Operand<'t>) -> Self {
        constant.beside(self)
    }

    /// The same values, through which no gradient goes back.
    #[must_use]
    pub fn detach(self) -> Self {
        self.constant(self.shape(), self.read(<[f32]>::to_vec))
    }

    /// The lower of each two values.
    #[must_use]
    pub fn min(self, other: impl Operand<'t>) -> Self {
        self.combine(other, |x, y| if y < x { (y, (0.0, 1.0)) } else { (x, (1.0, 0.0)) })
    }

    /// The higher of each two values.
    #[must_use]
    pub fn max(self, other: impl Operand<'t>) -> Self {
        self.combine(other, |x, y| if y > x { (y, (0.0, 1.0)) } else { (x, (1.0, 0.0)) })
    }

    /// The sum of all its values.
    #[must_use]
    pub fn sum(self) -> Self {
        self.sums(self.shape().0 * self.shape().1)
    }

    /// The mean of all its values.
    #[must_use]
    pub fn mean(self) -> Self {
        self.sum() / (self.shape().0 * self.shape().1) as f32
    }

    /// A column with each row's sum.
    #[must_use]
    pub fn row_sums(self) -> Self {
        self.sums(self.shape().1)
    }

    /// A column with each row's mean.
    #[must_use]
    pub fn row_means(self) -> Self {
        self.row_sums() / self.shape().1 as f32
    }

    /// A column with each row's highest value.
    #[must_use]
    pub fn row_maxima(self) -> Self {
        let highest =
            |row: &[f32]| (0..row.len()).max_by(|&left, &right| row[left].total_cmp(&row[right])).unwrap_or(0);
        self.pick(&self.read(|values| Vec::from_iter(values.chunks(self.shape().1.max(1)).map(highest))))
    }

    /// Some of its columns.
    #[must_use]
    pub fn columns(self, range: Range<usize>) -> Self {
        match self.shape() {
            (rows, width) if range.end <= width => {
                self.gather((rows, range.len()), |row, column| row * width + range.start + column)
            }
            (_, width) => self.refuse(format!("a loss cannot take the columns {range:?} of {width}")),
        }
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
            return self.refuse(format!("a batch of {rows} rows was given {} places to pick", groups.len()));
        }
        if width.checked_div(size).is_none_or(|count| last >= count) {
            return self.refuse(format!("a loss cannot pick group {last} of {size} from {width} columns"));
        }
        self.gather((rows, size), |row, column| row * width + groups[row] * size + column)
    }

    /// Each row as a whole, so many times: `a b` becomes `a b a b`.
    #[must_use]
    pub fn tile(self, times: usize) -> Self {
        let (rows, width) = self.shape();
        self.gather((rows, width * times), |row, column| row * width + column % width)
    }

    /// Each column so many times: `a b` becomes `a a b b`. With [`tile`](Self::tile), this pairs every value of a row with every other.
    #[must_use]
    pub fn repeat(self, times: usize) -> Self {
        let (rows, width) = self.shape();
        self.gather((rows, width * times), |row, column| row * width + column / times)
    }

    /// The same values, row after row, in so many columns.
    #[must_use]
    pub fn with_columns(self, columns: usize) -> Self {
        match self.shape().0 * self.shape().1 {
            len if columns > 0 && len % columns == 0 => {
                self.gather((len / columns, columns), |row, column| row * columns + column)
            }
            len => self.refuse(format!("a loss cannot lay out {len} values in {columns} columns")),
        }
    }

    /// Logits or values with those of illegal actions far below any other. `legal` gives a row's mask, as a batch's
    /// [`legal_actions`](crate::memory::Batch::legal_actions) does.
    #[must_use]
    pub fn masked<'a>(self, legal: impl Fn(usize) -> Option<&'a [bool]>) -> Self {
        let is_illegal = |row, action: usize| legal(row).is_some_and(|flags| flags.get(action) == Some(&false));
        self + &Array2::from_shape_fn(self.shape(), |(row, action)| if is_illegal(row, action) { ILLEGAL } else { 0.0 })
    }

    /// Each row's logits as the logarithms of probabilities.
    #[must_use]
    pub fn log_softmax(self) -> Self {
        let shifted = self - self.row_maxima().detach();
        shifted - shifted.exp().row_sums().ln()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;
    use crate::losses::{check_gradient, differentiate, differentiate_all};
    use crate::random::Random;

    type Written = for<'t> fn(Variable<'t>) -> Variable<'t>;

    #[test]
    fn every_operation_has_its_worked_value_and_the_slope_of_finite_differences() {
        let cases: [(Written, f32); 14] = [
            (|x| (x * x.columns(0..1) - 1.0).sum(), 11.0),
            (|x| (2.0 / x + x / x.row_sums()).sum(), 6.5),
            (|x| (-x).exp().ln().mean(), -2.25),
            (|x| (x - &array![[2.5, 2.0]]).abs().powf(3.0).sum(), 11.5),
            (
                |x| (x.tanh() + x.softplus()).columns(0..1).row_means(),
                (0.761_594 + 1.313_262 + 0.964_028 + 2.126_928) / 2.0,
            ),
            (|x| x.clamp(1.5, 3.0).square().sum(), 19.25),
            (|x| (x - &vec![0.5, 0.0]).huber(1.0).sum(), 6.125),
            (|x| (x.min(1.5) * x.max(3.0)).sum(), 18.0),
            (|x| ((x - 1.5).is_negative() * x).sum(), 1.0),
            (|x| x.row_maxima() + x.pick(&[0, 1]), 5.5),
            (|x| (x.tile(2) - x.repeat(2)).square().sum(), 10.0),
            (|x| x.with_columns(4).pick_groups(&[1], 2).sum(), 6.0),
            (|x| x.log_softmax().pick(&[0, 0]), -(1.313_262 + 2.126_928) / 2.0),
            (|x| x.masked(|row| (row == 0).then_some(&[true, false])).log_softmax().pick(&[0, 0]), -2.126_928 / 2.0),
        ];
        let mut random = Random::new(0);
        for (index, (written, value)) in cases.into_iter().enumerate() {
            let outputs = array![[1.0, 2.0], [2.0, 4.0]];
            let found = differentiate(&outputs, written).unwrap().value;
            assert!((found - value).abs() < 1e-5, "case {index} gives {found}");
            let moved = outputs.mapv(|x| x + random.uniform(0.05, 0.4) as f32);
            assert_eq!(
                check_gradient(&moved, |outputs| differentiate(outputs, written)).map_err(|e| e.to_string()),
                Ok(())
            );
        }
    }

    #[test]
    fn each_of_several_outputs_gets_its_own_gradient_and_a_detached_one_none() {
        let (left, right) = (array![[2.0], [-4.0]], array![[3.0], [1.0]]);
        let [left, right] = differentiate_all([&left, &right], |[left, right]| left * right.detach()).unwrap();
        assert_eq!((left.value, left.gradient, left.errors), (1.0, array![[1.5], [0.5]], vec![6.0, 4.0]));
        assert_eq!(right.gradient, array![[0.0], [0.0]]);
    }

    #[test]
    fn a_faulty_loss_is_an_error_that_names_the_shapes() {
        let message = |written: Written| differentiate(&Array2::ones((2, 3)), written).unwrap_err().to_string();
        assert_eq!(message(|x| x), "a loss must be one number or a column, not (2, 3); take its mean");
        assert_eq!(message(|x| x.detach().sum()), "the loss does not depend on the outputs");
        let outer = message(|x| (x.row_sums() - &array![[1.0, 2.0]]).mean());
        assert_eq!(outer, "a loss cannot combine the shapes (2, 1) and (1, 2)");
        assert_eq!(message(|x| x.pick(&[0, 3])), "a loss cannot pick group 3 of 1 from 3 columns");
        assert_eq!(message(|x| x.columns(2..4).sum()), "a loss cannot take the columns 2..4 of 3");
        let infinite = differentiate(&array![[1.0]], |x| (x - f32::INFINITY).huber(1.0)).unwrap();
        assert!(infinite.gradient[[0, 0]].is_nan());
    }
}
