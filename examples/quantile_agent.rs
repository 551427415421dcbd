//! Trains the agent of `quantiles/agent.rs`, whose loss is plain arithmetic, under the stock DQN's settings.

#[path = "quantiles/agent.rs"]
mod agent;

use autodidact::{Experiment, Result, environments, presets::classic_control};

fn main() -> Result<()> {
    let env = environments::named("CartPole-v1")?;
    let preset = classic_control::dqn().with_algorithm("my_qrdqn", agent::Settings).env(&env).build()?;
    let mut experiment = Experiment::new(preset, &env)?;
    experiment.train(50_000)?;
    println!("{}", experiment.test(100)?);
    Ok(())
}
