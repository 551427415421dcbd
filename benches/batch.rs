//! PPO's speed on a native `BatchEnvironment` of 4,096, as a ratio to its speed on one of 16 with rollouts of the same size.
//!
//!     cargo bench --bench batch

use autodidact::environments::{Action, BatchEnvironment, EnvironmentFactory, Space, State};
use autodidact::{Experiment, Result, presets};

const ROUNDS: usize = 5;
const ROLLOUT: usize = 32_768;
const STEPS: u64 = 8 * ROLLOUT as u64;

/// Points that are pushed along a line, for ever: so little work that what is timed is the library's.
struct Points(Vec<f32>);

impl BatchEnvironment for Points {
    fn observation_space(&self) -> Space {
        Space::vector(1)
    }

    fn action_space(&self) -> Space {
        Space::bounded([-1.0], [1.0])
    }

    fn reset(&mut self, seeds: &[(usize, u64)], states: &mut Vec<State>) -> Result<()> {
        for &(point, _) in seeds {
            self.0[point] = 1.0;
            states.push(State::first([1.0]));
        }
        Ok(())
    }

    fn step(&mut self, actions: &[Action], states: &mut Vec<State>) -> Result<()> {
        for (position, action) in self.0.iter_mut().zip(actions) {
            *position = 0.9 * *position + action.continuous()?[0];
            states.push(State::running([*position], -position.abs()));
        }
        Ok(())
    }
}

fn steps_per_second(env: &EnvironmentFactory, n_envs: usize) -> Result<f64> {
    let preset = presets::named("ppo", env)?.set("epochs=2").set("minibatch_size=1024").steps(STEPS).threads(1);
    let preset = preset.set(&format!("n_envs={n_envs}")).set(&format!("n_steps={}", ROLLOUT / n_envs));
    let mut experiment = Experiment::builder(preset.build()?, env).without_files().quiet().build()?;
    Ok(experiment.train(STEPS)?.steps_per_second)
}

fn main() -> Result<()> {
    let env = EnvironmentFactory::batched("Points", |count| Ok(Points(vec![0.0; count])))?;
    let ratio = |_| Ok(steps_per_second(&env, 4096)? / steps_per_second(&env, 16)?);
    let mut ratios = (0..ROUNDS).map(ratio).collect::<Result<Vec<f64>>>()?;
    ratios.sort_by(f64::total_cmp);
    let (median, least, most) = (ratios[ROUNDS / 2], ratios[0], ratios[ROUNDS - 1]);
    println!("4,096 environments: {median:.2} of the speed of 16 ({least:.2} to {most:.2})");
    Ok(())
}
