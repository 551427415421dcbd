//! Models and checkpoints come back as they were.

use autodidact::Preset;
use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, EnvironmentFactory, VectorEnvironment};
use autodidact::presets::{AnyAlgorithm, PresetBuilder, classic_control, continuous};

use crate::support::{model_bytes, quick, sample_states, silent};

const EVERY_SWITCH: [&str; 10] = [
    "double=true",
    "dueling=true",
    "noisy=true",
    "prioritized=true",
    "categorical=true",
    "return_steps=3",
    "frame_stack=2",
    "normalize_observations=true",
    "normalize_rewards=true",
    "replay_start_size=100",
];

fn with_every_switch() -> PresetBuilder<autodidact::agents::DqnHyperparameters> {
    EVERY_SWITCH.iter().fold(classic_control::dqn(), |builder, switch| builder.set(switch))
}

#[test]
fn a_loaded_model_acts_the_same_and_saves_the_same() {
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let (states, path) = (sample_states(&cartpole, 100), folder.path().join("modèle 1.bin"));
    let mut experiment = silent(with_every_switch(), &cartpole);
    experiment.train(400).unwrap();
    experiment.preset().save(&path).unwrap();
    let loaded = Preset::load(&path).unwrap();
    let outputs = |preset: &Preset| preset.test_agent().unwrap().outputs(&states).unwrap();
    assert_eq!(outputs(&loaded), outputs(experiment.preset()));
    assert!(model_bytes(&loaded) == model_bytes(experiment.preset()));
}

#[test]
fn an_agent_restored_from_a_checkpoint_learns_on_bit_for_bit() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    assert_resumes(&with_every_switch().set("replay_buffer_size=250").erase(), &cartpole);
}

#[test]
fn every_off_policy_agent_resumes_with_its_priorities_bit_for_bit() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    for builder in [
        continuous::td3().erase(),
        continuous::sac().erase(),
        continuous::tqc().erase(),
        continuous::crossq().erase(),
        continuous::iql().erase(),
    ] {
        let builder = quick(builder).set("hidden_layers=8").set("replay_buffer_size=250").set("prioritized=true");
        assert_resumes(&builder.set("importance_exponent=linear(0.4, 1, 600)"), &pendulum);
    }
}

fn assert_resumes(builder: &PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory) {
    let folder = tempfile::tempdir().unwrap();
    let train = |interrupt_at| {
        let fresh = || builder.clone().env(environment).build().unwrap();
        let (mut preset, mut envs) = (fresh(), VectorEnvironment::new(environment, 2, 0).unwrap());
        for step in 0..300 {
            if Some(step) == interrupt_at {
                Snapshot::of(preset.agent_mut()).unwrap().save(folder.path().join("checkpoint")).unwrap();
                preset = fresh();
                Snapshot::load(folder.path().join("checkpoint")).unwrap().restore(preset.agent_mut()).unwrap();
            }
            let actions = preset.agent_mut().act(envs.states()).unwrap();
            preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
        }
        assert!(preset.agent_mut().updates() > 0);
        model_bytes(&preset)
    };
    let unbroken = train(None);
    assert!([0, 20, 173].into_iter().all(|step| train(Some(step)) == unbroken), "{}", builder.name());
}
