//! What models and checkpoints keep of a network.

use super::Approximation;
use crate::Result;
use crate::approximation::backend::Buffer;
use crate::approximation::device::Device;
use crate::checkpoint::{Archive, Checkpoint};

/// What only a checkpoint keeps.
const TRAINING_BUFFERS: [(&str, Buffer); 6] = [
    ("target", Buffer::Target),
    ("mean_gradients", Buffer::MeanGradients),
    ("mean_squares", Buffer::MeanSquares),
    ("noise", Buffer::Noise),
    ("target_noise", Buffer::TargetNoise),
    ("gradient_norm", Buffer::GradientNorm),
];

impl Checkpoint for Approximation {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let (lengths, has_target) = (Buffer::lengths(&self.plan), self.training.target.is_some());
        let buffers = TRAINING_BUFFERS.into_iter().filter(|&(_, buffer)| buffer != Buffer::Target || has_target);
        let training_values: usize = buffers.clone().map(|(_, buffer)| lengths[buffer as usize]).sum();
        if let Some(footprint) = archive.footprint() {
            let is_on_host = matches!(self.device, Device::Cpu | Device::TorchCpu);
            footprint.activations += if is_on_host { (size_of::<f32>() * self.plan.activations()) as u64 } else { 0 };
            footprint.episode += (size_of::<f32>() * self.plan.hidden_state_size()) as u64;
        }
        if let Some(footprint) = archive.footprint() {
            footprint.fixed += size_of::<f32>() as u64 * (self.plan.parameter_count() + training_values) as u64;
            return Ok(());
        }
        self.walk_weights(archive)?;
        if archive.is_model() {
            return Ok(());
        }
        for (name, buffer) in buffers {
            let mut values = self.read(buffer)?;
            archive.array(name, &mut values)?;
            if archive.is_loading() {
                self.backend()?.write(buffer, &values)?;
            }
        }
        archive.value("learning_rate", &mut self.training.learning_rate)?;
        archive.unless_default("statistics_damping", &mut self.training.statistics_damping)?;
        archive.value("updates", &mut self.updates)?;
        archive.child("random", &mut self.state.get_mut().get()?.random)
    }
}

impl Approximation {
    fn walk_weights(&mut self, archive: &mut Archive) -> Result<()> {
        let mut parameters =
            if archive.is_loading() { vec![0.0; self.plan.parameter_count()] } else { self.parameters()? };
        if !super::all_finite(&parameters) {
            // A GPU does not report its gradients as it goes, and these must not replace the last good weights.
            return Err(self.not_finite("a weight"));
        }
        for array in &self.plan.parameters {
            archive.learned(&array.name, &array.shape, &mut parameters[array.range.clone()])?;
        }
        if archive.is_loading() { self.start_from(&parameters) } else { Ok(()) }
    }
}
