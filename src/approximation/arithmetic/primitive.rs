//! The steps that all arithmetic is composed of. Each has its shape, its value and its partial derivatives, and treats each row alone.

use std::ops::Range;

use strum::{Display, EnumString};

use super::Function;
use crate::error::ensure;
use crate::{Error, Result};

/// The most columns that repeating others may give.
const MAX_COLUMNS: usize = 1 << 22;

/// Rows and columns.
pub type Shape = (usize, usize);

/// A matrix, row after row.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub shape: Shape,
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Primitive {
    Map(Function),
    /// Two operands, value by value. The smaller is repeated to the shape of the larger.
    Combine(Operator),
    Select(Selection),
    /// One value for each group of so many columns, or for the whole row.
    Reduce(Reduction, Option<usize>),
    /// Two operands, side by side.
    Concatenate,
    /// The same values, with no derivative.
    Detach,
}

/// The names of the variants are those of ONNX's operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Columns(Range<usize>),
    Places(Vec<usize>),
    Tile(usize),
    Repeat(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Reduction {
    Sums,
    Means,
    Minima,
    Maxima,
}

impl Operator {
    /// The result, and its slope in each argument.
    #[inline(always)]
    fn of(self, x: f32, y: f32) -> (f32, [f32; 2]) {
        match self {
            Self::Add => (x + y, [1.0, 1.0]),
            Self::Sub => (x - y, [1.0, -1.0]),
            Self::Mul => (x * y, [y, x]),
            Self::Div => (x / y, [y.recip(), -x / (y * y)]),
            // A NaN is let through to where it is caught.
            Self::Min if y < x || y.is_nan() => (y, [0.0, 1.0]),
            Self::Max if y > x || y.is_nan() => (y, [0.0, 1.0]),
            Self::Min | Self::Max => (x, [1.0, 0.0]),
        }
    }
}

impl Selection {
    /// The column of an operand of this `width` that a column of the result is copied from.
    #[inline]
    pub fn source(&self, column: usize, width: usize) -> usize {
        match self {
            Self::Columns(range) => range.start + column,
            Self::Places(places) => places[column],
            Self::Tile(_) => column % width,
            Self::Repeat(times) => column / times,
        }
    }

    fn width(&self, width: usize) -> Result<usize> {
        match self {
            Self::Columns(range) => {
                ensure!(range.end <= width, "cannot take the columns {range:?} of {width}");
                Ok(range.len())
            }
            Self::Places(places) => {
                let last = places.iter().copied().max().unwrap_or(0);
                ensure!(last < width, "cannot take column {last} of {width}");
                Ok(places.len())
            }
            Self::Tile(times) | Self::Repeat(times) => {
                let columns = width.saturating_mul(*times);
                let fits = columns <= MAX_COLUMNS;
                ensure!(fits, "cannot repeat {width} columns {times} times; the limit is {MAX_COLUMNS} in all");
                Ok(columns)
            }
        }
    }
}

impl Reduction {
    /// The place of a group's lowest or highest value, or of a NaN, which is let through to where it is caught.
    fn winner(self, group: &[f32]) -> usize {
        let beats =
            |value: f32, best: f32| value.is_nan() || if self == Self::Minima { value < best } else { value > best };
        (1..group.len()).fold(0, |best, place| if beats(group[place], group[best]) { place } else { best })
    }
}

impl Primitive {
    pub fn operand_count(&self) -> usize {
        if matches!(self, Self::Combine(_) | Self::Concatenate) { 2 } else { 1 }
    }

    /// The shape of the result, or what cannot be done, as words that follow their subject. A single operand is given twice.
    pub fn shape(&self, [left, right]: [Shape; 2]) -> Result<Shape> {
        let (rows, width) = left;
        match self {
            Self::Map(Function::Clamp(low, high)) if !(low..=high).contains(&low) => {
                Err(Error::invalid(format!("cannot clamp from {low} to {high}; the lower bound comes first")))
            }
            Self::Map(Function::Huber(threshold)) if !(0.0..).contains(threshold) => Err(Error::invalid(format!(
                "cannot take a Huber loss with the threshold {threshold}, which must be 0 or more"
            ))),
            Self::Map(_) | Self::Detach => Ok(left),
            Self::Combine(_) => {
                let fits = |part: Shape, whole: Shape| [1, whole.0].contains(&part.0) && [1, whole.1].contains(&part.1);
                ensure!(fits(right, left) || fits(left, right), "cannot combine the shapes {left:?} and {right:?}");
                Ok(if fits(right, left) { left } else { right })
            }
            Self::Select(selection) => Ok((rows, selection.width(width)?)),
            Self::Reduce(_, group) => {
                let group = group.unwrap_or(width);
                let divides = width > 0 && width.is_multiple_of(group);
                ensure!(divides, "cannot split {width} numbers into groups of {group}");
                Ok((rows, width / group))
            }
            Self::Concatenate => {
                ensure!(rows == right.0, "cannot set the shapes {left:?} and {right:?} side by side");
                Ok((rows, width + right.1))
            }
        }
    }

    /// Replaces the values of `result`, whose shape has been set. It allocates only if they outgrow their room.
    pub fn evaluate(&self, operands: [&Matrix; 2], result: &mut Matrix) {
        let ([left, right], Matrix { shape, values }) = (operands, result);
        values.resize(shape.0 * shape.1, 0.0);
        match self {
            Self::Map(function) => function.apply(&left.values, values),
            Self::Detach => values.copy_from_slice(&left.values),
            Self::Combine(operator) => for_each_pair(operands, *shape, |at, [x, y]| {
                values[at] = operator.of(left.values[x], right.values[y]).0;
            }),
            Self::Reduce(reduction, group) => {
                for (value, group) in values.iter_mut().zip(left.values.chunks(group.unwrap_or(left.shape.1))) {
                    *value = match reduction {
                        Reduction::Sums => group.iter().sum(),
                        Reduction::Means => group.iter().sum::<f32>() / group.len() as f32,
                        Reduction::Minima | Reduction::Maxima => group[reduction.winner(group)],
                    };
                }
            }
            Self::Select(_) | Self::Concatenate => {
                for (which, operand) in operands.iter().enumerate().take(self.operand_count()) {
                    self.for_each_partial(which, operands, *shape, |at, source, _| values[at] = operand.values[source]);
                }
            }
        }
    }

    /// Adds to the gradient of one operand, given that of the result.
    pub fn backward(&self, which: usize, operands: [&Matrix; 2], result: &Matrix, upstream: &[f32], sums: &mut [f32]) {
        match self {
            Self::Map(function) => add_times_slope(*function, operands[0], result, upstream, sums),
            _ => self.for_each_partial(which, operands, result.shape, |at, source, slope| {
                sums[source] += upstream[at] * slope
            }),
        }
    }

    /// Adds to the rate of change of the result, given that of one operand.
    pub fn tangent(&self, which: usize, operands: [&Matrix; 2], result: &Matrix, rates: &[f32], sums: &mut [f32]) {
        match self {
            Self::Map(function) => add_times_slope(*function, operands[0], result, rates, sums),
            _ => self
                .for_each_partial(which, operands, result.shape, |at, source, slope| sums[at] += rates[source] * slope),
        }
    }

    /// Visits each entry of the Jacobian with respect to one operand: its place in the result, its place in the operand, and the slope.
    #[inline(always)]
    fn for_each_partial(
        &self,
        which: usize,
        operands: [&Matrix; 2],
        shape: Shape,
        mut visit: impl FnMut(usize, usize, f32),
    ) {
        let ([left, right], (rows, columns), width) = (operands, shape, operands[which].shape.1);
        match self {
            Self::Map(_) | Self::Detach => {}
            Self::Combine(operator) => for_each_pair(operands, shape, |at, places| {
                visit(at, places[which], operator.of(left.values[places[0]], right.values[places[1]]).1[which]);
            }),
            Self::Select(selection) => for_each_place((rows, columns), |row, column| {
                visit(row * columns + column, row * width + selection.source(column, width), 1.0);
            }),
            Self::Concatenate => for_each_place((rows, width), |row, column| {
                visit(row * columns + which * left.shape.1 + column, row * width + column, 1.0);
            }),
            Self::Reduce(reduction, group) => {
                let size = group.unwrap_or(width);
                for (at, group) in left.values.chunks(size).enumerate() {
                    match reduction {
                        Reduction::Sums => (0..size).for_each(|place| visit(at, at * size + place, 1.0)),
                        Reduction::Means => {
                            (0..size).for_each(|place| visit(at, at * size + place, (size as f32).recip()))
                        }
                        Reduction::Minima | Reduction::Maxima => visit(at, at * size + reduction.winner(group), 1.0),
                    }
                }
            }
        }
    }
}

fn add_times_slope(function: Function, input: &Matrix, output: &Matrix, factors: &[f32], sums: &mut [f32]) {
    let mut terms = vec![0.0; sums.len()];
    function.times_slope(&input.values, &output.values, factors, &mut terms);
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

#[inline(always)]
fn for_each_place((rows, columns): Shape, mut visit: impl FnMut(usize, usize)) {
    for row in 0..rows {
        (0..columns).for_each(|column| visit(row, column));
    }
}

/// Visits each place of a result, with the place in each operand that is broadcast to it.
#[inline(always)]
fn for_each_pair(operands: [&Matrix; 2], shape: Shape, mut visit: impl FnMut(usize, [usize; 2])) {
    let [left, right] =
        operands.map(|&Matrix { shape: (rows, width), .. }| (usize::from(rows > 1) * width, usize::from(width > 1)));
    for_each_place(shape, |row, column| {
        visit(row * shape.1 + column, [row * left.0 + column * left.1, row * right.0 + column * right.1]);
    });
}
