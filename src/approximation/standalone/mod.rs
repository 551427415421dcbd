//! A trained network that only predicts, with nothing else of its agent.

mod layers;
mod onnx;
mod tape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use self::layers::{Layers, not_exportable};
pub(crate) use self::tape::Tape;
use super::device::Device;
use super::function::Approximation;
use super::linalg::Floats;
use super::plan::{Parameter, Plan};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observation, Space};
use crate::error::ensure;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Standalone {
    layers: Layers,
    plan: Arc<Plan>,
    parameters: Floats,
}

impl Standalone {
    /// A network with parameters of zero, for a [`Checkpoint`] walk to fill.
    pub fn new(layers: Layers, input: &Space) -> Result<Self> {
        let plan = Arc::new(layers.network(input).plan()?);
        Ok(Self { parameters: Floats::zeros(plan.parameter_count()), layers, plan })
    }

    /// The trunk of `encoder`, then as much of `network` as gives its first `outputs`, without any noise.
    pub fn of(encoder: Option<&Approximation>, network: &Approximation, outputs: usize) -> Result<Self> {
        if let Some((name, _)) = network.network.inputs.first() {
            return Err(Error::invalid(format!(
                "a network that takes {name} cannot choose actions from an observation alone"
            )));
        }
        let (mut trunk, mut parameters) = (Vec::new(), Floats::new());
        let heads = heads_for(&network.plan, outputs);
        for (part, heads) in encoder.map(|encoder| (encoder, 0)).into_iter().chain([(network, heads)]) {
            let (all, first_dropped) = (part.parameters()?, format!("head{heads}."));
            let kept = part.plan.parameters.iter().take_while(|array| !array.name.starts_with(&first_dropped));
            let kept = kept.filter(|array| !array.name.contains(".sigma."));
            kept.for_each(|array| parameters.extend_from_slice(&all[array.range.clone()]));
            trunk.extend_from_slice(&part.network.trunk);
        }
        let layers = Layers::of(trunk, network.network.heads[..heads].to_vec())?;
        let empty = Self::new(layers, &encoder.unwrap_or(network).plan.observation_space)?;
        ensure!(empty.parameters.len() == parameters.len(), "the encoder and the network do not join into one");
        Ok(Self { parameters, ..empty })
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    pub fn outputs(&self) -> usize {
        self.plan.outputs()
    }

    pub fn memory_size(&self) -> usize {
        self.plan.hidden_state_size()
    }

    /// `observation` must be of its input space, and `tape` used with no other network. `memory` is its state, of
    /// [`memory_size`](Self::memory_size) values, which start an episode as zeros and are moved on by one step.
    pub fn predict<'a>(&self, observation: &Observation, memory: &mut [f32], tape: &'a mut Tape) -> &'a mut [f32] {
        tape.run(&self.plan, &self.parameters, observation, memory)
    }

    /// This network as one that takes batches.
    pub fn approximation(&self, device: Device) -> Result<Approximation> {
        let mut network = Approximation::builder(self.layers.network(&self.plan.observation_space))
            .device(device)
            .threads(1)
            .build()?;
        network.set_parameters(&self.parameters).map(|()| network)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }
}

/// How many heads it takes to give so many outputs.
fn heads_for(plan: &Plan, outputs: usize) -> usize {
    let starts = plan.head_widths.iter().scan(0, |end, width| Some(std::mem::replace(end, *end + width)));
    starts.take_while(|&start| start < outputs).count()
}

impl Checkpoint for Standalone {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let walk = |Parameter { name, shape, range, .. }: &Parameter| {
            archive.learned(name, shape, &mut self.parameters[range.clone()])
        };
        self.plan.parameters.iter().try_for_each(walk)
    }
}

impl std::fmt::Debug for Standalone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.layers.fmt(formatter)
    }
}
