//! What must hold for every preset.

use autodidact::checkpoint::Snapshot;
use autodidact::environments::{self, EnvironmentFactory, VectorEnvironment};
use autodidact::presets::{AnyAlgorithm, Family, PresetBuilder};
use autodidact::{Device, Preset};

use crate::support::{NEED_BOUNDS, model_bytes, quick, sample_states, silent};

/// Each preset, with a task of its family.
pub fn presets() -> impl Iterator<Item = (String, PresetBuilder<AnyAlgorithm>, EnvironmentFactory)> {
    let tasks = ["CartPole-v1", "Pendulum-v1", if cfg!(feature = "atari") { "Breakout" } else { "Catch" }];
    tasks.into_iter().chain(["probe/Parts", "probe/Steering"]).flat_map(|task| {
        let environment = environments::named(task).unwrap();
        let family = if task == "Catch" { Family::Atari } else { Family::of(&environment) };
        let is_continuous = environment.action_space().is_continuous();
        family
            .agents()
            .filter(move |agent| family != Family::Pixels || is_continuous == NEED_BOUNDS.contains(agent))
            .map(move |agent| (format!("{family}/{agent}"), family.preset(agent).unwrap(), environment.clone()))
    })
}

#[test]
fn it_learns_saves_loads_and_acts_the_same_on_every_back_end() {
    let devices = [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch")));
    for (device, (name, builder, environment)) in
        devices.flat_map(|device| presets().map(move |preset| (device, preset)))
    {
        let (folder, states) = (tempfile::tempdir().unwrap(), sample_states(&environment, 5));
        let mut experiment = silent(quick(builder).device(device).threads(1), &environment);
        let outputs = |preset: &Preset| preset.test_agent().unwrap().outputs(&states).unwrap();
        let untrained = outputs(experiment.preset());
        assert!(experiment.train(48).unwrap().updates > 0, "{name}");
        experiment.preset().save(folder.path().join("model")).unwrap();
        let loaded = Preset::load_on(folder.path().join("model"), device).unwrap();
        assert!(
            outputs(&loaded) != untrained && outputs(&loaded) == outputs(experiment.preset()),
            "{name} on {device}"
        );
        let actions = |preset: &Preset| preset.test_agent().unwrap().act(&states).unwrap();
        assert_eq!(actions(&loaded), actions(experiment.preset()), "{name} on {device}");
        if name == "atari/rainbow" {
            assert_eq!(untrained.ncols(), environment.action_space().size() * 51);
        }
    }
}

#[test]
fn restored_from_a_checkpoint_it_learns_on_bit_for_bit() {
    for (name, builder, environment) in presets().filter(|(name, ..)| !name.starts_with("atari")) {
        let train = |interrupt_at| {
            let fresh = || quick(builder.clone()).env(&environment).build().unwrap();
            let (mut preset, mut envs) = (fresh(), VectorEnvironment::new(&environment, 2, 0).unwrap());
            for step in 0..100 {
                if Some(step) == interrupt_at {
                    let snapshot = Snapshot::of(preset.agent_mut()).unwrap();
                    preset = fresh();
                    snapshot.restore(preset.agent_mut()).unwrap();
                }
                let actions = preset.agent_mut().act(envs.states()).unwrap();
                preset.agent_mut().observe(envs.step(actions).unwrap()).unwrap();
            }
            model_bytes(&preset)
        };
        assert!(train(Some(37)) == train(None), "{name}");
    }
}
