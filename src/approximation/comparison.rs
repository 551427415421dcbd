//! Holds a device against the `cpu` back end, on every kind of layer.

use ndarray::Array2;

use super::{Approximation, Device, Inputs, Layer, Network, Optimizer, Target};
use crate::Result;
use crate::environments::{Observation, Observations, Space};
use crate::random::Random;

const BATCH: usize = 11;

/// How far a device's results lie from the `cpu` back end's, each as the norm of the difference over the norm of
/// the result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceComparison {
    /// What kind of network was run.
    pub network: &'static str,
    /// `outputs`, `gradients`, `input gradient`, `Jacobian-vector product` or `update`.
    pub quantity: &'static str,
    /// The relative difference.
    pub difference: f32,
}

impl DeviceComparison {
    /// Whether the difference is within 1e-4. On CUDA that needs TF32 to be off.
    pub fn agrees(&self) -> bool {
        self.difference <= 1e-4
    }
}

/// Runs one update of each kind of network on `device` and on `cpu`, from equal weights and batches.
pub fn compare_with_cpu(device: Device) -> Result<Vec<DeviceComparison>> {
    let mut comparisons = Vec::new();
    for (name, network) in sample_networks() {
        for ((quantity, ours), (_, theirs)) in
            one_update(&network, Device::Cpu)?.into_iter().zip(one_update(&network, device)?)
        {
            let difference =
                norm(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs)) / norm(ours.iter().copied());
            comparisons.push(DeviceComparison { network: name, quantity, difference });
        }
    }
    Ok(comparisons)
}

fn norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32
}

fn one_update(network: &Network, device: Device) -> Result<Vec<(&'static str, Vec<f32>)>> {
    // With a small epsilon, Adam would turn the rounding error of a gradient near zero into a full step.
    let builder = Approximation::builder(network.clone()).device(device).optimizer(Optimizer::Adam, 1e-2);
    let mut f = builder.learning_rate(0.1).max_gradient_norm(1.0).target(Target::polyak(0.5)).build()?;
    let mut random = Random::new(0);
    let sample = Sample::new(network, &mut random)?;
    let flat = |array: Array2<f32>| array.into_iter().collect();
    let before = f.parameters()?;

    f.draw_noise()?;
    let mut results = vec![("outputs", flat(f.forward(sample.inputs())?))];
    if sample.has_input_gradient() {
        results.push(("input gradient", flat(f.input_gradient(&sample.upstream)?)));
    }
    let direction: Vec<f32> = before.iter().map(|_| random.normal()).collect();
    results.push(("Jacobian-vector product", flat(f.jacobian_vector_product(&direction)?)));
    f.backward(&sample.upstream)?;
    results.push(("gradients", f.gradients()?));
    f.step()?;
    results.push(("update", f.parameters()?.iter().zip(before).map(|(after, before)| after - before).collect()));
    results.push(("target outputs", flat(f.target(sample.inputs())?)));
    Ok(results)
}

/// Between them these have every kind of layer, each kind of input, and sizes that are all different. Most use tanh,
/// since a finite difference across a ReLU's kink is not its slope.
pub(super) fn sample_networks() -> Vec<(&'static str, Network)> {
    let (dense, relu, tanh, convolution) = (Layer::dense, Layer::relu, Layer::tanh, Layer::convolution);
    let vector = Space::vector(5);
    let nature =
        [convolution(32, 8, 4), relu(), convolution(64, 4, 2), relu(), convolution(64, 3, 1), relu(), dense(512)];
    let dueling = Layer::dueling([dense(9), tanh(), dense(3)], [Layer::noisy(7, 0.5), tanh(), dense(12)]);
    let heads = Network::new(&vector, [dense(19), tanh()]).head([dense(3)]).head([Layer::constant(3, -0.5)]);
    let twins =
        Network::new(&vector, [dense(6), tanh()]).with_actions(2).head([dense(9), tanh(), dense(1)]).head([dense(1)]);
    let normed = [convolution(6, 3, 2), Layer::norm(), tanh(), convolution(7, 2, 1), tanh(), dense(3)];
    vec![
        ("dense", Network::new(&vector, [dense(19), relu(), dense(13), tanh(), dense(3)])),
        ("dense on bytes", Network::new(&Space::bytes(&[2, 3, 4]), [dense(7), tanh(), dense(3)])),
        ("layer norm", Network::new(&vector, [dense(19), Layer::norm(), tanh(), dense(3)])),
        ("noisy", Network::new(&vector, [Layer::noisy(19, 0.5), tanh(), Layer::noisy(3, 0.5)])),
        ("dueling", Network::new(&vector, [dense(19), tanh(), dueling])),
        ("several heads", heads.head([dense(7), tanh(), dense(1)])),
        ("action inputs", twins),
        (
            "convolution",
            Network::new(&Space::bytes(&[3, 15, 17]), [convolution(5, 4, 2), tanh(), convolution(6, 3, 2)]),
        ),
        ("convolution with layer norm", Network::new(&Space::floats(&[2, 9, 12], -1.0, 1.0), normed)),
        ("the Nature network", Network::new(&Space::bytes(&[4, 84, 84]), nature).head([tanh(), dense(6)])),
    ]
}

/// A random batch for a network, and a gradient for its outputs.
pub(super) struct Sample {
    pub observations: Observations,
    pub actions: Option<Array2<f32>>,
    pub upstream: Array2<f32>,
}

impl Sample {
    pub fn new(network: &Network, random: &mut Random) -> Result<Self> {
        let space = &network.input;
        // Images are mostly background, as in a game, so that some fields repeat and some do not.
        let detail = if space.size() > 1000 {
            0.002
        } else if space.is_image() {
            0.1
        } else {
            1.0
        };
        let mut observations = Observations::empty(space.element(), space.shape());
        for _ in 0..BATCH {
            let mut observation = Observation::zeros(space.element(), space.shape());
            let mut draw = || if random.chance(detail) { random.uniform(-1.0, 1.0) as f32 } else { 0.25 };
            match observation.as_floats_mut() {
                Some(floats) => floats.fill_with(draw),
                None => observation.raw_mut().fill_with(|| (255.0 * draw().abs()) as u8),
            }
            observations.push(&observation)?;
        }
        let mut normal = |columns| Array2::from_shape_simple_fn((BATCH, columns), || random.normal());
        let actions = (network.action_inputs > 0).then(|| normal(network.action_inputs));
        Ok(Self { observations, actions, upstream: normal(network.outputs()?) })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { observations: &self.observations, actions: self.actions.as_ref() }
    }

    pub fn has_input_gradient(&self) -> bool {
        self.observations.shape().len() == 1
    }
}
