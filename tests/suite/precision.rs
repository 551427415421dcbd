//! Mixed precision. On a CPU that lacks bfloat16, these hold only that asking for it changes nothing and is warned of.

use autodidact::approximation::{Approximation, Layer, Network, Precision};
use autodidact::environments::{Observation, Observations, Space, State};
use autodidact::ndarray::{Array1, Array2};
use autodidact::presets::{classic_control, continuous};
use autodidact::random::Random;
use autodidact::{Device, Experiment, environments};

use crate::support::{has_bfloat16, model_bytes, silent};

/// The outputs, and the gradient of their sum.
fn pass(device: Device, precision: Precision, rows: usize) -> [Array1<f32>; 2] {
    let (shape, mut random) = ([4, 9, 9], Random::new(0));
    let layers = [Layer::convolution(32, 3, 2), Layer::tanh(), Layer::dense(70), Layer::tanh(), Layer::dense(3)];
    let builder = Approximation::builder(Network::new(&Space::bytes(&shape), layers));
    let mut f = builder.device(device).precision(precision).threads(2).build().unwrap();
    let mut image = || Observation::from_bytes(&shape, (0..4 * 81).map(|_| random.below(256) as u8).collect());
    let states = Vec::from_iter((0..rows).map(|_| State::first(image().unwrap())));
    let outputs = f.forward(&Observations::of(&states).unwrap()).unwrap();
    f.backward(&Array2::ones(outputs.dim())).unwrap();
    [outputs.into_iter().collect(), f.gradients().unwrap().into()]
}

#[test]
fn both_back_ends_round_a_large_batch_a_little_and_a_small_one_not_at_all() {
    // Eight bits leave each factor within 2⁻⁹ of itself, and there are a few products in a row.
    let expected = if has_bfloat16() { 1e-4..0.01 } else { 0.0..f32::MIN_POSITIVE };
    for device in [Device::Cpu, Device::TorchCpu].into_iter().filter(|device| device.resolve().is_ok()) {
        assert_eq!(pass(device, Precision::Bf16, 31), pass(device, Precision::F32, 31));
        for (rounded, exact) in pass(device, Precision::Bf16, 40).iter().zip(pass(device, Precision::F32, 40)) {
            let error = ((rounded - &exact).pow2().sum() / exact.pow2().sum()).sqrt();
            assert!(expected.contains(&error), "{error} on {device}");
        }
    }
}

#[test]
fn dqn_solves_cartpole_in_bfloat16() {
    if !has_bfloat16() {
        return;
    }
    let mut experiment =
        silent(classic_control::dqn().set("precision=bf16"), &environments::named("CartPole-v1").unwrap());
    experiment.train(50_000).unwrap();
    let test = experiment.test(100).unwrap();
    assert!(test.mean() >= 475.0, "{test}");
}

#[test]
fn a_run_in_bfloat16_resumes_to_the_same_bits() {
    if !has_bfloat16() {
        return;
    }
    let pendulum = environments::named("Pendulum-v1").unwrap();
    let after = |budgets: &[u64]| {
        let folder = tempfile::tempdir().unwrap();
        let models = budgets.iter().map(|&steps| {
            let builder =
                continuous::sac().set("precision=bf16").set("hidden_layers=[256, 256]").set("replay_start_size=100");
            let preset = builder.threads(2).env(&pendulum).build().unwrap();
            let mut experiment = Experiment::builder(preset, &pendulum).run_dir(folder.path()).quiet().build().unwrap();
            experiment.train(steps).unwrap();
            model_bytes(experiment.preset())
        });
        Vec::from_iter(models).pop()
    };
    assert!(after(&[150, 200]) == after(&[200]));
}

#[test]
#[cfg(feature = "cli")]
fn a_run_says_so_if_and_only_if_it_cannot_round() {
    let shell = crate::shell::Shell::new();
    let output =
        shell.command("autodidact train CartPole-v1 dqn --steps 10 --hyperparameters precision=BF16").output().unwrap();
    let says = String::from_utf8_lossy(&output.stderr)
        .contains("32-bit floats are used in place of `bf16`, since this CPU lacks");
    assert!(output.status.success() && says != has_bfloat16(), "{output:?}");
}
