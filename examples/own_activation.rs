//! Adds the activation Mish (Misra 2020) from outside the crate, trains DQN with it, and exports the policy.

use autodidact::approximation::Layer;
use autodidact::{Experiment, Result, environments, presets::classic_control};

fn main() -> Result<()> {
    let mish = Layer::arithmetic(|x| x * x.softplus().tanh())?;
    let layers = [Layer::dense(64), Layer::norm(), mish.clone(), Layer::dense(64), Layer::norm(), mish];

    let env = environments::named("CartPole-v1")?;
    let builder = classic_control::dqn().env(&env).hyperparameters(move |h| {
        h.layers = layers.to_vec();
        h.hidden_layers.clear();
    });
    let mut experiment = Experiment::new(builder.build()?, &env)?;
    experiment.train(50_000)?;
    println!("{}", experiment.test(100)?);
    experiment.preset().policy()?.save_onnx("mish.onnx")
}
