//! Simulators that step many copies in one call.

use autodidact::checkpoint::{Archive, Checkpoint, Snapshot};
use autodidact::environments::{
    self, Action, BatchEnvironment, Environment, EnvironmentFactory, Space, State, VectorEnvironment,
};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, classic_control};
use autodidact::{ErrorKind, Result};

use crate::support::{model_bytes, quick, silent, with_any};

/// Separate copies behind one call, so that what it should do is known.
struct Bundle(Vec<Box<dyn Environment>>);

impl BatchEnvironment for Bundle {
    fn observation_space(&self) -> Space {
        self.0[0].observation_space()
    }

    fn action_space(&self) -> Space {
        self.0[0].action_space()
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        seeds.iter().try_for_each(|&(copy, seed)| self.0[copy].reset(seed).map(|state| states.push(state)))
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        self.0.iter_mut().zip(actions).try_for_each(|(copy, action)| copy.step(action).map(|state| states.push(state)))
    }
}

fn separate_and_bundled(name: &str) -> [EnvironmentFactory; 2] {
    let task = environments::named(name).unwrap();
    let inner = task.clone();
    let bundle = move |copies| (0..copies).map(|_| inner.make()).collect::<Result<_>>().map(Bundle);
    [task.clone(), EnvironmentFactory::batched(task.name(), bundle).unwrap()]
}

#[test]
fn a_batch_trains_and_tests_as_its_copies_would_apart() {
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

/// The transitions of random play, which goes on from `resumed_at` in copies that are restored from a checkpoint.
pub fn play(
    task: &EnvironmentFactory,
    threads: usize,
    resumed_at: Option<usize>,
) -> (Vec<environments::Transition>, usize) {
    let fresh = || VectorEnvironment::with_threads(task, 5, 3, threads).unwrap();
    let (mut copies, mut agent, mut transitions) = (fresh(), TestAgent::random(task).unwrap(), Vec::new());
    for step in 0..80 {
        if Some(step) == resumed_at {
            let snapshot = Snapshot::of(&mut copies).unwrap();
            copies = fresh();
            snapshot.restore(&mut copies).unwrap();
        }
        transitions.extend_from_slice(copies.step(agent.act(copies.states()).unwrap()).unwrap());
    }
    (transitions, copies.restarted())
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

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    NextStepAutoreset,
    SavesItself,
    LosesACopy,
    GivesNan,
}

/// Each copy counts up to 2, from 0 or 1 by turns, and is paid 1 for each step. Its final observation is 0 too, so learning
/// from an idle step would spoil the value of that.
struct Counters {
    habit: Habit,
    counts: Vec<u32>,
    episodes: Vec<u32>,
}

impl Counters {
    fn start(&mut self, copy: usize) -> State {
        self.episodes[copy] += 1;
        self.counts[copy] = u32::from(self.episodes[copy].is_multiple_of(copy as u32 + 2));
        State::first([self.counts[copy] as f32])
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
        states.extend(seeds.iter().map(|&(copy, _)| self.start(copy)));
        Ok(())
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        for copy in usize::from(self.habit == Habit::LosesACopy)..actions.len() {
            self.counts[copy] += 1;
            states.push(match self.counts[copy] {
                1 => State::running([1.0], if self.habit == Habit::GivesNan && copy == 2 { f32::NAN } else { 1.0 }),
                2 => State::terminal([0.0], 1.0),
                _ => self.start(copy),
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
    let make = move |copies| Ok(Counters { habit, counts: vec![0; copies], episodes: vec![0; copies] });
    EnvironmentFactory::batched("Counters", make).unwrap()
}

#[test]
fn a_batch_that_saves_itself_need_not_repeat_itself() {
    for task in [Habit::SavesItself, Habit::NextStepAutoreset].map(counters) {
        (10..14).for_each(|step| assert_eq!(play(&task, 1, Some(step)), play(&task, 1, None)));
    }
}

#[test]
fn nothing_is_learned_or_logged_from_the_step_in_which_a_copy_resets() {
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
fn a_batch_of_the_wrong_size_is_refused_and_a_nan_names_its_copy() {
    let error =
        |habit| VectorEnvironment::new(&counters(habit), 4, 0).unwrap().step(vec![Action::Discrete(0); 4]).unwrap_err();
    assert_eq!(error(Habit::LosesACopy).to_string(), "Counters: `step` gave 3 states for a batch of 4");
    let nan = error(Habit::GivesNan);
    assert!(nan.kind() == ErrorKind::NonFinite && nan.to_string().starts_with("environment 2 of Counters"), "{nan}");
}
