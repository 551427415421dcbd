//! A trained network that only predicts, with nothing else of its agent.

mod layers;
mod onnx;

pub(crate) use layers::Layers;
#[cfg(feature = "cli")]
pub(crate) use layers::not_exportable;

use super::cpu::Tape;
use super::plan::{Operation, Parameter, Plan};
use super::{Approximation, Device};
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Observation, Space};
use crate::error::ensure;

#[derive(Debug)]
pub(crate) struct Standalone {
    layers: Layers,
    plan: Plan,
    parameters: Vec<f32>,
}

impl Standalone {
    /// With parameters of zero, for a [`Checkpoint`] walk to fill.
    pub fn new(layers: Layers, input: &Space) -> Result<Self> {
        let plan = Plan::new(&layers.network(input))?;
        Ok(Self { parameters: vec![0.0; plan.parameter_count()], layers, plan })
    }

    /// The trunk of `encoder`, then as much of `network` as gives its first `outputs`, without any noise.
    pub fn of(encoder: Option<&Approximation>, network: &Approximation, outputs: usize) -> Result<Self> {
        ensure!(network.plan.action_inputs == 0, "a network that takes actions cannot choose them");
        let (mut trunk, mut parameters) = (Vec::new(), Vec::new());
        let heads = heads_for(&network.plan, outputs);
        for (part, heads) in encoder.map(|encoder| (encoder, 0)).into_iter().chain([(network, heads)]) {
            let (all, first_dropped) = (part.parameters()?, format!("head{heads}."));
            let kept = part.plan.parameters.iter().take_while(|array| !array.name.starts_with(&first_dropped));
            let kept = kept.filter(|array| !array.name.contains(".sigma."));
            parameters.extend(kept.flat_map(|array| &all[array.range.clone()]));
            trunk.extend_from_slice(&part.plan.network.trunk);
        }
        let layers = Layers::of(&trunk, &network.plan.network.heads[..heads])?;
        let empty = Self::new(layers, &encoder.unwrap_or(network).plan.input)?;
        ensure!(empty.parameters.len() == parameters.len(), "the encoder and the network do not join into one");
        Ok(Self { parameters, ..empty })
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    pub fn outputs(&self) -> usize {
        self.plan.outputs
    }

    /// `observation` must be of its input space.
    pub fn predict<'a>(&self, observation: &Observation, tape: &'a mut Tape) -> &'a mut [f32] {
        tape.run(&self.plan, &self.parameters, observation)
    }

    /// The same network, for batches.
    pub fn approximation(&self, device: Device) -> Result<Approximation> {
        let mut network = Approximation::builder(self.plan.network.clone()).device(device).threads(1).build()?;
        network.set_parameters(&self.parameters).map(|()| network)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { parameters: self.parameters.clone(), ..Self::new(self.layers.clone(), &self.plan.input)? })
    }
}

/// How many heads it takes to give so many outputs.
fn heads_for(plan: &Plan, outputs: usize) -> usize {
    match &plan.heads[..] {
        [Operation::Branches { branches, .. }] => {
            let starts = branches.iter().scan(0, |end, head| Some(std::mem::replace(end, *end + head.outputs)));
            starts.take_while(|&start| start < outputs).count()
        }
        _ => plan.network.heads.len(),
    }
}

impl Checkpoint for Standalone {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        let walk = |Parameter { name, shape, range, .. }: &Parameter| {
            archive.learned(name, shape, &mut self.parameters[range.clone()])
        };
        self.plan.parameters.iter().try_for_each(walk)
    }
}
