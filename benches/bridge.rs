//! The time that the Gymnasium bridge adds to a step of CartPole, against the same steps inside Python.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Instant;

use autodidact::environments::{self, Action, Environment};

const STEPS: usize = 20_000;
const ROUNDS: usize = 5;

/// The loop of `through_bridge`, on the environment that the worker makes.
const PYTHON_LOOP: &str = r#"
import sys, time, gymnasium

def play(steps):
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    env.reset(seed=0)
    start = time.perf_counter()
    for step in range(steps):
        _, _, terminated, truncated, _ = env.step(step % 2)
        if terminated or truncated:
            env.reset(seed=step)
    return time.perf_counter() - start

print(play(int(sys.argv[1])))
"#;

fn inside_python() -> Result<f64, Box<dyn Error>> {
    let mut python = Command::new(std::env::var_os("AUTODIDACT_PYTHON").unwrap_or("python3".into()));
    let output = python.args(["-c", PYTHON_LOOP, &STEPS.to_string()]).stderr(Stdio::inherit()).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn through_bridge(cartpole: &mut impl Environment) -> autodidact::Result<f64> {
    cartpole.reset(0)?;
    let start = Instant::now();
    for step in 0..STEPS {
        if cartpole.step(&Action::Discrete(step % 2))?.done {
            cartpole.reset(step as u64)?;
        }
    }
    Ok(start.elapsed().as_secs_f64())
}

fn median_microseconds_per_step(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    1e6 * seconds[seconds.len() / 2] / STEPS as f64
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut cartpole = environments::named("gymnasium:CartPole-v1")?.make()?;
    let (mut inside, mut bridged) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        inside.push(inside_python()?);
        bridged.push(through_bridge(&mut cartpole)?);
    }
    let [inside, bridged] = [inside, bridged].map(median_microseconds_per_step);
    println!("inside Python       {inside:6.1} µs a step");
    println!("through the bridge  {bridged:6.1} µs a step");
    println!("the bridge adds     {:6.1} µs a step", bridged - inside);
    Ok(())
}
