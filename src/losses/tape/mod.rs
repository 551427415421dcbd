//! Reverse-mode differentiation of arithmetic on a network's outputs.

mod operations;

use std::cell::{OnceCell, RefCell};
use std::fmt;

use ndarray::Array2;

pub use self::operations::Operand;
use super::Loss;
use crate::approximation::row_major;
use crate::error::ensure;
use crate::{Error, Result};

/// A loss that is written as arithmetic on `outputs`, with its gradient worked out for you. It needs no libtorch.
///
/// `loss` gives one number, or a column with each row's loss. The mean of that column is then the loss, and its sizes are the
/// [`errors`](Loss::errors).
///
/// ```
/// use autodidact::losses;
/// use autodidact::ndarray::array;
///
/// let (values, actions, targets) = (array![[1.0, 2.0], [3.0, 4.0]], [1, 0], vec![1.5, 6.0]);
/// let loss = losses::differentiate(&values, |values| (values.pick(&actions) - &targets).huber(1.0))?;
/// assert_eq!((loss.value, loss.gradient), (1.3125, array![[0.0, 0.25], [-0.5, 0.0]]));
/// # Ok::<(), autodidact::Error>(())
/// ```
pub fn differentiate(outputs: &Array2<f32>, loss: impl for<'t> FnOnce(Variable<'t>) -> Variable<'t>) -> Result<Loss> {
    differentiate_all([outputs], |[outputs]| loss(outputs)).map(|[loss]| loss)
}

/// The same for one loss of several networks' outputs. Each result has the gradient for its own.
pub fn differentiate_all<const N: usize>(
    outputs: [&Array2<f32>; N],
    loss: impl for<'t> FnOnce([Variable<'t>; N]) -> Variable<'t>,
) -> Result<[Loss; N]> {
    let tape = Tape::default();
    let inputs = outputs.map(|array| tape.add(array.dim(), row_major(array).into_owned(), vec![GradientPath::Outputs]));
    let end = loss(inputs);
    tape.fault.get().cloned().map_or(Ok(()), Err)?;
    let (nodes, (rows, columns)) = (tape.nodes.borrow(), end.shape());
    ensure!(rows > 0 && columns == 1, "a loss must be one number or a column, not {:?}; take its mean", end.shape());
    ensure!(!nodes[end.node].sources.is_empty(), "the loss does not depend on the outputs");
    let value = nodes[end.node].values.iter().sum::<f32>() / rows as f32;
    let errors = Vec::from_iter(nodes[end.node].values.iter().filter(|_| rows > 1).map(|loss| loss.abs()));
    // A clipped slope would hide an infinite target.
    let gradients = backward(&nodes[..=end.node], if value.is_finite() { (rows as f32).recip() } else { f32::NAN });
    Ok(inputs.map(|input| {
        let (shape, own) = (input.shape(), gradients.get(input.node).filter(|own| !own.is_empty()));
        let gradient = Array2::from_shape_fn(shape, |(row, column)| own.map_or(0.0, |own| own[row * shape.1 + column]));
        Loss { value, gradient, errors: errors.clone() }
    }))
}

/// A matrix within a loss: the outputs, a constant, or what has been made of them.
///
/// It takes `+`, `-`, `*` and `/` with any [`Operand`]. One of the two must have the shape of the result; the other may be a number, a
/// column or a row, which is then repeated. A column and a row do not make a matrix, since that is seldom meant. Shapes that do not fit
/// are an error of [`differentiate`].
#[derive(Clone, Copy)]
pub struct Variable<'t> {
    tape: &'t Tape,
    node: usize,
}

type Shape = (usize, usize);

#[derive(Default)]
struct Tape {
    nodes: RefCell<Vec<TapeNode>>,
    /// Operators cannot return an error, so the first is kept for the end.
    fault: OnceCell<Error>,
}

struct TapeNode {
    shape: Shape,
    values: Vec<f32>,
    /// A constant has none.
    sources: Vec<GradientPath>,
}

/// How a node's gradient goes back to an earlier one.
enum GradientPath {
    Outputs,
    /// With the slope at each of the later node's values.
    Slopes(usize, Vec<f32>),
    /// With the place that each of them was copied from.
    Copies(usize, Vec<usize>),
    /// Each is the sum of so many in a row.
    Sums(usize, usize),
}

impl Tape {
    fn add(&self, shape: Shape, values: Vec<f32>, mut sources: Vec<GradientPath>) -> Variable<'_> {
        let mut nodes = self.nodes.borrow_mut();
        sources.retain(|source| match *source {
            GradientPath::Outputs => true,
            GradientPath::Slopes(from, _) | GradientPath::Copies(from, _) | GradientPath::Sums(from, _) => {
                !nodes[from].sources.is_empty()
            }
        });
        nodes.push(TapeNode { shape, values, sources });
        Variable { tape: self, node: nodes.len() - 1 }
    }
}

/// The gradient of each node, given that of every value of the last. It is empty where nothing depends on the node.
fn backward(nodes: &[TapeNode], slope: f32) -> Vec<Vec<f32>> {
    let mut gradients = vec![Vec::new(); nodes.len()];
    gradients[nodes.len() - 1] = vec![slope; nodes[nodes.len() - 1].values.len()];
    for (index, node) in nodes.iter().enumerate().rev() {
        let (earlier, [upstream, ..]) = gradients.split_at_mut(index) else { continue };
        for source in node.sources.iter().filter(|_| !upstream.is_empty()) {
            let (GradientPath::Slopes(from, _) | GradientPath::Copies(from, _) | GradientPath::Sums(from, _)) = *source
            else {
                continue;
            };
            let sums = &mut earlier[from];
            sums.resize(nodes[from].values.len(), 0.0);
            match source {
                GradientPath::Slopes(_, slopes) => {
                    sums.iter_mut().zip(upstream.iter().zip(slopes)).for_each(|(sum, (own, slope))| *sum += own * slope)
                }
                GradientPath::Copies(_, places) => places.iter().zip(&*upstream).for_each(|(&at, own)| sums[at] += own),
                GradientPath::Sums(_, run) => sums
                    .chunks_mut(*run)
                    .zip(&*upstream)
                    .for_each(|(run, own)| run.iter_mut().for_each(|sum| *sum += own)),
                GradientPath::Outputs => {}
            }
        }
    }
    gradients
}

impl<'t> Variable<'t> {
    /// Its rows and its columns.
    pub fn shape(self) -> (usize, usize) {
        self.tape.nodes.borrow()[self.node].shape
    }

    /// Its values, to log or to look at.
    pub fn to_array(self) -> Array2<f32> {
        Array2::from_shape_vec(self.shape(), self.read(<[f32]>::to_vec)).unwrap_or_default()
    }

    fn read<T>(self, read: impl FnOnce(&[f32]) -> T) -> T {
        read(&self.tape.nodes.borrow()[self.node].values)
    }

    fn constant(self, shape: Shape, values: Vec<f32>) -> Self {
        self.tape.add(shape, values, Vec::new())
    }

    fn refuse(self, fault: String) -> Self {
        self.tape.fault.get_or_init(|| Error::invalid(fault));
        self
    }

    /// Applies a function of your own to each value. It gives its result and its slope there.
    #[must_use]
    pub fn map(self, function: impl Fn(f32) -> (f32, f32)) -> Self {
        let (values, slopes) = self.read(|values| values.iter().map(|&value| function(value)).unzip());
        self.tape.add(self.shape(), values, vec![GradientPath::Slopes(self.node, slopes)])
    }

    /// `function` gives its result, and its slope in each argument.
    fn combine(self, other: impl Operand<'t>, function: impl Fn(f32, f32) -> (f32, (f32, f32))) -> Self {
        let other = other.beside(self);
        let (own, theirs) = (self.shape(), other.shape());
        let fits = |part: Shape, whole: Shape| [1, whole.0].contains(&part.0) && [1, whole.1].contains(&part.1);
        let Some(shape) = [own, theirs].into_iter().find(|&whole| fits(own, whole) && fits(theirs, whole)) else {
            return self.refuse(format!("a loss cannot combine the shapes {own:?} and {theirs:?}"));
        };
        let (left, right) = (self.spread(shape), other.spread(shape));
        let (values, (of_left, of_right)) =
            left.read(|left| right.read(|right| left.iter().zip(right).map(|(&x, &y)| function(x, y)).unzip()));
        self.tape.add(
            shape,
            values,
            vec![GradientPath::Slopes(left.node, of_left), GradientPath::Slopes(right.node, of_right)],
        )
    }

    fn spread(self, shape: Shape) -> Self {
        let (rows, columns) = self.shape();
        if shape == (rows, columns) {
            return self;
        }
        self.gather(shape, |row, column| row.min(rows - 1) * columns + column.min(columns - 1))
    }

    /// `place` says where each value of the result comes from.
    fn gather(self, shape: Shape, place: impl Fn(usize, usize) -> usize) -> Self {
        let mut places = Vec::with_capacity(shape.0 * shape.1);
        (0..shape.0).for_each(|row| places.extend((0..shape.1).map(|column| place(row, column))));
        let values = self.read(|values| places.iter().map(|&place| values[place]).collect());
        self.tape.add(shape, values, vec![GradientPath::Copies(self.node, places)])
    }

    /// A column with the sum of each `run` of values.
    fn sums(self, run: usize) -> Self {
        if run == 0 {
            return self.refuse("a loss cannot sum an empty matrix".to_owned());
        }
        let sums: Vec<f32> = self.read(|values| values.chunks(run).map(|run| run.iter().sum()).collect());
        self.tape.add((sums.len(), 1), sums, vec![GradientPath::Sums(self.node, run)])
    }
}

impl fmt::Debug for Variable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Variable").field(&self.to_array()).finish()
    }
}
