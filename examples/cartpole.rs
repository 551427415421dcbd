//! Trains DQN on CartPole, tests it and saves it.

use autodidact::{Device, Experiment, environments, presets::classic_control};

fn main() -> autodidact::Result<()> {
    let env = environments::named("CartPole-v1")?;
    let preset =
        classic_control::dqn().device(Device::Cpu).env(&env).hyperparameters(|h| h.learning_rate = 1e-3).build()?;
    let mut experiment = Experiment::new(preset, &env)?;
    experiment.train(50_000)?;
    println!("{}", experiment.test(100)?);
    experiment.preset().save("cartpole.safetensors")
}
