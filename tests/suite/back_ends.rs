//! The `torch` back end, against the `cpu` one.

use approx::assert_relative_eq;
use autodidact::approximation::{Approximation, Layer, Mode, Network, compare_with_cpu};
use autodidact::environments::{Action, Observations, Space, State, Transition};
use autodidact::losses::{self, Experience};
use autodidact::ndarray::Array2;
use autodidact::policies::{Decision, Distribution, SquashedSample, Support};
use autodidact::presets::{atari, classic_control};
use autodidact::random::Random;
use autodidact::tch::{Kind, Reduction, Tensor};
use autodidact::{Device, ErrorKind, Preset, environments};

use crate::support::{sample_states, silent, skip};

#[test]
fn every_kind_of_layer_agrees_between_the_back_ends() {
    let comparisons = compare_with_cpu(Device::TorchCpu).unwrap();
    assert!(comparisons.len() >= 50);
    assert_eq!(comparisons.iter().filter(|comparison| !comparison.agrees()).collect::<Vec<_>>(), Vec::<&_>::new());
}

#[test]
fn a_large_layer_on_inputs_that_are_mostly_zero_agrees_between_the_back_ends() {
    let mut random = Random::new(0);
    let inputs = Array2::from_shape_simple_fn((9, 1000), || if random.chance(0.1) { random.normal() } else { 0.0 });
    let network = Network::new(&Space::vector(1000), [Layer::dense(150), Layer::relu(), Layer::dense(3)]);
    let [ours, theirs] = [Device::Cpu, Device::TorchCpu].map(|device| {
        let mut f = Approximation::builder(network.clone()).device(device).build().unwrap();
        let outputs = f.forward(&Observations::from(&inputs)).unwrap();
        f.backward(&outputs).unwrap();
        outputs.into_iter().chain(f.gradients().unwrap()).collect::<Vec<_>>()
    });
    assert_relative_eq!(ours.as_slice(), theirs.as_slice(), epsilon = 1e-5, max_relative = 1e-4);
}

#[test]
fn dqn_solves_cartpole_on_libtorch() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let mut experiment = silent(classic_control::dqn().device(Device::TorchCpu), &cartpole);
    experiment.train(50_000).unwrap();
    let test = experiment.test(100).unwrap();
    assert!(test.mean() >= 475.0, "{test}");
}

#[test]
fn a_model_saved_on_one_back_end_acts_the_same_on_the_other() {
    let rainbow = ["double=true", "dueling=true", "noisy=true", "categorical=true", "layer_norm=true"];
    let mut cases =
        vec![("CartPole-v1", rainbow.iter().fold(classic_control::dqn(), |builder, switch| builder.set(switch)))];
    if cfg!(feature = "atari") {
        cases.push(("Pong", atari::dqn()));
    }
    for (name, builder) in cases {
        let (environment, folder) = (environments::named(name).unwrap(), tempfile::tempdir().unwrap());
        let (states, path) = (sample_states(&environment, 50), folder.path().join("model.safetensors"));
        for (from, to) in [(Device::Cpu, Device::TorchCpu), (Device::TorchCpu, Device::Cpu)] {
            let mut experiment = silent(builder.clone().device(from).set("replay_start_size=100"), &environment);
            assert!(experiment.train(144).unwrap().updates >= 10);
            experiment.preset().save(&path).unwrap();
            let loaded = Preset::load_on(&path, to).unwrap();
            assert_eq!(loaded.device(), to);
            let (mut saved, mut loaded) = (experiment.preset().test_agent().unwrap(), loaded.test_agent().unwrap());
            let (expected, found) = (saved.outputs(&states).unwrap(), loaded.outputs(&states).unwrap());
            assert_relative_eq!(
                found.as_slice().unwrap(),
                expected.as_slice().unwrap(),
                epsilon = 1e-5,
                max_relative = 1e-4
            );
            assert_eq!(loaded.act(&states).unwrap(), saved.act(&states).unwrap());
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn cuda_is_loaded_and_its_absence_has_the_true_cause() {
    let outcome = Device::Cuda(0).resolve();
    if outcome.as_ref().is_err_and(|error| error.to_string().contains("this libtorch has no CUDA")) {
        return skip("it needs a libtorch with CUDA");
    }
    let loaded = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(["libtorch_cuda.so", "libnvrtc.so", "libnvrtc-builtins.so"].iter().all(|name| loaded.contains(name)));
    match outcome {
        Ok(gpu) => assert_eq!(Device::Auto.resolve().unwrap(), gpu),
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains("NVIDIA driver") || message.contains("No CUDA GPUs"), "{message}");
            assert_eq!(message.contains("NVIDIA driver"), message.contains("driver 580 or later"));
            #[cfg(feature = "cli")]
            {
                let mut train = std::process::Command::new(env!("CARGO_BIN_EXE_autodidact"));
                let output = train.args("train CartPole-v1 dqn --device auto --dry-run".split(' ')).output().unwrap();
                let said = String::from_utf8(output.stderr).unwrap();
                assert!(said.contains(&format!("note: `auto` takes the CPU, since {message}\n")), "{said}");
            }
            assert_eq!((error.kind(), Device::Auto.resolve().unwrap()), (ErrorKind::Unavailable, Device::Cpu));
            let cartpole = environments::named("CartPole-v1").unwrap();
            assert_eq!(
                classic_control::dqn().device(Device::Cuda(0)).env(&cartpole).build().unwrap_err().to_string(),
                message
            );
        }
    }
    assert!(Device::Cuda(256).resolve().is_err());
}

fn assert_same((value, gradient): (f32, &Array2<f32>), outputs: &Array2<f32>, theirs: impl FnOnce(&Tensor) -> Tensor) {
    let theirs = losses::autograd(outputs, theirs).unwrap();
    assert_relative_eq!(value, theirs.value, max_relative = 1e-5);
    assert_relative_eq!(
        gradient.as_slice().unwrap(),
        theirs.gradient.as_slice().unwrap(),
        epsilon = 1e-6,
        max_relative = 1e-4
    );
}

#[test]
fn every_hand_derived_loss_matches_autograd() {
    let mut random = Random::new(0);
    let mut matrix = |columns| Array2::from_shape_simple_fn((5, columns), || 2.0 * random.normal());
    let (actions, targets, weights) = ([2, 0, 1, 1, 2], [0.3, -1.0, 2.0, 0.0, 4.0], [1.0, 0.5, 0.2, 0.9, 0.1]);
    let taken = Tensor::from_slice(&actions.map(|action| action as i64));
    let of_actions = |outputs: &Tensor| {
        outputs.index(&[Some(Tensor::arange(5, (Kind::Int64, outputs.device()))), Some(taken.copy())])
    };
    let weighted = |losses: Tensor| (losses * Tensor::from_slice(&weights)).mean(Kind::Float);

    let values = matrix(3);
    let ours = losses::q_learning(&values, &actions, &targets, &weights, 1.5).unwrap();
    assert_same((ours.value, &ours.gradient), &values, |values| {
        weighted(of_actions(values).huber_loss(&Tensor::from_slice(&targets), Reduction::None, 1.5))
    });

    let (quantiles, fractions, samples) = (matrix(3 * 4), matrix(4).mapv(|x| x.abs().fract()), matrix(7));
    let ours = losses::quantile_q_learning(&quantiles, &fractions, &actions, &samples, &weights, 1.5).unwrap();
    assert_same((ours.value, &ours.gradient), &quantiles, |quantiles| {
        let [samples, fractions] = [&samples, &fractions].map(|rows| Tensor::from_slice(rows.as_slice().unwrap()));
        let errors = samples.view([5, 1, 7]) - of_actions(&quantiles.view([5, 3, 4])).unsqueeze(2);
        let sides = (fractions.view([5, 4, 1]) - errors.detach().lt(0.0).to_kind(Kind::Float)).abs();
        let costs = errors.huber_loss(&errors.zeros_like(), Reduction::None, 1.5) * sides;
        weighted(costs.mean_dim(2, false, Kind::Float).sum_dim_intlist(1, false, Kind::Float))
    });

    let (values, old) = (matrix(1), [0.5, -0.5, 1.0, 0.0, -2.0]);
    let ours = losses::clipped_regression(&values, &targets, &old, 0.7, 0.5).unwrap();
    assert_same((ours.value, &ours.gradient), &values, |values| {
        let (values, [targets, old]) = (values.squeeze(), [targets, old].map(|all| Tensor::from_slice(&all)));
        let clipped = (&values - &old).clamp(-0.7, 0.7) + old;
        (values - &targets).square().maximum(&(clipped - targets).square()).mean(Kind::Float) * 0.5
    });

    let (logits, mut beliefs) = (matrix(3 * 4), matrix(4));
    beliefs.outer_iter_mut().for_each(|mut row| autodidact::policies::softmax(row.as_slice_mut().unwrap()));
    let ours = losses::categorical_q_learning(&logits, &actions, &beliefs, &weights).unwrap();
    assert_same((ours.value, &ours.gradient), &logits, |logits| {
        let (ours, beliefs) =
            (of_actions(&logits.view([5, 3, 4])), Tensor::from_slice(beliefs.as_slice().unwrap()).view([5, 4]));
        weighted(ours.log_softmax(1, Kind::Float).kl_div(&beliefs, Reduction::None, false).sum_dim_intlist(
            1,
            false,
            Kind::Float,
        ))
    });
}

#[test]
fn every_policy_loss_matches_autograd() {
    let mut random = Random::new(0);
    let outputs = Array2::from_shape_simple_fn((5, 6), || 0.5 * random.normal());
    let (advantages, choices) = ([1.0, -2.0, 0.5, -0.3, 2.0], [5, 0, 3, 1, 2]);
    let controls: Vec<f32> = (0..15).map(|_| random.normal()).collect();
    let discrete = |outputs: &Tensor| {
        let logs = outputs.log_softmax(1, Kind::Float);
        let taken =
            logs.gather(1, &Tensor::from_slice(&choices.map(|choice| choice as i64)).unsqueeze(1), false).squeeze();
        (taken, -(logs.exp() * logs).sum_dim_intlist(1, false, Kind::Float))
    };
    let continuous = |outputs: &Tensor| {
        let log_deviations = outputs.narrow(1, 3, 3) + std::f64::consts::TAU.ln() / 2.0;
        let standard =
            (Tensor::from_slice(&controls).view([5, 3]) - outputs.narrow(1, 0, 3)) / outputs.narrow(1, 3, 3).exp();
        let sum = |terms: Tensor| terms.sum_dim_intlist(1, false, Kind::Float);
        (sum(standard.square() / -2.0 - &log_deviations), sum(log_deviations + 0.5))
    };
    for distribution in [Distribution::Categorical(6), Distribution::Gaussian(3)] {
        let is_discrete = distribution == Distribution::Categorical(6);
        let score = |outputs: &Tensor| if is_discrete { discrete(outputs) } else { continuous(outputs) };
        let action = |row: usize| {
            if is_discrete { Action::Discrete(choices[row]) } else { controls[3 * row..][..3].to_vec().into() }
        };
        let steps: Vec<_> =
            (0..5).map(|row| Transition::new(State::first([0.0]), action(row), State::terminal([0.0], 0.0))).collect();
        let steps: Vec<_> = steps.iter().collect();
        let experience = Experience::new(&steps, &advantages);
        let shifted = |(row, shift): (usize, f32)| {
            distribution.score(&outputs.row(row).to_vec(), None, &action(row)).log_probability + shift
        };
        let old: Vec<f32> = [-0.5, -0.5, 0.5, 0.5, 0.1].into_iter().enumerate().map(shifted).collect();
        let plain = losses::policy_gradient(&distribution, &outputs, experience, 0.3).unwrap();
        let clipped = losses::clipped_surrogate(&distribution, &outputs, experience, &old, 0.2, 0.3).unwrap();
        for (ours, clips) in [(plain, false), (clipped, true)] {
            assert_same((ours.value, &ours.gradient), &outputs, |outputs| {
                let ((logs, entropies), advantages) = (score(outputs), Tensor::from_slice(&advantages));
                let ratios = (&logs - Tensor::from_slice(&old)).exp();
                let gains = if clips {
                    (&ratios * &advantages).minimum(&(ratios.clamp(0.8, 1.2) * advantages))
                } else {
                    logs * advantages
                };
                -(gains + entropies * 0.3).mean(Kind::Float)
            });
        }
    }

    let noise = Array2::from_shape_simple_fn((5, 3), || random.normal());
    let (sample, slopes) =
        (SquashedSample::with_noise(&outputs, &noise), Array2::from_shape_vec((5, 3), controls.clone()).unwrap());
    let value = (&sample.actions * &slopes).sum() + 0.7 * sample.log_probabilities.iter().sum::<f32>();
    assert_same((value, &sample.gradient(&slopes, 0.7)), &outputs, |outputs| {
        // In single precision, 1 − tanh² loses its digits.
        let outputs = outputs.to_kind(Kind::Double);
        let (noise, logs) = (Tensor::from_slice(noise.as_slice().unwrap()).view([5, 3]), outputs.narrow(1, 3, 3));
        let actions = (outputs.narrow(1, 0, 3) + logs.exp() * &noise).tanh();
        let densities = noise.square() / -2.0 - logs - std::f64::consts::TAU.ln() / 2.0 - (-actions.square()).log1p();
        (actions * Tensor::from_slice(&controls).view([5, 3]) + densities * 0.7).sum(Kind::Float)
    });

    let ours = losses::regression(&outputs, &advantages, 0.5).unwrap();
    assert_same((ours.value, &ours.gradient), &outputs, |outputs| {
        (outputs - Tensor::from_slice(&advantages).unsqueeze(1)).square().sum(Kind::Float) * (0.5 / 5.0)
    });
}

#[test]
fn every_imitation_loss_matches_autograd() {
    let mut random = Random::new(0);
    let outputs = Array2::from_shape_simple_fn((2, 6), || random.normal());
    let check = |decision, space: Space, actions: [Action; 2], loss: &dyn Fn(&Tensor) -> Tensor| {
        let examples = actions.map(|action| (State::first([0.0]), action));
        let ours = losses::imitation(decision, &space, &outputs, &examples.each_ref()).unwrap();
        assert_same((ours.value, &ours.gradient), &outputs, loss);
    };
    let cross_entropy = |logits: Tensor| logits.cross_entropy_for_logits(&Tensor::from_slice(&[1_i64, 0]));
    check(Decision::Values, Space::discrete(4), [1.into(), 0.into()], &|all| cross_entropy(all.narrow(1, 0, 4)));
    let returns = Decision::Returns(Support::new(-1.0, 3.0, 3).unwrap());
    check(returns, Space::discrete(2), [1.into(), 0.into()], &|all| {
        cross_entropy(all.view([2, 2, 3]).softmax(2, Kind::Float).matmul(&Tensor::from_slice(&[-1.0_f32, 1.0, 3.0])))
    });
    check(Decision::Quantiles { count: 3 }, Space::discrete(2), [1.into(), 0.into()], &|all| {
        cross_entropy(all.view([2, 2, 3]).mean_dim(2, false, Kind::Float))
    });
    let (taken, targets) = (|| [[0.5; 3].into(), [-0.2; 3].into()], Tensor::from_slice(&[0.5_f32, -0.2]).unsqueeze(1));
    let squared_error = |best: Tensor| (best - &targets).square().mean(Kind::Float);
    check(Decision::Distribution, Space::vector(3), taken(), &|all| squared_error(all.narrow(1, 0, 3)));
    check(Decision::Squashed, Space::vector(3), taken(), &|all| squared_error(all.narrow(1, 0, 3).tanh()));
}

#[test]
fn a_faulty_autograd_loss_is_an_error() {
    let message = |loss: fn(&Tensor) -> Tensor| losses::autograd(&Array2::ones((2, 3)), loss).unwrap_err().to_string();
    assert_eq!(message(Tensor::square), "a loss must be one number, not [2, 3]; take its mean");
    assert_eq!(message(|outputs| outputs.detach().sum(Kind::Float)), "the loss does not depend on the outputs");
    assert!(message(|outputs| outputs.matmul(outputs)).contains("cannot be multiplied"));
}

#[test]
fn batch_renormalisation_agrees_between_the_back_ends_before_and_after_its_warm_up() {
    let network =
        Network::new(&Space::vector(3), [Layer::dense(5), Layer::tanh(), Layer::batch_renorm(2), Layer::dense(2)]);
    let [ours, theirs] = [Device::Cpu, Device::TorchCpu].map(|device| {
        let (mut f, mut random) =
            (Approximation::builder(network.clone()).device(device).build().unwrap(), Random::new(0));
        let mut results = Vec::new();
        for spread in [1.0, 1.0, 2.0, 0.1] {
            let inputs = Observations::from(&Array2::from_shape_simple_fn((9, 3), || 1.0 + spread * random.normal()));
            for mode in [Mode::Learning, Mode::Acting] {
                let outputs = f.forward_as(mode, &inputs).unwrap();
                f.backward(&outputs).unwrap();
                results.extend(f.input_gradient(&outputs).unwrap().into_iter().chain(outputs));
                results.extend(f.take_gradients().unwrap().into_iter().chain(f.parameters().unwrap()));
            }
        }
        results
    });
    assert_relative_eq!(ours.as_slice(), theirs.as_slice(), epsilon = 1e-4, max_relative = 1e-3);
}

#[test]
fn the_quantile_loss_matches_autograd() {
    let mut random = Random::new(0);
    let [outputs, targets] =
        [2 * 9, 7].map(|columns| Array2::from_shape_simple_fn((5, columns), || 2.0 * random.normal()));
    let ours = losses::quantile_regression(&outputs, 9, &targets).unwrap();
    assert_same((ours.value, &ours.gradient), &outputs, |outputs| {
        let errors = Tensor::from_slice(targets.as_slice().unwrap()).view([5, 1, 1, 7]) - outputs.view([5, 2, 9, 1]);
        let fractions = (Tensor::arange(9, (Kind::Float, outputs.device())) + 0.5).view([9, 1]) / 9.0;
        let weights = (fractions - errors.detach().lt(0.0).to_kind(Kind::Float)).abs();
        (errors.huber_loss(&errors.zeros_like(), Reduction::None, 1.0) * weights).mean(Kind::Float)
    });
}
