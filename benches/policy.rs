//! The time that a `Policy` takes to act, as a ratio to the agent that it came from in the same run.
//!
//!     cargo bench --bench policy

use std::hint::black_box;
use std::time::Instant;

use autodidact::environments::{self, State, VectorEnvironment};
use autodidact::policies::TestAgent;
use autodidact::{Result, presets::Family};

/// The median over 21 rounds of the mean time of a call, in microseconds.
fn time(states: &[State], mut act: impl FnMut(&State) -> Result<()>) -> Result<f64> {
    let round = |_| {
        let start = Instant::now();
        states.iter().try_for_each(|state| act(black_box(state)))?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / states.len() as f64)
    };
    let mut times = (0..21).map(round).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    for (task, agent, layers, count) in [
        ("CartPole-v1", "dqn", "[64, 64]", 10_000),
        ("CartPole-v1", "ppo", "[64, 64]", 10_000),
        ("LunarLanderContinuous-v3", "sac", "[64, 64]", 10_000),
        ("LunarLanderContinuous-v3", "sac", "[256, 256]", 1000),
        ("Catch", "dqn", "[512]", 20),
    ] {
        let env = environments::named(task)?;
        let family = if task == "Catch" { Family::Atari } else { Family::of(&env) };
        let preset = family.preset(agent)?.env(&env).set(&format!("hidden_layers={layers}")).build()?;
        let (mut environments, mut random) = (VectorEnvironment::new(&env, 1, 0)?, TestAgent::random(&env)?);
        let step = |_| Ok(environments.step(random.act(environments.states())?)?[0].state.clone());
        let states = (0..count).map(step).collect::<Result<Vec<_>>>()?;
        let (mut policy, mut test_agent) = (preset.policy()?, preset.test_agent()?);
        let ours = time(&states, |state| policy.act_on(state).map(|action| _ = black_box(action)))?;
        let theirs = time(&states, |state| test_agent.act_one(state).map(|action| _ = black_box(action)))?;
        let bytes = policy.to_bytes()?.len();
        println!(
            "{task} {agent} {layers}: {ours:.2} µs, {:.2} of the test agent's time; a file of {bytes} bytes",
            ours / theirs
        );
    }
    Ok(())
}
