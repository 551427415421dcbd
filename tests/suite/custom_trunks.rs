//! Users' own `tch` modules as trunks.

use autodidact::approximation::{Approximation, CustomTrunk, Layer, Network, Role, Target};
use autodidact::environments::{self, Observations, Space};
use autodidact::ndarray::array;
use autodidact::presets::{Family, classic_control};
use autodidact::tch::nn;
use autodidact::{Device, Preset};

use crate::support::{model_bytes, quick, sample_states, silent};

/// It takes observations of any shape.
fn flattening(width: i64) -> CustomTrunk {
    CustomTrunk::new("flattening", move |path, shape| {
        let input = nn::linear(path / "input", shape.iter().product(), width, Default::default());
        nn::seq().add_fn(|x| x.flatten(1, -1)).add(input).add_fn(|x| x.gelu("none"))
    })
}

#[test]
fn any_preset_trains_saves_and_loads_with_a_custom_trunk() {
    for name in ["CartPole-v1", "Pendulum-v1", "Pong"].into_iter().take(2 + usize::from(cfg!(feature = "atari"))) {
        let (environment, folder) = (environments::named(name).unwrap(), tempfile::tempdir().unwrap());
        let (family, states, path) =
            (Family::of(&environment), sample_states(&environment, 5), folder.path().join("model"));
        for agent in family.agents() {
            let builder = || family.preset(agent).unwrap().device(Device::TorchCpu).trunk(Role::Both, flattening(8));
            let mut experiment = silent(quick(builder()), &environment);
            let outputs = |preset: &Preset| preset.test_agent().unwrap().outputs(&states).unwrap();
            let untrained = outputs(experiment.preset());
            experiment.train(48).unwrap();
            experiment.preset().save(&path).unwrap();
            assert_ne!(outputs(experiment.preset()), untrained);
            assert_eq!(outputs(&builder().saved(&path).build().unwrap()), outputs(experiment.preset()));
            assert!(Preset::load(&path).unwrap_err().to_string().contains("custom trunks [\"flattening\"]"));
            let refusal = experiment.preset().policy().unwrap_err().to_string();
            assert!(refusal.starts_with("the custom trunk `flattening` is a `tch` module, which cannot be exported"));
        }
    }
}

#[test]
fn its_initial_weights_follow_from_the_seed() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let weights = |seed| {
        let network = Network::new(cartpole.observation_space(), [Layer::custom(flattening(8))]);
        Approximation::builder(network).device(Device::TorchCpu).seed(seed).build().unwrap().parameters().unwrap()
    };
    assert!(weights(1) == weights(1) && weights(1) != weights(2));
    let preset = || {
        classic_control::dqn().env(&cartpole).device(Device::Auto).trunk(Role::Critic, flattening(8)).build().unwrap()
    };
    assert!(model_bytes(&preset()) == model_bytes(&preset()));
}

#[test]
fn the_trunk_learns_and_its_target_takes_running_statistics_too() {
    let trunk = CustomTrunk::new("normed", |path, _| nn::batch_norm1d(path, 1, Default::default()));
    let builder = Approximation::builder(Network::new(&Space::vector(1), [Layer::custom(trunk)]));
    let mut f = builder.device(Device::TorchCpu).learning_rate(0.1).target(Target::copy(2)).build().unwrap();
    let inputs = Observations::from(&array![[10.0], [30.0]]);
    let start = f.target(&inputs).unwrap();
    for is_due in [false, true] {
        f.forward(&inputs).unwrap();
        f.backward(&array![[1.0], [2.0]]).unwrap();
        f.step().unwrap();
        assert_eq!(f.target(&inputs).unwrap(), if is_due { f.predict(&inputs).unwrap() } else { start.clone() });
    }
    // In order of name: the bias, after two steps of Adam; and the running mean, after two moves of a tenth towards 20.
    approx::assert_relative_eq!(&f.parameters().unwrap()[..2], &[-0.2, 3.8][..], epsilon = 1e-4);
}

#[test]
fn a_trunk_that_cannot_run_says_why() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let message = |device, trunk| {
        classic_control::dqn().env(&cartpole).device(device).trunk(Role::Both, trunk).build().unwrap_err().to_string()
    };
    assert!(message(Device::Cpu, flattening(8)).contains("choose `torch-cpu` or a GPU"));
    let misfit =
        message(Device::TorchCpu, CustomTrunk::new("misfit", |path, _| nn::linear(path, 5, 8, Default::default())));
    assert!(
        misfit.starts_with("the custom trunk `misfit` failed") && misfit.contains("cannot be multiplied"),
        "{misfit}"
    );
}
