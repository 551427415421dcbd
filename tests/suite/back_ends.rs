//! The `torch` back end, against the `cpu` one.

use approx::assert_relative_eq;
use autodidact::approximation::compare_with_cpu;
use autodidact::losses::{self, Loss};
use autodidact::ndarray::Array2;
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
            assert!(experiment.train(140).unwrap().updates >= 10);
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
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("libtorch_cuda.so"));
    match outcome {
        Ok(gpu) => assert_eq!(Device::Auto.resolve().unwrap(), gpu),
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains("NVIDIA driver") || message.contains("No CUDA GPUs"), "{message}");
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

fn assert_same(ours: &Loss, outputs: &Array2<f32>, theirs: impl FnOnce(&Tensor) -> Tensor) {
    let theirs = losses::autograd(outputs, theirs).unwrap();
    assert_relative_eq!(ours.value, theirs.value, max_relative = 1e-5);
    assert_relative_eq!(ours.gradient.as_slice().unwrap(), theirs.gradient.as_slice().unwrap(), epsilon = 1e-6);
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
    assert_same(&losses::q_learning(&values, &actions, &targets, &weights, 1.5).unwrap(), &values, |values| {
        weighted(of_actions(values).huber_loss(&Tensor::from_slice(&targets), Reduction::None, 1.5))
    });

    let (logits, mut beliefs) = (matrix(3 * 4), matrix(4));
    beliefs.outer_iter_mut().for_each(|mut row| autodidact::policies::softmax(row.as_slice_mut().unwrap()));
    assert_same(&losses::categorical_q_learning(&logits, &actions, &beliefs, &weights).unwrap(), &logits, |logits| {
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
fn a_faulty_autograd_loss_is_an_error() {
    let message = |loss: fn(&Tensor) -> Tensor| losses::autograd(&Array2::ones((2, 3)), loss).unwrap_err().to_string();
    assert_eq!(message(Tensor::square), "a loss must be one number, not [2, 3]; take its mean");
    assert_eq!(message(|outputs| outputs.detach().sum(Kind::Float)), "the loss does not depend on the outputs");
    assert!(message(|outputs| outputs.matmul(outputs)).contains("cannot be multiplied"));
}
