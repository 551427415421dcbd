//! Models and checkpoints come back as they were.

use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, VectorEnvironment};
use autodidact::presets::classic_control;
use autodidact::{ErrorKind, Preset};

use crate::support::{model_bytes, sample_states, silent};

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

fn with_every_switch() -> autodidact::presets::PresetBuilder<autodidact::agents::DqnHyperparameters> {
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
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let train = |interrupt_at| {
        let fresh = || with_every_switch().set("replay_buffer_size=250").env(&cartpole).build().unwrap();
        let (mut preset, mut copies) = (fresh(), VectorEnvironment::new(&cartpole, 2, 0).unwrap());
        for step in 0..300 {
            if Some(step) == interrupt_at {
                Snapshot::of(preset.agent()).unwrap().save(folder.path().join("checkpoint")).unwrap();
                preset = fresh();
                Snapshot::load(folder.path().join("checkpoint")).unwrap().restore(preset.agent()).unwrap();
            }
            let actions = preset.agent().act(copies.states()).unwrap();
            preset.agent().observe(copies.step(actions).unwrap()).unwrap();
        }
        model_bytes(&preset)
    };
    let unbroken = train(None);
    assert!([0, 20, 173].into_iter().all(|step| train(Some(step)) == unbroken));
}

#[test]
fn a_damaged_or_mismatched_model_is_an_error_that_names_the_file() {
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let (path, good) =
        (folder.path().join("model"), model_bytes(&classic_control::dqn().env(&cartpole).build().unwrap()));
    let load = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        let error = Preset::load(&path).unwrap_err();
        assert!(error.kind() == ErrorKind::Format && error.to_string().starts_with(path.to_str().unwrap()), "{error}");
        error.to_string()
    };
    for place in (0..good.len()).step_by(97) {
        load(&good[..place]);
        let mut flipped = good.clone();
        flipped[place] ^= 4;
        load(&flipped);
    }
    let (mut newer, version) = (good.clone(), br#"\"version\":1"#);
    newer[good.windows(version.len()).position(|window| window == version).unwrap() + version.len() - 1] = b'2';
    assert!(load(&newer).contains("format version 2, and this release reads version 1"));

    std::fs::write(&path, good).unwrap();
    let error =
        classic_control::dqn().env(&cartpole).set("hidden_layers=[7, 7]").weights_from(&path).build().unwrap_err();
    assert!(error.to_string().contains("where [4, 7] is needed"), "{error}");
}
