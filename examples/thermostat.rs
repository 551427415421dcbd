//! From a simulator of your own to a deployed policy. docs/tutorial-simulator.md goes through it.

use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Space, State, wrappers::TimeLimit};
use autodidact::{Experiment, Policy, Result, presets, random::Random};

const TARGET: f32 = 21.0;

/// A room that loses heat to the outside, and a heater.
#[derive(Default)]
struct Room {
    inside: f32,
    outside: f32,
}

impl Environment for Room {
    fn observation_space(&self) -> Space {
        Space::vector(2)
    }

    fn action_space(&self) -> Space {
        Space::bounded([0.0], [3.0])
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        let mut random = Random::new(seed);
        (self.inside, self.outside) = (random.uniform(15.0, 25.0) as f32, random.uniform(0.0, 15.0) as f32);
        Ok(State::first([self.inside, self.outside]))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let kilowatts = action.continuous()?[0];
        self.inside += kilowatts - 0.1 * (self.inside - self.outside);
        Ok(State::running([self.inside, self.outside], -(self.inside - TARGET).abs()).with_info("kilowatts", kilowatts))
    }
}

fn main() -> Result<()> {
    let env = EnvironmentFactory::new("Room", || Ok(TimeLimit::new(Room::default(), 50)))?;
    environments::check(&env)?;

    let mut experiment = Experiment::new(presets::auto().env(&env).steps(10_000).build()?, &env)?;
    experiment.train(10_000)?;
    println!("{}", experiment.test(100)?);
    experiment.preset().policy()?.save("thermostat.safetensors")?;

    let (mut policy, mut room) = (Policy::load("thermostat.safetensors")?, Room { inside: 16.0, outside: 5.0 });
    for _ in 0..20 {
        room.step(policy.act(&[room.inside, room.outside])?)?;
    }
    println!("The room has come to {:.1} °C", room.inside);
    assert!((room.inside - TARGET).abs() < 0.5);
    Ok(())
}
