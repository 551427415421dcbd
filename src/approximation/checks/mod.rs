//! Holds a device against the `cpu` back end, on every kind of layer.

#[cfg(test)]
mod derivative_tests;
#[cfg(test)]
mod fast_path_tests;
pub mod samples;

use ndarray::Array2;

use self::samples::{Sample, sample_networks};
use super::device::Device;
use super::function::{Approximation, Target};
use super::layers::Network;
use super::optimizer::Optimizer;
use crate::Result;
use crate::random::Random;

/// How far a device's results lie from the `cpu` back end's, each as the norm of the difference over the norm of
/// the result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceComparison {
    /// What kind of network was run.
    pub network: &'static str,
    /// `outputs`, `hidden state`, `gradients`, `input gradient`, `Jacobian-vector product`, `update` or `target outputs`.
    pub quantity: &'static str,
    /// The relative difference.
    pub difference: f32,
}

impl DeviceComparison {
    /// Whether the difference is within 1e-4.
    pub fn agrees(&self) -> bool {
        self.difference <= 1e-4
    }
}

/// Runs one update of each kind of network on `device` and on `cpu`, from equal weights and batches.
pub fn compare_with_cpu(device: Device) -> Result<Vec<DeviceComparison>> {
    let mut comparisons = Vec::new();
    for (name, network) in sample_networks()? {
        let (on_cpu, on_device) = (one_update(&network, Device::Cpu)?, one_update(&network, device)?);
        for ((quantity, ours), (_, theirs)) in on_cpu.into_iter().zip(on_device) {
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
    let mut f =
        builder.learning_rate(0.1).weight_decay(0.01).max_gradient_norm(1.0).target(Target::polyak(0.5)).build()?;
    let mut random = Random::new(0);
    let sample = Sample::new(network, &mut random)?;
    let flat = |array: Array2<f32>| array.into_iter().collect();
    let before = f.parameters()?;

    f.draw_noise()?;
    let mut results = vec![("outputs", flat(f.forward(sample.inputs())?))];
    if f.memory_size() > 0 {
        results.push(("hidden state", flat(f.memory())));
    }
    if sample.has_input_gradient {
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
