//! A vectorised simulator of your own, which steps 4,096 parallel environments in one call. PPO learns to park every cart.

use autodidact::environments::{self, Action, BatchEnvironment, EnvironmentFactory, Space, State};
use autodidact::policies::TestAgent;
use autodidact::random::Random;
use autodidact::{Experiment, Result, experiments, presets};

const SECONDS_PER_STEP: f32 = 0.2;
const STEPS: u32 = 40;

/// Carts on rails, each to be brought to rest at 0. Every quantity is one array, as it would be on a GPU.
struct Carts {
    positions: Vec<f32>,
    speeds: Vec<f32>,
    steps: Vec<u32>,
}

impl BatchEnvironment for Carts {
    fn observation_space(&self) -> Space {
        Space::vector(2)
    }

    fn action_space(&self) -> Space {
        Space::bounded([-1.0], [1.0])
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        for &(cart, seed) in seeds {
            (self.positions[cart], self.speeds[cart], self.steps[cart]) =
                (Random::new(seed).uniform(-2.0, 2.0) as f32, 0.0, 0);
            states.push(State::first([self.positions[cart], 0.0]));
        }
        Ok(())
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        for (cart, action) in actions.iter().enumerate() {
            self.speeds[cart] += SECONDS_PER_STEP * action.continuous()?[0];
            self.positions[cart] += SECONDS_PER_STEP * self.speeds[cart];
            self.steps[cart] += 1;
            let arrive = if self.steps[cart] == STEPS { State::truncated } else { State::running };
            states.push(arrive([self.positions[cart], self.speeds[cart]], -self.positions[cart].abs()));
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let carts = |count| Ok(Carts { positions: vec![0.0; count], speeds: vec![0.0; count], steps: vec![0; count] });
    let env = EnvironmentFactory::batched("Carts", carts)?;
    environments::check(&env)?;

    // So many environments need only a few steps each to fill a rollout.
    let many = ["n_envs=4096", "n_steps=8", "minibatch_size=1024", "epochs=2", "discount_factor=0.9"];
    let preset =
        many.into_iter().fold(presets::named("ppo", &env)?, |preset, setting| preset.set(setting)).steps(1_500_000);
    let mut experiment = Experiment::builder(preset.build()?, &env).without_files().build()?;
    experiment.train(1_500_000)?;

    let (trained, random) = (experiment.test(100)?, experiments::evaluate(&TestAgent::random(&env)?, &env, 100, 0, 1)?);
    println!("PPO: {trained}\nrandom play: {random}");
    assert!(trained.mean() > random.mean() / 5.0);
    Ok(())
}
