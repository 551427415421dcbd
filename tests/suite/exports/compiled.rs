//! A policy in C and under `autodidact-runtime`: what each refuses, and the names that go into C.

use std::path::Path;
use std::process::Command;

use autodidact::environments::{self, Action, EnvironmentFactory, Observation, Space, Transition};
use autodidact::presets;
use autodidact_runtime::{Policy, Values};
use serde_json::json;

use crate::support::Python;

fn values(observation: &Observation) -> Values<'_> {
    observation.as_floats().map_or_else(|| observation.as_bytes().unwrap().into(), Values::from)
}

/// The actions of a compiled policy, which must allocate nothing.
pub fn actions(file: &Path, environment: &EnvironmentFactory, steps: &[Transition]) -> Vec<Action> {
    let (mut policy, space) = (Policy::load(file).unwrap(), environment.observation_space());
    let names = Vec::from_iter(policy.parts().map(|(name, _)| name.to_owned()));
    let act = |Transition { state, .. }: &Transition| {
        // A sole input is the whole observation, even where one of its parts is also called `observation`.
        let part = |name: &String| match &names[..] {
            [only] if only == "observation" => state.observation.clone(),
            _ => space.observation_part(&state.observation, name).unwrap(),
        };
        let observations = Vec::from_iter(names.iter().map(part));
        let parts = Vec::from_iter(names.iter().map(String::as_str).zip(observations.iter().map(values)));
        if state.first {
            policy.reset();
        }
        let (mut twin, legal) = (policy.clone(), state.legal_actions.as_deref());
        assert_eq!(allocation_counter::measure(|| _ = twin.act_on_parts(&parts, legal).unwrap()).count_total, 0);
        let flat = Vec::from_iter(observations.iter().map_while(Observation::as_floats).flatten().copied());
        let (is_flat, mut twin) = (flat.len() == policy.parts().map(|(_, size)| size).sum::<usize>(), policy.clone());
        let action = policy.act_on_parts(&parts, legal).unwrap();
        assert!(!is_flat || legal.is_some() || twin.act(&flat).unwrap() == action);
        Action::compound(action.choices().iter().map(|&choice| choice as usize), action.axes().iter().copied())
    };
    steps.iter().map(act).collect()
}

#[test]
fn a_refused_input_leaves_the_episode_as_it_was() {
    let (folder, cartpole) = (tempfile::tempdir().unwrap(), environments::named("CartPole-v1").unwrap());
    let builder = presets::named("dqn", &cartpole).unwrap().set("normalize_observations=false").set("layer_norm=false");
    let mut preset = builder.set("frame_stack=3").build().unwrap();
    // With larger weights, the largest observation overflows.
    let network = preset.agent_mut().acting_network().unwrap();
    network.set_parameters(&Vec::from_iter(network.parameters().unwrap().iter().map(|weight| 10.0 * weight))).unwrap();
    let mut exported = preset.policy().unwrap();
    let [bin, c] = ["policy.bin", "policy.c"].map(|name| folder.path().join(name));
    exported.save_compiled(&bin).and_then(|()| exported.save_c(&c)).unwrap();
    let (mut policy, mut random) = (Policy::load(&bin).unwrap(), autodidact::random::Random::new(0));
    let (mut steps, mut expected) = (Vec::new(), Vec::new());
    let message = |result: Result<&_, autodidact_runtime::Error>| result.unwrap_err().to_string();
    for _ in 0..30 {
        let observation = [0; 4].map(|_| 3.0 * random.normal());
        assert_eq!(message(policy.act(&[0.0; 3])), "`observation` is 3 floats, and the policy takes 4 floats");
        assert_eq!(message(policy.act(&[0_u8; 4])), "`observation` is 4 bytes, and the policy takes 4 floats");
        assert_eq!(message(policy.act(&[f32::NAN; 4])), "a value of the observation is NaN or infinite");
        assert_eq!(message(policy.act_among(&[9.0; 4], &[false; 2])), "no action is legal");
        assert_eq!(message(policy.act_among(&[9.0; 4], &[true])), "the mask has 1 flags, and the policy takes 2");
        assert!(message(policy.act(&[f32::MAX; 4])).contains("overflows"));
        let action = exported.act(&observation).unwrap().discrete().unwrap();
        assert_eq!(policy.act(&observation).unwrap().choices(), [action as i64]);
        let (large, none) = ([f32::MAX; 4], json!({"observation": [9, 9, 9, 9], "action_mask": [false, false]}));
        steps.extend([json!({"observation": [1e300, 0, 0, 0]}), none, json!({"observation": large})]);
        steps.push(json!({"observation": observation}));
        expected.extend([json!(1), json!(3), json!(4), json!({"choices": [action], "axes": []})]);
    }
    assert!(
        expected.contains(&json!({"choices": [0], "axes": []}))
            && expected.contains(&json!({"choices": [1], "axes": []}))
    );
    let Some(python) = Python::with(&["numpy"]) else { return };
    assert_eq!(python.run("c_policy.py", &json!([[c, [steps]]])), json!([expected]));
}

#[test]
fn a_damaged_compiled_policy_is_an_error() {
    let (folder, pendulum) = (tempfile::tempdir().unwrap(), environments::named("Pendulum-v1").unwrap());
    let policy = presets::named("sac", &pendulum).unwrap().set("hidden_layers=[3]").build().unwrap().policy().unwrap();
    policy.save_compiled(folder.path().join("policy.bin")).unwrap();
    let bytes = std::fs::read(folder.path().join("policy.bin")).unwrap();
    for place in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[place] ^= 0x84;
        assert!(Policy::from_bytes(&changed).is_err() && Policy::from_bytes(&bytes[..place]).is_err());
    }
    assert!(Policy::from_bytes(&policy.to_bytes().unwrap()).unwrap_err().to_string().contains("--out policy.bin"));
}

#[test]
fn any_names_give_valid_c_and_no_other_file_is_replaced() {
    let names = ["a b", "a-b", "int", "*/ evil(); /*", "??/", "é\n#error", "action_mask", "1"];
    let parts = names.map(|name| (name, Space::vector(1))).into_iter().chain([("view", Space::bytes(&[2]))]);
    let task =
        EnvironmentFactory::from_spaces("x */\n#error \\", Space::dictionary(parts), Space::discrete(2)).unwrap();
    let (folder, policy) =
        (tempfile::tempdir().unwrap(), presets::named("ppo", &task).unwrap().build().unwrap().policy().unwrap());
    for name in ["2 fast.c", "2 fast.c", "math.c"] {
        policy.save_c(folder.path().join(name)).unwrap();
    }
    std::fs::write(folder.path().join("main.h"), "int mine;").unwrap();
    let refusal = policy.save_c(folder.path().join("main.c")).unwrap_err().to_string();
    assert!(refusal.contains("main.h is not an exported policy") && !folder.path().join("main.c").exists());

    let both = "#include \"2 fast.h\"\n#include \"math.h\"\nint main() { static policy_2_fast_state one; static math_state other;\n\
                policy_2_fast_reset(&one); math_input input = {}; math_action action;\n\
                return math_act(&other, &input, &action) != MATH_MISSING_INPUT; }";
    std::fs::write(folder.path().join("both.cpp"), both).unwrap();
    let script = "gcc -std=c99 -Wall -Wextra -Werror -c *.c && g++ -Wall -Wextra -Werror both.cpp *.o && ./a.out";
    if Command::new("g++").arg("--version").output().is_err() {
        return crate::support::skip("it needs gcc and g++");
    }
    assert!(Command::new("sh").args(["-c", script]).current_dir(folder.path()).status().unwrap().success());
}

#[test]
fn a_stored_compiled_policy_acts_as_the_policy_that_it_was_made_from() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for (name, task) in
        [("a2c-gru", "probe/Recall"), ("ppo-masked-mixed-actions", "probe/Mixed"), ("tqc", "Pendulum-v1")]
    {
        let mut policy =
            autodidact::Policy::load(fixtures.join(format!("version-1/{name}/policy.safetensors"))).unwrap();
        let task = environments::named(task).unwrap();
        let steps = &super::play(&task)[..100];
        let expected = Vec::from_iter(steps.iter().map(|step| policy.act_on(&step.state).unwrap().clone()));
        super::assert_close(
            name,
            &actions(&fixtures.join(format!("version-1-compiled/{name}.bin")), &task, steps),
            &expected,
        );
    }
}
