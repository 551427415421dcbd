//! An exported `Policy`, its ONNX file under onnxruntime, its C and its compiled form act as the trained agent does.

mod compiled;
mod searching;

use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::wrappers::MapObservations;
use autodidact::environments::{self, Action, EnvironmentFactory, Observation, Space, Transition, VectorEnvironment};
use autodidact::experiments::DatasetWriter;
use autodidact::policies::TestAgent;
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder, classic_control};
use autodidact::{Device, ErrorKind, Policy, Preset};
use tempfile::TempDir;

use crate::every_preset::presets;
use crate::support::{Python, quick, silent, with_any};

/// A thousand steps of random play. Every tenth observation of floats is fifty times too large, so that things saturate.
fn play(environment: &EnvironmentFactory) -> Vec<Transition> {
    let (mut environments, mut agent) =
        (VectorEnvironment::new(environment, 1, 7).unwrap(), TestAgent::random(environment).unwrap());
    let mut steps: Vec<_> =
        (0..1000).map(|_| environments.step(agent.act(environments.states()).unwrap()).unwrap()[0].clone()).collect();
    let large = steps.iter_mut().step_by(10).flat_map(|step| step.state.observation.as_floats_mut()).flatten();
    large.for_each(|value| *value *= 50.0);
    steps
}

const TOLERANCE: f32 = 1e-4;

pub fn assert_close(name: &str, found: &[Action], expected: &[Action]) {
    assert_within(TOLERANCE, name, found, expected);
}

fn assert_within(epsilon: f32, name: &str, found: &[Action], expected: &[Action]) {
    let is_close = |(found, expected): &(&Action, &Action)| {
        found.choices() == expected.choices() && approx::abs_diff_eq!(found.axes(), expected.axes(), epsilon = epsilon)
    };
    let wrong: Vec<_> = found.iter().zip(expected).filter(|pair| !is_close(pair)).collect();
    assert!(
        found.len() == expected.len() && wrong.is_empty(),
        "{name}: {} differ, as {:?}",
        wrong.len(),
        wrong.first()
    );
}

/// Holds each preset's `Policy` and its compiled form against it at once, and gathers the ONNX and C files for one run of Python.
pub struct Exports {
    /// Each has its name, its folder, the agent's actions, and the number of those that its C is held to.
    files: Vec<(String, TempDir, Vec<Action>, usize)>,
    tolerance: f32,
}

impl Default for Exports {
    fn default() -> Self {
        Self::in_units_of(1.0)
    }
}

impl Exports {
    /// `unit` is what 1 of the agent's own actions is in the task's.
    pub fn in_units_of(unit: f32) -> Self {
        Self { files: Vec::new(), tolerance: TOLERANCE * unit }
    }

    /// Gives whether the greedy action varies, without which agreement shows little.
    pub fn add(&mut self, name: &str, preset: &Preset, environment: &EnvironmentFactory) -> bool {
        self.add_with(name, preset, environment, play(environment))
    }

    /// As `add`, on these steps.
    pub fn add_with(
        &mut self,
        name: &str,
        preset: &Preset,
        environment: &EnvironmentFactory,
        steps: Vec<Transition>,
    ) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let (policy, expected) = checked_policy(name, preset, &steps, self.tolerance);
        assert_eq!(policy.needs_mask(), steps.iter().any(|step| step.state.legal_actions.is_some()), "{name}");
        policy.save_onnx(folder.path().join("policy.onnx")).unwrap();
        policy.save_compiled(folder.path().join("policy.bin")).unwrap();
        // Under the sanitiser a network for Atari takes seconds to compile, and a tenth of a second to act.
        let bytes = folder.path().join("policy.bin").metadata().unwrap().len();
        let count = steps.len().min(if bytes > 1_000_000 {
            20
        } else if bytes > 100_000 {
            200
        } else {
            1000
        });
        let found = compiled::actions(&folder.path().join("policy.bin"), environment, &steps[..count]);
        assert_within(self.tolerance, &format!("the compiled {name}"), &found, &expected[..count]);
        let count = if bytes > 1_000_000 && self.files.iter().any(|file| file.3 == count) { 0 } else { count };
        if count > 0 {
            policy.save_c(folder.path().join("policy.c")).unwrap();
        }
        let mut writer = DatasetWriter::create(folder.path().join("dataset"), environment).unwrap();
        steps.chunks(1).try_for_each(|step| writer.add(step)).and_then(|()| writer.finish()).unwrap();
        let varies = expected.iter().any(|action| *action != expected[0]);
        self.files.push((name.to_owned(), folder, expected, count));
        varies
    }

    pub fn assert_all_agree(self) {
        let Some(python) = Python::with(&["onnx", "onnxruntime", "safetensors"]) else { return };
        let jobs = self.files.iter().map(|(_, folder, _, count)| serde_json::json!([folder.path(), count])).collect();
        let found: Vec<[Vec<Action>; 2]> = serde_json::from_value(python.run("exported_actions.py", &jobs)).unwrap();
        assert_eq!(found.len(), self.files.len());
        for ((name, _, expected, count), [of_onnx, of_c]) in self.files.iter().zip(found) {
            assert_within(self.tolerance, &format!("ONNX of {name}"), &of_onnx, expected);
            assert_within(self.tolerance, &format!("C of {name}"), &of_c, &expected[..*count]);
        }
    }
}

/// The preset's policy after a trip through its file, and the greedy actions. It must take those, and allocate nothing.
fn checked_policy(name: &str, preset: &Preset, steps: &[Transition], tolerance: f32) -> (Policy, Vec<Action>) {
    let mut agent = preset.test_agent().unwrap();
    agent.set_sampling(false).and_then(|()| agent.set_epsilon(0.0)).unwrap();
    let expected: Vec<Action> = steps.iter().map(|step| agent.act_one(&step.state).unwrap()).collect();
    let loaded = Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
    let (mut counting, mut policy) = (loaded.clone(), loaded.clone());
    let counted =
        allocation_counter::measure(|| steps.iter().for_each(|step| assert!(counting.act_on(&step.state).is_ok())));
    let found = Vec::from_iter(steps.iter().map(|step| policy.act_on(&step.state).unwrap().clone()));
    assert_eq!(counted.count_total, 0, "{name} allocates");
    assert_within(tolerance, name, &found, &expected);
    (loaded, expected)
}

fn trained(builder: PresetBuilder<AnyAlgorithm>, environment: &EnvironmentFactory, steps: u64) -> Preset {
    let mut experiment = silent(builder.threads(1), environment);
    assert!(experiment.train(steps).unwrap().updates > 0);
    experiment.into_preset()
}

#[test]
fn every_vector_preset_exports_with_and_without_normalisation() {
    let mut exports = Exports::default();
    for (name, builder, environment) in presets().filter(|(name, ..)| !name.starts_with("atari")) {
        let plain = with_any(
            builder,
            &[
                "n_envs=4",
                "n_steps=32",
                "whole_episodes=false",
                "replay_start_size=1000",
                "normalize_observations=false",
                "offline=false",
            ],
        );
        let normalizing = with_any(plain.clone(), &["normalize_observations=true", "frame_stack=2"]);
        let varies =
            [plain, normalizing].map(|builder| exports.add(&name, &trained(builder, &environment, 1500), &environment));
        assert!(varies.contains(&true), "{name} always does the same");
    }
    exports.assert_all_agree();
}

/// `learning` holds them all to this too, scaled down and trained to a score.
#[test]
fn every_atari_preset_exports_at_its_full_size() {
    let mut exports = Exports::default();
    for (name, builder, environment) in presets().filter(|(name, ..)| name.starts_with("atari")) {
        exports.add(&name, &trained(quick(builder), &environment, 48), &environment);
    }
    exports.assert_all_agree();
}

/// Pendulum's actions, with noise in colour to look at.
fn noisy_images(space: Space) -> EnvironmentFactory {
    let wrap = move |inner| {
        let shape = space.shape().to_vec();
        let is_bytes = space == Space::bytes(&shape);
        let noise = MapObservations::new(inner, move |_, random| {
            let bytes = (0..shape.iter().product()).map(|_| random.below(256) as u8);
            match is_bytes {
                true => Observation::from_bytes(&shape, bytes.collect()),
                false => Observation::from_floats(&shape, bytes.map(|byte| 1000.0 + f32::from(byte) / 64.0).collect()),
            }
        });
        Ok(noise.with_space(space.clone()))
    };
    environments::named("Pendulum-v1").unwrap().wrap(wrap).unwrap()
}

#[test]
fn so_do_colour_images_shared_layers_and_far_off_means() {
    let (bytes, floats) =
        (noisy_images(Space::bytes(&[3, 25, 14])), noisy_images(Space::floats(&[3, 10, 10], 0.0, 2000.0)));
    let pictures =
        ["grey=true", "resize=10", "frame_stack=3", "convolutions=[[4, 3, 2], [5, 2, 1]]", "layer_norm=true"];
    let mut exports = Exports::default();
    for (agent, environment, settings) in [
        ("sac", &bytes, &pictures[..]),
        ("ppo", &bytes, &pictures[1..]),
        ("td3", &bytes, &[]),
        ("sac", &floats, &["normalize_observations=true", "frame_stack=2", "convolutions=[[4, 3, 2]]"]),
        ("sac", &environments::named("LunarLanderContinuous-v3").unwrap(), &[]),
        ("td3", &environments::named("LunarLanderContinuous-v3").unwrap(), &["simba=true"]),
    ] {
        let builder = with_any(
            presets::named(agent, environment).unwrap(),
            &["shared_layers=true", "normalize_observations=false"],
        );
        let preset = trained(quick(with_any(builder, settings)), environment, 100);
        assert!(exports.add(&format!("{agent} with {settings:?}"), &preset, environment));
    }
    exports.assert_all_agree();
}

#[test]
fn a_policy_keeps_masks_and_the_episodes_memory_which_onnx_refuses() {
    let masked =
        Probe::all_discrete().find(|probe| probe.kind() == Kind::IllegalAction).unwrap().environment().unwrap();
    checked_policy("masks", &trained(quick(classic_control::dqn().erase()), &masked, 100), &play(&masked), TOLERANCE);

    let pendulum = environments::named("Pendulum-v1").unwrap();
    let builder = with_any(
        presets::named("td3", &pendulum).unwrap(),
        &["frame_difference=true", "time_feature=true", "frame_stack=2"],
    );
    let (policy, _) =
        checked_policy("differences", &trained(quick(builder), &pendulum, 100), &play(&pendulum), TOLERANCE);
    let folder = tempfile::tempdir().unwrap();
    assert!(
        policy.save_onnx(folder.path().join("policy.onnx")).unwrap_err().to_string().contains("`frame_difference`")
    );
}

#[test]
fn threads_share_a_policy_and_each_has_its_own_episode() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    let (preset, steps) =
        (presets::named("sac", &pendulum).unwrap().set("frame_stack=4").build().unwrap(), play(&pendulum));
    let (shared, expected) = checked_policy("stacked", &preset, &steps, TOLERANCE);
    let replay = |episode: &[Transition]| {
        let mut own = shared.clone();
        own.act(&[9.0, 9.0, 9.0]).unwrap();
        own.reset();
        Vec::from_iter(episode.iter().map(|step| own.act(&step.state.observation).unwrap().clone()))
    };
    let found = std::thread::scope(|scope| {
        let threads = Vec::from_iter(steps.chunks(200).map(|episode| scope.spawn(|| replay(episode))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    assert_close("threads", &found, &expected);
    let mut again = shared.test_agent(Device::Cpu).unwrap();
    assert_close(
        "its test agent",
        &Vec::from_iter(steps.iter().map(|step| again.act_one(&step.state).unwrap())),
        &expected,
    );
}

#[test]
fn bad_input_is_an_error_and_a_file_holds_the_actor_alone() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let preset =
        classic_control::ppo().env(&cartpole).set("hidden_layers=[8]").set("shared_layers=true").build().unwrap();
    let mut policy = preset.policy().unwrap();
    let message = |result: autodidact::Result<&Action>| result.unwrap_err().to_string();
    assert_eq!(message(policy.act(&[0.0; 3])), "the observation is f32 (3), but the observation space is f32 (4)");
    assert_eq!(message(policy.act(&[0_u8; 16])), "the observation is u8 (16), but the observation space is f32 (4)");
    assert_eq!(message(policy.act(&[0.0, 0.0, f32::NAN, 0.0])), "value 2 of the observation is NaN");
    assert_eq!(policy.act(&[f32::INFINITY; 4]).unwrap_err().kind(), ErrorKind::NonFinite);
    assert_eq!(message(policy.act_among(&[0.0; 4], &[false, false])), "no action is legal");
    assert_eq!(message(policy.act_among(&[0.0; 4], &[true])), "1 flags of legal actions do not fit discrete (2)");
    for choice in 0..2 {
        assert_eq!(policy.act_among(&vec![0.1; 4], &[choice == 0, choice == 1]).unwrap(), &Action::Discrete(choice));
    }

    let (file, folder) = (policy.to_bytes().unwrap(), tempfile::tempdir().unwrap());
    let header = String::from_utf8_lossy(&file);
    assert!(header.contains("network.head0.0.weight") && !header.contains("head1"), "the critic's head is in {header}");
    let [model, exported] = ["model", "policy"].map(|name| folder.path().join(name));
    preset.save(&model).and_then(|()| policy.save(&exported)).unwrap();
    for refusal in [policy.save(&model), policy.save_onnx(&model)] {
        assert!(refusal.unwrap_err().to_string().contains("holds a model, which would be lost"));
    }
    let refusal = Policy::load(model).unwrap_err().to_string();
    assert!(refusal.contains("it is a model, not a policy") && refusal.contains("`Preset::policy`"), "{refusal}");
    assert!(Preset::load(exported).unwrap_err().to_string().ends_with("it is a policy, not a model"));
}
