//! Losses that are written as arithmetic, and whose gradients are worked out from it.

use ndarray::Array2;

use super::Loss;
use crate::Result;
use crate::approximation::{MeanLoss, Origin, Tape, Variable, row_major};

/// A loss that is written as arithmetic on `outputs`, with its gradient worked out for you. It needs no libtorch. For a loss that
/// passes through several networks, or through one several times, see [`backpropagate`](super::backpropagate).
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

/// As [`differentiate`], for one loss of several networks' outputs. Each result has the gradient for its own outputs.
pub fn differentiate_all<const N: usize>(
    outputs: [&Array2<f32>; N],
    loss: impl for<'t> FnOnce([Variable<'t>; N]) -> Variable<'t>,
) -> Result<[Loss; N]> {
    let (tape, mut gradients) = (Tape::new("a loss"), outputs.map(|array| Array2::zeros(array.dim())));
    // The outputs are the tape's first nodes.
    let end = loss(outputs.map(|array| tape.push(Origin::External, array.dim(), row_major(array).into_owned())));
    let MeanLoss { value, errors } = MeanLoss::backward(end, "the outputs", |node, gradient, _| {
        gradients[node].iter_mut().zip(gradient).for_each(|(place, slope)| *place = slope);
        Ok(())
    })?;
    Ok(gradients.map(|gradient| Loss { value, gradient, errors: errors.clone() }))
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;
    use crate::losses::check_gradient;
    use crate::random::Random;

    type Written = for<'t> fn(Variable<'t>) -> Variable<'t>;

    #[test]
    fn every_operation_has_its_worked_value_and_the_slope_of_finite_differences() {
        let cases: [(Written, f32); 19] = [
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
            (|x| (x.sin().square() + x.cos().square() + x.square().sqrt()).sum(), 13.0),
            (|x| ((x - 1.5).relu() + (x - 2.0).sigmoid()).rows(1..2).sum(), 3.0 + 0.5 + 0.880_797),
            (|x| x.concatenate(x.row_minima()).tile(2).group_means(3).sum(), 8.0),
            (|x| x.concatenate(x * 2.0).group_maxima(2).group_sums(2), 9.0),
            (|x| x.tile(2).group_softmax(2).columns(2..3), (0.268_941 + 0.119_203) / 2.0),
            (|x| x.log_softmax().pick(&[0, 0]), -(1.313_262 + 2.126_928) / 2.0),
            (|x| x.masked(|row| (row == 0).then_some(&[true, false])).log_softmax().pick(&[0, 0]), -2.126_928 / 2.0),
        ];
        let mut random = Random::new(0);
        for (index, (written, value)) in cases.into_iter().enumerate() {
            let outputs = array![[1.0, 2.0], [2.0, 4.0]];
            let found = differentiate(&outputs, written).unwrap().value;
            assert!((found - value).abs() < 1e-5, "case {index} gives {found}");
            let moved = outputs.mapv(|x| x + random.uniform(0.05, 0.4) as f32);
            check_gradient(&moved, |outputs| differentiate(outputs, written)).unwrap();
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
        let masked = message(|x| x.masked(|_| Some(&[true, false])).sum());
        assert_eq!(masked, "a loss cannot mask the shape (2, 3) with 2 flags a row");
        let stacked = message(|x| x.concatenate(x.rows(0..1)).sum());
        assert_eq!(stacked, "a loss cannot set the shapes (2, 3) and (1, 3) side by side");
        let infinite = differentiate(&array![[1.0]], |x| (x - f32::INFINITY).huber(1.0)).unwrap();
        assert!(infinite.gradient[[0, 0]].is_nan());
    }
}
