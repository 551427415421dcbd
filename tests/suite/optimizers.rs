//! Optimisers, clipping and target networks, on every back end that is built.

use approx::assert_relative_eq;
use autodidact::approximation::{Approximation, ApproximationBuilder, Layer, Network, Optimizer, Target};
use autodidact::environments::{Observations, Space};
use autodidact::ndarray::array;
use autodidact::{Device, ErrorKind};

/// A network for each back end whose outputs are its two parameters, which start at 0.
fn on_each_device(configure: impl Fn(ApproximationBuilder) -> ApproximationBuilder) -> Vec<Approximation> {
    let devices = [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch")));
    let network = Network::new(&Space::vector(1), [Layer::constant(2, 0.0)]);
    devices.map(|device| configure(Approximation::builder(network.clone()).device(device)).build().unwrap()).collect()
}

fn step(f: &mut Approximation, gradients: [f32; 2]) -> Vec<f32> {
    f.set_gradients(&gradients).unwrap();
    f.step().unwrap();
    f.parameters().unwrap()
}

fn any_input() -> Observations {
    Observations::from(&array![[0.0]])
}

#[test]
fn each_optimiser_has_its_worked_first_step() {
    for (optimizer, expected) in
        [(Optimizer::Adam, 0.990_099), (Optimizer::RmsProp, 9.090_909), (Optimizer::RmsPropTf, 0.001_005)]
    {
        for mut f in on_each_device(|builder| builder.optimizer(optimizer, 1e-5).learning_rate(1.0)) {
            assert_relative_eq!(&step(&mut f, [0.001, 0.0])[..], &[-expected, 0.0][..], max_relative = 1e-4);
            assert_eq!(f.gradients().unwrap(), [0.0, 0.0]);
        }
    }
}

#[test]
fn gradients_are_clipped_by_their_norm() {
    // At first this optimiser's step is the gradient over √(0.99 + 0.01 g²).
    for mut f in on_each_device(|builder| {
        builder.optimizer(Optimizer::RmsPropTf, 1e-9).learning_rate(1.0).max_gradient_norm(1.0)
    }) {
        assert_relative_eq!(&step(&mut f, [30.0, -40.0])[..], &[-0.601_929, 0.801_444][..], max_relative = 1e-4);
        assert_eq!(f.gradient_norm().unwrap(), 50.0);
    }
}

#[test]
fn a_target_moves_only_when_it_is_due() {
    for (target, expected) in [(Target::copy(2), [0.0, -2.0, -2.0]), (Target::polyak(0.5), [-0.5, -1.25, -2.125])] {
        for mut f in on_each_device(|builder| builder.learning_rate(1.0).target(target)) {
            for expected in expected {
                step(&mut f, [1.0, 1.0]);
                assert_relative_eq!(f.target(&any_input()).unwrap()[[0, 0]], expected, epsilon = 1e-4);
            }
        }
    }
}

#[test]
fn misuse_and_bad_numbers_are_errors() {
    for mut f in on_each_device(|builder| builder.name("q")) {
        assert!(f.backward(&array![[1.0, 1.0]]).unwrap_err().to_string().contains("needs a `forward`"));
        let error = f.forward(&Observations::from(&array![[0.0, 0.0]])).unwrap_err();
        assert_eq!(error.to_string(), "`q` takes observations of f32 (1), and was given 1 of f32 (2)");
        f.forward(&any_input()).unwrap();
        assert!(
            f.backward(&array![[1.0], [1.0]])
                .unwrap_err()
                .to_string()
                .contains("are (1, 2), but their gradient is (2, 1)")
        );
        assert_eq!(f.backward(&array![[f32::NAN, 1.0]]).unwrap_err().kind(), ErrorKind::NonFinite);
        f.set_gradients(&[f32::INFINITY, 0.0]).unwrap();
        let error = f.step().and_then(|()| f.predict(&any_input())).unwrap_err();
        assert!(error.to_string().starts_with("the gradient of `q` is not finite"), "{error}");
    }
}

#[cfg(feature = "torch")]
#[test]
fn adam_and_rmsprop_match_libtorchs_own_over_ten_steps() {
    use autodidact::tch::nn::{self, OptimizerConfig};
    use autodidact::tch::{self, Kind, Tensor};

    for optimizer in [Optimizer::Adam, Optimizer::RmsProp] {
        for mut f in on_each_device(|builder| builder.optimizer(optimizer, 1e-3).learning_rate(0.1)) {
            let store = nn::VarStore::new(tch::Device::Cpu);
            let theirs = store.root().zeros("parameters", &[2]);
            let mut reference = match optimizer {
                Optimizer::Adam => nn::Adam { eps: 1e-3, ..Default::default() }.build(&store, 0.1),
                _ => nn::RmsProp { eps: 1e-3, ..Default::default() }.build(&store, 0.1),
            }
            .unwrap();
            let mut random = autodidact::random::Random::new(0);
            for _ in 0..10 {
                let gradients = [random.normal(), 0.01 * random.normal()];
                reference.backward_step(&(&theirs * Tensor::from_slice(&gradients)).sum(Kind::Float));
                let expected = Vec::<f32>::try_from(theirs.detach()).unwrap();
                assert_relative_eq!(&step(&mut f, gradients)[..], &expected[..], epsilon = 1e-6, max_relative = 1e-5);
            }
        }
    }
}

#[test]
fn given_biases_change_no_other_weight() {
    let parameters = |first: Layer| {
        let network = Network::new(&Space::vector(3), [first, Layer::dense(1)]);
        Approximation::builder(network).build().and_then(|f| f.parameters())
    };
    let mut expected = parameters(Layer::dense(2)).unwrap();
    expected[6..8].copy_from_slice(&[4.0, -5.0]);
    assert_eq!(parameters(Layer::dense(2).biases([4.0, -5.0])).unwrap(), expected);
    let error = parameters(Layer::dense(2).biases([4.0])).unwrap_err();
    assert_eq!(error.to_string(), "layer trunk.0 needs 2 finite biases, and was given [4.0]");
}

#[test]
fn weight_norm_gives_each_unit_a_length_of_one_and_leaves_its_bias() {
    for device in [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch"))) {
        let network = Network::new(&Space::vector(2), [Layer::dense(2), Layer::dense(1)]);
        let mut f = Approximation::builder(network).device(device).weight_norm(true).build().unwrap();
        // A layer's weights have a row for each input, and its biases follow them.
        f.set_parameters(&[3.0, 0.0, 4.0, 0.0, 7.0, 7.0, -5.0, 12.0, 7.0]).unwrap();
        f.set_gradients(&[0.0; 9]).and_then(|()| f.step()).unwrap();
        assert_relative_eq!(
            &f.parameters().unwrap()[..],
            &[0.6, 0.0, 0.8, 0.0, 7.0, 7.0, -5.0 / 13.0, 12.0 / 13.0, 7.0][..]
        );
    }
}
