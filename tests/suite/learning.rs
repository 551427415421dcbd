//! Every preset learns: the known values of the probes, and Catch from pixels.

use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::wrappers::MapObservations;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Observation, Space};
use autodidact::presets::{AnyAlgorithm, Family, PresetBuilder};
use autodidact::random::Random;

use crate::exports::Exports;
use crate::support::{NEED_BOUNDS, acts_continuously, silent, with_any};

/// What fits a preset for images to the probes.
pub const FOR_VECTORS: [&str; 7] = [
    "grey=false",
    "resize=0",
    "max_image_size=0",
    "scale_images=false",
    "frame_stack=1",
    "convolutions=[]",
    "fit_convolutions=false",
];

fn replays(builder: &PresetBuilder<AnyAlgorithm>) -> bool {
    builder.clone().config().unwrap().contains("replay_buffer_size")
}

/// Batch normalisation cannot follow inputs that never vary, as a probe's may not, so CrossQ and XQC see these values beside them.
fn with_noise(observation: &Observation, noise: [f32; 2]) -> Observation {
    [observation.to_vec(), noise.to_vec()].concat().into()
}

fn with_noisy_observations(probe: EnvironmentFactory) -> EnvironmentFactory {
    let noisy = |task: Box<dyn Environment>| {
        let space = Space::vector(task.observation_space().size() + 2);
        let map = |seen: Observation, random: &mut Random| Ok(with_noise(&seen, [random.normal(), random.normal()]));
        Ok(MapObservations::new(task, map).with_space(space))
    };
    probe.wrap(noisy).unwrap()
}

/// What a preset gets wrong about a probe. An illegal action would end training with an error.
fn faults(family: Family, agent: &str, probe: Probe, adds_noise: bool) -> Vec<String> {
    let (environment, builder) = (probe.environment().unwrap(), family.preset(agent).unwrap());
    let environment = if adds_noise { with_noisy_observations(environment) } else { environment };
    // The endless task is then worth 50, where an agent that takes its time limit for an end would learn under 8.
    let (discount, value_max, longer) = if probe.kind() == Kind::Endless { (0.98, 60, 2) } else { (0.9, 2, 1) };
    // A recurrent critic must also settle for the state after the time limit, on which it is never trained.
    let longer = if agent == "ppo_lstm" { longer * longer } else { longer };
    let steps = longer * if replays(&builder) { 4000 } else { 40_000 };
    let suited = [
        &format!("discount_factor={discount}"),
        "normalize_rewards=false",
        "reward_scale=1",
        "value_min=-2",
        &format!("value_max={value_max}"),
        "learn_temperature=false",
        "initial_temperature=0.001",
        "entropy_coefficient=0",
    ];
    let small =
        ["hidden_layers=[16, 16]", "n_envs=4", "n_steps=16", "minibatch_size=32", "epochs=2", "replay_start_size=200"];
    let fast = [
        "learning_rate=1e-2",
        "learning_rate_schedule=linear",
        "update_frequency=1",
        "gradient_steps=1",
        "target_period_updates=10",
        "polyak_rate=0.2",
        "return_steps=1",
        "max_kl=0.01",
    ];
    let builder = with_any(builder.steps(steps), &[&suited[..], &FOR_VECTORS, &small, &fast].concat());
    // Munchausen targets lower an action's value only where a better one is legal, and this probe's observations do not show where.
    let builder = if probe.kind() == Kind::IllegalAction { with_any(builder, &["munchausen=0"]) } else { builder };
    // CrossQ's running statistics must keep up with its weights, unless a value has as far to go as the endless task's.
    let rate = if probe.kind() == Kind::Endless { "learning_rate=1e-2" } else { "learning_rate=3e-3" };
    let builder = if adds_noise { builder.set(rate).set("minibatch_size=64") } else { builder };
    let mut experiment = silent(builder, &environment);
    experiment.train(steps).unwrap();
    let (mut preset, mut faults) = (experiment.into_preset(), Vec::new());
    // With memory, a later state has no value apart from its past, and the state after a time limit is never trained.
    let (has_memory, mut task) = (agent == "ppo_lstm", environment.make().unwrap());
    let starts = Vec::from_iter((0..20).map(|seed| task.reset(seed).unwrap()));
    let share = if has_memory && probe.kind() == Kind::Endless { 0.1 } else { 0.01 };
    for mut case in probe.cases(discount).into_iter().filter(|case| !has_memory || starts.contains(&case.state)) {
        if adds_noise {
            case.state.observation = with_noise(&case.state.observation, [0.0; 2]);
        }
        let mut policy = preset.test_agent().unwrap();
        policy.set_sampling(false).unwrap();
        policy.set_epsilon(0.0).unwrap();
        let action = policy.act_one(&case.state).unwrap();
        let values = preset.agent_mut().values(std::slice::from_ref(&case.state)).unwrap();
        let value = values[[0, if values.ncols() > 1 { action.discrete().unwrap() } else { 0 }]];
        let is_best = case.best_action.as_ref().is_none_or(|best| match (best, &action) {
            (Action::Continuous(best), Action::Continuous(taken)) => (best[0] - taken[0]).abs() < 0.15,
            _ => *best == action,
        });
        // That probe's states differ only in their legal actions, which a critic of states does not see.
        let is_knowable = values.ncols() > 1 || probe.kind() != Kind::IllegalAction;
        if !is_best || is_knowable && (value - case.value).abs() > f32::max(0.1, share * case.value) {
            let kind = probe.kind();
            faults.push(format!("{family}/{agent}, {kind:?}: takes {action}, and values {} at {value}", case.value));
        }
    }
    faults
}

/// `logged_data.rs` has the other.
fn online(family: Family) -> impl Iterator<Item = &'static str> {
    family.agents().filter(|&agent| agent != "iql")
}

fn assert_learns(family: Family, probes: impl Iterator<Item = Probe>) {
    let all = probes.flat_map(|probe| {
        let suits = move |agent: &&str| {
            family != Family::Pixels
                || probe.environment().unwrap().action_space().is_continuous() == NEED_BOUNDS.contains(agent)
        };
        online(family)
            .filter(move |&agent| agent != "xqc" && (agent != "crossq" || family == Family::Continuous))
            .filter(suits)
            .flat_map(move |agent| faults(family, agent, probe, false))
    });
    assert_eq!(all.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn every_atari_preset_learns_the_probes() {
    assert_learns(Family::Atari, Probe::all_discrete());
}

#[test]
fn every_classic_control_preset_learns_the_probes() {
    assert_learns(Family::ClassicControl, Probe::all_discrete());
}

#[test]
fn every_continuous_preset_learns_the_probes() {
    assert_learns(Family::Continuous, Probe::all_continuous());
}

#[test]
fn every_robotics_preset_learns_the_probes() {
    assert_learns(Family::Robotics, Probe::all_continuous());
}

#[test]
fn every_pixels_preset_learns_the_probes() {
    assert_learns(Family::Pixels, Probe::all_discrete().chain(Probe::all_continuous()));
}

#[test]
fn every_preset_with_batch_norm_learns_the_probes_among_noise() {
    let families = Family::ALL.iter().copied().filter(|&family| family != Family::Atari);
    let all = families.flat_map(|family| ["crossq", "xqc"].map(|agent| (family, agent))).flat_map(|(family, agent)| {
        let probes = Probe::all_discrete().chain(Probe::all_continuous());
        let suits = move |probe: &Probe| {
            probe.environment().unwrap().action_space().is_continuous() == acts_continuously(family, agent)
        };
        probes.filter(suits).flat_map(move |probe| faults(family, agent, probe, true))
    });
    assert_eq!(all.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn every_atari_preset_scaled_down_learns_catch_and_exports() {
    let catch = environments::named("Catch").unwrap();
    let small = ["resize=0", "frame_stack=2", "convolutions=[[8, 3, 3], [16, 3, 1]]", "hidden_layers=[64]"];
    let (mut failures, mut exports) = (Vec::new(), Exports::default());
    for agent in online(Family::Atari) {
        let (steps, fast): (u64, &[&str]) = match agent {
            "a2c" => (100_000, &["learning_rate=1e-2"]),
            "ppo" => (40_000, &["learning_rate=2e-3", "n_steps=16", "minibatch_size=64"]),
            "ppo_lstm" => (40_000, &["learning_rate=2e-3", "n_steps=16", "minibatch_size=64", "recurrent_width=32"]),
            "pqn" => {
                (80_000, &["learning_rate=1e-3", "n_steps=16", "minibatch_size=64", "exploration=linear(1, 0.05, 30%)"])
            }
            "vpg" => (100_000, &["learning_rate=3e-3", "n_steps=64"]),
            "vac" => (150_000, &["learning_rate=2e-3", "entropy_coefficient=0.03"]),
            "vqn" | "vsarsa" => (150_000, &["learning_rate=2e-3", "exploration=linear(1, 0.05, 60%)"]),
            "trpo" => (40_000, &["learning_rate=1e-3", "max_kl=0.01"]),
            _ => (20_000, &["learning_rate=1e-3", "replay_start_size=2000", "target_period_updates=100"]),
        };
        let support = ["atoms=11", "value_min=-1", "value_max=1"];
        let builder = Family::Atari.preset(agent).unwrap().threads(1).steps(steps);
        let mut experiment = silent(with_any(builder, &[&small, fast, &support].concat()), &catch);
        experiment.train(steps).unwrap();
        // Random play scores −0.75, and perfect play 1.
        let score = experiment.test(200).unwrap().mean();
        failures.extend((score < 0.9).then(|| format!("{agent} scores {score}")));
        assert!(exports.add(agent, experiment.preset(), &catch));
    }
    assert_eq!(failures.join("\n"), "");
    exports.assert_all_agree();
}
