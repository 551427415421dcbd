//! A trained network that only predicts, with nothing else of its agent.

mod buffers;
mod layers;
mod onnx;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use self::buffers::Buffers;
pub(crate) use self::layers::Layers;
#[cfg(feature = "cli")]
pub(crate) use self::layers::not_exportable;
use super::arithmetic::Expression;
use super::device::Device;
use super::function::Approximation;
use super::linalg::Floats;
use super::plan::{Node, Operation, Parameter, Plan, Shape};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::Space;
use crate::error::ensure;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Standalone {
    pub layers: Layers,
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
            return Err(Error::invalid(format!("a network that takes {name} cannot act on an observation alone")));
        }
        let (mut trunk, mut parameters) = (Vec::new(), Floats::new());
        let starts = network.plan.head_widths.iter().scan(0, |end, width| Some(std::mem::replace(end, *end + width)));
        let heads = starts.take_while(|&start| start < outputs).count();
        for (part, heads) in encoder.map(|encoder| (encoder, 0)).into_iter().chain([(network, heads)]) {
            let (all, dropped) = (
                part.parameters()?,
                Vec::from_iter((heads..part.network.heads.len()).map(|head| format!("head{head}."))),
            );
            let is_kept = |name: &str| !name.contains(".sigma.") && !dropped.iter().any(|head| name.starts_with(head));
            let kept = part.plan.parameters.iter().filter(|array| is_kept(&array.name));
            kept.for_each(|array| parameters.extend_from_slice(&all[array.range.clone()]));
            trunk.extend_from_slice(&part.network.trunk);
        }
        let layers = Layers::of(trunk, network.network.heads[..heads].to_vec())?;
        let empty = Self::new(layers, &encoder.unwrap_or(network).plan.observation_space)?;
        ensure!(empty.parameters.len() == parameters.len(), "the encoder and the network do not join into one");
        Ok(Self { parameters, ..empty })
    }

    /// Makes its outputs what `expression` makes of them. Its `layers` stay as they are.
    pub fn followed_by(self, expression: Expression) -> Result<Self> {
        let mut plan = self.layers.network(&self.plan.observation_space).plan()?;
        let (inputs, shape) = (vec![plan.output_node], Shape::Vector(expression.output().shape.1));
        plan.output_node = plan.nodes.len();
        plan.nodes.push(Node { operation: Operation::Arithmetic(expression), inputs, shape, parameters: 0..0 });
        Ok(Self { plan: Arc::new(plan), ..self })
    }

    /// Refuses observations that are not what its first layer takes.
    pub fn check_takes(&self, given: &Space) -> Result<()> {
        let own = &self.plan.observation_space;
        let fits = own.shape() == given.shape() && own.element() == given.element();
        let hint = "does it lack `with_encoder`?";
        ensure!(fits, "the actor's network takes {own}, and the observations are {given}; {hint}");
        Ok(())
    }

    pub fn outputs(&self) -> usize {
        self.plan.outputs()
    }

    pub fn hidden_state_size(&self) -> usize {
        self.plan.hidden_state_size()
    }

    /// Its layers and their weights, as a network that takes batches.
    pub fn approximation(&self, device: Device) -> Result<Approximation> {
        let builder = Approximation::builder(self.layers.network(&self.plan.observation_space));
        let mut network = builder.device(device).threads(1).build()?;
        network.set_parameters(&self.parameters).map(|()| network)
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
