//! Every layer's derivatives, against finite differences.

use ndarray::Array2;

use super::samples::{Sample, sample_networks};
use crate::approximation::{Approximation, Mode, Network};
use crate::environments::Observations;
use crate::random::Random;

fn prepared(network: &Network, threads: usize) -> (Approximation, Sample) {
    let mut f = Approximation::builder(network.clone()).threads(threads).build().unwrap();
    let sample = Sample::new(network, &mut Random::new(1)).unwrap();
    f.draw_noise().unwrap();
    f.forward(sample.inputs()).unwrap();
    (f, sample)
}

fn inner(left: &Array2<f32>, right: &Array2<f32>) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

/// The rate of change of `outputs` at 0.
fn central_difference(mut outputs: impl FnMut(f32) -> Array2<f32>) -> Array2<f32> {
    const STEP: f32 = 2e-3;
    (outputs(STEP) - outputs(-STEP)) / (2.0 * STEP)
}

pub(super) fn assert_close(
    found: impl IntoIterator<Item = f32>,
    expected: impl IntoIterator<Item = f32>,
    within: f32,
    what: &str,
) {
    let pairs = found.into_iter().zip(expected);
    let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b).powi(2), size + b.powi(2)));
    let [error, size] = [error, size].map(f32::sqrt);
    assert!(size > 0.0 && error <= within * size, "{what}: off by {error} of {size}");
}

/// The Nature network has too many parameters to move one by one; libtorch is its check.
fn small_networks() -> impl Iterator<Item = (&'static str, Network)> {
    sample_networks().unwrap().into_iter().filter(|(_, network)| network.observation_space.size() < 1000)
}

fn moved_outputs(f: &mut Approximation, sample: &Sample, start: &[f32], direction: &[f32]) -> Array2<f32> {
    central_difference(|step| {
        f.set_parameters(&start.iter().zip(direction).map(|(value, rate)| value + step * rate).collect::<Vec<_>>())
            .unwrap();
        f.predict_as(Mode::Learning, sample.inputs()).unwrap()
    })
}

#[test]
fn the_gradient_of_every_parameter_matches_finite_differences() {
    for (name, network) in small_networks() {
        let (mut f, sample) = prepared(&network, 2);
        f.backward(&sample.upstream).unwrap();
        let (start, gradients, plan) = (f.parameters().unwrap(), f.gradients().unwrap(), f.plan.clone());
        for array in plan.parameters.iter().filter(|array| !array.is_statistic) {
            let slope = |index: usize| {
                // A batch norm magnifies a step in one weight, and a step that crosses a ReLU's kink measures neither slope.
                let length = if name.contains("batch norm and ReLU") { 0.25 } else { 1.0 };
                let direction: Vec<f32> = (0..start.len()).map(|other| length * f32::from(other == index)).collect();
                inner(&moved_outputs(&mut f, &sample, &start, &direction), &sample.upstream) as f32 / length
            };
            let what = format!("{name}, {}", array.name);
            assert_close(gradients[array.range.clone()].to_vec(), array.range.clone().map(slope), 1e-2, &what);
        }
    }
}

#[test]
fn jacobian_vector_products_match_finite_differences() {
    for (name, network) in small_networks() {
        let (mut f, sample) = prepared(&network, 2);
        let (start, mut random) = (f.parameters().unwrap(), Random::new(2));
        let direction: Vec<f32> = start.iter().map(|_| 0.1 * random.normal()).collect();
        let product = f.jacobian_vector_product(&direction).unwrap();
        assert_close(product, moved_outputs(&mut f, &sample, &start, &direction), 1e-2, name);
    }
}

#[test]
fn input_gradients_match_finite_differences_and_leave_the_parameters_alone() {
    for (name, network) in small_networks() {
        let (mut f, sample) = prepared(&network, 1);
        if !sample.has_input_gradient {
            continue;
        }
        let gradient = f.input_gradient(&sample.upstream).unwrap();
        assert!(f.gradients().unwrap().iter().all(|&value| value == 0.0), "{name}");
        let shape = (gradient.nrows(), network.observation_space.size());
        let rows = Array2::from_shape_vec(shape, sample.observations.as_floats().unwrap().to_vec()).unwrap();
        let slope = |(place, _)| {
            let rates = central_difference(|step| {
                let mut moved = sample.actions.clone().unwrap_or(rows.clone());
                moved[place] += step;
                let moved = match sample.actions {
                    Some(_) => Sample { actions: Some(moved), ..sample.clone() },
                    None => Sample { observations: Observations::from(&moved), ..sample.clone() },
                };
                f.predict_as(Mode::Learning, moved.inputs()).unwrap()
            });
            inner(&rates, &sample.upstream) as f32
        };
        assert_close(gradient.clone(), gradient.indexed_iter().map(slope), 1e-2, name);
    }
}
