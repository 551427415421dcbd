//! What must hold for every preset.

use autodidact::checkpoint::Snapshot;
use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::{self, Action, EnvironmentFactory, VectorEnvironment};
use autodidact::presets::{AnyAlgorithm, Family, PresetBuilder};
use autodidact::{Device, Preset};

use crate::support::{model_bytes, quick, sample_states, silent, with_any};

/// Each preset, with a task of its family.
fn presets() -> impl Iterator<Item = (String, PresetBuilder<AnyAlgorithm>, EnvironmentFactory)> {
    let tasks = ["CartPole-v1", "Pendulum-v1", if cfg!(feature = "atari") { "Breakout" } else { "Catch" }];
    tasks.into_iter().flat_map(|task| {
        let environment = environments::named(task).unwrap();
        let family = Family::of(&environment);
        family
            .agents()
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
            let (mut preset, mut copies) = (fresh(), VectorEnvironment::new(&environment, 2, 0).unwrap());
            for step in 0..100 {
                if Some(step) == interrupt_at {
                    let snapshot = Snapshot::of(preset.agent()).unwrap();
                    preset = fresh();
                    snapshot.restore(preset.agent()).unwrap();
                }
                let actions = preset.agent().act(copies.states()).unwrap();
                preset.agent().observe(copies.step(actions).unwrap()).unwrap();
            }
            model_bytes(&preset)
        };
        assert!(train(Some(37)) == train(None), "{name}");
    }
}

/// What a preset gets wrong about a probe. An illegal action would end training with an error.
fn faults(family: Family, agent: &str, probe: Probe) -> Vec<String> {
    let environment = probe.environment().unwrap();
    let builder = family.preset(agent).unwrap();
    let replays = builder.clone().config().unwrap().contains("replay_buffer_size");
    let steps = if replays { 4000 } else { 40_000 };
    let suited = [
        "discount_factor=0.9",
        "normalize_rewards=false",
        "reward_scale=1",
        "value_min=-2",
        "value_max=12",
        "learn_temperature=false",
        "initial_temperature=0.001",
        "entropy_coefficient=0",
    ];
    let small =
        ["hidden_layers=[16, 16]", "n_envs=4", "n_steps=16", "minibatch_size=32", "epochs=2", "replay_start_size=200"];
    let fast = [
        "learning_rate=5e-3",
        "learning_rate_schedule=linear",
        "target_period_updates=20",
        "polyak_rate=0.05",
        "return_steps=1",
    ];
    let mut experiment =
        silent(with_any(with_any(with_any(builder.steps(steps), &suited), &small), &fast), &environment);
    experiment.train(steps).unwrap();
    let (mut preset, mut faults) = (experiment.into_preset(), Vec::new());
    for case in probe.cases(0.9) {
        let action = preset.test_agent().unwrap().act_one(&case.state).unwrap();
        let values = preset.agent().values(std::slice::from_ref(&case.state)).unwrap();
        let value = values[[0, if values.ncols() > 1 { action.discrete().unwrap() } else { 0 }]];
        let is_best = case.best_action.as_ref().is_none_or(|best| match (best, &action) {
            (Action::Continuous(best), Action::Continuous(taken)) => (best[0] - taken[0]).abs() < 0.15,
            _ => *best == action,
        });
        // That probe's states differ only in their legal actions, which a critic of states does not see.
        let is_knowable = values.ncols() > 1 || probe.kind() != Kind::IllegalAction;
        if !is_best || is_knowable && (value - case.value).abs() > 0.1 {
            faults.push(format!(
                "{family}/{agent}, {:?}: takes {action}, and values {} at {value}",
                probe.kind(),
                case.value
            ));
        }
    }
    faults
}

#[test]
fn it_learns_the_values_and_actions_of_the_discrete_probes() {
    let family = Family::ClassicControl;
    let all =
        family.agents().flat_map(|agent| Probe::all_discrete().flat_map(move |probe| faults(family, agent, probe)));
    assert_eq!(all.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn it_learns_the_values_and_actions_of_the_continuous_probes() {
    let family = Family::Continuous;
    let all =
        family.agents().flat_map(|agent| Probe::all_continuous().flat_map(move |probe| faults(family, agent, probe)));
    assert_eq!(all.collect::<Vec<_>>().join("\n"), "");
}
