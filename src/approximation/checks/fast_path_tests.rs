//! The ways that shapes, data and threads choose for a batch, against the plain way of one row on one thread.

use ndarray::{Array2, Axis};

use super::derivative_tests::assert_close;
use super::samples::{Sample, layers, sample_networks};
use crate::approximation::{Approximation, Mode, Network, Optimizer};
use crate::environments::{Observations, Space};
use crate::random::Random;

fn build(network: &Network, threads: usize) -> Approximation {
    // With a small epsilon, Adam would turn the rounding error of a gradient near zero into a full step.
    let builder = Approximation::builder(network.clone()).threads(threads).optimizer(Optimizer::Adam, 1e-2);
    let mut f = builder.learning_rate(0.1).max_gradient_norm(1.0).build().unwrap();
    f.draw_noise().unwrap();
    f
}

/// Holds a batch's outputs, gradients and update against those of its rows one by one.
fn assert_as_its_rows(name: &str, network: &Network, sample: &Sample, threads: &[usize]) {
    let (mut single, mut outputs) = (build(network, 1), Vec::new());
    let start = single.parameters().unwrap();
    for row in 0..sample.observations.len() {
        let select = |array: &Array2<f32>| array.select(Axis(0), &[row]);
        let one = Sample {
            observations: sample.observations.select(&[row]),
            actions: sample.actions.as_ref().map(select),
            fractions: sample.fractions.as_ref().map(select),
            upstream: select(&sample.upstream),
            ..sample.clone()
        };
        // In learning, batch norm is meant to mix the rows.
        outputs.extend(single.forward_as(Mode::Acting, one.inputs()).unwrap());
        single.backward(&one.upstream).unwrap();
    }
    let gradients_and_update = |f: &mut Approximation| {
        let gradients = f.gradients().unwrap();
        f.step().unwrap();
        assert!(f.gradients().unwrap().iter().all(|&value| value == 0.0), "{name}");
        (gradients, Vec::from_iter(f.parameters().unwrap().iter().zip(&start).map(|(after, before)| after - before)))
    };
    let (gradients, update) = gradients_and_update(&mut single);
    for &threads in threads {
        let (mut whole, what) = (build(network, threads), format!("{name} on {threads} threads"));
        assert_close(whole.forward_as(Mode::Acting, sample.inputs()).unwrap(), outputs.clone(), 1e-5, &what);
        whole.backward(&sample.upstream).unwrap();
        let found = gradients_and_update(&mut whole);
        for array in whole.plan.parameters.iter().filter(|array| array.range.len() > 16 && !array.is_statistic) {
            let [found, expected] = [&found.0, &gradients].map(|all| all[array.range.clone()].to_vec());
            // Without a hidden state to start from, some recurrent weights have no gradient.
            if found != expected {
                assert_close(found, expected, 1e-4, &format!("{what}, {}", array.name));
            }
        }
        assert_close(found.0, gradients.clone(), 1e-5, &what);
        assert_close(found.1, update.clone(), 1e-4, &what);
    }
}

/// A batch shares repeated fields between images, is split among threads and goes through matrix products.
#[test]
fn a_batch_gives_what_its_rows_give_one_by_one() {
    for (name, network) in sample_networks().unwrap() {
        let sample = Sample::new(&network, &mut Random::new(1)).unwrap();
        assert_as_its_rows(name, &network, &Sample { hidden_state: None, ..sample }, &[2]);
    }
}

/// The rows are so much alike that about half of a ReLU's outputs are zero in all of them.
#[test]
fn a_large_layer_gives_the_same_by_bands_and_with_its_gradient_as_factors() {
    for middle in [["relu", "dense(512)"], ["relu", "noisy(512, 0.5)"], ["tanh", "noisy(130, 0.5)"]] {
        let network =
            Network::new(&Space::vector(5), layers(&["dense(530)", middle[0], middle[1], "relu", "dense(3)"]).unwrap());
        let mut random = Random::new(1);
        let observations = Observations::from(&Array2::from_shape_simple_fn((17, 5), || 1.0 + 0.1 * random.normal()));
        let sample = Sample { observations, ..Sample::of_rows(&network, 17, &mut random).unwrap() };
        assert_as_its_rows(middle[1], &network, &sample, &[1, 3]);
    }
}

/// The images are mostly background, so they have few distinct cells, and their features repeat at most positions.
#[test]
fn sparse_images_give_the_same_by_cell_and_with_repeats_skipped() {
    for activation in ["relu", "tanh"] {
        let trunk =
            ["convolution(16, 4, 2)", activation, "convolution(32, 3, 2)", "relu", "dense(24)", activation, "dense(3)"];
        let network = Network::new(&Space::bytes(&[4, 16, 20]), layers(&trunk).unwrap());
        assert_as_its_rows(activation, &network, &Sample::of_rows(&network, 67, &mut Random::new(1)).unwrap(), &[1, 3]);
    }
}

/// Noise has no repeated fields. The windows are two and three strides across, and the tiles overhang the images' edges.
#[test]
fn dense_images_give_the_same_by_winograd() {
    for (window, shape) in [("convolution(64, 4, 2)", [1, 12, 14]), ("convolution(64, 3, 1, padding=1)", [1, 7, 7])] {
        let trunk = layers(&["convolution(64, 1, 1)", "tanh", window, "relu", "dense(3)"]).unwrap();
        let (network, mut random) = (Network::new(&Space::floats(&shape, -9.0, 9.0), trunk), Random::new(1));
        let mut sample = Sample::of_rows(&network, 16, &mut random).unwrap();
        bytemuck::cast_slice_mut(sample.observations.raw_mut()).fill_with(|| random.normal());
        // Two images stand twice, so some rows of the output stand in several tiles.
        sample.observations = sample.observations.select(&Vec::from_iter((0..14).chain([13, 0])));
        assert_as_its_rows(window, &network, &sample, &[1]);
    }
}

/// Two threads take a head each. Three share out the rows, unless batch norm mixes those.
#[test]
fn heads_or_rows_that_are_shared_among_threads_give_what_one_thread_gives() {
    for norm in ["norm", "batch_norm"] {
        let head = layers(&["dense(200)", "relu", "dense(150)", norm, "dense(1)"]).unwrap();
        let network = Network::new(&Space::vector(5), []).with_actions(2).head(head.clone()).head(head);
        let sample = Sample::of_rows(&network, 101, &mut Random::new(0)).unwrap();
        let [alone, shared @ ..] = [1, 2, 3].map(|threads| {
            let mut f = build(&network, threads);
            assert!(!f.plan.is_small());
            let outputs = f.forward(sample.inputs()).unwrap();
            (0..2).for_each(|_| f.backward(&sample.upstream).unwrap());
            let rates = f.jacobian_vector_product(&f.parameters().unwrap()).unwrap();
            let [outputs, of_actions, rates] =
                [outputs, f.input_gradient(&sample.upstream).unwrap(), rates].map(Vec::from_iter);
            [outputs, of_actions, rates, f.gradients().unwrap(), f.parameters().unwrap()]
        });
        for (shared, alone) in shared.into_iter().flatten().zip(alone.into_iter().cycle()) {
            assert_close(shared, alone, 1e-5, norm);
        }
    }
}

#[test]
fn gradients_that_have_been_cleared_by_hand_change_no_later_step() {
    let network = Network::new(&Space::vector(530), layers(&["dense(512)", "tanh", "dense(3)"]).unwrap());
    let sample = Sample::new(&network, &mut Random::new(1)).unwrap();
    let [plain, cleared] = [0, 1].map(|discarded| {
        let mut f = build(&network, 1);
        f.forward(sample.inputs()).unwrap();
        for _ in 0..discarded {
            f.backward(&sample.upstream).unwrap();
            f.take_gradients().unwrap();
        }
        f.backward(&sample.upstream).unwrap();
        f.step().unwrap();
        f.parameters().unwrap()
    });
    assert!(plain == cleared);
}
