//! A loss written with autograd: quantile regression, which finds the spread of a noisy reward.
//!
//!     scripts/with-torch cargo run --release --features torch --example autograd_loss

use autodidact::approximation::{Approximation, Layer, Network};
use autodidact::environments::{Observations, Space};
use autodidact::ndarray::{Array2, array};
use autodidact::random::Random;
use autodidact::tch::{Kind, Tensor};
use autodidact::{Device, losses};

const QUANTILES: [f32; 3] = [0.1, 0.5, 0.9];

fn main() -> autodidact::Result<()> {
    let network = Network::new(&Space::vector(1), [Layer::dense(32), Layer::tanh(), Layer::dense(QUANTILES.len())]);
    let mut model = Approximation::builder(network).device(Device::Auto).learning_rate(3e-3).build()?;
    let mut random = Random::new(0);

    for _ in 0..2000 {
        // The reward for a stake is normal, with the stake as its deviation.
        let stakes = Array2::from_shape_simple_fn((256, 1), || random.uniform(0.0, 2.0) as f32);
        let rewards: Vec<f32> = stakes.iter().map(|stake| stake * random.normal()).collect();

        let outputs = model.forward(&Observations::from(&stakes))?;
        let loss = losses::autograd(&outputs, |quantiles| {
            let (errors, levels) =
                (Tensor::from_slice(&rewards).unsqueeze(1) - quantiles, Tensor::from_slice(&QUANTILES));
            (&errors * &levels).maximum(&(&errors * (levels - 1.0))).mean(Kind::Float)
        })?;
        model.backward(&loss.gradient)?;
        model.step()?;
    }

    let learned = model.predict(&Observations::from(&array![[1.0]]))?;
    println!(
        "quantiles {QUANTILES:?} for a stake of 1: {:.2}, where the true ones are [-1.28, 0.00, 1.28]",
        learned.row(0)
    );
    Ok(())
}
