//! Simulators that step many environments in one call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use autodidact::checkpoint::{Archive, Checkpoint, Snapshot};
use autodidact::environments::wrappers::{ActionRepeat, MapObservations, RandomActions, RescaleActions, TimeLimit};
use autodidact::environments::{
    self, Action, BatchEnvironment, Environment, EnvironmentFactory, Space, State, VectorEnvironment,
};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, classic_control};
use autodidact::{ErrorKind, Result};

use crate::support::{model_bytes, quick, silent, with_any};

/// Separate environments behind one call, so that what it should do is known.
struct Bundle(Vec<Box<dyn Environment>>);

impl BatchEnvironment for Bundle {
    fn observation_space(&self) -> Space {
        self.0[0].observation_space()
    }

    fn action_space(&self) -> Space {
        self.0[0].action_space()
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        seeds.iter().try_for_each(|&(index, seed)| self.0[index].reset(seed).map(|state| states.push(state)))
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        self.0.iter_mut().zip(actions).try_for_each(|(env, action)| env.step(action).map(|state| states.push(state)))
    }
}

fn separate_and_bundled(name: &str) -> [EnvironmentFactory; 2] {
    let task = environments::named(name).unwrap();
    let inner = task.clone();
    let bundle = move |envs| (0..envs).map(|_| inner.make()).collect::<Result<_>>().map(Bundle);
    [task.clone(), EnvironmentFactory::batched(task.name(), bundle).unwrap()]
}

#[test]
fn a_batch_trains_and_tests_as_its_environments_would_apart() {
    for (name, agent) in [("CartPole-v1", "ppo"), ("probe/Choices", "dqn"), ("probe/Goal", "ppo_lstm")] {
        let [apart, together] = separate_and_bundled(name).map(|task| {
            environments::check(&task).unwrap();
            let mut experiment = silent(quick(presets::named(agent, &task).unwrap()).set("n_envs=5"), &task);
            experiment.train(600).unwrap();
            (
                experiment.test(3).unwrap().mean(),
                experiment.preset().test_agent().unwrap().outputs(&[task.make().unwrap().reset(0).unwrap()]).unwrap(),
            )
        });
        assert_eq!(apart, together, "{name}");
    }
}

/// The transitions of random play, which goes on from `resumed_at` in environments that are restored from a checkpoint.
pub fn play(
    task: &EnvironmentFactory,
    threads: usize,
    resumed_at: Option<usize>,
) -> (Vec<environments::Transition>, usize) {
    let fresh = || VectorEnvironment::with_threads(task, 5, 3, threads).unwrap();
    let (mut envs, mut agent, mut transitions) = (fresh(), TestAgent::random(task).unwrap(), Vec::new());
    for step in 0..80 {
        if Some(step) == resumed_at {
            let snapshot = Snapshot::of(&mut envs).unwrap();
            envs = fresh();
            snapshot.restore(&mut envs).unwrap();
        }
        transitions.extend_from_slice(envs.step(agent.act(envs.states()).unwrap()).unwrap());
    }
    (transitions, envs.restarted())
}

#[test]
fn a_batch_comes_back_to_the_middle_of_every_episode() {
    for name in ["CartPole-v1", "probe/Choices"] {
        let [apart, together] = separate_and_bundled(name);
        for step in [0, 1, 23, 41] {
            assert_eq!(play(&together, 1, Some(step)), play(&apart, 1, None), "{name} at {step}");
        }
    }
}

type Wrap = fn(Box<dyn Environment>) -> Result<Box<dyn Environment>>;

/// Checks that wrappers give the same transitions around a batch, resumed or not, as around separate environments. Returns the size
/// of the largest batch that was made.
fn largest_wrapped_batch(task: &EnvironmentFactory, wraps: &[Wrap]) -> usize {
    let (inner, largest) = (task.clone(), Arc::new(AtomicUsize::new(0)));
    let noted = Arc::clone(&largest);
    let bundle = move |count| {
        noted.fetch_max(count, Ordering::Relaxed);
        (0..count).map(|_| inner.make()).collect::<Result<_>>().map(Bundle)
    };
    let (mut apart, mut together) = (task.clone(), EnvironmentFactory::batched(task.name(), bundle).unwrap());
    for &wrap in wraps {
        (apart, together) = (apart.wrap(wrap).unwrap(), together.wrap(wrap).unwrap());
    }
    let expected = play(&apart, 1, None);
    assert!(expected.0.iter().any(|step| step.next.done));
    for resumed_at in [None, Some(0), Some(7), Some(41)] {
        assert!(play(&together, 1, resumed_at) == expected, "{} at {resumed_at:?}", task.name());
    }
    largest.load(Ordering::Relaxed)
}

const REPEAT: Wrap = |env| Ok(Box::new(ActionRepeat::new(env, 3)?));

#[test]
fn wrappers_other_than_repeats_keep_a_batch_whole_and_change_no_trajectory() {
    let [cartpole, pendulum, choices] =
        ["CartPole-v1", "Pendulum-v1", "probe/Choices"].map(|name| environments::named(name).unwrap());
    let random: Wrap = |env| Ok(Box::new(RandomActions::new(TimeLimit::new(env, 17), 0.3)?));
    let rescaled: Wrap = |env| Ok(Box::new(RescaleActions::new(env)?));
    let noisy: Wrap = |env| {
        let noise = MapObservations::new(env, |seen, random| Ok([seen.to_vec()[0], random.normal()].into()));
        Ok(Box::new(noise.with_space(Space::vector(2))))
    };
    assert_eq!(largest_wrapped_batch(&cartpole, &[REPEAT]), 1);
    assert_eq!(largest_wrapped_batch(&cartpole, &[noisy, random, REPEAT, REPEAT]), 1);
    assert_eq!(largest_wrapped_batch(&pendulum, &[random, REPEAT, rescaled]), 1);
    assert_eq!(largest_wrapped_batch(&cartpole, &[noisy, random]), 5);
    assert_eq!(largest_wrapped_batch(&pendulum, &[random, rescaled]), 5);
    assert_eq!(largest_wrapped_batch(&choices, &[random]), 5);
}

/// Counts its steps up to 100. From step `masks_from` on it has a mask, which forbids the first action after every odd step.
struct Alternating {
    steps: usize,
    masks_from: usize,
}

impl Alternating {
    fn masked(&self, state: State) -> State {
        let is_even = self.steps.is_multiple_of(2);
        if self.steps >= self.masks_from { state.with_legal_actions([is_even, true]) } else { state }
    }
}

impl Environment for Alternating {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.steps = 0;
        Ok(self.masked(State::first([0.0])))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.steps += 1;
        Ok(self.masked(if self.steps == 100 { State::terminal } else { State::running }([self.steps as f32], 1.0)))
    }
}

#[test]
fn what_cannot_go_around_a_batch_gets_batches_of_one() {
    let masked =
        |masks_from| EnvironmentFactory::new("Masked", move || Ok(Alternating { steps: 0, masks_from })).unwrap();
    assert_eq!(largest_wrapped_batch(&masked(4), &[REPEAT]), 1);
    let own: Wrap = |_| Ok(Box::new(Alternating { steps: 0, masks_from: 0 }));
    assert_eq!(largest_wrapped_batch(&masked(0), &[own, REPEAT]), 1);
    let calls_it: Wrap =
        |mut env| Ok(env.reset(0).map_or(0, |_| 1)).map(|limit| Box::new(TimeLimit::new(env, 9 + limit)) as _);
    assert_eq!(largest_wrapped_batch(&masked(0), &[calls_it]), 1);
    assert_eq!(largest_wrapped_batch(&masked(70), &[REPEAT]), 1);
}

/// Shows how often it has been reset and stepped, and pays 1 for each of an episode's one to seven steps.
#[derive(Default)]
struct Tally {
    counts: [f32; 2],
    steps_left: u64,
}

impl Environment for Tally {
    fn observation_space(&self) -> Space {
        Space::vector(2)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        self.counts[0] += 1.0;
        self.steps_left = 1 + seed % 7;
        Ok(State::first(self.counts))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        self.counts[1] += 1.0;
        self.steps_left -= 1;
        Ok(if self.steps_left == 0 { State::terminal } else { State::running }(self.counts, 1.0))
    }
}

/// Checks the [`play`] of a task that counts as [`Tally`] does, with a repeat of 3: each environment has had one reset for each episode
/// and one step for each reward, though some repeats ended while others went on.
pub fn assert_only_asked_for(transitions: &[environments::Transition]) {
    let has_reward = |steps: &[environments::Transition], reward| steps.iter().any(|step| step.next.reward == reward);
    assert!(transitions.chunks(5).any(|steps| has_reward(steps, 1.0) && has_reward(steps, 3.0)));
    for index in 0..5 {
        let (mut resets, mut steps) = (0.0, 0.0);
        for step in transitions[index..].iter().step_by(5) {
            resets += f32::from(step.state.first);
            steps += step.next.reward;
            assert_eq!(step.next.observation.to_vec(), [resets, steps], "environment {index}");
        }
    }
}

#[test]
fn a_repeat_resets_and_steps_nothing_in_a_batch_that_was_not_asked_for() {
    let bundle = |count| Ok(Bundle((0..count).map(|_| Box::<Tally>::default() as _).collect()));
    let task = EnvironmentFactory::batched("Tally", bundle).unwrap().wrap(REPEAT).unwrap();
    assert_only_asked_for(&play(&task, 1, None).0);
}

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    NextStepAutoreset,
    SavesItself,
    LosesAState,
    GivesNan,
}

/// Each environment counts up to 2, from 0 or 1 by turns, and is paid 1 for each step. Its final observation is 0 too, so learning
/// from an idle step would spoil the value of that.
struct Counters {
    habit: Habit,
    counts: Vec<u32>,
    episodes: Vec<u32>,
}

impl Counters {
    fn start(&mut self, index: usize) -> State {
        self.episodes[index] += 1;
        self.counts[index] = u32::from(self.episodes[index].is_multiple_of(index as u32 + 2));
        State::first([self.counts[index] as f32])
    }
}

impl BatchEnvironment for Counters {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        assert!(seeds.len() == self.counts.len() || !self.resets_on_next_step());
        states.extend(seeds.iter().map(|&(index, _)| self.start(index)));
        Ok(())
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        for index in usize::from(self.habit == Habit::LosesAState)..actions.len() {
            self.counts[index] += 1;
            states.push(match self.counts[index] {
                1 => State::running([1.0], if self.habit == Habit::GivesNan && index == 2 { f32::NAN } else { 1.0 }),
                2 => State::terminal([0.0], 1.0),
                _ => self.start(index),
            });
        }
        Ok(())
    }

    fn resets_on_next_step(&self) -> bool {
        self.habit == Habit::NextStepAutoreset
    }

    fn saved_state(&mut self) -> Option<&mut dyn Checkpoint> {
        if self.habit == Habit::SavesItself || self.resets_on_next_step() { Some(self) } else { None }
    }
}

impl Checkpoint for Counters {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.array("counts", &mut self.counts)?;
        archive.array("episodes", &mut self.episodes)
    }
}

fn counters(habit: Habit) -> EnvironmentFactory {
    let make = move |envs| Ok(Counters { habit, counts: vec![0; envs], episodes: vec![0; envs] });
    EnvironmentFactory::batched("Counters", make).unwrap()
}

#[test]
fn a_batch_that_saves_itself_need_not_repeat_itself() {
    for task in [Habit::SavesItself, Habit::NextStepAutoreset].map(counters) {
        (10..14).for_each(|step| assert_eq!(play(&task, 1, Some(step)), play(&task, 1, None)));
    }
}

#[test]
fn nothing_is_learned_or_logged_from_the_step_in_which_an_environment_resets() {
    let task = counters(Habit::NextStepAutoreset);
    assert!(play(&task, 1, None).0.iter().filter(|step| step.state.idle).count() > 100);
    for (agent, steps) in [("dqn", 6000), ("ddqn", 6000), ("pqn", 30_000), ("a2c", 30_000), ("ppo", 30_000)] {
        let plain = [
            "discount_factor=0.5",
            "reward_scale=1",
            "normalize_rewards=false",
            "n_envs=4",
            "hidden_layers=16",
            "learning_rate=0.01",
        ];
        let mut experiment = silent(with_any(presets::named(agent, &task).unwrap(), &plain).steps(steps), &task);
        let returns = experiment.train(steps).unwrap().recent_return.unwrap();
        assert!((1.6..1.8).contains(&returns), "{returns}");
        let values = experiment.into_preset().agent_mut().values(&[State::first([0.0])]).unwrap();
        assert!(values.iter().all(|value| (value - 1.5).abs() < 0.03), "{agent}: {values}");
    }
}

#[test]
fn a_run_with_idle_steps_resumes_to_the_same_bits() {
    let task = counters(Habit::NextStepAutoreset);
    let after = |budgets: &[u64]| {
        let folder = tempfile::tempdir().unwrap();
        let models = budgets.iter().map(|&steps| {
            let preset = quick(classic_control::ppo()).env(&task).build().unwrap();
            let mut experiment =
                autodidact::Experiment::builder(preset, &task).run_dir(folder.path()).quiet().build().unwrap();
            experiment.train(steps).map(|_| model_bytes(experiment.preset())).unwrap()
        });
        Vec::from_iter(models).pop()
    };
    assert!(after(&[40, 62, 100]) == after(&[100]));
}

#[test]
fn a_batch_of_the_wrong_size_is_refused_and_a_nan_names_its_environment() {
    let error =
        |habit| VectorEnvironment::new(&counters(habit), 4, 0).unwrap().step(vec![Action::Discrete(0); 4]).unwrap_err();
    assert_eq!(error(Habit::LosesAState).to_string(), "Counters: `step` gave 3 states for a batch of 4");
    let nan = error(Habit::GivesNan);
    assert!(nan.kind() == ErrorKind::NonFinite && nan.to_string().starts_with("environment 2 of Counters"), "{nan}");
}
