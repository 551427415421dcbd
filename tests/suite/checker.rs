//! The checker finds each kind of fault in a user's environment.

use std::sync::atomic::{AtomicU32, Ordering};

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State};
use autodidact::{Error, Result};

/// A sound task of five steps, whose every state goes through `fault`.
struct Faulty {
    fault: Fault,
    copy: u32,
    episodes: u32,
    steps: u32,
    ended: bool,
}

type Fault = fn(&mut Faulty, State) -> State;

impl Faulty {
    fn emit(&mut self, state: State) -> Result<State> {
        self.ended = state.done;
        Ok((self.fault)(self, state))
    }
}

impl Environment for Faulty {
    fn observation_space(&self) -> Space {
        Space::bounded([0.0], [1.0])
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        (self.steps, self.episodes) = (0, self.episodes + 1);
        self.emit(State::first([0.0]))
    }

    fn step(&mut self, _: &Action) -> Result<State> {
        if self.ended {
            return Err(Error::invalid("the episode has ended"));
        }
        self.steps += 1;
        self.emit(if self.steps == 5 { State::terminal([1.0], 1.0) } else { State::running([0.5], 0.0) })
    }
}

fn check(fault: Fault) -> Result<()> {
    let copies = AtomicU32::new(0);
    environments::check(&EnvironmentFactory::new("Faulty", move || {
        Ok(Faulty { fault, copy: copies.fetch_add(1, Ordering::Relaxed), episodes: 0, steps: 0, ended: false })
    })?)
}

fn at_step_3(task: &Faulty, sound: State, faulty: State) -> State {
    if task.steps == 3 { faulty } else { sound }
}

#[test]
fn a_sound_task_passes_even_if_it_never_ends() {
    check(|_, state| state).unwrap();
    check(|task, state| {
        task.steps = 0;
        state
    })
    .unwrap();
}

#[test]
fn each_fault_is_found_with_its_place_and_its_cure() {
    let faults: [(Fault, &str); 12] = [
        (|_, _| State::first([0.0, 0.0]), "at the reset with seed 0: the observation is f32 (2), but"),
        (|_, _| State::running([0.0], 0.0), "`reset` must return a `State::first`"),
        (|_, _| State::first([0.0]), "`step` returned a `State::first`"),
        (|task, state| at_step_3(task, state, State::running([1.5], 0.0)), "is 1.5, outside its bounds 0 to 1; clip"),
        (|task, state| at_step_3(task, state, State::running([f32::NAN], 0.0)), "at step 3 of seed 0"),
        (|task, state| at_step_3(task, state, State::running([0.0], f32::INFINITY)), "the reward is inf"),
        (|_, state| state.with_legal_actions([true]), "give one flag for each discrete action"),
        (|_, state| state.with_legal_actions([false; 2]), "no action is legal"),
        (
            |task, state| at_step_3(task, state, State::running([0.0], task.episodes as f32)),
            "the reward differs when the episode is played again; make `reset` set every field",
        ),
        (
            |task, state| at_step_3(task, state, State::running([task.copy as f32 / 10.0], 0.0)),
            "the observation differs on another instance",
        ),
        (
            |task, state| {
                task.ended = false;
                state
            },
            "after the end of the episode of seed 0: `step` went on",
        ),
        (|task, state| if task.steps < 2 { state } else { panic!("overheated") }, "it panicked (overheated)"),
    ];
    for (fault, message) in faults {
        let error = check(fault).unwrap_err().to_string();
        assert!(error.starts_with("Faulty fails its check") && error.contains(message), "{error}");
        assert!(!error.contains('\n'), "{error}");
    }
}
