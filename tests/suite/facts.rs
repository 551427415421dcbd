//! Sets, picks, privileged parts and limits: each is learned to its known answer, resumes, exports, and refuses what does not fit.

mod limits;
mod privileged;
mod sets;

use autodidact::checkpoint::Snapshot;
use autodidact::environments::probes::Fact;
use autodidact::environments::{self, VectorEnvironment};
use autodidact::presets::{self, AnyAlgorithm, PresetBuilder};
use autodidact::{Device, Preset};

use crate::any_task::{score, trained};
use crate::exports::Exports;
use crate::support::{model_bytes, quick, sample_states, silent};

fn stating(fact: Fact, agent: &str) -> PresetBuilder<AnyAlgorithm> {
    presets::named(agent, &fact.environment().unwrap()).unwrap().set(fact.setting()).threads(1)
}

fn trained_on(fact: Fact, agent: &str, steps: u64, changes: &[&str]) -> Preset {
    trained(agent, &fact.environment().unwrap(), steps, &[&[fact.setting()], changes].concat())
}

fn refusal<H>(builder: PresetBuilder<H>) -> String {
    builder.build().unwrap_err().to_string()
}

/// Each agent must come within 0.05 of the best return, and its `Policy` and ONNX file must act as it does.
fn assert_solved(fact: Fact, runs: &[(&str, u64, &[&str])]) {
    let (environment, mut exports, mut short) = (fact.environment().unwrap(), Exports::default(), Vec::new());
    environments::check(&environment).unwrap();
    for &(agent, steps, changes) in runs {
        let preset = trained_on(fact, agent, steps, changes);
        let (score, name) = (score(&preset, &environment), format!("{agent} {changes:?} on {fact:?}"));
        short.extend((score < 0.95).then(|| format!("{name} scores {score}")));
        assert!(exports.add_with(&name, &preset, &environment, random_steps(fact)), "{name} always does the same");
    }
    assert_eq!(short.join("\n"), "");
    exports.assert_all_agree();
}

/// The first member is always there to pick.
fn random_steps(fact: Fact) -> Vec<environments::Transition> {
    let mut instance = fact.environment().unwrap().make().unwrap();
    let action = if fact == Fact::CompoundPick { environments::Action::compound([0, 0], []) } else { 0.into() };
    let step = |seed| {
        environments::Transition::new(instance.reset(seed).unwrap(), action.clone(), instance.step(&action).unwrap())
    };
    (0..500).map(step).collect()
}

fn runs() -> impl Iterator<Item = (Fact, String, PresetBuilder<AnyAlgorithm>)> {
    let agents = [("ppo", "none"), ("ppo", "gru"), ("xqc", "none"), ("sac", "gru"), ("rainbow", "gru")];
    let pairs = Fact::ALL.iter().flat_map(move |&fact| agents.map(|agent| (fact, agent)));
    pairs.filter(|&(fact, (agent, _))| (fact, agent) != (Fact::Limit, "rainbow")).map(|(fact, (agent, cell))| {
        (
            fact,
            format!("{agent} with {cell} on {fact:?}"),
            quick(stating(fact, agent)).set(&format!("recurrent={cell}")),
        )
    })
}

#[test]
fn each_resumes_to_the_same_bits() {
    for (fact, name, builder) in runs() {
        let train = |interrupt_at| {
            let fresh = || builder.clone().build().unwrap();
            let (mut preset, mut envs) = (fresh(), VectorEnvironment::new(&fact.environment().unwrap(), 2, 0).unwrap());
            for step in 0..if fact == Fact::Limit { 270 } else { 50 } {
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
        assert!(train(Some(if fact == Fact::Limit { 137 } else { 37 })) == train(None), "{name}");
    }
}

#[test]
fn each_trains_and_loads_alike_on_every_back_end_and_on_two_threads() {
    let others = [(Device::Cpu, 2), (Device::TorchCpu, 1)].into_iter().filter(|(device, _)| device.resolve().is_ok());
    for (fact, name, builder) in runs().filter(|(_, name, _)| !name.starts_with("rainbow") && !name.starts_with("xqc"))
    {
        let (environment, file) = (fact.environment().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let states = sample_states(
            &Fact::environment(if fact.setting().starts_with("picks") { Fact::Set } else { fact }).unwrap(),
            40,
        );
        let states = Vec::from_iter(states.into_iter().filter(|state| state.observation.to_vec().get(4) != Some(&0.0)));
        let outputs = |(device, threads)| {
            let mut experiment = silent(builder.clone().device(device).threads(threads), &environment);
            assert!(experiment.train(48).unwrap().updates > 0, "{name}");
            experiment.preset().save(&file).unwrap();
            Preset::load_on(&file, device).unwrap().test_agent().unwrap().outputs(&states).unwrap()
        };
        let ours = outputs((Device::Cpu, 1));
        for theirs in others.clone().map(outputs) {
            assert!(
                approx::abs_diff_eq!(ours.as_slice().unwrap(), theirs.as_slice().unwrap(), epsilon = 5e-3),
                "{name}"
            );
        }
    }
}

#[test]
fn a_fact_about_a_part_that_does_not_exist_names_it() {
    for key in ["sets", "picks", "privileged"] {
        let error = refusal(stating(Fact::Set, "ppo").set(&format!("{key}=thigns")));
        assert!(
            error.contains(&format!("`{key}` names `thigns`")) && error.contains("did you mean `things`"),
            "{error}"
        );
    }
}

#[test]
fn names_may_be_written_in_any_usual_way() {
    let model = |setting: &str| {
        let mut experiment =
            silent(quick(stating(Fact::CompoundPick, "ppo")).set(setting), &Fact::CompoundPick.environment().unwrap());
        experiment.train(48).unwrap();
        experiment.into_preset().agent_mut().acting_network().unwrap().parameters().unwrap()
    };
    for setting in
        ["picks=Things", "picks=[things]", "picks=['things']", "picks={thing='things'}", "picks= thing:things"]
    {
        assert!(model(setting) == model("picks=things"), "{setting}");
    }
}
