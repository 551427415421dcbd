//! Small tasks that each defeat an agent's defaults in one way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use autodidact::Result;
use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{Action, Environment, EnvironmentFactory, Observation, Space, State};

/// A walk from place 0. `rule` gives the next place, the reward and whether the walk is over, from a place and one of two actions.
struct Walk {
    rule: fn(usize, usize) -> (usize, f32, bool),
    /// The places that can be told apart. With 1, all look alike.
    seen: usize,
    /// What observations and rewards are multiplied by.
    unit: f32,
    place: usize,
    steps: Arc<AtomicU64>,
}

impl Walk {
    fn observation(&self) -> Observation {
        Vec::from_iter((0..self.seen).map(|place| self.unit * f32::from(place == self.place % self.seen))).into()
    }
}

impl Environment for Walk {
    fn observation_space(&self) -> Space {
        Space::vector(self.seen)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.place = 0;
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        self.steps.fetch_add(1, Ordering::Relaxed);
        let (place, reward, is_over) = (self.rule)(self.place, action.discrete()?);
        self.place = place;
        let make = if is_over { State::terminal } else { State::running };
        Ok(make(self.observation(), self.unit * reward))
    }
}

/// Also gives the count of the steps that all its environments have been asked for.
fn walk(
    rule: fn(usize, usize) -> (usize, f32, bool),
    seen: usize,
    unit: f32,
    limit: u64,
) -> (EnvironmentFactory, Arc<AtomicU64>) {
    let steps = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&steps);
    let make = move || Ok(TimeLimit::new(Walk { rule, seen, unit, place: 0, steps: Arc::clone(&counter) }, limit));
    (EnvironmentFactory::new("Walk", make).unwrap(), steps)
}

/// It pays `unit` for 20 right actions in a row, and a wrong one ends the episode. Random play does that once in a million tries.
pub fn lock(unit: f32) -> EnvironmentFactory {
    let rule = |place: usize, action: usize| match action == (place.count_ones() % 2) as usize {
        true => (place + 1, f32::from(place == 19), place == 19),
        false => (0, 0.0, true),
    };
    walk(rule, 21, unit, 30).0
}

/// Sutton and Barto's short corridor, whose cells look alike and in one of which the actions are swapped. Every fixed action loops
/// until the time limit, and returns −100. The best random policy returns −11.7.
pub fn corridor() -> (EnvironmentFactory, Arc<AtomicU64>) {
    let rule = |place: usize, action: usize| {
        let next = if (action == 1) != (place == 1) { place + 1 } else { place.saturating_sub(1) };
        (next, -1.0, next == 3)
    };
    walk(rule, 1, 1.0, 100)
}

/// No action makes any difference.
pub fn futile() -> EnvironmentFactory {
    walk(|place, _| (place + 1, 0.0, false), 4, 1.0, 10).0
}
