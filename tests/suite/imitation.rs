//! Datasets, and what is learned from them.

use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::{self, Action, EnvironmentFactory, State, Transition, VectorEnvironment};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation, evaluate};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, Family, classic_control};
use autodidact::{Experiment, Preset};
use tempfile::TempDir;

use crate::support::with_any;

/// The episodes of three parallel environments, in the order of their ends, and then those that were cut short.
pub fn record(
    environment: &EnvironmentFactory,
    steps: usize,
    mut act: impl FnMut(&State) -> Action,
) -> (TempDir, Vec<Vec<Transition>>) {
    let (folder, mut environments) = (tempfile::tempdir().unwrap(), VectorEnvironment::new(environment, 3, 0).unwrap());
    let mut writer = DatasetWriter::create(&folder, environment).unwrap();
    let (mut episodes, mut under_way) = (Vec::new(), vec![Vec::new(); 3]);
    for _ in 0..steps / 3 {
        let transitions = environments.step(Vec::from_iter(environments.states().iter().map(&mut act))).unwrap();
        writer.add(transitions).unwrap();
        for (step, own) in transitions.iter().zip(&mut under_way) {
            own.push(step.clone());
            episodes.extend(step.next.done.then(|| std::mem::take(own)));
        }
    }
    under_way.iter_mut().flat_map(|own| own.last_mut()).for_each(|last| last.next.done = true);
    episodes.extend(under_way.into_iter().filter(|own| !own.is_empty()));
    assert_eq!(writer.finish().unwrap(), episodes.len() as u64);
    (folder, episodes)
}

#[test]
fn a_dataset_gives_back_every_transition() {
    let masked =
        Probe::all_discrete().find(|probe| probe.kind() == Kind::IllegalAction).unwrap().environment().unwrap();
    let named = ["CartPole-v1", "Pendulum-v1", "Catch"].map(|name| environments::named(name).unwrap());
    for environment in named.iter().chain([&masked]) {
        let mut agent = TestAgent::random(environment).unwrap();
        let (folder, episodes) = record(environment, 700, |state| agent.act_one(state).unwrap());
        let dataset = Dataset::load(&folder).unwrap();
        assert_eq!((dataset.steps(), dataset.episodes().len()), (699, episodes.len()));
        let facts = |Transition { state, action, next, .. }: Transition| {
            let legal = state.legal_actions.filter(|flags| flags.contains(&false));
            (state.observation, state.first, legal, action, next.observation, next.reward, next.done, next.mask)
        };
        for (index, episode) in episodes.into_iter().enumerate() {
            assert!(dataset.transitions(index).map(facts).eq(episode.into_iter().map(facts)), "{environment:?}");
        }
        assert!(DatasetWriter::create(&folder, environment).unwrap_err().to_string().contains("is not empty"));
    }
}

fn score(preset: &Preset, environment: &EnvironmentFactory) -> f64 {
    let mut agent = preset.test_agent().unwrap();
    agent.set_sampling(false).unwrap();
    evaluate(&agent, environment, 20, 0, 1).unwrap().mean()
}

#[test]
fn every_discrete_preset_clones_a_rule_that_balances_the_pole() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let rule = |state: &State| {
        let push: f32 =
            state.observation.to_vec().iter().zip([0.1, 0.5, 10.0, 2.0]).map(|(value, gain)| value * gain).sum();
        usize::from(push > 0.0).into()
    };
    let dataset = Dataset::load(record(&cartpole, 6000, rule).0).unwrap();
    for agent in Family::ClassicControl.agents().filter(|&agent| agent != "ppo_lstm") {
        let mut preset = presets::named(agent, &dataset.environment()).unwrap().build().unwrap();
        let result = Imitation::new().epochs(20).quiet().run(&mut preset, &dataset).unwrap();
        assert_eq!((result.training_episodes, result.validation_episodes), (11, 1));
        assert!(result.validation_accuracy > Some(0.9) && score(&preset, &cartpole) >= 475.0, "{agent}: {result}");
    }
}

#[test]
fn every_continuous_preset_clones_actions_in_the_environments_units() {
    let pendulum = environments::named("Pendulum-v1").unwrap();
    let rule = |state: &State| Action::from([0.5 + 1.2 * state.observation.to_vec()[1]]);
    let (folder, episodes) = record(&pendulum, 4200, rule);
    let dataset = Dataset::load(folder).unwrap();
    for agent in Family::Continuous.agents().filter(|&agent| agent != "ppo_lstm") {
        let mut preset = presets::named(agent, &pendulum).unwrap().build().unwrap();
        Imitation::new().epochs(20).quiet().run(&mut preset, &dataset).unwrap();
        let mut policy = preset.policy().unwrap();
        let miss = |step: &Transition| {
            (policy.act_on(&step.state).unwrap().continuous().unwrap()[0] - step.action.continuous().unwrap()[0]).abs()
        };
        let mean_miss = episodes.iter().flatten().map(miss).sum::<f32>() / 4200.0;
        assert!(mean_miss < 0.05, "{agent} misses by {mean_miss}");
    }
}

#[test]
fn pixels_are_cloned_through_the_presets_stack() {
    let catch = environments::named("Catch").unwrap();
    let rule = |state: &State| {
        let lit = Vec::from_iter(
            state.observation.to_vec().iter().enumerate().filter(|(_, level)| **level > 0.0).map(|(at, _)| at % 24 / 3),
        );
        ((lit[0] as i32 - lit[lit.len() - 1] as i32).signum() + 1).unsigned_abs() as usize
    };
    let dataset = Dataset::load(record(&catch, 1500, |state| rule(state).into()).0).unwrap();
    let small = ["resize=0", "convolutions=[[8, 3, 3]]", "hidden_layers=[32]"];
    let mut preset =
        with_any(presets::Family::Atari.preset("ppo").unwrap().env(&catch), &small).threads(1).build().unwrap();
    Imitation::new().epochs(30).quiet().run(&mut preset, &dataset).unwrap();
    assert_eq!(score(&preset, &catch), 1.0);
}

#[test]
fn it_stops_early_on_noise_and_its_clone_is_a_run_of_its_own() {
    let cartpole = environments::named("CartPole-v1").unwrap();
    let mut agent = TestAgent::random(&cartpole).unwrap();
    let dataset = Dataset::load(record(&cartpole, 900, |state| agent.act_one(state).unwrap()).0).unwrap();
    let fresh = || classic_control::ppo().env(&cartpole).build().unwrap();
    let (mut stopped, mut cut) = (fresh(), fresh());
    let result = Imitation::new().patience(3).quiet().run(&mut stopped, &dataset).unwrap();
    assert!(result.epochs == result.best_epoch + 3 && (result.validation_loss - 2_f64.ln()).abs() < 0.05, "{result}");
    Imitation::new().epochs(result.best_epoch).quiet().run(&mut cut, &dataset).unwrap();
    assert!(stopped.policy().unwrap().to_bytes().unwrap() == cut.policy().unwrap().to_bytes().unwrap());

    let folder = |preset| Experiment::builder(preset, &cartpole).dry_run().unwrap().run_dir;
    assert_ne!(folder(stopped), folder(fresh()));
}

#[cfg(feature = "cli")]
mod commands {
    use serde_json::{Value, json};

    use crate::shell::Shell;
    use crate::support::Python;

    #[test]
    fn a_clone_of_a_trained_agent_solves_cartpole_and_still_does_after_ppo() {
        let shell = Shell::new();
        shell.output("autodidact train CartPole-v1 dqn --run-dir teacher");
        let recorded = shell.json("autodidact rollout CartPole-v1 --policy teacher --episodes 20 --out recordings");
        assert_eq!(recorded["episodes"], 20);
        let result = shell.json("autodidact imitate recordings ppo --out clone");
        assert_eq!((&result["training_episodes"], &result["validation_episodes"]), (&json!(18), &json!(2)));
        let cloned = shell.json("autodidact eval CartPole-v1 clone");
        let trained = shell.json("autodidact train CartPole-v1 ppo --from clone --steps 20000");
        assert!(
            cloned["mean"].as_f64() >= Some(475.0) && trained["test"]["mean"].as_f64() >= Some(475.0),
            "{cloned} {trained}"
        );

        shell.output("autodidact export clone --out policy.safetensors");
        assert_eq!(shell.json("autodidact eval CartPole-v1 policy.safetensors"), cloned);
        assert!(
            shell
                .error("autodidact export teacher --out teacher/model.safetensors", 2)
                .contains("is part of a run's record")
        );
        assert!(
            shell
                .error("autodidact export clone --out policy.pt", 2)
                .contains("must end in .safetensors, .onnx, .c or .bin")
        );
        assert!(shell.error("autodidact imitate teacher ppo --out other", 2).contains("teacher holds no episodes"));
        assert!(shell.error("autodidact imitate recordings td3 --out other", 2).contains("needs continuous actions"));
    }

    #[test]
    #[cfg(unix)]
    fn an_interrupt_keeps_the_best_epoch() {
        let shell = Shell::new();
        shell.output("autodidact rollout CartPole-v1 --out set");
        let mut command = shell.command("autodidact imitate set ppo --out clone --epochs 1e6 --patience 1e6");
        let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap())).map(Result::unwrap);
        lines.find(|line| line.starts_with("epoch 2")).unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
        assert!(lines.last().unwrap().contains("saved the best epoch") && child.wait().unwrap().code() == Some(130));
        autodidact::Preset::load(shell.path("clone")).unwrap();
    }

    #[test]
    fn numpy_reads_what_the_trace_shows_and_each_step_has_a_png() {
        let shell = Shell::new();
        let trace = shell.output(
            "autodidact rollout CartPole-v1 --steps 60 --out set --png --trace --env-options max_episode_steps=25",
        );
        let states = Vec::from_iter(trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let episodes = Vec::from_iter(states.chunk_by(|_, next| next["first"] == false));
        for (number, episode) in episodes.iter().enumerate() {
            assert_eq!(shell.files(&format!("set/frames/episode-{number:06}")).len(), episode.len() - 1);
        }
        assert!(shell.read("set/frames/episode-000000/000000.png").starts_with(b"\x89PNG"));
        assert_eq!(shell.files("set/frames").len(), episodes.len());

        let Some(python) = Python::with(&["safetensors", "numpy"]) else { return };
        let arrays = python.run("read_dataset.py", &json!(shell.path("set/episodes-000000.safetensors")));
        let pairs = || {
            episodes.iter().flat_map(|episode| {
                episode.windows(2).map(|pair| (pair, std::ptr::eq(&pair[1], &episode[episode.len() - 1])))
            })
        };
        let column = |pick: &dyn Fn(&[Value], bool) -> Value| {
            Value::from_iter(pairs().map(|(pair, is_last)| pick(pair, is_last)))
        };
        for (name, kind, values) in [
            ("observations", "float32", column(&|pair, _| pair[0]["observation"].clone())),
            ("actions", "int64", column(&|pair, _| pair[1]["action"].clone())),
            ("rewards", "float32", column(&|pair, _| pair[1]["reward"].clone())),
            ("terminated", "bool", column(&|pair, _| (pair[1]["mask"] == 0.0).into())),
            ("truncated", "bool", column(&|pair, is_last| (is_last && pair[1]["mask"] == 1.0).into())),
            (
                "final_observations",
                "float32",
                episodes.iter().map(|all| all[all.len() - 1]["observation"].clone()).collect(),
            ),
            ("episode_lengths", "int64", episodes.iter().map(|all| all.len() - 1).collect()),
        ] {
            assert_eq!(arrays[name], json!({ "type": kind, "values": values }), "{name}");
        }
    }
}
