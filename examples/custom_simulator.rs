//! Brings a simulator of your own, checks it, and trains DQN on it. It holds an `Rc`, so it is not `Send`: the factory
//! makes each copy on the thread that steps it.

use std::cell::Cell;
use std::rc::Rc;

use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State};
use autodidact::random::Random;
use autodidact::{Experiment, Result, presets::classic_control};

/// A room whose heater must hold it within a degree of 20 °C, whatever the weather.
#[derive(Default)]
struct Room {
    /// Stands for a handle into a library that is tied to one thread.
    temperature: Rc<Cell<f32>>,
    outside: f32,
}

impl Room {
    const TARGET: f32 = 20.0;

    /// Networks learn best from numbers near 1.
    fn observation(&self) -> [f32; 2] {
        [(self.temperature.get() - Self::TARGET) / 5.0, self.outside / 10.0]
    }
}

impl Environment for Room {
    fn observation_space(&self) -> Space {
        Space::vector(2)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        self.temperature.set(random.uniform(15.0, 25.0) as f32);
        self.outside = random.uniform(0.0, 10.0) as f32;
        Ok(State::first(self.observation()))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let heating = 1.5 * action.discrete()? as f32;
        let loss = 0.05 * (self.temperature.get() - self.outside);
        self.temperature.set(self.temperature.get() + heating - loss);
        let comfortable = (self.temperature.get() - Self::TARGET).abs() < 1.0;
        Ok(State::running(self.observation(), f32::from(comfortable)))
    }
}

fn main() -> Result<()> {
    let env = EnvironmentFactory::new("Room", || Ok(TimeLimit::new(Room::default(), 50)))?;
    environments::check(&env)?;

    let preset = classic_control::dqn().env(&env).steps(10_000).hyperparameters(|h| h.discount_factor = 0.9).build()?;
    let mut experiment = Experiment::builder(preset, &env).without_files().build()?;
    println!("before: {}", experiment.test(100)?);
    experiment.train(10_000)?;
    println!("after: {}", experiment.test(100)?);
    Ok(())
}
