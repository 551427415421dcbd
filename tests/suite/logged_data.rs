//! Agents that start from a dataset, or learn from one alone.

use std::path::Path;

use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::{self, Action, EnvironmentFactory, VectorEnvironment};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation, SavedRun};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, Family, classic_control};
use autodidact::{Experiment, Preset};

use crate::learning::FOR_VECTORS;
use crate::support::{model_bytes, quick, silent, with_any};

pub fn record(folder: &Path, environment: &EnvironmentFactory, steps: usize) {
    let (mut envs, mut agent) =
        (VectorEnvironment::new(environment, 1, 0).unwrap(), TestAgent::random(environment).unwrap());
    let mut writer = DatasetWriter::create(folder, environment).unwrap();
    (0..steps).for_each(|_| writer.add(envs.step(agent.act(envs.states()).unwrap()).unwrap()).unwrap());
    writer.finish().unwrap();
}

/// Its critic of states cannot see which actions are legal, so that probe's values are not asked for.
#[test]
fn from_random_play_alone_iql_learns_the_best_actions_and_the_values_of_the_probes() {
    let discrete = [Family::Atari, Family::Pixels, Family::ClassicControl]
        .map(|family| (family, Vec::from_iter(Probe::all_discrete())));
    let continuous =
        [Family::Continuous, Family::Robotics].map(|family| (family, Vec::from_iter(Probe::all_continuous())));
    let runs = discrete.into_iter().chain(continuous);
    let plain = runs.flat_map(|(family, probes)| probes.into_iter().map(move |probe| (family, probe, false)));
    let prioritized = Probe::all_discrete().map(|probe| (Family::ClassicControl, probe, true));
    for (family, probe, prioritized) in plain.chain(prioritized) {
        let (folder, environment) = (tempfile::tempdir().unwrap(), probe.environment().unwrap());
        record(folder.path(), &environment, 1000);
        let builder = with_any(family.preset("iql").unwrap(), &FOR_VECTORS).dataset(&folder).steps(1500);
        let builder = builder.set(&format!("prioritized={prioritized}"));
        let small = [
            "hidden_layers=[16, 16]",
            "minibatch_size=64",
            "learning_rate=1e-2",
            "polyak_rate=0.2",
            "discount_factor=0.9",
        ];
        let mut experiment = silent(with_any(builder, &small).set("normalize_rewards=false"), &environment);
        let progress = experiment.train(1500).unwrap();
        assert_eq!((progress.updates, progress.episodes), (1500, 0));
        let mut agent = experiment.preset().test_agent().unwrap();
        for case in probe.cases(0.9) {
            let (value, taken) =
                (agent.values(std::slice::from_ref(&case.state)).unwrap()[0], agent.act_one(&case.state).unwrap());
            let is_best = case.best_action.as_ref().is_none_or(|best| match best {
                Action::Continuous(best) => (best[0] - taken.axes()[0]).abs() < 0.15,
                _ => *best == taken,
            });
            let is_valued = probe.kind() == Kind::IllegalAction || (value - case.value).abs() < 0.1;
            assert!(is_best && is_valued, "{family}, {probe:?}: takes {taken}, and values {} at {value}", case.value);
        }
    }
}

/// Three parallel environments do not divide the episodes evenly.
#[test]
fn a_replay_starts_with_every_step_of_the_dataset_as_the_agent_would_have_seen_it() {
    let (folder, cartpole) = (tempfile::tempdir().unwrap(), environments::named("CartPole-v1").unwrap());
    record(folder.path(), &cartpole, 200);
    let dataset = Dataset::load(&folder).unwrap();
    for n_envs in [1, 3] {
        let builder = classic_control::dqn()
            .env(&cartpole)
            .dataset(&folder)
            .set("frame_stack=2")
            .set("normalize_observations=false")
            .set("normalize_rewards=false")
            .set("reward_scale=0.1")
            .set(&format!("n_envs={n_envs}"));
        let (mut preset, envs) = (builder.build().unwrap(), VectorEnvironment::new(&cartpole, n_envs, 0).unwrap());
        preset.agent_mut().act(envs.states()).unwrap();
        let (replay, mut random) = (preset.agent_mut().replay().unwrap(), autodidact::random::Random::new(0));
        let batch = replay.sample(5000, &mut random).unwrap();
        let rows = Vec::from_iter(batch.states.as_floats().unwrap().chunks(8).zip(&batch.actions));
        let mut expected = Vec::new();
        for episode in 0..dataset.episodes().len() {
            let steps = Vec::from_iter(dataset.transitions(episode));
            let stack =
                |step: usize| [step.saturating_sub(1), step].map(|at| steps[at].state.observation.to_vec()).concat();
            expected.extend((0..steps.len()).map(|step| (stack(step), steps[step].action.discrete().unwrap())));
        }
        let is_drawn = |(stack, action): &(Vec<f32>, usize)| rows.contains(&(&stack[..], action));
        assert!(expected.len() == 200 && expected.iter().all(is_drawn));
        assert!(rows.iter().all(|(stack, action)| expected.contains(&(stack.to_vec(), **action))));
        assert!(batch.rewards.iter().all(|reward| (0.099..0.3).contains(reward)));
    }
}

#[test]
fn a_run_from_a_dataset_resumes_to_the_same_bits_without_it_and_is_another_run_than_one_from_other_data() {
    let (folder, pendulum) = (tempfile::tempdir().unwrap(), environments::named("Pendulum-v1").unwrap());
    for agent in ["iql", "sac"] {
        let [data, other, logs] = ["data", "other", "logs"].map(|name| folder.path().join(agent).join(name));
        record(&data, &pendulum, 300);
        record(&other, &pendulum, 301);
        let start = |data: &Path| {
            let builder = presets::named(agent, &pendulum).unwrap().dataset(data).steps(100).set("hidden_layers=[8]");
            Experiment::builder(builder.set("replay_start_size=0").build().unwrap(), &pendulum).logdir(&logs).quiet()
        };
        let mut whole = start(&data).without_files().build().unwrap();
        let run = start(&data).build().map(|experiment| experiment.run_dir().unwrap().to_owned()).unwrap();
        std::fs::rename(&data, data.with_extension("moved")).unwrap();
        assert!(Experiment::resume(&run).unwrap_err().to_string().contains("had not yet read its dataset"));
        std::fs::rename(data.with_extension("moved"), &data).unwrap();
        assert_ne!(start(&other).dry_run().unwrap().run_dir.unwrap(), run);
        whole.train(100).and_then(|_| start(&data).build()?.train(40)).unwrap();
        std::fs::remove_dir_all(&data).unwrap();
        let mut resumed = SavedRun::open(&run).unwrap().steps(100).resume().unwrap().build().unwrap();
        resumed.train(100).unwrap();
        assert!(model_bytes(resumed.preset()) == model_bytes(whole.preset()), "{agent}");
    }
}

#[test]
fn a_dataset_that_does_not_fit_is_refused_with_the_difference() {
    let (folder, cartpole) = (tempfile::tempdir().unwrap(), environments::named("CartPole-v1").unwrap());
    record(folder.path(), &cartpole, 100);
    let refusal = |agent, task, options: &[&str], setting| {
        let environment = environments::named_with(task, options).unwrap();
        let built = presets::named(agent, &environment)
            .unwrap()
            .dataset(&folder)
            .set("replay_start_size=0")
            .set(setting)
            .build();
        built.map(drop).map_err(|error| error.to_string().replace(&folder.path().display().to_string(), "D"))
    };
    let remedy = "record it on this task, or import its log with the task's own factory";
    assert_eq!(refusal("dqn", "CartPole-v1", &["max_episode_steps=9"], "seed=0"), Ok(()));
    assert_eq!(
        refusal("dqn", "Acrobot-v1", &[], "seed=0").unwrap_err(),
        format!("the dataset D is of CartPole-v1, not of Acrobot-v1; {remedy}")
    );
    let repeated = refusal("dqn", "CartPole-v1", &["action_repeat=2"], "seed=0").unwrap_err();
    assert_eq!(repeated, format!("the dataset D is of another task: `action_repeat` is 1 there and 2 here; {remedy}"));
    assert!(
        refusal("dqn", "CartPole-v1", &[], "replay_buffer_size=99")
            .unwrap_err()
            .starts_with("the dataset has 100 steps")
    );
    assert!(
        classic_control::ppo()
            .env(&cartpole)
            .dataset(&folder)
            .build()
            .unwrap_err()
            .to_string()
            .contains("no replay buffer")
    );
    let lacking =
        Experiment::builder(classic_control::iql().env(&cartpole).build().unwrap(), &cartpole).without_files().build();
    assert!(lacking.unwrap_err().to_string().starts_with("`iql` learns from a dataset"));
}

/// The endless probe is worth 10, of which its episodes of 8 steps show under 6.
#[test]
fn imitation_fits_the_critic_through_time_limits_in_the_tasks_units() {
    for (probe, agent, setting) in [
        (Probe::discrete(Kind::Endless), "ppo", "shared_layers=false"),
        (Probe::discrete(Kind::DelayedReward), "ppo", "shared_layers=true"),
        (Probe::continuous(Kind::Endless).unwrap(), "sac", "reward_scale=0.1"),
    ] {
        let (folder, environment) = (tempfile::tempdir().unwrap(), probe.environment().unwrap());
        record(folder.path(), &environment, 4000);
        let builder = quick(presets::named(agent, &environment).unwrap()).set("discount_factor=0.9").set(setting);
        let mut preset = builder.build().unwrap();
        let result = Imitation::new().epochs(30).quiet().run(&mut preset, &Dataset::load(&folder).unwrap()).unwrap();
        preset.save(folder.path().join("model")).unwrap();
        let mut agent = Preset::load(folder.path().join("model")).unwrap().test_agent().unwrap();
        for case in probe.cases(0.9) {
            let value = agent.values(std::slice::from_ref(&case.state)).unwrap()[0];
            assert!((value / case.value - 1.0).abs() < 0.05 && result.critic_loss.is_some(), "{probe:?}: {value}");
        }
    }
}
