//! A trunk written as a `tch` module: a residual block with GELU. DQN adds the output layer and the target network.
//!
//!     scripts/with-torch cargo run --release --features torch --example custom_trunk

use autodidact::approximation::{CustomTrunk, Role};
use autodidact::experiments::evaluate;
use autodidact::tch::{Tensor, nn};
use autodidact::{Device, Experiment, environments, presets::classic_control};

const WIDTH: i64 = 64;

#[derive(Debug)]
struct Residual {
    input: nn::Linear,
    inner: nn::Linear,
}

impl Residual {
    fn new(path: &nn::Path, observation_shape: &[i64]) -> Self {
        Self {
            input: nn::linear(path / "input", observation_shape[0], WIDTH, Default::default()),
            inner: nn::linear(path / "inner", WIDTH, WIDTH, Default::default()),
        }
    }
}

impl nn::Module for Residual {
    fn forward(&self, observations: &Tensor) -> Tensor {
        let features = observations.apply(&self.input).gelu("none");
        features.apply(&self.inner).gelu("none") + features
    }
}

fn main() -> autodidact::Result<()> {
    let env = environments::named("CartPole-v1")?;
    // With a custom trunk, `Auto` takes a GPU if there is one, and otherwise libtorch on the CPU.
    let builder =
        classic_control::dqn().device(Device::Auto).trunk(Role::Both, CustomTrunk::new("residual", Residual::new));

    let mut experiment = Experiment::new(builder.clone().env(&env).steps(20_000).build()?, &env)?;
    experiment.train(20_000)?;
    println!("trained: {}", experiment.test(10)?);
    experiment.preset().save("residual.safetensors")?;

    // A model holds weights and no code, so loading takes the trunk again.
    let loaded = builder.saved("residual.safetensors").build()?;
    println!("loaded:  {}", evaluate(&loaded.test_agent()?, &env, 10, loaded.seed(), 1)?);
    Ok(())
}
