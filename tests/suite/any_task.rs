//! Dictionaries, grids, compound actions, memory and goals: each is learned to its known return, and exported.

use autodidact::environments::probes::Challenge;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, GoalRewards, Space, State, Transition};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation, evaluate};
use autodidact::memory::ReplayBuffer;
use autodidact::presets::{self, Family, classic_control};
use autodidact::random::Random;
use autodidact::{Device, Preset, Result};

use crate::exports::Exports;
use crate::support::{silent, with_any};

/// The preset, with rollouts and warm-ups that suit a task of one step.
pub fn trained(agent: &str, environment: &EnvironmentFactory, steps: u64, changes: &[&str]) -> Preset {
    let short = [
        "n_steps=16",
        "n_envs=8",
        "minibatch_size=32",
        "replay_start_size=200",
        "target_period_updates=50",
        "test_sampling=false",
    ];
    let builder = with_any(presets::named(agent, environment).unwrap().steps(steps).threads(1), &short);
    let mut experiment = silent(changes.iter().fold(builder, |builder, change| builder.set(change)), environment);
    experiment.train(steps).unwrap();
    experiment.into_preset()
}

pub fn score(preset: &Preset, environment: &EnvironmentFactory) -> f64 {
    evaluate(&preset.test_agent().unwrap(), environment, 200, 1, 1).unwrap().mean()
}

/// Each agent must come within 0.05 of the best return, and its `Policy` and ONNX file must act as it does.
fn assert_solved(challenge: Challenge, runs: &[(&str, u64, &[&str])]) {
    let (environment, mut exports) = (challenge.environment().unwrap(), Exports::default());
    environments::check(&environment).unwrap();
    let mut short = Vec::new();
    for &(agent, steps, changes) in runs {
        let preset = trained(agent, &environment, steps, changes);
        let (score, name) = (score(&preset, &environment), format!("{agent} {changes:?} on {challenge:?}"));
        short.extend((score < 0.95).then(|| format!("{name} scores {score}")));
        exports.add(&name, &preset, &environment);
    }
    assert_eq!(short.join("\n"), "");
    exports.assert_all_agree();
}

const FAST: &[&str] = &["learning_rate=5e-3"];

#[test]
fn several_choices_are_learned_under_their_mask_apart_or_as_one() {
    let runs =
        ["ppo", "a2c", "trpo", "vpg", "vac", "pqn", "dqn", "rainbow", "sac", "tqc"].map(|agent| (agent, 8000, FAST));
    assert_solved(Challenge::Choices, &runs);
}

#[test]
fn choices_beside_a_continuous_value_are_learned_by_every_policy_gradient() {
    let runs = ["ppo", "a2c", "trpo", "vpg", "vac"].map(|agent| (agent, 80_000, FAST));
    assert_solved(Challenge::Mixed, &runs);
}

#[test]
fn choices_beside_a_continuous_value_are_learned_by_every_soft_actor_critic() {
    assert_solved(Challenge::Mixed, &["sac", "tqc", "crossq", "xqc"].map(|agent| (agent, 5000, &[][..])));
}

#[test]
fn a_goal_with_no_reward_on_the_way_is_reached_by_hindsight() {
    assert_solved(Challenge::Goal, &[("dqn", 20_000, &[])]);
}

#[test]
fn an_image_beside_a_vector_and_a_choice_is_learned() {
    let stacked = ["frame_stack=2", "normalize_observations=true", "resize=16", "grey=true"];
    assert_solved(Challenge::Parts, &[("ppo", 6000, &stacked), ("dqn", 6000, &[])]);
}

#[test]
fn a_grid_of_names_is_learned() {
    assert_solved(Challenge::Grid, &[("ppo", 4000, &[]), ("dqn", 4000, &[]), ("pqn", 8000, &[])]);
}

#[test]
fn continuous_agents_learn_from_an_image_of_floats() {
    assert_solved(Challenge::Steering, &[("ppo", 6000, &[]), ("sac", 2000, &[]), ("td3", 2000, &[])]);
}

#[test]
fn a_cue_is_remembered_by_every_recurrent_agent_and_not_by_ppo() {
    let [lstm, gru] = ["recurrent=lstm", "recurrent=gru"].map(|cell| [cell, "learning_rate=5e-3"]);
    let shared = ["shared_layers=true", "recurrent=gru"];
    assert_solved(
        Challenge::Recall,
        &[
            ("ppo_lstm", 10_000, &[]),
            ("ppo_lstm", 10_000, &shared),
            ("a2c", 30_000, &gru),
            ("vpg", 30_000, &lstm),
            ("trpo", 20_000, &lstm),
        ],
    );
    let environment = Challenge::Recall.environment().unwrap();
    assert!(score(&trained("ppo", &environment, 10_000, &[]), &environment) < Challenge::Recall.blind_return() + 0.1);
}

pub const SHORT_GRU: &[&str] =
    &["recurrent=gru", "recurrent_width=16", "sequence_length=6", "burn_in_steps=2", "learning_rate=3e-3"];

#[test]
fn a_cue_is_remembered_by_off_policy_agents() {
    let with = |more: &[&'static str]| [SHORT_GRU, more].concat();
    let runs = [
        ("dqn", 4000, &with(&[])[..]),
        ("dqn", 4000, &with(&["recurrent=none", "layers=['lstm(16)']", "background_updates=true"])),
        ("rainbow", 4000, &with(&["recurrent=lstm"])),
        ("iqn", 4000, &with(&[])),
        ("sac", 3000, &with(&[])),
        ("sac", 3000, &with(&["shared_layers=true"])),
        ("xqc", 3000, &with(&[])),
        ("pqn", 30_000, &["recurrent=gru", "recurrent_width=16", "learning_rate=3e-3"]),
    ];
    assert_solved(Challenge::Recall, &runs);
}

#[test]
fn a_recurrent_critic_values_a_state_by_what_came_before() {
    let environment = Challenge::Recall.environment().unwrap();
    let mut preset = trained("ppo_lstm", &environment, 30_000, &["discount_factor=0.8", "normalize_rewards=false"]);
    let (agent, mut instance) = (preset.agent_mut(), environment.make().unwrap());
    let mut state = instance.reset(0).unwrap();
    // The last four observations are alike, so only memory can tell how near the reward is.
    for steps_left in (0..5).rev() {
        let value = agent.values(std::slice::from_ref(&state)).unwrap()[[0, 0]];
        approx::assert_abs_diff_eq!(value, 0.8_f32.powi(steps_left), epsilon = 0.05);
        let action = agent.act_one(&state).unwrap();
        let next = instance.step(&action).unwrap();
        agent.observe(&[Transition::new(std::mem::replace(&mut state, next.clone()), action, next)]).unwrap();
    }
}

#[test]
fn memory_works_together_with_masks_compound_actions_and_dictionaries() {
    assert_solved(Challenge::Mixed, &[("ppo_lstm", 30_000, &[]), ("sac", 5000, SHORT_GRU)]);
    assert_solved(Challenge::Choices, &[("dqn", 6000, SHORT_GRU)]);
    assert_solved(Challenge::Parts, &[("ppo_lstm", 10_000, &[]), ("dqn", 6000, SHORT_GRU)]);
}

#[test]
fn each_kind_of_task_trains_and_loads_on_libtorch() {
    if Device::TorchCpu.resolve().is_err() {
        return;
    }
    for challenge in Challenge::ALL {
        let (environment, file) = (challenge.environment().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let agent = if *challenge == Challenge::Goal { "dqn" } else { "ppo_lstm" };
        let builder = crate::support::quick(presets::named(agent, &environment).unwrap()).threads(1);
        let [ours, theirs] = [Device::Cpu, Device::TorchCpu].map(|device| {
            let mut experiment = silent(builder.clone().device(device), &environment);
            assert!(experiment.train(48).unwrap().updates > 0);
            experiment.preset().save(&file).unwrap();
            let states = crate::support::sample_states(&environment, 3);
            Preset::load_on(&file, device).unwrap().test_agent().unwrap().outputs(&states).unwrap()
        });
        approx::assert_abs_diff_eq!(ours.as_slice().unwrap(), theirs.as_slice().unwrap(), epsilon = 2e-3);
    }
}

#[test]
fn a_compound_action_is_recorded_and_cloned() {
    let (environment, folder) = (Challenge::Mixed.environment().unwrap(), tempfile::tempdir().unwrap());
    let (mut instance, mut writer) =
        (environment.make().unwrap(), DatasetWriter::create(&folder, &environment).unwrap());
    let steps = Vec::from_iter((0..300).map(|seed| {
        let state = instance.reset(seed).unwrap();
        let bits = Vec::from_iter(state.observation.to_vec().iter().map(|&sign| usize::from(sign > 0.0)));
        let action = Action::compound([bits[0], bits[1]], [3.0 + 2.0 * bits[2] as f32]);
        Transition::new(state, action.clone(), instance.step(&action).unwrap())
    }));
    assert!(steps.iter().all(|step| step.next.reward == 1.0));
    steps.chunks(1).try_for_each(|step| writer.add(step)).and_then(|()| writer.finish()).unwrap();
    let dataset = Dataset::load(&folder).unwrap();
    assert!((0..300).flat_map(|episode| dataset.transitions(episode)).eq(steps));
    let clone = |agent| {
        let mut preset = presets::named(agent, &dataset.environment()).unwrap().build().unwrap();
        Imitation::new().quiet().run(&mut preset, &dataset).map(|_| score(&preset, &environment))
    };
    assert!(clone("ppo").unwrap() > 0.99 && clone("xqc").unwrap() > 0.9);
    assert!(clone("ppo_lstm").unwrap_err().to_string().contains("recurrent"));
}

/// Counts its steps, which are also what it has achieved. A goal pays the goal, and a hundred times what was achieved.
struct Counter(Space);

impl Environment for Counter {
    fn observation_space(&self) -> Space {
        Space::dictionary(["achieved_goal", "desired_goal"].map(|name| (name, Space::vector(1))))
    }

    fn action_space(&self) -> Space {
        self.0.clone()
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        Ok(State::first([0.0, -1.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        Ok(State::terminal([1.0, -1.0], 0.0))
    }

    fn goal_rewards(
        &mut self,
        achieved: autodidact::ndarray::ArrayView2<f32>,
        desired: autodidact::ndarray::ArrayView2<f32>,
    ) -> Result<Vec<f32>> {
        Ok((100.0 * &achieved + desired).into_iter().collect())
    }
}

fn counter(actions: Space) -> EnvironmentFactory {
    EnvironmentFactory::new("Counter", move || Ok(Counter(actions.clone()))).unwrap()
}

#[test]
fn hindsight_takes_a_later_goal_of_the_same_episode_and_rewards_it_again() {
    let environment = counter(Space::discrete(2));
    let replay = ReplayBuffer::new(environment.observation_space(), environment.action_space(), 15, 1, 0.5).unwrap();
    let mut replay = replay.with_return_steps(2).with_hindsight(4, GoalRewards::new(&environment)).unwrap();
    // Two environments count on from 0 and from 50, in episodes of four steps, and the buffer wraps round.
    for step in 0..10 {
        replay
            .store(&[0, 50].map(|start| {
                let [now, next] = [0, 1].map(|ahead| [(start + step + ahead) as f32, -1.0]);
                // Each step also costs 7, whatever its goal.
                let reward = 100.0 * next[0] - 1.0 - 7.0;
                let state = if step % 4 == 0 { State::first(now) } else { State::running(now, 0.0) };
                Transition::new(
                    state,
                    0.into(),
                    if step % 4 == 3 { State::truncated(next, reward) } else { State::running(next, reward) },
                )
            }))
            .unwrap();
    }
    let (batch, mut goals) = (replay.sample(5000, &mut Random::new(0)).unwrap(), std::collections::BTreeSet::new());
    let [before, after] =
        [&batch.states, &batch.next_states].map(|states| states.as_floats().unwrap().as_chunks::<2>().0);
    let mut as_it_happened = 0;
    for ((&[now, goal], &[next, next_goal]), &reward) in before.iter().zip(after).zip(&batch.rewards) {
        let paid = |achieved: f32| 100.0 * achieved + goal - 7.0;
        assert_eq!(
            (goal, reward),
            (next_goal, paid(now + 1.0) + if next - now == 2.0 { 0.5 * paid(next) } else { 0.0 })
        );
        as_it_happened += usize::from(goal < 0.0);
        goals.extend((now >= 50.0 && goal >= 0.0).then(|| (now as u32 - 50, goal as u32 - 50)));
    }
    assert!((900..1100).contains(&as_it_happened));
    let later = [(2, 4), (3, 4), (4, 6), (4, 7), (4, 8), (5, 7), (5, 8), (6, 8), (7, 8), (8, 10), (9, 10)];
    assert_eq!(Vec::from_iter(goals), later);
}

#[test]
fn a_relabelled_step_ends_where_the_task_has_ended_by_success() {
    let environment = counter(Space::discrete(2));
    let replay = ReplayBuffer::new(environment.observation_space(), environment.action_space(), 15, 1, 0.5).unwrap();
    let mut replay = replay.with_hindsight(4, GoalRewards::new(&environment)).unwrap();
    let mut won = State::terminal([3.0, -1.0], 203.0);
    won.info.set_flag("is_success", true);
    let states =
        [State::first([0.0, -1.0]), State::running([1.0, -1.0], 99.0), State::running([2.0, -1.0], 199.0), won];
    states
        .windows(2)
        .for_each(|pair| replay.store(&[Transition::new(pair[0].clone(), 0.into(), pair[1].clone())]).unwrap());
    let batch = replay.sample(500, &mut Random::new(0)).unwrap();
    let drawn = batch.rewards.iter().zip(&batch.discounts).map(|(&reward, &discount)| (reward as u32, discount > 0.0));
    let going_on = [99, 101, 102, 103, 199, 202].map(|reward| (reward, true));
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(drawn)),
        [&going_on[..], &[(203, false), (303 - (299 - 203), false)]].concat()
    );
}

#[test]
fn a_task_with_goals_turns_hindsight_on_and_a_files_own_values_keep_it() {
    let (goals, cartpole) = (counter(Space::discrete(2)), environments::named("CartPole-v1").unwrap());
    let file = presets::PresetFile::parse("mine", "[environments.Counter]\nlearning_rate = 0.5").unwrap();
    let config = |environment| classic_control::dqn().file(&file).env(environment).build().unwrap().config();
    assert!(config(&goals).contains("hindsight_goals = 4") && config(&goals).contains("learning_rate = 0.5"));
    assert!(config(&cartpole).contains("hindsight_goals = 0"));
    for (environment, change, cause) in [
        (&cartpole, "hindsight_goals=4", "CartPole-v1 has no goals"),
        (&goals, "unit_free=false", "hindsight needs `unit_free`"),
        (&goals, "frame_stack=2", "a `frame_stack` of 1"),
    ] {
        let error = classic_control::dqn().env(environment).set(change).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_agent_that_does_not_fit_is_refused_with_those_that_do() {
    let (mixed, vast) = (Challenge::Mixed.environment().unwrap(), counter(Space::multi_discrete(&[11; 3])));
    for (agent, environment, cause) in [
        ("dqn", &mixed, "`dqn` cannot take choices and continuous values together"),
        ("td3", &mixed, "`td3` needs continuous actions, and this task's are {door: "),
        ("pqn", &vast, "up to 1024 of them, and this task's multi-discrete [11, 11, 11] has 1331"),
    ] {
        let error = presets::named(agent, environment).map(drop).unwrap_err().to_string();
        assert!(
            error.contains(cause)
                && error.ends_with("these agents fit it: a2c, ppo, ppo_lstm, vpg, vac, trpo, sac, tqc, crossq, xqc"),
            "{error}"
        );
    }
    assert!(
        classic_control::dqn().env(&vast).build().unwrap_err().to_string().contains("these agents fit it: a2c, ppo")
    );
    let error =
        presets::named("dqn", &counter(Space::discrete(2))).unwrap().set("layers=['gru(4)']").build().unwrap_err();
    assert!(error.to_string().contains("a recurrent agent learns from sequences: hindsight cannot"), "{error}");
    let families = Challenge::ALL.iter().map(|challenge| Family::of(&challenge.environment().unwrap()).to_string());
    assert_eq!(Vec::from_iter(families), [["pixels"; 3].as_slice(), &["classic_control"; 4]].concat());
}
